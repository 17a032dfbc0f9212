//! Input past a limit, sent to a server whose memory is capped: each gets a short 4xx `Status`.
#![cfg(all(feature = "cli", target_os = "linux"))]

use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::raw::Raw;
use crate::support::{Binary, CRDS, WIDGETS, crd, widget};

/// An allocation past this ends the process. Stacks and reserved heap count too.
const CAP_KIB: u32 = 400 << 10;

const JSON: &str = "application/json";
const YAML: &str = "application/yaml";
const JSON_PATCH: &str = "application/json-patch+json";

async fn capped(dir: &std::path::Path) -> Binary {
    let mut shell = Command::new("/bin/sh");
    let script = format!("ulimit -d {CAP_KIB} && exec \"$0\" \"$@\"");
    shell.args(["-c", &script, env!("CARGO_BIN_EXE_crdlite")]);
    shell.env_clear().env("TOKIO_WORKER_THREADS", "2");
    Binary::launch(shell, dir, &["--database=:memory:", "--plain-http"]).await
}

fn list_of(item: &str, count: usize) -> String {
    format!("[{}]", vec![item; count].join(","))
}

fn object(kind: &str, metadata: &str, spec: &str) -> String {
    let version = if kind == "Pod" {
        "v1"
    } else {
        "example.com/v1"
    };
    format!(
        r#"{{"apiVersion":"{version}","kind":"{kind}","metadata":{{{metadata}"name":"a"}},"spec":{spec}}}"#
    )
}

fn alias_bomb(leaf: &str) -> String {
    let level = |n| format!("a{n}: &a{n} {}\n", list_of(&format!("*a{}", n - 1), 9));
    format!("a0: &a0 {leaf}\n{}", (1..12).map(level).collect::<String>())
}

async fn refused(server: &Binary, request: (&str, &str, &str, String), code: u16, words: &str) {
    let (method, path, media, body) = request;
    let answer = server.try_send(method, path, media, body).await;
    let answer = answer.unwrap_or_else(|error| panic!("no answer with {words:?}: {error}"));
    let text = answer.body.to_string();
    let start: String = text.chars().take(500).collect();
    assert_eq!(
        (answer.code, &answer.body["kind"]),
        (code, &json!("Status")),
        "{start}"
    );
    assert!(text.contains(words), "{words:?} is not in {start}");
    assert!(text.len() < 16 << 20, "{} bytes for {words:?}", text.len());
}

