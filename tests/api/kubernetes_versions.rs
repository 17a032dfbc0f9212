//! What `--kubernetes-version` changes.

use crdlite::testing::TestServer;
use serde_json::{Value, json};

use crate::support::{Answer, Api, CRDS, WIDGETS, crd, widget};

const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";
const CORE: &str = "/api/v1/namespaces/default";

async fn start(version: &str) -> Api {
    Api::with(TestServer::builder().kubernetes_version(version)).await
}

fn with_spec(schema: Value) -> Value {
    let mut crd = crd("Widget");
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] = json!({"spec": schema});
    crd
}

fn ruled(rules: &[&str]) -> Value {
    let rules = Value::from_iter(rules.iter().map(|rule| json!({"rule": rule})));
    with_spec(
        json!({"type": "array", "maxItems": 9, "items": {"type": "integer"}, "x-kubernetes-validations": rules}),
    )
}

async fn try_spec(api: &Api, spec: Value) -> Answer {
    let mut widget = widget("a");
    widget["spec"] = spec;
    api.post(&format!("{WIDGETS}?dryRun=All"), widget).await
}

fn pod(mut spec: Value) -> Value {
    spec["containers"] = json!([{"name": "app", "image": "app:1"}]);
    json!({"metadata": {"name": "a"}, "spec": spec})
}

#[track_caller]
fn assert_says(answer: &Answer, code: u16, words: &str) {
    let message = answer.body["message"].as_str().unwrap_or_default();
    assert!(
        answer.code == code && message.contains(words),
        "{} {}",
        answer.code,
        answer.body
    );
}

#[tokio::test]
async fn the_version_is_published_and_an_unknown_one_refused() {
    let version = start("v1.36.2").await.get("/version").await.ok();
    assert_eq!(version["minor"], "36");
    assert!(
        version["gitVersion"]
            .as_str()
            .unwrap()
            .starts_with("v1.36.")
    );
    let refused = TestServer::builder()
        .kubernetes_version("1.99")
        .start()
        .await;
    assert!(
        refused
            .err()
            .unwrap()
            .to_string()
            .contains("from 1.34 to 1.37")
    );
}

