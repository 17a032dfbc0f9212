//! Whole requests to a server: paths, options, continue tokens, `Accept`, and bodies of each kind.
//!
//! Every write is a dry run, so that no mutation can make the server call out or lose what it holds.

use std::sync::Arc;

use axum::http::Request;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use fastrand::Rng;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::documents::seed;
use super::fuzz;
use crate::schema::{Schema, SchemaType, builtin};
use crate::testing::{TestServer, blocking};

const WIDGETS: &str = "/apis/example.com/v1/namespaces/default/widgets";
const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io,application/yaml;q=0.5";

struct Subject {
    server: blocking::TestServer,
    runtime: Runtime,
    client: Client<HttpConnector, Full<Bytes>>,
}

impl Subject {
    fn start() -> Self {
        let mut other = seed("widget");
        other["metadata"]["name"] = "two".into();
        let settings = TestServer::builder().object(&[seed("definition"), seed("widget"), other]);
        let settings = settings.configure(|server| server.plain_http(true));
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        Self {
            server: settings.start_blocking().unwrap(),
            runtime: runtime.enable_all().build().unwrap(),
            client: Client::builder(TokioExecutor::new()).build_http(),
        }
    }

    /// The body of the answer. A panic in the server shows as a broken connection.
    fn send(&self, method: &str, target: &str, headers: [&str; 2], body: &Value) -> Value {
        let request = Request::builder()
            .method(method)
            .uri(format!(
                "{}/{}",
                self.server.url(),
                target.trim_start_matches('/')
            ))
            .header("accept", headers[0])
            .header("content-type", headers[1]);
        let body = if method == "GET" {
            String::new()
        } else {
            body.to_string()
        };
        let Ok(request) = request.body(Full::from(body)) else {
            return Value::Null;
        };
        self.runtime.block_on(async {
            let (head, body) = self.client.request(request).await.unwrap().into_parts();
            let body = body.collect().await.unwrap().to_bytes();
            let text = String::from_utf8_lossy(&body);
            assert!(!head.status.is_server_error(), "{} {text}", head.status);
            serde_json::from_slice(&body).unwrap_or_default()
        })
    }
}

fn message(answer: &Value) -> String {
    let first_cause = answer["details"]["causes"][0]["message"].as_str();
    let message = first_cause.or(answer["message"].as_str());
    message.unwrap_or("accepted").to_owned()
}

fn escaped(value: &Value) -> String {
    let text = value
        .as_str()
        .map_or_else(|| value.to_string(), String::from);
    utf8_percent_encode(&text, NON_ALPHANUMERIC).to_string()
}

#[test]
fn continue_tokens() {
    let subject = Subject::start();
    let page = |token: &str| {
        let target = format!("{WIDGETS}?limit=1&continue={token}");
        subject.send("GET", &target, ["*/*", ""], &Value::Null)
    };
    let first = page("")["metadata"]["continue"].take();
    let first = BASE64_URL_SAFE_NO_PAD
        .decode(first.as_str().unwrap())
        .unwrap();
    let fields: Value = serde_json::from_slice(&first).unwrap();
    let latest = fields["revision"].as_i64();
    fuzz(200, [fields], |token| {
        // A version that is still to come is waited for, which takes seconds and ends in 504.
        if token["revision"].as_i64() > latest {
            return "too early".to_owned();
        }
        message(&page(&BASE64_URL_SAFE_NO_PAD.encode(token.to_string())))
    });
}

