//! `crdlite convert` and `crdlite conversion-webhook`.

use std::path::Path;
use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::super::{message, widget};
use super::{assert_says, create, path, read, replace, reshaped, start};
use crate::support::certificates::{authority, issue};
use crate::support::{Client, crdlite, eventually, fail, signal, soon, succeed};

fn folder_with_crd() -> TempDir {
    let dir = TempDir::new().unwrap();
    write(dir.path(), "crd.json", reshaped(&["v1", "v2"]));
    dir
}

fn write(dir: &Path, name: &str, content: impl ToString) {
    std::fs::write(dir.join(name), content.to_string()).unwrap();
}

fn converting(to: &str) -> [&str; 7] {
    [
        "convert",
        "-f",
        "objects.yaml",
        "--crd",
        "crd.json",
        "--to",
        to,
    ]
}

#[tokio::test]
async fn files_are_converted_and_other_kinds_pass_through() {
    let dir = folder_with_crd();
    let dir = dir.path();
    let other = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: other\n";
    let head = |version| {
        format!("apiVersion: example.com/{version}\nkind: Widget\nmetadata:\n  name: a\nspec:\n")
    };
    let file = format!("\u{feff}{other}---\n{}  image: web:1\n", head("v1"));
    write(dir, "objects.yaml", file.replace('\n', "\r\n"));
    let wanted = format!(
        "{other}---\n{}  image:\n    repo: web\n    tag: \"1\"\n",
        head("v2")
    );
    assert_eq!(succeed(dir, &converting("v2")).await, wanted);
    assert_eq!(succeed(dir, &converting("example.com/v2")).await, wanted);
    assert_says(
        &fail(dir, &converting("v9")).await,
        "no rules lead from v1 to v9",
    );

    for (spec, cause) in [
        (
            "  image: web\n",
            "objects.yaml:1: conversion of Widget a from v1 to v2 failed at spec.image.tag",
        ),
        (
            "  imgae: web:1\n",
            "Widget a has the field spec.imgae, which v1 does not have",
        ),
    ] {
        write(dir, "objects.yaml", head("v1") + spec);
        assert_says(&fail(dir, &converting("v2")).await, cause);
    }
    write(dir, "crd.json", reshaped(&["v1"]));
    assert_says(&fail(dir, &converting("v2")).await, "has the annotation");
}

/// A v2 spec in which any field may be absent, and many values are ones that the rules cannot bring back.
fn awkward_spec(random: &mut fastrand::Rng) -> Value {
    let mut some = |fields: Value| {
        let mut chosen = serde_json::Map::new();
        for (name, choices) in fields.as_object().unwrap() {
            let choices = choices.as_array().unwrap();
            let choice = choices.get(random.usize(..=choices.len()));
            chosen.extend(choice.map(|choice| (name.clone(), choice.clone())));
        }
        Value::from(chosen)
    };
    let words = json!(["a", "", "a:b", ":", "é\"\n"]);
    let image = some(json!({"repo": words, "tag": words, "pullPolicy": words}));
    let ports =
        [(); 4].map(|()| some(json!({"name": ["a", "b"], "number": [1, 2], "protocol": words})));
    some(
        json!({"image": [image], "host": words, "port": [-1, 80], "tier": words, "ports": [[], ports]}),
    )
}

#[tokio::test]
async fn generated_objects_come_back_as_they_were() {
    let dir = folder_with_crd();
    let mut random = fastrand::Rng::with_seed(1);
    let generate = |number| widget("v2", &format!("w{number}"), awkward_spec(&mut random));
    let list = json!({"apiVersion": "v1", "kind": "List", "items": (0..2000).map(generate).collect::<Value>()});
    write(dir.path(), "objects.yaml", &list);
    let there = succeed(dir.path(), &converting("v1")).await;
    assert!(!there.contains("example.com/v2\n"));
    write(dir.path(), "objects.yaml", there);
    let back = succeed(
        dir.path(),
        &[&converting("v2")[..], &["-o", "json"]].concat(),
    )
    .await;
    let back: Value = serde_json::from_str(&back).unwrap();
    for (number, original) in list["items"].as_array().unwrap().iter().enumerate() {
        assert_eq!(back["items"][number], *original);
    }
}

/// Writes a new certificate and its key, and gives the authority as a `caBundle`.
fn renew_certificate(dir: &Path) -> String {
    let authority = authority();
    let (certificate, key) = issue(&authority, "127.0.0.1", "hook");
    write(dir, "tls.crt", certificate);
    write(dir, "tls.key", key);
    BASE64_STANDARD.encode(authority.pem())
}

#[tokio::test]
async fn the_webhook_serves_the_rules_to_a_server_that_does_not_have_them() {
    let dir = folder_with_crd();
    let bundle = renew_certificate(dir.path());
    let flags = "conversion-webhook -f crd.json --listen 127.0.0.1:0 --tls-cert-file tls.crt --tls-key-file tls.key";
    let mut command = crdlite(dir.path(), &flags.split(' ').collect::<Vec<_>>());
    let mut hook = command
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut greeting = String::new();
    soon(BufReader::new(hook.stdout.take().unwrap()).read_line(&mut greeting))
        .await
        .unwrap();
    let url = greeting.split_whitespace().last().unwrap();

    let mut crd = reshaped(&["v1", "v2"]);
    crd["metadata"]["annotations"] = json!({});
    let webhook = json!({"conversionReviewVersions": ["v1beta1"], "clientConfig": {"url": url, "caBundle": bundle}});
    crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
    let api = start(&crd).await;
    create(
        &api,
        "v2",
        "a",
        json!({"host": "h", "port": 80, "tier": "gold"}),
    )
    .await;
    replace(&api, "v1", "a", |spec| spec["address"] = "h:81".into()).await;
    assert_eq!(
        read(&api, "v2", "a").await["spec"],
        json!({"host": "h", "port": 81, "tier": "gold"})
    );
    create(&api, "v1", "bad", json!({"image": "web"})).await;
    assert_says(
        message(&api.get(&path("v2", "bad")).await.body),
        "default/bad from v1 to v2 failed at spec.image.tag",
    );

    let trusting = |bundle: &str| {
        let cluster =
            json!({"server": url.strip_suffix("/convert"), "certificate-authority-data": bundle});
        Client::new(&json!({"clusters": [{"cluster": cluster}]}).to_string())
    };
    let direct = trusting(&bundle);
    let review = |objects: Value| {
        let request =
            json!({"uid": "u", "desiredAPIVersion": "example.com/v2", "objects": objects});
        json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": request})
    };
    let mut no_metadata = widget("v1", "a", json!({}));
    no_metadata["metadata"] = 7.into();
    for object in [
        json!(7),
        json!({"apiVersion": "example.com/v1", "kind": "Gadget"}),
        no_metadata,
    ] {
        let answer = direct.post("/convert", review(json!([object]))).await.ok();
        assert_eq!(answer["response"]["result"]["status"], "Failure");
    }
    assert_eq!(
        direct.post("/convert", json!({"kind": "Pod"})).await.code,
        400
    );
    assert_eq!(direct.get("/convert").await.code, 405);
    assert_eq!(direct.get("/other").await.code, 404);

    let renewed = trusting(&renew_certificate(dir.path()));
    eventually(async || renewed.try_send("GET", "/healthz", "", "").await.is_ok()).await;
    assert!(signal(&mut hook, "TERM").await.success());
}