#[tokio::test]
async fn a_refusal_names_the_version_that_lifts_it() {
    let api = Api::start().await;
    let services = &format!("{CORE}/services");
    let service = |name| json!({"metadata": {"name": name}, "spec": {"ports": [{"port": 80}]}});
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]});
    let policy = json!({"metadata": {"name": "a"}, "spec": {
        "matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "[1].sort() == [1]"}]}});
    let cases = [
        (CRDS, ruled(&["self.sort() == self"]), 422, Some("1.35")),
        (
            CRDS,
            ruled(&["self.sortBy(x, -x) == self"]),
            422,
            Some("1.35"),
        ),
        (CRDS, ruled(&["self.shuffle() == self"]), 422, None),
        (
            &format!("{ADMISSION}/validatingadmissionpolicies"),
            policy.clone(),
            422,
            Some("1.35"),
        ),
        (
            &format!("{ADMISSION}/mutatingadmissionpolicies"),
            policy,
            404,
            Some("1.36"),
        ),
        (services, service("1st"), 422, Some("1.36")),
        (services, service("not_a_label"), 422, None),
        (
            &format!("{CORE}/pods?fieldValidation=Strict"),
            pod(json!({"schedulingGroup": {}})),
            400,
            Some("1.36"),
        ),
    ];
    for (path, body, code, version) in cases {
        let answer = api.post(path, body).await;
        let message = answer.body["message"].as_str().unwrap_or_default();
        let named = message
            .split_once("--kubernetes-version=")
            .map(|(_, rest)| &rest[..4]);
        assert_eq!((answer.code, named), (code, version), "{path}: {message}");
    }
    start("1.36")
        .await
        .post(services, service("1st"))
        .await
        .ok();
}

#[tokio::test]
async fn rules_reshape_lists_from_1_35_on() {
    let api = start("1.35").await;
    let holding = [
        "self.sort() == [1, 2, 3, 3]",
        "self.sortBy(x, -x) == [3, 3, 2, 1]",
        "['b', 'c', 'a'].sortBy(x, x == 'c') == ['b', 'a', 'c']",
        "self.distinct() == [3, 1, 2]",
        "self.reverse() == [3, 2, 1, 3]",
        "self.slice(1, 3) == [1, 2]",
        "[self, [4]].flatten() == [3, 1, 2, 3, 4]",
        "size([[[1, 2]], [[3]]].flatten(1)) == 2 && size([[[1, 2]], [[3]]].flatten(9)) == 3",
        "lists.range(3) == [0, 1, 2]",
    ];
    api.define(ruled(&holding)).await;
    try_spec(&api, json!([3, 1, 2, 3])).await.ok();
    let short = try_spec(&api, json!([1])).await;
    assert_says(&short, 422, "cannot slice(1, 3), list is length 1");
    assert_says(&short, 422, "failed rule: self.sort()");
    let mut unbounded = ruled(&["self.distinct() == self"]);
    let spec = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/maxItems";
    *unbounded.pointer_mut(spec).unwrap() = 10_000.into();
    assert_says(&api.post(CRDS, unbounded).await, 422, "exceeds budget");
}

#[tokio::test]
async fn formats_are_checked_from_the_version_that_has_them() {
    let of = |kind, format| json!({"type": kind, "format": format});
    let schema = json!({"type": "object", "properties": {
        "short": of("string", "k8s-short-name"), "long": of("string", "k8s-long-name"),
        "small": of("integer", "int32"), "single": of("number", "float")}});
    let cases = [
        (
            json!({"short": "a", "long": "a.b", "small": -2147483648, "single": 0.1}),
            "1.38",
        ),
        (json!({"short": "a.b"}), "1.35"),
        (json!({"long": "A"}), "1.35"),
        (json!({"small": 2147483648_i64}), "1.36"),
        (json!({"single": 1e39}), "1.36"),
    ];
    for version in ["1.34", "1.35", "1.36"] {
        let api = start(version).await;
        api.define(with_spec(schema.clone())).await;
        for (spec, refused_from) in &cases {
            let want = if version < *refused_from { 201 } else { 422 };
            assert_eq!(
                try_spec(&api, spec.clone()).await.code,
                want,
                "{spec} in {version}"
            );
        }
    }
}

#[tokio::test]
async fn a_field_is_kept_from_the_version_that_turns_it_on() {
    for (version, has_hostname, has_generation) in [
        ("1.34", false, false),
        ("1.35", true, false),
        ("1.36", true, true),
    ] {
        let api = start(version).await;
        let named = pod(json!({"hostnameOverride": "b"}));
        let created = api.post(&format!("{CORE}/pods"), named).await.ok();
        assert_eq!(
            created["spec"]["hostnameOverride"] == "b",
            has_hostname,
            "{version}"
        );
        api.define(crd("Widget")).await;
        let status = format!("{CRDS}/widgets.example.com/status");
        let patched = api
            .patch(&status, json!({"status": {"observedGeneration": 1}}))
            .await;
        assert_eq!(
            patched.ok()["status"]["observedGeneration"] == 1,
            has_generation,
            "{version}"
        );
        let openapi = api.get("/openapi/v3/api/v1").await.ok();
        let fields = &openapi["components"]["schemas"]["io.k8s.api.core.v1.PodSpec"]["properties"];
        assert_eq!(fields.get("schedulingGroup").is_some(), version == "1.36");
        let discovery = api.get(ADMISSION).await.ok().to_string();
        assert_eq!(
            discovery.contains("MutatingAdmissionPolicy"),
            version == "1.36"
        );
    }
}

#[tokio::test]
async fn definitions_have_more_columns_in_1_37() {
    for (version, second) in [("1.36", "Created At"), ("1.37", "Scope")] {
        let api = start(version).await;
        api.define(crd("Widget")).await;
        let tables = api.with_header("accept", "application/json;as=Table;v=v1;g=meta.k8s.io");
        let table = tables.get(CRDS).await.ok();
        assert_eq!(table["columnDefinitions"][1]["name"], second);
        assert_eq!(
            table["rows"][0]["cells"][2] == "v1(storage)",
            version == "1.37"
        );
    }
}

async fn mutate_pods(api: &Api, name: &str, mut spec: Value) -> Answer {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]});
    spec["matchConstraints"] = json!({"resourceRules": [rule]});
    if spec["reinvocationPolicy"].is_null() {
        spec["reinvocationPolicy"] = "Never".into();
    }
    let named = |spec| json!({"metadata": {"name": name}, "spec": spec});
    let bindings = format!("{ADMISSION}/mutatingadmissionpolicybindings");
    api.post(&bindings, named(json!({"policyName": name})))
        .await
        .ok();
    api.post(
        &format!("{ADMISSION}/mutatingadmissionpolicies"),
        named(spec),
    )
    .await
}