#[test]
fn options_and_bodies_of_custom_resources() {
    let subject = Subject::start();
    let writing = json!({"fieldManager": "me", "fieldValidation": "Strict"});
    let seeds = [
        json!({"method": "GET", "accept": TABLE, "query": {
            "limit": 1, "labelSelector": "a=b", "fieldSelector": "spec.mode=fast", "includeObject": "Object",
            "timeoutSeconds": 5, "pretty": true, "resourceVersionMatch": "",
        }}),
        json!({"method": "GET", "name": "one", "part": "scale"}),
        json!({"method": "POST", "accept": TABLE, "query": writing, "body": seed("widget")}),
        json!({"method": "PATCH", "name": "one", "type": "application/apply-patch+yaml",
            "query": {"fieldManager": "me", "force": true}, "body": seed("widget")}),
        json!({"method": "PATCH", "name": "one", "type": "application/merge-patch+json",
            "query": writing, "body": seed("widget")}),
        json!({"method": "PATCH", "name": "one", "part": "scale", "type": "application/json-patch+json",
            "body": [{"op": "replace", "path": "/spec/replicas", "value": 6}]}),
        json!({"method": "DELETE", "name": "one", "body": {
            "gracePeriodSeconds": 5, "propagationPolicy": "Orphan", "preconditions": {"uid": null},
        }}),
    ];
    fuzz(400, seeds, |request| {
        let text = |field: &str| request[field].as_str().unwrap_or_default();
        let steps = ["name", "part"].iter().filter_map(|step| request.get(step));
        let path: String = steps.map(|step| format!("/{}", escaped(step))).collect();
        let options = request["query"].as_object().into_iter().flatten();
        let query: String = options
            .map(|(name, value)| format!("&{}={}", escaped(&json!(name)), escaped(value)))
            .collect();
        let mut body = request["body"].clone();
        // With a body, a deletion ignores its query.
        if let Some(options) = body.as_object_mut().filter(|_| text("method") == "DELETE") {
            options.insert("dryRun".to_owned(), json!(["All"]));
        } else if text("method") == "DELETE" {
            body = json!({"dryRun": ["All"]});
        }
        let target = format!("{WIDGETS}{path}?dryRun=All{query}");
        message(&subject.send(
            text("method"),
            &target,
            [text("accept"), text("type")],
            &body,
        ))
    });
}

/// A value with about half of the fields that its schema allows.
fn invent(schema: &Schema, depth: u8, rng: &mut Rng) -> Value {
    const TEXTS: [&str; 8] = [
        "a",
        "a",
        "1",
        "5%",
        "TCP",
        "10.0.0.1",
        "*/5 1-3 ? JAN sun",
        "a.io/b",
    ];
    match (schema.kind, &schema.items, schema.map_values()) {
        (_, Some(item), _) => json!([invent(item, depth, rng)]),
        (_, _, Some(value)) => json!({"a": invent(value, depth, rng)}),
        (SchemaType::Object, ..) => {
            let mut fields: Vec<_> = schema.properties.iter().collect();
            fields.sort_by_key(|(name, _)| *name);
            // Times and binary data would mostly be unreadable, and nothing else would be checked.
            fields.retain(|(name, field)| {
                let is_plain = !matches!(field.format.as_deref(), Some("date-time" | "byte"));
                is_plain
                    && *name != "metadata"
                    && (depth == 0 || rng.u8(..depth) == 0 || rng.u8(..4) == 0)
            });
            let deeper = |(name, field): (&String, &Arc<Schema>)| {
                (name.clone(), invent(field, depth + 1, rng))
            };
            Value::Object(
                fields
                    .into_iter()
                    .take(20 >> (depth / 3))
                    .map(deeper)
                    .collect(),
            )
        }
        (SchemaType::String, ..) => rng.choice(TEXTS).into(),
        (SchemaType::Boolean, ..) => rng.bool().into(),
        _ => rng.i32(-1..100).into(),
    }
}

#[test]
fn objects_of_each_built_in_kind() {
    let (subject, mut rng) = (
        Subject::start(),
        Rng::with_seed(super::setting("CRDLITE_FUZZ_SEED")),
    );
    let kinds = builtin::kinds();
    let api_version = |kind: &builtin::BuiltinKind| {
        let joined = format!("{}/{}", kind.group, kind.version);
        joined.trim_start_matches('/').to_owned()
    };
    let invented = kinds.iter().map(|kind| {
        let mut object = invent(&kind.schema(), 0, &mut rng);
        object["metadata"] = json!({"name": "a"});
        (object["apiVersion"], object["kind"]) = (api_version(kind).into(), json!(kind.kind));
        object
    });
    fuzz(400, invented.chain([seed("pod")]), |object| {
        let is_its = |kind: &&builtin::BuiltinKind| {
            object["kind"] == kind.kind && object["apiVersion"] == api_version(kind)
        };
        let Some(kind) = kinds.iter().find(is_its) else {
            return "unknown".to_owned();
        };
        let root = if kind.group.is_empty() { "api" } else { "apis" };
        let scope = if kind.namespaced {
            "namespaces/default/"
        } else {
            ""
        };
        let target = format!(
            "{root}/{}/{scope}{}?dryRun=All",
            api_version(kind),
            kind.plural
        );
        message(&subject.send("POST", &target, [TABLE, ""], object))
    });
}
