//! `/metrics`.

use std::collections::BTreeSet;

use serde_json::json;
use tempfile::tempdir;

use super::{CORE, bearer, metric, write};
use crate::access::holder_of;
use crate::support::{Binary, Postgres, WIDGETS, crd, eventually, widget};

#[tokio::test]
async fn refusals_are_counted_and_no_caller_makes_up_a_label() {
    let dir = tempdir().unwrap();
    let admin = Binary::serve(dir.path(), &[]).await;
    admin.define(crd("Widget")).await;
    admin.post(WIDGETS, widget("a")).await.ok();
    bearer(&admin, "wrong").get(WIDGETS).await;
    admin
        .with_header("impersonate-user", "ann")
        .get(WIDGETS)
        .await;
    for path in ["/apis/made/v1/up", "/api/v1/nodes/a/up", "/up"] {
        bearer(&admin, "wrong").get(path).await;
    }
    let widgets = r#"group="example.com",version="v1",resource="widgets",subresource="""#;
    for (verb, scope, code) in [
        ("POST", "resource", 201),
        ("LIST", "namespace", 401),
        ("LIST", "namespace", 403),
    ] {
        let series = format!(
            r#"apiserver_request_total{{verb="{verb}",{widgets},scope="{scope}",code="{code}"}}"#
        );
        assert_eq!(metric(&admin, &series).await, Some(1.0), "{series}");
    }
    let text = admin.get("/metrics").await.ok();
    assert!(!text.as_str().unwrap().contains("\"up\""));
    admin.delete(&format!("{WIDGETS}/a")).await.ok();
    for series in [
        "crdlite_trash_bytes",
        "crdlite_history_bytes",
        "apiserver_storage_size_bytes",
        "crdlite_commit_transactions_total",
    ] {
        assert!(metric(&admin, series).await > Some(0.0), "{series}");
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_manual_lists_every_metric_and_no_other() {
    let dir = tempdir().unwrap();
    write(dir.path(), "tokens", "secret,ann,1");
    let admin = Binary::serve(dir.path(), &["--backup-dir=backups", "--token-file=tokens"]).await;
    let held = json!({"metadata": {"name": "a", "finalizers": ["example.com/hold"]}});
    admin.post(&format!("{CORE}/configmaps"), held).await.ok();
    admin.delete(&format!("{CORE}/configmaps/a")).await.ok();
    eventually(async || metric(&admin, "crdlite_backup_age_seconds").await.is_some()).await;
    let text = admin.get("/metrics").await.ok();
    let declared = text
        .as_str()
        .unwrap()
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
    let served: BTreeSet<_> = declared
        .map(|(name, kind)| format!("{name}{}", if kind == "counter" { "_total" } else { "" }))
        .collect();
    let rows = include_str!("../../../docs/metrics.md")
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.split_once('`'));
    let mut listed: BTreeSet<_> = rows
        .map(|(name, _)| name.to_owned())
        .filter(|name| name.contains('_'))
        .collect();
    // These appear with their first call or their first token.
    listed.retain(|name| {
        served.contains(name) || !(name.contains("hook_") || name.contains("_jwt_"))
    });
    assert_eq!(served, listed);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_scraper_that_was_allowed_is_answered_while_the_database_is_away() {
    let postgres = Postgres::start().await;
    let dir = tempdir().unwrap();
    let admin = Binary::serve(dir.path(), &["--database", &postgres.url]).await;
    let scraper = holder_of(
        &admin,
        "prometheus",
        json!([{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]),
    )
    .await;
    assert_eq!(metric(&scraper, "crdlite_database_up").await, Some(1.0));
    assert_eq!(
        metric(&scraper, "crdlite_replica_lag_revisions").await,
        Some(0.0)
    );
    eventually(async || {
        metric(&scraper, "leader_election_master_status{name=\"crdlite\"}").await == Some(1.0)
    })
    .await;
    postgres.control("crash").await;
    assert_eq!(metric(&scraper, "crdlite_database_up").await, Some(0.0));
    assert_eq!(
        admin
            .with_header("impersonate-user", "stranger")
            .get("/metrics")
            .await
            .code,
        503
    );
}
