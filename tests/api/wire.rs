//! Encodings and transports other than JSON over HTTP.

use futures_util::{SinkExt, StreamExt};
use kube::core::DynamicObject;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::{WebSocketStream, client_async};

use crate::admission::{register, rules};
use crate::support::{Api, Hook, WIDGETS, crd, raw, soon, widget};

const MAPS: &str = "/api/v1/namespaces/default/configmaps";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

type Socket = WebSocketStream<tokio_rustls::client::TlsStream<tokio::net::TcpStream>>;

async fn watch_by_websocket(api: &Api, path: &str) -> Socket {
    let connector = tokio_rustls::TlsConnector::from(std::sync::Arc::new(api.tls.clone()));
    let tcp = raw::connect(api).await;
    let stream = connector.connect("127.0.0.1".try_into().unwrap(), tcp);
    let url = format!("{}{path}", api.url.replace("https:", "wss:"));
    let mut request = url.into_client_request().unwrap();
    let config: Value = serde_saphyr::from_str(&api.server.kubeconfig()).unwrap();
    let token = config["users"][0]["user"]["token"].as_str().unwrap();
    let bearer = format!("Bearer {token}").parse().unwrap();
    request.headers_mut().insert("authorization", bearer);
    let opening = client_async(request, stream.await.unwrap());
    soon(opening).await.unwrap().0
}

#[tokio::test]
async fn a_websocket_gets_one_message_an_event_and_is_closed_with_the_watch() {
    let api = Api::start().await;
    api.define(crd("Widget")).await;
    let mut large = widget("a");
    large["spec"] = "é\n".repeat(100_000).into();
    let created = [
        api.post(WIDGETS, large).await.ok(),
        api.post(WIDGETS, widget("b")).await.ok(),
    ];
    let mut socket = watch_by_websocket(&api, &format!("{WIDGETS}?watch=true")).await;
    for object in created {
        let Message::Text(text) = soon(socket.next()).await.unwrap().unwrap() else {
            panic!("an event is not text");
        };
        let event: Value = serde_json::from_str(&text).unwrap();
        assert!(event == json!({"type": "ADDED", "object": object}));
    }
    socket.send(Message::Ping("there?".into())).await.unwrap();
    let answer = soon(socket.next()).await.unwrap().unwrap();
    assert_eq!(answer, Message::Pong("there?".into()));

    let definition = format!("{}/widgets.example.com", crate::support::CRDS);
    api.delete(&definition).await.ok();
    while !soon(socket.next()).await.unwrap().unwrap().is_close() {}
}

#[tokio::test]
async fn the_encoding_follows_the_accept_header() {
    let api = Api::start().await;
    api.define(crd("Widget")).await;
    let named = json!({"metadata": {"name": "a"}});
    api.post(MAPS, named).await.ok();
    let either = &format!("{PROTOBUF}, application/json");
    let partial = &format!("{PROTOBUF};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1");
    let (json, yaml) = ("application/json", "application/yaml");
    let cases = [
        (format!("{MAPS}/a"), PROTOBUF, 200, PROTOBUF),
        (format!("{MAPS}/absent"), PROTOBUF, 404, PROTOBUF),
        (MAPS.to_owned(), PROTOBUF, 200, PROTOBUF),
        (MAPS.to_owned(), either, 200, PROTOBUF),
        (WIDGETS.to_owned(), either, 200, json),
        (WIDGETS.to_owned(), partial, 200, PROTOBUF),
        (WIDGETS.to_owned(), PROTOBUF, 406, PROTOBUF),
        (format!("{WIDGETS}/absent"), yaml, 404, yaml),
        (format!("{WIDGETS}?watch=true"), yaml, 406, yaml),
    ];
    for (path, accept, code, content_type) in cases {
        let answer = api.with_header("accept", accept).get(&path).await;
        let got = (
            answer.code,
            answer.headers["content-type"].to_str().unwrap(),
        );
        assert_eq!(got, (code, content_type), "{path} as {accept}");
        let has_envelope = answer
            .body
            .as_str()
            .is_some_and(|body| body.starts_with("k8s\0"));
        assert_eq!(has_envelope, content_type == PROTOBUF, "{path} as {accept}");
    }
}

#[tokio::test]
async fn a_long_list_is_streamed_as_json_unless_only_protobuf_will_do() {
    let api = Api::start().await;
    for name in ["a", "b", "c"] {
        let map = json!({"metadata": {"name": name}, "data": {"text": "x".repeat(900_000)}});
        api.post(MAPS, map).await.ok();
    }
    let either = api.with_header("accept", &format!("{PROTOBUF}, */*"));
    let items = either.get(MAPS).await.ok()["items"].take();
    assert_eq!(items.as_array().unwrap().len(), 3);
    let only = api.with_header("accept", PROTOBUF).get(MAPS).await.ok();
    let body = only.as_str().unwrap();
    assert!(body.starts_with("k8s\0") && body.matches('x').count() >= 2_700_000);
}

#[tokio::test]
async fn a_null_body_deletes_with_no_options() {
    let api = Api::start().await;
    api.define(crd("Widget")).await;
    api.post(WIDGETS, widget("a")).await.ok();
    let path = format!("{WIDGETS}/a");
    let answer = api.send("DELETE", &path, "application/json", "null");
    assert_eq!(answer.await.ok()["status"], "Success");
}

#[tokio::test]
async fn a_mutating_webhook_written_with_kube_rs_is_understood() {
    let api = Api::start().await;
    let hook = Hook::start(|review| {
        let review: AdmissionReview<DynamicObject> = serde_json::from_value(review).unwrap();
        let request: AdmissionRequest<DynamicObject> = review.try_into().unwrap();
        let patch = json!([{"op": "add", "path": "/data", "value": {"by": "kube-rs"}}]);
        let patch = serde_json::from_value(patch).unwrap();
        let response = AdmissionResponse::from(&request).with_patch(patch).unwrap();
        serde_json::to_string(&response.into_review()).unwrap()
    })
    .await;
    register(&api, "mutating", &hook, rules("CREATE", "v1", "configmaps")).await;
    let created = api.post(MAPS, json!({"metadata": {"name": "a"}})).await;
    assert_eq!(created.ok()["data"], json!({"by": "kube-rs"}));
}