#[tokio::test]
async fn malformed_and_oversized_bodies_are_refused() {
    let dir = tempfile::tempdir().unwrap();
    let server = capped(dir.path()).await;
    server.define(crd("Widget")).await;
    let mut stored = widget("one");
    stored["spec"] = json!({"": {"": 0}});
    let stored = server.post(WIDGETS, stored).await.ok();
    let nested = |levels| object("Widget", "", &("[".repeat(levels) + &"]".repeat(levels)));
    let annotated = format!(r#""annotations":{{"a":"{}"}},"#, "x".repeat(256 << 10));
    let small_maps = r#"{"": "#.repeat(40) + "0" + &"}".repeat(40);
    let creates = [
        (JSON, " ".repeat((3 << 20) + 1), 413, "limit is 3145728"),
        (JSON, String::new(), 400, "<empty>"),
        (JSON, "{\"kind\": \0".into(), 400, "invalid character"),
        (JSON, "[]".into(), 400, "unrecognized"),
        (JSON, nested(115), 400, "max depth of 115"),
        (JSON, "[".repeat(3 << 20), 400, "max depth of 115"),
        (JSON, object("Widget", &annotated, "0"), 422, "262144 bytes"),
        (YAML, "- ".repeat(1 << 20), 400, "max depth of 115"),
        (YAML, "[".repeat(3 << 20), 400, "recursion limit"),
        (YAML, alias_bomb("lol"), 400, "excessive aliasing"),
        (YAML, alias_bomb(&small_maps), 400, "excessive aliasing"),
        (YAML, "a: &a [*a]".into(), 400, "contains itself"),
        ("text/plain", "{}".into(), 415, "unknown format"),
    ];
    for (media, body, code, words) in creates {
        refused(&server, ("POST", WIDGETS, media, body), code, words).await;
    }
    server.send("POST", WIDGETS, JSON, nested(114)).await.ok();

    let copy = |n| json!({"op": "copy", "from": "/spec", "path": format!("/spec/{n}")});
    let grow = json!([
        {"op": "add", "path": "/a", "value": "x".repeat(2 << 20)},
        {"op": "copy", "from": "/a", "path": "/b"},
    ]);
    let patches = [
        ((0..60).map(copy).collect::<Value>(), 422, "rejected"),
        (grow, 413, "patched object would exceed"),
        (vec![copy(0); 10_001].into(), 413, "maximum operations"),
    ];
    let one = format!("{WIDGETS}/one");
    for (patch, code, words) in patches {
        refused(
            &server,
            ("PATCH", &one, JSON_PATCH, patch.to_string()),
            code,
            words,
        )
        .await;
    }
    assert_eq!(server.get(&one).await.ok(), stored);
}

#[tokio::test]
async fn a_client_that_sends_far_too_much_before_it_reads_still_gets_its_answer() {
    let dir = tempfile::tempdir().unwrap();
    let server = capped(dir.path()).await;
    let (post, mebibyte) = (format!("POST {CRDS}"), " ".repeat(1 << 20));
    let mut announced = Raw::begin(&server, &post, &["Content-Length: 99999999999"]).await;
    assert_eq!(announced.code().await, 413);

    let mut chunked = Raw::begin(&server, &post, &["Transfer-Encoding: chunked"]).await;
    for _ in 0..32 {
        chunked.send(format!("100000\r\n{mebibyte}\r\n")).await;
    }
    assert_eq!(chunked.code().await, 413);

    let mut crowded = Raw::begin(&server, "GET /livez", &["A: b"; 100]).await;
    assert_eq!(crowded.code().await, 431);
    server.get("/readyz").await.ok();
}

#[tokio::test]
async fn a_fault_in_each_of_many_values_makes_no_huge_answer() {
    let dir = tempfile::tempdir().unwrap();
    let server = capped(dir.path()).await;
    let list = |items| json!({"type": "array", "items": items});
    let (text, empty) = (json!({"type": "string"}), json!({"type": "object"}));
    let mut set = list(json!({"type": "integer"}));
    set["x-kubernetes-list-type"] = "set".into();
    let demanding = json!({
        "type": "object", "required": ["a", "b", "c"], "properties": {"a": text, "b": text, "c": text},
    });
    let defaulted = json!({
        "type": "object", "properties": {"a": {"type": "string", "default": "x".repeat(10_000)}},
    });
    let ruled = json!({
        "type": "integer", "x-kubernetes-validations": [{"rule": "false", "message": "x".repeat(2000)}],
    });
    let embedded = json!({
        "type": "object", "x-kubernetes-embedded-resource": true, "x-kubernetes-preserve-unknown-fields": true,
    });
    let unlisted = "further faults are not listed";
    let cases = [
        (list(text.clone()), list_of("0", 200_000), 422, unlisted),
        (list(demanding), list_of("{}", 200_000), 422, unlisted),
        (list(set), list_of("[0,0]", 50_000), 422, unlisted),
        (list(ruled), list_of("0", 200_000), 422, unlisted),
        (list(embedded), list_of("{}", 50_000), 422, unlisted),
        (
            list(empty),
            list_of(r#"{"a":0}"#, 50_000),
            400,
            "unknown field",
        ),
        (list(defaulted), list_of("{}", 200_000), 413, "the limit is"),
    ];
    // Each fault would repeat the key.
    let key = "k".repeat(100_000);
    for (number, (schema, value, code, words)) in cases.into_iter().enumerate() {
        let kind = format!("Kind{number}");
        let mut definition = crd(&kind);
        let spec = json!({"type": "object", "maxProperties": 1, "additionalProperties": schema});
        definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
            json!({"type": "object", "properties": {"spec": spec}});
        server.define(definition).await;
        let path = WIDGETS.replace("widgets", &format!("kind{number}s?fieldValidation=Strict"));
        let body = object(&kind, "", &format!(r#"{{"{key}":{value}}}"#));
        refused(&server, ("POST", &path, JSON, body), code, words).await;
    }
    let finalizers = format!(r#""finalizers":{},"#, list_of(r#""!""#, 100_000));
    let containers = |count| format!(r#"{{"containers":{}}}"#, list_of("{}", count));
    let pods = [
        (object("Pod", &finalizers, "{}"), 422, unlisted),
        (object("Pod", "", &containers(5000)), 422, unlisted),
        (
            object("Pod", "", &containers(200_001)),
            400,
            "200000 nested",
        ),
    ];
    for (body, code, words) in pods {
        let request = ("POST", "/api/v1/namespaces/default/pods", JSON, body);
        refused(&server, request, code, words).await;
    }
}
