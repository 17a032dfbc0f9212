//! The object counts of ResourceQuotas.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::CORE;
use crate::support::{Api, WIDGETS, crd, widget};

const COUNT: &str = "count/widgets.example.com";

pub fn quota(name: &str, hard: Value) -> Value {
    json!({"metadata": {"name": name}, "spec": {"hard": hard}})
}

#[tokio::test]
async fn racing_creates_fill_the_strictest_quota_exactly() {
    let mut api = Api::start().await;
    api.define(crd("Widget")).await;
    let quotas = format!("{CORE}/resourcequotas");
    api.post(WIDGETS, widget("early")).await.ok();
    let wide = api.post(&quotas, quota("wide", json!({COUNT: "1k"}))).await;
    assert!(!wide.headers.contains_key("warning"));
    api.post(
        &quotas,
        quota("tight", json!({COUNT: 10, "secrets": "0", "cpu": "1"})),
    )
    .await
    .ok();
    api.restart().await;

    let creates = (0..50).map(|number| api.post(WIDGETS, widget(&format!("w{number}"))));
    let answers = join_all(creates).await;
    let (made, refused): (Vec<_>, Vec<_>) =
        answers.into_iter().partition(|answer| answer.code == 201);
    assert_eq!(made.len(), 9);
    let why = format!(
        "is forbidden: exceeded quota: tight, requested: {COUNT}=1, used: {COUNT}=10, limited: {COUNT}=10"
    );
    for answer in refused {
        assert!(
            answer.code == 403 && answer.body["message"].as_str().unwrap().ends_with(&why),
            "{answer:?}"
        );
    }
    assert_eq!(
        api.apply(
            &format!("{WIDGETS}/x?fieldManager=m&dryRun=All"),
            widget("x")
        )
        .await
        .code,
        403
    );
    assert_eq!(
        api.post(
            &format!("{CORE}/secrets"),
            json!({"metadata": {"name": "a"}})
        )
        .await
        .code,
        403
    );
    api.post(&WIDGETS.replace("default", "kube-public"), widget("x"))
        .await
        .ok();
    api.patch(&format!("{WIDGETS}/early"), json!({"spec": 1}))
        .await
        .ok();

    let status = async || {
        api.server.settle().await.unwrap();
        api.get(&format!("{quotas}/tight")).await.ok()["status"].take()
    };
    let hard = json!({COUNT: "10", "secrets": "0", "cpu": "1"});
    assert_eq!(
        status().await,
        json!({"hard": hard, "used": {COUNT: "10", "secrets": "0"}})
    );
    api.delete(&format!("{WIDGETS}/early")).await.ok();
    assert_eq!(status().await["used"][COUNT], "9");
    api.post(WIDGETS, widget("last")).await.ok();
    api.delete(&format!("{quotas}/tight")).await.ok();
    api.post(WIDGETS, widget("beyond")).await.ok();
}
