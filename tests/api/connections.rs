//! Connections: both HTTP versions, and the bounds on clients that are slow, idle or many.

use std::sync::Arc;
use std::time::Duration;

use crdlite::Limits;
use crdlite::testing::TestServer;
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::raw::connect;
use crate::support::{Api, CRDS, Client, WIDGETS, crd, soon, widget};

fn impatient() -> Limits {
    let mut limits = Limits::default();
    limits.idle_timeout = Duration::from_secs(2);
    limits
}

/// What the server says before it closes the connection.
async fn until_closed(api: &Client, request: &str) -> String {
    let (mut stream, mut answer) = (connect(api).await, String::new());
    stream.write_all(request.as_bytes()).await.unwrap();
    soon(stream.read_to_string(&mut answer)).await.unwrap();
    answer
}

#[tokio::test]
async fn http2_carries_small_and_large_events_to_many_streams() {
    let api = Api::start().await;
    let mut tls = api.tls.clone();
    tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    let connector = tokio_rustls::TlsConnector::from(Arc::new(tls));
    let stream = connector
        .connect("localhost".try_into().unwrap(), connect(&api).await)
        .await
        .unwrap();
    assert_eq!(stream.get_ref().1.alpn_protocol(), Some(&b"h2"[..]));
    let handshake =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    api.define(crd("Widget")).await;
    let config: serde_json::Value = serde_saphyr::from_str(&api.server.kubeconfig()).unwrap();
    let token = config["users"][0]["user"]["token"].as_str().unwrap();
    let mut streams = Vec::new();
    for _ in 0..20 {
        let request = hyper::Request::get(format!("{}{WIDGETS}?watch=true", api.url))
            .header("authorization", format!("Bearer {token}"))
            .body(Empty::<bytes::Bytes>::new());
        let response = soon(sender.send_request(request.unwrap())).await.unwrap();
        assert_eq!(response.status(), 200);
        streams.push(response.into_body());
    }
    // Each event must arrive whole with no later write to push it out. The large one outgrows every buffer.
    for (name, bytes) in [("small", 10), ("large", 500_000), ("after", 1000)] {
        let mut object = widget(name);
        object["spec"] = "x".repeat(bytes).into();
        let created = api.post(WIDGETS, object).await.ok();
        let read = async |stream: &mut hyper::body::Incoming| {
            let mut line = Vec::new();
            while !line.ends_with(b"\n") {
                let frame = soon(stream.frame()).await.unwrap().unwrap();
                line.extend_from_slice(&frame.into_data().unwrap());
            }
            let event: serde_json::Value = serde_json::from_slice(&line).unwrap();
            assert!(event["object"] == created, "{name}");
        };
        futures_util::future::join_all(streams.iter_mut().map(read)).await;
    }
}

#[tokio::test]
async fn http_on_the_tls_port_gets_a_hint_and_a_silent_client_is_closed() {
    let api = Api::with(TestServer::builder().configure(|s| s.limits(impatient()))).await;
    assert!(
        until_closed(&api, "GET / HTTP/1.1\r\n\r\n")
            .await
            .contains("--plain-http")
    );
    assert_eq!(until_closed(&api, "").await, "");
    assert_eq!(until_closed(&api, "\x16\x03").await, "");
}

#[tokio::test]
async fn slow_and_idle_clients_are_closed_but_a_quiet_watch_is_not() {
    let api =
        Api::with(TestServer::builder().configure(|s| s.plain_http(true).limits(impatient())))
            .await;
    let mut watch = api.watch(CRDS).await;
    let request = "GET /livez HTTP/1.1\r\nHost: localhost\r\n\r\n";
    let unfinished = "GET /livez HTTP/1.1\r\nHos";
    assert_eq!(until_closed(&api, unfinished).await, "");
    assert!(until_closed(&api, request).await.ends_with("ok"));
    assert!(
        until_closed(&api, &format!("{request}{unfinished}"))
            .await
            .ends_with("ok")
    );
    api.define(crd("Widget")).await;
    assert_eq!(watch.next().await.unwrap()["type"], "ADDED");
}

#[tokio::test]
async fn past_the_limit_a_connection_waits_for_a_free_place() {
    let mut limits = impatient();
    limits.connections = 1;
    let settings = TestServer::builder().configure(|s| s.limits(limits));
    let api = Api::with(settings).await;
    let first = connect(&api).await.into_std().unwrap();
    api.get("/livez").await.ok();
    assert_eq!(
        first.peek(&mut [0]).unwrap(),
        0,
        "the first must have been closed by now"
    );
}
