//! Lists and watches with selectors: that they are exact, and that they do no more work than their answer needs.

#![cfg(feature = "cli")]

mod exactness;
mod query;

use std::path::Path;

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::support::{
    Api, Binary, CRDS, Client, Hook, WIDGETS, crd, crdlite, eventually, run_sql, widget,
};

const EVERYWHERE: &str = "/apis/example.com/v1/widgets";

/// A Widget in `v1` and `v2`, whose spec has these properties in each and these selectable fields.
fn definition(properties: [&Value; 2], selectable: &[&str]) -> Value {
    let version = |(name, properties): (&str, &Value)| {
        let spec = json!({"type": "object", "properties": properties});
        let declared = selectable
            .iter()
            .filter(|field| properties.get(field).is_some());
        let fields = declared.map(|field| json!({"jsonPath": format!(".spec.{field}")}));
        json!({
            "name": name, "served": true, "storage": name == "v1", "selectableFields": Value::from_iter(fields),
            "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}},
        })
    };
    let mut crd = crd("Widget");
    crd["spec"]["versions"] = ["v1", "v2"]
        .into_iter()
        .zip(properties)
        .map(version)
        .collect();
    crd
}

async fn redefine(api: &Client, crd: &Value) {
    let path = format!("{CRDS}/widgets.example.com");
    api.patch(&path, json!({"spec": crd["spec"]})).await.ok();
}

/// A conversion that swaps two colours, and two values of a label.
async fn swapping_hook() -> Hook {
    Hook::start(|review: Value| {
        let request = &review["request"];
        let mut objects = request["objects"].clone();
        for object in objects.as_array_mut().unwrap() {
            object["apiVersion"] = request["desiredAPIVersion"].clone();
            for (pointer, one, other) in [("/spec/colour", "red", "blue"), ("/metadata/labels/tier", "a", "b")] {
                match object.pointer_mut(pointer) {
                    Some(value) if value == one => *value = other.into(),
                    Some(value) if value == other => *value = one.into(),
                    _ => {}
                }
            }
        }
        let response = json!({"uid": request["uid"], "result": {"status": "Success"}, "convertedObjects": objects});
        json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}).to_string()
    })
    .await
}

fn conversion_by(hook: &Hook) -> Value {
    json!({"strategy": "Webhook", "webhook": {"clientConfig": hook.client_config(), "conversionReviewVersions": ["v1"]}})
}

fn count_rows(database: &Path, rows: &str) -> i64 {
    let connection = rusqlite::Connection::open(database).unwrap();
    let query = format!("SELECT count(*) FROM {rows}");
    connection.query_row(&query, [], |row| row.get(0)).unwrap()
}

/// A damaged object fails whatever reads it, which shows what a list leaves unread.
#[tokio::test]
async fn a_selected_list_reads_only_its_matches_and_a_damaged_object_is_never_served() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let database = folder.join("crdlite.db");
    let server = Binary::serve(folder, &[]).await;
    let properties = json!({"colour": {"type": "string"}});
    server.define(definition([&properties; 2], &[])).await;
    let create = async |number: usize| {
        let mut object = widget(&format!("w{number}"));
        object["metadata"]["labels"] = json!({"all": "yes", "number": number.to_string()});
        object["spec"] = json!({"colour": format!("c{number}")});
        if number > 0 {
            object["metadata"]["labels"]["sound"] = "yes".into();
        }
        server.post(WIDGETS, object).await.ok();
    };
    join_all((0..300).map(create)).await;
    // Only now does the field become selectable, so the objects are indexed afterwards.
    redefine(&server, &definition([&properties; 2], &["colour"])).await;
    let complete = "indexed_fields WHERE path = 'spec.colour' AND pending = 0";
    eventually(async || count_rows(&database, complete) == 1).await;
    server.stop("TERM").await;
    let last_byte = "CAST(substr(body, 1, length(body) - 1) || x'21' AS BLOB)";
    run_sql(
        &database,
        &format!("UPDATE log SET body = {last_byte} WHERE name = 'w0'"),
    );

    let server = Binary::serve(folder, &[]).await;
    for (query, count) in [
        ("labelSelector=number=7", 1),
        ("labelSelector=all=yes,number+in+(7,8,none)", 2),
        ("labelSelector=sound", 299),
        ("labelSelector=all=yes,sound=yes", 299),
        ("fieldSelector=spec.colour=c7", 1),
        ("fieldSelector=spec.colour=", 0),
        ("fieldSelector=metadata.name=w7", 1),
    ] {
        for collection in [WIDGETS, EVERYWHERE] {
            let list = server.get(&format!("{collection}?{query}")).await.ok();
            assert_eq!(list["items"].as_array().unwrap().len(), count, "{query}");
        }
    }
    for path in [WIDGETS, &format!("{WIDGETS}/w0")] {
        let answer = server.get(path).await;
        let message = answer.body["message"].as_str().unwrap();
        assert_eq!(answer.code, 500);
        assert!(
            message.contains("w0 in default does not match its checksum"),
            "{message}"
        );
    }
    let check = crdlite(folder, &["db", "check"]).output().await.unwrap();
    let report = String::from_utf8_lossy(&check.stdout);
    assert!(!check.status.success());
    assert!(
        report.contains("checksum") && report.contains("default/w0"),
        "{report}"
    );
}