fn configuration(expression: &str) -> Value {
    json!({"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": expression}})
}

fn json_patch(expression: &str) -> Value {
    json!({"patchType": "JSONPatch", "jsonPatch": {"expression": expression}})
}

#[tokio::test]
async fn mutating_policies_run_in_order_and_again_if_they_ask() {
    let api = start("1.36").await;
    let count = configuration(
        "Object{metadata: Object.metadata{labels: {'count': string(size(object.spec.containers))}}}",
    );
    mutate_pods(
        &api,
        "a",
        json!({"reinvocationPolicy": "IfNeeded", "mutations": [count]}),
    )
    .await
    .ok();
    let mutations = [
        configuration(
            "Object{spec: Object.spec{containers: [Object.spec.containers{name: 'log', image: variables.image}]}}",
        ),
        json_patch(
            "[JSONPatch{op: 'add', path: '/metadata/labels/' + jsonpatch.escapeKey('example.com/by'), value: object.spec.containers[1].name}]",
        ),
        json_patch(
            "[JSONPatch{op: 'remove', path: '/metadata/labels'}, JSONPatch{op: 'test', path: '/kind', value: 'Other'}]",
        ),
    ];
    let variables =
        json!([{"name": "image", "expression": "namespaceObject.metadata.name + ':1'"}]);
    mutate_pods(
        &api,
        "b",
        json!({"variables": variables, "mutations": mutations}),
    )
    .await
    .ok();
    let never = json!([{"name": "never", "expression": "false"}]);
    let clear = json_patch("[JSONPatch{op: 'remove', path: '/metadata/labels'}]");
    mutate_pods(
        &api,
        "c",
        json!({"matchConditions": never, "mutations": [clear]}),
    )
    .await
    .ok();

    let created = api.post(&format!("{CORE}/pods"), pod(json!({}))).await.ok();
    assert_eq!(
        created["metadata"]["labels"],
        json!({"count": "2", "example.com/by": "log"})
    );
    let added = &created["spec"]["containers"][1];
    assert_eq!(
        (&added["image"], &added["imagePullPolicy"]),
        (&json!("default:1"), &json!("IfNotPresent"))
    );
}

#[tokio::test]
async fn a_mutation_that_fails_follows_the_failure_policy() {
    let cases = [
        (
            configuration("Object{metadata: Object.spec{}}"),
            "unexpected type name",
        ),
        (
            json_patch("[JSONPatch{op: 'test', path: '/metadata/labels/a', value: 'b'}]"),
            "does not apply",
        ),
        (
            configuration("Object{spec: Object.spec{tolerations: []}}"),
            "may not mutate atomic",
        ),
        (
            configuration("Object{spec: Object.spec{colour: 'red'}}"),
            "spec.colour",
        ),
        (
            configuration("Object{spec: object.absent}"),
            "no such key: absent",
        ),
        (
            json_patch("[JSONPatch{op: 'remove', path: '/absent'}]"),
            "JSON Patch",
        ),
        (
            json_patch(
                "[JSONPatch{op: 'add', path: '/a', value: [lists.range(9000)].map(row, row.map(n, row))}]",
            ),
            "cost limit",
        ),
    ];
    let api = start("1.36").await;
    let pods = format!("{CORE}/pods?dryRun=All");
    let policy = format!("{ADMISSION}/mutatingadmissionpolicies/a");
    let untyped = json!({"mutations": [configuration("{'spec': {}}")]});
    assert_says(
        &mutate_pods(&api, "other", untyped).await,
        422,
        "must evaluate to Object",
    );
    mutate_pods(&api, "a", json!({"mutations": [configuration("Object{}")]}))
        .await
        .ok();
    for (mutation, words) in cases {
        let spec = json!({"spec": {"failurePolicy": "Fail", "mutations": [mutation]}});
        api.patch(&policy, spec).await.ok();
        assert_says(&api.post(&pods, pod(json!({}))).await, 403, words);
        api.patch(&policy, json!({"spec": {"failurePolicy": "Ignore"}}))
            .await
            .ok();
        api.post(&pods, pod(json!({}))).await.ok();
    }
}
