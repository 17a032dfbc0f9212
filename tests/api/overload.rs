//! Overload: what is past a limit gets 429 at once, the rest is served, and places come free again.

use std::time::Duration;

use crdlite::Limits;
use crdlite::testing::TestServer;
use futures_util::future::join_all;
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};

use crate::support::raw::{Raw, connect};
use crate::support::{Api, CRDS, Hook, WIDGETS, crd, soon, widget};

async fn start(change: impl FnOnce(&mut Limits)) -> Api {
    let mut limits = Limits::default();
    change(&mut limits);
    let settings = TestServer::builder().object(&crd("Widget"));
    Api::with(settings.configure(|server| server.plain_http(true).limits(limits))).await
}

fn sized(name: &str, bytes: usize) -> Value {
    let mut object = widget(name);
    object["filling"] = "x".repeat(bytes).into();
    object
}

/// More than the sockets between a server and its client take in.
async fn fill(api: &Api) {
    for number in 0..16 {
        let object = sized(&format!("w{number}"), 1 << 20);
        api.post(WIDGETS, object).await.ok();
    }
}

/// The server frees a place when it notices that the client has gone, of which there is no event.
async fn until(condition: impl AsyncFn() -> bool) {
    soon(async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

async fn has_metric(api: &Api, line: &str) -> bool {
    let metrics = api.get("/metrics").await.ok();
    metrics.as_str().unwrap().lines().any(|found| found == line)
}

#[tokio::test]
async fn a_write_past_the_limit_is_refused_while_reads_and_watches_go_on() {
    let api = start(|limits| limits.requests = 2).await;
    let mut watches = join_all((0..5).map(|_| api.watch(WIDGETS))).await;
    let body = widget("slow").to_string();
    let mut first = Raw::begin_post(&api, WIDGETS, body.len()).await;
    let _second = Raw::begin_post(&api, WIDGETS, body.len()).await;

    let refused = api.post(WIDGETS, widget("third")).await;
    assert_eq!(refused.code, 429);
    assert_eq!(refused.headers["retry-after"], "1");
    assert_eq!(refused.body["reason"], "TooManyRequests");
    assert_eq!(api.get(WIDGETS).await.ok()["items"], json!([]));
    assert!(has_metric(&api, "crdlite_overload_refusals_total 1").await);

    first.send(body).await;
    assert_eq!(first.code().await, 201);
    api.post(WIDGETS, widget("third")).await.ok();
    assert_eq!(watches[4].next().await.unwrap()["type"], "ADDED");
}

#[tokio::test]
async fn a_long_list_keeps_its_place_until_it_is_read_but_health_needs_none() {
    let api = start(|limits| limits.requests = 1).await;
    fill(&api).await;
    let mut reader = Raw::begin(&api, &format!("GET {WIDGETS}"), &["Connection: close"]).await;
    assert_eq!(reader.code().await, 200);
    for (path, code) in [
        (CRDS, 429),
        (&format!("{CRDS}?watch=false"), 429),
        (&format!("{CRDS}/watch"), 429),
        ("/readyz", 200),
        ("/version", 200),
    ] {
        assert_eq!(api.get(path).await.code, code, "{path}");
    }
    api.watch(CRDS).await;
    assert!(reader.rest().await.len() > 16 << 20);
    api.get(CRDS).await.ok();
}

#[tokio::test]
async fn a_full_buffer_of_bodies_refuses_large_ones_only() {
    let api = start(|limits| limits.buffer_bytes = 1 << 20).await;
    let probe = format!("{WIDGETS}?dryRun=All");
    let large_gets = async |code| api.post(&probe, sized("big", 100 << 10)).await.code == code;
    let mut sender = Raw::begin_post(&api, WIDGETS, 3 << 20).await;
    // A length that is only announced holds nothing.
    assert!(large_gets(201).await);
    sender.send(vec![b' '; 2 << 20]).await;
    until(async || large_gets(429).await).await;
    api.post(WIDGETS, sized("small", 60 << 10)).await.ok();
    drop(sender);
    until(async || large_gets(201).await).await;
}

#[tokio::test]
async fn slow_readers_lose_their_memory_to_those_who_read() {
    let api = start(|limits| limits.buffer_bytes = 1 << 20).await;
    fill(&api).await;
    let mut slow = Raw::begin(&api, &format!("GET {WIDGETS}?watch=true"), &[]).await;
    assert_eq!(slow.code().await, 200);
    until(async || api.get(&format!("{WIDGETS}/w0")).await.code == 429).await;
    api.post(WIDGETS, sized("written", 1 << 20)).await.ok();

    let list = api.get(WIDGETS).await.ok();
    assert_eq!(list["items"].as_array().unwrap().len(), 17);
    until(async || has_metric(&api, "crdlite_open_watches 0").await).await;
}

#[tokio::test]
async fn small_batches_leave_nothing_out() {
    let api = start(|limits| limits.buffer_bytes = 4 << 20).await;
    for number in 0..60 {
        let mut object = sized(&format!("w{number:02}"), 60 << 10);
        object["metadata"]["labels"] = json!({"third": (number % 3).to_string()});
        api.post(WIDGETS, object).await.ok();
    }
    // A watch that HTTP/2 never lets send keeps its first batch, which leaves the others small ones.
    let mut http2 = hyper::client::conn::http2::Builder::new(TokioExecutor::new());
    http2.initial_stream_window_size(1024);
    let (mut sender, connection) = http2
        .handshake(TokioIo::new(connect(&api).await))
        .await
        .unwrap();
    tokio::spawn(connection);
    let request = hyper::Request::get(format!("{}{WIDGETS}?watch=true", api.url));
    let request = request.body(Empty::<bytes::Bytes>::new()).unwrap();
    let mut unread = sender.send_request(request).await.unwrap();
    unread.frame().await.unwrap().unwrap();

    let selected = format!("{WIDGETS}?labelSelector=third%3D0");
    let mut watch = api.watch(&selected).await;
    let first = api.get(&format!("{selected}&limit=11")).await.ok();
    let token = first["metadata"]["continue"].as_str().unwrap();
    let rest = api.get(&format!("{selected}&continue={token}")).await.ok();
    let mut listed = [&first, &rest]
        .into_iter()
        .flat_map(|page| page["items"].as_array().unwrap());
    for number in (0..60).step_by(3) {
        let object = listed.next().unwrap();
        assert_eq!(object["metadata"]["name"], format!("w{number:02}"));
        assert_eq!(watch.next().await.unwrap()["object"], *object);
    }
    assert!(listed.next().is_none());
}

#[tokio::test]
async fn a_bookmark_has_the_latest_revision_of_any_type() {
    let api = start(|_| {}).await;
    let path = format!("{WIDGETS}?allowWatchBookmarks=true&timeoutSeconds=2");
    let mut watch = api.watch(&path).await;
    let other = json!({"metadata": {"name": "other"}});
    let other = api
        .post("/api/v1/namespaces/default/configmaps", other)
        .await
        .ok();
    let bookmark = watch.next().await.unwrap();
    let revision = |object: &Value| {
        let text = object["metadata"]["resourceVersion"].as_str().unwrap();
        text.parse::<u64>().unwrap()
    };
    assert!(revision(&bookmark["object"]) >= revision(&other));
}

#[tokio::test]
async fn a_refusal_is_short_whatever_the_schema_and_the_object() {
    let api = start(|_| {}).await;
    let names: Vec<_> = (0..5000).map(|number| format!("n{number}")).collect();
    let long = "x".repeat(100_000);
    let cases = [
        (json!({"type": "string", "enum": names}), json!("?")),
        (
            json!({"type": "string", "pattern": format!("a|{}", &long[..20_000])}),
            json!("?"),
        ),
        (json!({"type": "object", "required": names}), json!({})),
        (
            json!({"type": "integer", "allOf": vec![json!({"minimum": 1}); 500]}),
            json!(0),
        ),
        (
            json!({"type": "integer", "x-kubernetes-validations": [{"rule": "false", "message": long}]}),
            json!(0),
        ),
    ];
    for (index, (items, wrong)) in cases.into_iter().enumerate() {
        let kind = format!("Case{index}");
        let mut definition = crd(&kind);
        definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] =
            json!({"spec": {"type": "array", "maxItems": 1000, "items": items}});
        api.define(definition).await;
        let mut object = widget("wrong");
        object["kind"] = kind.into();
        object["spec"] = vec![wrong; 1000].into();
        let path = WIDGETS.replace("widgets", &format!("case{index}s"));
        let refusal = api.post(&path, object).await;
        assert_eq!(refusal.code, 422, "case {index}");
        assert!(refusal.body.to_string().len() < 2 << 20, "case {index}");
    }
}

#[tokio::test]
async fn writes_that_wait_for_a_webhook_are_bounded_and_keep_no_other_out() {
    const HOOKS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    let api = start(|limits| limits.requests = 2).await;
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let authority = Hook::start(|_| "").await.ca_bundle;
    let hook = json!({
        "name": "silent.example.com",
        "clientConfig": {"url": format!("https://{}/", silent.local_addr().unwrap()), "caBundle": authority},
        "rules": [{"operations": ["CREATE"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["widgets"]}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore",
        "timeoutSeconds": 30,
    });
    let configuration = json!({"metadata": {"name": "silent"}, "webhooks": [hook]});
    api.post(HOOKS, configuration).await.ok();
    let mut waiting = Vec::new();
    for name in ["first", "second"] {
        let body = widget(name).to_string();
        let mut create = Raw::begin_post(&api, WIDGETS, body.len()).await;
        create.send(body).await;
        waiting.push((create, soon(silent.accept()).await.unwrap()));
    }

    // The policy ignores failures of the hook, but a write that never reached it must not pass.
    assert_eq!(api.post(WIDGETS, widget("third")).await.code, 429);
    api.delete(&format!("{HOOKS}/silent")).await.ok();
    api.post(WIDGETS, widget("third")).await.ok();
}

/// The server shares the test's one thread, so a validation that ran there would end before anything else.
#[tokio::test]
async fn cheap_requests_are_answered_during_a_costly_validation() {
    let api = start(|_| {}).await;
    let mut definition = crd("Text");
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] =
        json!({"spec": {"type": "string", "pattern": "[ab]*a[ab]{900}c"}});
    api.define(definition).await;
    let texts = WIDGETS.replace("widgets", "texts");
    let mut object = widget("text");
    object["kind"] = "Text".into();
    api.post(&texts, object.clone()).await.ok();

    let mut random = fastrand::Rng::with_seed(1);
    object["spec"] = String::from_iter((0..12_000).map(|_| random.char('a'..='b'))).into();
    let cheap = async {
        for _ in 0..10 {
            api.get("/livez").await.ok();
        }
    };
    tokio::select! {
        biased;
        answer = api.post(&texts, object) => panic!("nothing was answered before the {}", answer.code),
        () = cheap => {}
    }
}

#[tokio::test]
async fn watches_have_a_limit_of_their_own() {
    let api = start(|limits| limits.watches = 1).await;
    let open = api.watch(WIDGETS).await;
    let code = async |path: &str| Raw::begin(&api, path, &[]).await.code().await;
    let older_form = "GET /apis/example.com/v1/watch/widgets";
    assert_eq!(code(&format!("GET {WIDGETS}?watch=1")).await, 429);
    assert_eq!(code(older_form).await, 429);
    api.get(WIDGETS).await.ok();
    drop(open);
    until(async || code(older_form).await == 200).await;
}

#[tokio::test]
async fn the_defaults_serve_32_clients_that_all_send_the_most_or_read_a_long_list() {
    let api = start(|_| {}).await;
    let object = widget("padded").to_string();
    let padding = vec![b' '; (3 << 20) - object.len()];
    let mut senders = Vec::new();
    for _ in 0..32 {
        let mut sender = Raw::begin_post(&api, &format!("{WIDGETS}?dryRun=All"), 3 << 20).await;
        sender.send(&padding).await;
        senders.push(sender);
    }
    for mut sender in senders {
        sender.send(&object).await;
        assert_eq!(sender.code().await, 201);
    }
    fill(&api).await;
    let mut readers = Vec::new();
    for _ in 0..32 {
        let mut reader = Raw::begin(&api, &format!("GET {WIDGETS}"), &[]).await;
        assert_eq!(reader.code().await, 200);
        readers.push(reader);
    }
}

#[tokio::test]
async fn a_slow_sender_gets_408_and_loses_its_place() {
    let api = start(|limits| {
        limits.requests = 1;
        limits.body_timeout = Duration::from_millis(50);
    })
    .await;
    let mut sender = Raw::begin(&api, &format!("POST {WIDGETS}"), &["Content-Length: 9"]).await;
    assert_eq!(sender.code().await, 408);
    assert!(sender.rest().await.contains("did not arrive within 50ms"));
    assert_eq!(api.delete(&format!("{WIDGETS}/none")).await.code, 404);
}

#[tokio::test]
async fn a_stalled_watcher_is_closed_even_beside_a_quiet_one_and_holds_no_writer_up() {
    let api = start(|limits| limits.idle_timeout = Duration::from_secs(3)).await;
    let io = TokioIo::new(connect(&api).await);
    let mut http2 = hyper::client::conn::http2::Builder::new(TokioExecutor::new());
    http2.initial_stream_window_size(64 << 10);
    let (mut sender, connection) = http2.handshake(io).await.unwrap();
    let connection = tokio::spawn(connection);
    let mut unread = Vec::new();
    for path in [WIDGETS, "/api/v1/namespaces"] {
        let request = hyper::Request::get(format!("{}{path}?watch=true", api.url));
        let request = request.body(Empty::<bytes::Bytes>::new()).unwrap();
        unread.push(sender.send_request(request).await.unwrap());
    }
    let mut http1 = Raw::begin(&api, &format!("GET {WIDGETS}?watch=true"), &[]).await;
    assert_eq!(http1.code().await, 200);
    let mut quiet = api.watch(&format!("{WIDGETS}?labelSelector=last")).await;
    assert!(has_metric(&api, "crdlite_open_watches 4").await);

    fill(&api).await;
    let _ = soon(connection).await;
    until(async || has_metric(&api, "crdlite_open_watches 1").await).await;
    let mut last = widget("last");
    last["metadata"]["labels"] = json!({"last": ""});
    api.post(WIDGETS, last).await.ok();
    assert_eq!(quiet.next().await.unwrap()["type"], "ADDED");
}

#[cfg(feature = "cli")]
#[tokio::test]
async fn each_flag_of_history_expires_old_versions() {
    for flag in ["--history-size=1", "--history-age=1"] {
        let dir = tempfile::tempdir().unwrap();
        let flags = ["--database=:memory:", "--cache-size=0", flag];
        let server = crate::support::Binary::serve(dir.path(), &flags).await;
        server.define(crd("Widget")).await;
        let first = server.post(WIDGETS, widget("first")).await.ok();
        for name in ["second", "third"] {
            server.post(WIDGETS, widget(name)).await.ok();
        }
        let version = first["metadata"]["resourceVersion"].as_str().unwrap();
        let past = format!("{WIDGETS}?resourceVersionMatch=Exact&resourceVersion={version}");
        until(async || server.get(&past).await.code == 410).await;
        assert_eq!(server.get(&format!("{WIDGETS}/first")).await.ok(), first);
    }
}
