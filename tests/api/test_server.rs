//! `crdlite::testing` and `crdlite::Server`, as a test suite and an embedder use them.

use std::time::Duration;

use crdlite::Server;
use crdlite::testing::{Fault, TestServer, blocking};
use serde_json::{Value, json};

use crate::support::{Api, CRDS, Client, WIDGETS, crd, soon, widget};

async fn with_widgets() -> Api {
    Api::with(
        TestServer::builder()
            .object(&widget("one"))
            .object(&crd("Widget")),
    )
    .await
}

fn one() -> String {
    format!("{WIDGETS}/one")
}

#[tokio::test]
async fn settle_waits_for_the_collector_and_for_cleanup() {
    let api = with_widgets().await;
    let mut owner = api.get(&one()).await.ok();
    for depth in 0..5 {
        let mut child = widget(&format!("child-{depth}"));
        let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
        child["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "example.com/v1", "kind": "Widget", "name": name, "uid": uid}]);
        owner = api.post(WIDGETS, child).await.ok();
    }
    api.delete(&one()).await.ok();
    api.server.settle().await.unwrap();
    assert_eq!(api.get(WIDGETS).await.ok()["items"], json!([]));

    api.post(WIDGETS, widget("last")).await.ok();
    api.delete(&format!("{CRDS}/widgets.example.com"))
        .await
        .ok();
    api.server.settle().await.unwrap();
    assert_eq!(api.get(CRDS).await.ok()["items"], json!([]));
}

#[tokio::test]
async fn advance_ends_a_grace_period_at_its_very_second() {
    let mut graceful = crd("Widget");
    graceful["metadata"]["annotations"] = json!({"lifecycle.crdlite/grace-period-seconds": "3600"});
    let api = Api::with(TestServer::builder().object(&[graceful, widget("one")])).await;
    api.delete(&one()).await.ok();
    for (seconds, code) in [(3599, 200), (1, 404)] {
        api.server
            .advance(Duration::from_secs(seconds))
            .await
            .unwrap();
        assert_eq!(api.get(&one()).await.code, code);
    }
    let running = TestServer::builder().system_clock().start().await.unwrap();
    assert!(running.advance(Duration::from_secs(1)).await.is_err());
}

#[tokio::test]
async fn faults_hit_the_next_matching_requests_and_the_log_shows_them() {
    let api = with_widgets().await;
    let inject = |fault| api.server.inject(fault).unwrap();
    inject(
        Fault::fail(409)
            .verb("patch")
            .resource("widgets/status")
            .times(2),
    );
    inject(
        Fault::fail(429)
            .verb("list")
            .resource("widgets.example.com"),
    );
    inject(Fault::fail(500).resource("widgets.example.org"));
    inject(Fault::fail(500).name("two"));
    let (status, ready) = (one() + "/status", json!({"status": {"ready": true}}));

    api.patch(&one(), json!({"spec": {}})).await.ok();
    assert_eq!(
        api.patch(&status, ready.clone()).await.body["reason"],
        "Conflict"
    );
    assert_eq!(api.get(&one()).await.ok()["status"], Value::Null);
    api.patch(&status, ready.clone()).await;
    api.patch(&status, ready).await.ok();
    assert_eq!(api.get(WIDGETS).await.headers["retry-after"], "1");
    api.server.clear_faults();
    api.put(&format!("{WIDGETS}/two"), widget("one")).await;

    let log = api.server.requests();
    let seen: Vec<_> = log
        .iter()
        .map(|r| (&*r.verb, &*r.subresource, r.code.unwrap()))
        .collect();
    let want = [
        ("patch", "", 200),
        ("patch", "status", 409),
        ("get", "", 200),
        ("patch", "status", 409),
        ("patch", "status", 200),
        ("list", "", 429),
        ("update", "", 400),
    ];
    assert_eq!(seen, want);
    api.server.clear_requests();
    assert!(api.server.requests().is_empty());
    for useless in [
        Fault::fail(200),
        Fault::fail(500).verb("PUT"),
        Fault::fail(500).times(0),
    ] {
        assert!(api.server.inject(useless).is_err());
    }
}

#[tokio::test]
async fn a_delayed_request_is_overtaken_and_then_carried_out() {
    let api = with_widgets().await;
    api.server
        .inject(Fault::delay(Duration::from_secs(3600)).verb("delete"))
        .unwrap();
    api.server
        .inject(Fault::delay(Duration::from_millis(1)).verb("get"))
        .unwrap();
    let (client, path) = (Client::clone(&api), one());
    let held = tokio::spawn(async move { client.delete(&path).await });
    while api.server.requests().is_empty() {
        tokio::task::yield_now().await;
    }
    api.get(&one()).await.ok();
    assert_eq!(api.server.requests()[0].code, None);
    held.abort();
}

#[tokio::test]
async fn watches_can_be_dropped_and_their_history_expired() {
    let api = with_widgets().await;
    let resume = || async {
        let list = api.get(WIDGETS).await.ok();
        format!(
            "{WIDGETS}?resourceVersion={}",
            list["metadata"]["resourceVersion"].as_str().unwrap()
        )
    };
    let latest = resume().await;
    let mut dropped = api.watch(&latest).await;
    api.server.drop_watches();
    assert_eq!(dropped.next().await, None);

    let mut compacted = api.watch(&latest).await;
    api.server.compact().await.unwrap();
    assert_eq!(compacted.next().await, None);
    assert_eq!(
        api.watch(&latest).await.next().await.unwrap()["object"]["code"],
        410
    );

    let mut fresh = api.watch(&resume().await).await;
    api.delete(&one()).await.ok();
    assert_eq!(fresh.next().await.unwrap()["type"], "DELETED");
}

#[tokio::test]
async fn a_restart_keeps_data_address_and_credentials_and_applies_nothing_again() {
    for settings in [TestServer::builder(), TestServer::builder().on_disk()] {
        let api = Api::with(settings.object(&[crd("Widget"), widget("one")])).await;
        let kept = api.post(WIDGETS, widget("two")).await.ok();
        api.delete(&one()).await.ok();
        let mut watch = api.watch(&format!("{WIDGETS}?labelSelector=none")).await;
        api.server.restart().await.unwrap();
        assert_eq!(watch.next().await, None);
        let client = Client::new(&api.server.kubeconfig());
        assert_eq!(client.get(WIDGETS).await.ok()["items"], json!([kept]));
    }
}

#[tokio::test]
async fn servers_from_a_snapshot_share_nothing_afterwards() {
    let template = with_widgets().await;
    let snapshot = template.server.snapshot().await.unwrap();
    let first = Api::with(TestServer::builder().snapshot(&snapshot)).await;
    first.delete(&one()).await.ok();
    let second =
        Api::with(TestServer::builder().snapshot(&first.server.snapshot().await.unwrap())).await;
    assert_eq!(second.get(WIDGETS).await.ok()["items"], json!([]));
    let third = Api::with(TestServer::builder().snapshot(&snapshot)).await;
    assert_eq!(
        third.get(&one()).await.ok(),
        template.get(&one()).await.ok()
    );
    let mut stray = Client::clone(&first);
    stray.url = third.url.clone();
    assert_eq!(stray.get(&one()).await.code, 401);
}

#[test]
fn a_panic_removes_the_files_and_closes_the_connections() {
    let server = TestServer::builder().on_disk().start_blocking().unwrap();
    let dir = server.kubeconfig_path().parent().unwrap().to_owned();
    assert!(dir.join("crdlite.db").exists());
    let mut client =
        std::net::TcpStream::connect(server.url().trim_start_matches("https://")).unwrap();
    let test = std::thread::spawn(move || {
        let _server = server;
        std::panic::resume_unwind(Box::new("the test failed"));
    });
    assert!(test.join().is_err());
    assert!(!dir.exists());
    assert!(!matches!(
        std::io::Read::read(&mut client, &mut [0]),
        Ok(1..)
    ));
}

#[test]
fn a_bad_object_is_reported_by_start_or_apply() {
    let nameless = TestServer::builder().object(&json!({"apiVersion": "v1", "kind": "Namespace"}));
    assert!(
        nameless
            .start_blocking()
            .unwrap_err()
            .to_string()
            .contains("no metadata.name")
    );
    let server = blocking::TestServer::start().unwrap();
    assert!(
        server
            .apply_object(&widget("early"))
            .unwrap_err()
            .to_string()
            .contains("Widget")
    );
    server
        .apply_object(&[widget("early"), crd("Widget")])
        .unwrap();
}

const LONG: Duration = Duration::from_secs(60);

async fn with_held_widget() -> Api {
    let mut held = widget("one");
    held["metadata"]["finalizers"] = json!(["example.com/backup"]);
    Api::with(
        TestServer::builder()
            .on_disk()
            .object(&[crd("Widget"), held]),
    )
    .await
}

#[tokio::test]
async fn a_wait_that_times_out_shows_what_holds_the_object() {
    let api = with_held_widget().await;
    api.delete(&format!("{CRDS}/widgets.example.com"))
        .await
        .ok();
    api.server.settle().await.unwrap();
    let waited = api
        .server
        .wait_deleted("crd/widgets.example.com", "", Duration::ZERO);
    let Err(crdlite::Error::Timeout(message)) = waited.await else {
        panic!("the wait did not time out");
    };
    let (first, tree) = message.split_once('\n').unwrap();
    assert_eq!(first, "crd/widgets.example.com is still there after 0ns:");
    assert!(
        tree.contains("/one") && tree.contains("example.com/backup"),
        "{tree}"
    );
}

#[tokio::test]
async fn a_wait_outlasts_a_restart_and_the_type_but_refuses_a_mistyped_one() {
    let api = with_held_widget().await;
    api.delete(&format!("{CRDS}/widgets.example.com"))
        .await
        .ok();
    let wait = |target| api.server.wait_deleted(target, "default", LONG);
    let release = async {
        api.server.restart().await.unwrap();
        let patch = json!({"metadata": {"finalizers": null}});
        Client::new(&api.server.kubeconfig())
            .patch(&one(), patch)
            .await
            .ok();
    };
    let (object, definition, ()) =
        tokio::join!(wait("widget/one"), wait("crd/widgets.example.com"), release);
    object.and(definition).unwrap();
    for gone in ["widgets/one", "Widget/one", "widgets.example.com/one"] {
        wait(gone).await.unwrap();
    }
    for (mistake, words) in [
        ("wigdets/one", "resource type"),
        ("one", "TYPE/NAME"),
        ("widgets/noe", "never existed"),
        ("ns/none", "never existed"),
    ] {
        assert!(wait(mistake).await.unwrap_err().to_string().contains(words));
    }
}

#[test]
fn the_manual_shows_the_examples_that_are_run() {
    let manual = include_str!("../../docs/testing.md");
    let rust = include_str!("finalizer_example.rs");
    let python = include_str!("../../python/tests/test_finalizer_example.py");
    let thin = include_str!("../../rust/tests/example.rs");
    assert!(manual.contains(&format!("```rust\n{thin}```")));
    let go = include_str!("../../go/example_test.go");
    assert!(manual.contains(&format!("```go\n{go}```")));
    assert!(manual.contains(&format!("```rust\n{rust}```")));
    assert!(manual.contains(&format!("```python\n{python}```")));
}

#[tokio::test]
async fn dropping_an_embedded_server_stops_every_task() {
    let tasks = || {
        tokio::runtime::Handle::current()
            .metrics()
            .num_alive_tasks()
    };
    let dir = tempfile::tempdir().unwrap();
    let settings = Server::builder().database(dir.path().join("data").to_str().unwrap());
    let server = settings.clone().start().await.unwrap();
    let mut watch = Client::new(&server.kubeconfig()).watch(CRDS).await;
    drop(server);
    assert_eq!(watch.next().await, None);
    drop(watch);
    soon(async {
        while tasks() > 0 {
            tokio::task::yield_now().await;
        }
    })
    .await;
    settings.start().await.unwrap().shutdown().await;
}
