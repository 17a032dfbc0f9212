//! Lists, their pages, and watches.

use serde_json::{Value, json};

use crate::support::{Api, WIDGETS, crd, widget};

/// Widgets `w0000` and up, labelled `odd` with `true` or `false`.
async fn start(count: usize) -> Api {
    let api = Api::start().await;
    api.define(crd("Widget")).await;
    for numbers in Vec::from_iter(0..count).chunks(50) {
        let creates = numbers.iter().map(|n| {
            let mut widget = widget(&format!("w{n:04}"));
            widget["metadata"]["labels"] = json!({"odd": (n % 2 == 1).to_string()});
            api.post(WIDGETS, widget)
        });
        for answer in futures_util::future::join_all(creates).await {
            answer.ok();
        }
    }
    api
}

fn names(list: &Value) -> Vec<&str> {
    let items = list["items"].as_array().unwrap().iter();
    items
        .map(|item| item["metadata"]["name"].as_str().unwrap())
        .collect()
}

fn meta<'a>(object: &'a Value, field: &str) -> &'a str {
    object["metadata"][field].as_str().unwrap()
}

#[tokio::test]
async fn pages_show_one_snapshot() {
    let api = start(5).await;
    let whole = api.get(WIDGETS).await.ok();
    let first = api.get(&format!("{WIDGETS}?limit=2")).await.ok();
    assert_eq!(
        (names(&first), &first["metadata"]["remainingItemCount"]),
        (vec!["w0000", "w0001"], &json!(3))
    );

    api.delete(&format!("{WIDGETS}/w0002")).await.ok();
    api.patch(&format!("{WIDGETS}/w0003"), json!({"spec": 1}))
        .await
        .ok();
    api.post(WIDGETS, widget("w0003a")).await.ok();
    let next = format!("{WIDGETS}?limit=3&continue={}", meta(&first, "continue"));
    let rest = api.get(&next).await.ok();
    assert_eq!(
        rest["items"].as_array().unwrap()[..],
        whole["items"].as_array().unwrap()[2..]
    );
    assert_eq!(meta(&rest, "continue"), "");

    api.server.compact().await.unwrap();
    assert_eq!(api.get(&next).await.code, 410);
}

#[tokio::test]
async fn a_list_longer_than_a_read_of_the_store_is_whole_and_in_order() {
    let api = start(1300).await;
    let want = |step| Vec::from_iter((0..1300).step_by(step).map(|n| format!("w{n:04}")));
    assert_eq!(names(&api.get(WIDGETS).await.ok()), want(1));
    assert_eq!(
        names(
            &api.get(&format!("{WIDGETS}?labelSelector=odd!=true"))
                .await
                .ok()
        ),
        want(2)
    );
    assert_eq!(
        names(
            &api.delete(&format!("{WIDGETS}?labelSelector=odd=true"))
                .await
                .ok()
        )
        .len(),
        650
    );
    assert_eq!(names(&api.get(WIDGETS).await.ok()), want(2));
}

#[tokio::test]
async fn a_list_comes_as_a_table_or_as_metadata() {
    let api = start(1).await;
    let ask = async |shape| {
        let accept = format!("application/json;as={shape};g=meta.k8s.io;v=v1");
        api.with_header("accept", &accept).get(WIDGETS).await.ok()
    };
    assert_eq!(ask("Table").await["rows"][0]["cells"][0], "w0000");
    let item = ask("PartialObjectMetadataList").await["items"][0].take();
    assert_eq!(
        (&item["kind"], meta(&item, "name")),
        (&json!("PartialObjectMetadata"), "w0000")
    );
}

#[tokio::test]
async fn a_watch_resumes_without_a_gap_and_follows_its_selector() {
    let api = start(2).await;
    let revision = meta(&api.get(WIDGETS).await.ok(), "resourceVersion").to_owned();
    let label = |odd| json!({"metadata": {"labels": {"odd": odd}}});
    api.patch(&format!("{WIDGETS}/w0000"), label("true"))
        .await
        .ok();
    api.patch(&format!("{WIDGETS}/w0001"), label("false"))
        .await
        .ok();
    // These two now come from the database, and the next two from memory.
    api.server.restart().await.unwrap();
    let api = &crate::support::Client::new(&api.server.kubeconfig());
    let mut watch = api
        .watch(&format!(
            "{WIDGETS}?resourceVersion={revision}&labelSelector=odd=true"
        ))
        .await;
    api.patch(&format!("{WIDGETS}/w0000"), json!({"spec": 1}))
        .await
        .ok();
    api.delete(&format!("{WIDGETS}/w0000")).await.ok();

    let mut last: u64 = revision.parse().unwrap();
    for want in [
        ("ADDED", "w0000"),
        ("DELETED", "w0001"),
        ("MODIFIED", "w0000"),
        ("DELETED", "w0000"),
    ] {
        let event = watch.next().await.unwrap();
        assert_eq!(
            (
                event["type"].as_str().unwrap(),
                meta(&event["object"], "name")
            ),
            want
        );
        let revision = meta(&event["object"], "resourceVersion").parse().unwrap();
        assert!(std::mem::replace(&mut last, revision) < revision);
    }
}

#[tokio::test]
async fn initial_events_end_with_a_bookmark() {
    let api = start(2).await;
    let query = "sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan";
    let mut watch = api.watch(&format!("{WIDGETS}?{query}")).await;
    for name in ["w0000", "w0001"] {
        assert_eq!(meta(&watch.next().await.unwrap()["object"], "name"), name);
    }
    let bookmark = watch.next().await.unwrap();
    assert_eq!(
        bookmark["object"]["metadata"]["annotations"],
        json!({"k8s.io/initial-events-end": "true"})
    );
}