#[tokio::test]
async fn the_index_keeps_nothing_of_what_is_gone() {
    let folder = tempfile::tempdir().unwrap();
    let database = folder.path().join("crdlite.db");
    let server = Binary::serve(folder.path(), &["--history-age=1"]).await;
    let properties = json!({"colour": {"type": "string"}});
    server
        .define(definition([&properties; 2], &["colour"]))
        .await;
    let fields = "indexed_fields WHERE resource = 'widgets.example.com'";
    eventually(async || count_rows(&database, fields) > 0).await;
    let mut object = widget("w");
    object["metadata"]["labels"] = json!({"a": "1"});
    server.post(WIDGETS, object).await.ok();
    let relabel = json!({"metadata": {"labels": {"a": "2", "b": "1"}}});
    server.patch(&format!("{WIDGETS}/w"), relabel).await.ok();
    assert!(count_rows(&database, "terms WHERE name = 'w'") >= 3);
    server
        .delete(&format!("{CRDS}/widgets.example.com"))
        .await
        .ok();
    for rows in [fields, "terms WHERE name = 'w'", "dead_terms"] {
        eventually(async || count_rows(&database, rows) == 0).await;
    }
}

#[tokio::test]
async fn an_event_is_converted_in_one_call_for_all_its_watchers() {
    let hook = swapping_hook().await;
    let properties = json!({"colour": {"type": "string"}});
    let mut crd = definition([&properties; 2], &["colour"]);
    crd["spec"]["conversion"] = conversion_by(&hook);
    for query in ["", "fieldSelector=spec.colour=blue", "labelSelector=tier=b"] {
        let api = Api::start().await;
        api.define(crd.clone()).await;
        let path = format!("/apis/example.com/v2/widgets?{query}");
        let mut watches = join_all((0..30).map(|_| api.watch(&path))).await;
        let mut object = widget("w");
        object["metadata"]["labels"] = json!({"tier": "a"});
        object["spec"] = json!({"colour": "red"});
        let change = json!({"metadata": {"annotations": {"changed": "yes"}}});
        for kind in ["ADDED", "MODIFIED", "DELETED"] {
            let calls = hook.seen().len();
            match kind {
                "ADDED" => api.post(WIDGETS, object.clone()).await.ok(),
                "MODIFIED" => api
                    .patch(&format!("{WIDGETS}/w"), change.clone())
                    .await
                    .ok(),
                _ => api.delete(&format!("{WIDGETS}/w")).await.ok(),
            };
            for watch in &mut watches {
                let event = watch.next().await.unwrap();
                assert_eq!(event["type"], kind);
                assert_eq!(event["object"]["spec"]["colour"], "blue");
            }
            assert_eq!(hook.seen().len() - calls, 1, "{kind} with {query:?}");
        }
    }
}

#[tokio::test]
async fn a_field_that_rules_compute_is_selected_as_it_is_served() {
    let api = Api::start().await;
    let properties = json!({"colour": {"type": "string"}});
    let mut crd = definition([&properties; 2], &["colour"]);
    let rules = json!([
        {"from": "v1", "to": "v2", "set": {"spec.colour": "self.spec.colour.upperAscii()"}},
        {"from": "v2", "to": "v1", "set": {"spec.colour": "self.spec.colour.lowerAscii()"}},
    ]);
    crd["metadata"]["annotations"] = json!({"lifecycle.crdlite/conversion": rules.to_string()});
    api.define(crd).await;
    api.server.settle().await.unwrap();
    let selecting = |version, colour| {
        format!("/apis/example.com/{version}/widgets?fieldSelector=spec.colour={colour}")
    };
    let mut watch = api.watch(&selecting("v2", "RED")).await;
    let mut object = widget("w");
    object["spec"] = json!({"colour": "red"});
    api.post(WIDGETS, object).await.ok();
    assert_eq!(watch.next().await.unwrap()["type"], "ADDED");
    for (version, colour, count) in [("v2", "RED", 1), ("v2", "red", 0), ("v1", "red", 1)] {
        let list = api.get(&selecting(version, colour)).await.ok();
        assert_eq!(
            list["items"].as_array().unwrap().len(),
            count,
            "{version} {colour}"
        );
    }
}

#[tokio::test]
async fn a_watcher_that_nothing_woke_does_not_expire() {
    let folder = tempfile::tempdir().unwrap();
    let server = Binary::serve(folder.path(), &["--history-age=1"]).await;
    server.define(crd("Widget")).await;
    let mut idle = server
        .watch(&format!("{WIDGETS}?labelSelector=wanted"))
        .await;
    let mut object = widget("wanted");
    object["metadata"]["labels"] = json!({"wanted": ""});
    let created = server.post(WIDGETS, object).await.ok();
    assert_eq!(idle.next().await.unwrap()["type"], "ADDED");
    // More than the feed keeps in memory, and then history drops it too.
    for number in 0..6 {
        let mut other = widget(&format!("other{number}"));
        other["spec"] = "x".repeat(1 << 20).into();
        server.post(WIDGETS, other).await.ok();
    }
    let revision = created["metadata"]["resourceVersion"].as_str().unwrap();
    let then = format!("{WIDGETS}?resourceVersion={revision}&resourceVersionMatch=Exact");
    eventually(async || server.get(&then).await.code == 410).await;
    server.delete(&format!("{WIDGETS}/wanted")).await.ok();
    assert_eq!(idle.next().await.unwrap()["type"], "DELETED");
}
