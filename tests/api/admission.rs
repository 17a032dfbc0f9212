//! Admission webhooks, beyond what the conformance suite plays.

mod plugins;

use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine};
use crdlite::testing::TestServer;
use serde_json::{Value, json};

use crate::access::holder_of;
use crate::support::{Api, CRDS, Client, Hook, WIDGETS, crd, widget};

const MAPS: &str = "/api/v1/namespaces/default/configmaps";
const PODS: &str = "/api/v1/namespaces/default/pods";

pub fn reply(review: &Value, mut response: Value) -> String {
    response["uid"] = review["request"]["uid"].clone();
    json!({"apiVersion": review["apiVersion"], "kind": "AdmissionReview", "response": response})
        .to_string()
}

pub async fn answering(response: Value) -> Hook {
    Hook::start(move |review| reply(&review, response.clone())).await
}

pub fn adding(path: &str, value: Value) -> Value {
    let patch = json!([{"op": "add", "path": path, "value": value}]).to_string();
    json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch)})
}

pub fn rules(operation: &str, version: &str, resource: &str) -> Value {
    json!({"rules": [{"operations": [operation], "apiGroups": ["*"], "apiVersions": [version], "resources": [resource]}]})
}

/// Makes `hook` the only one of its sort. `settings` are merged into its entry.
pub async fn register(api: &Client, sort: &str, hook: &Hook, settings: Value) {
    let mut entry = json!({
        "name": "hook.example.com",
        "clientConfig": hook.client_config(),
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 30,
    });
    json_patch::merge(&mut entry, &settings);
    let path = format!("/apis/admissionregistration.k8s.io/v1/{sort}webhookconfigurations");
    api.delete(&path).await.ok();
    api.post(
        &path,
        json!({"metadata": {"name": "hook"}, "webhooks": [entry]}),
    )
    .await
    .ok();
}

fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

#[tokio::test]
async fn a_redirect_is_a_failure_and_is_not_followed() {
    let (api, target) = (
        Api::start().await,
        answering(json!({"allowed": true})).await,
    );
    let location = format!("https://{}/", target.address);
    let hook = Hook::start(move |_| {
        (
            StatusCode::TEMPORARY_REDIRECT,
            [("location", location.clone())],
        )
    })
    .await;
    let mut settings = rules("CREATE", "*", "configmaps");
    let trusted = [&hook, &target].map(|hook| BASE64_STANDARD.decode(&hook.ca_bundle).unwrap());
    settings["clientConfig"]["caBundle"] = BASE64_STANDARD.encode(trusted.concat()).into();
    register(&api, "validating", &hook, settings).await;
    assert_eq!(api.post(MAPS, named("a")).await.code, 500);
    assert_eq!((hook.seen().len(), target.seen().len()), (1, 0));
}

#[tokio::test]
async fn patches_of_one_object_do_not_redo_each_others_work() {
    const PATCHES: usize = 24;
    let api = Api::start().await;
    api.post(MAPS, named("a")).await.ok();
    let hook = answering(json!({"allowed": true})).await;
    register(
        &api,
        "validating",
        &hook,
        rules("UPDATE", "v1", "configmaps"),
    )
    .await;
    let path = format!("{MAPS}/a");
    let patch = |number| api.patch(&path, json!({"data": {format!("k{number}"): "v"}}));
    futures_util::future::join_all((0..PATCHES).map(patch)).await;
    let data = api.get(&path).await.ok()["data"].take();
    assert_eq!(data.as_object().unwrap().len(), PATCHES);
    // Without turns, each round has one winner, and all the others ask the hook again.
    assert!(hook.seen().len() < 2 * PATCHES, "{}", hook.seen().len());
}

#[tokio::test]
async fn a_hook_that_names_a_service_is_called_where_the_server_is_told() {
    let hook = Hook::named("hooks.tools.svc", |review| {
        reply(&review, json!({"allowed": false}))
    })
    .await;
    let settings = TestServer::builder()
        .configure(|s| s.webhook_service("tools", "hooks", hook.address.to_string()));
    let api = Api::with(settings).await;
    let mut settings = rules("CREATE", "*", "configmaps");
    settings["clientConfig"] =
        json!({"url": null, "service": {"namespace": "tools", "name": "hooks"}});
    settings["admissionReviewVersions"] = json!(["v1beta1", "v1"]);
    register(&api, "validating", &hook, settings).await;
    assert_eq!(api.post(MAPS, named("a")).await.code, 400);
    assert_eq!(hook.seen()[0]["apiVersion"], "admission.k8s.io/v1beta1");
}

#[tokio::test]
async fn a_faulty_answer_or_patch_stores_nothing() {
    let api = Api::start().await;
    let cases = [
        (adding("/metadata/namespace", json!("kube-system")), 400),
        (adding("/kind", json!("Secret")), 500),
        (adding("/data", json!(1)), 500),
        (adding("/absent/field", json!(1)), 500),
        (adding("", json!([])), 500),
        (
            json!({"allowed": true, "patchType": "JSONPatch", "patch": "?"}),
            500,
        ),
        (json!({"allowed": true, "patch": "W10="}), 500),
        (json!({"allowed": "yes"}), 500),
        (json!({"status": {"code": 200}}), 400),
    ];
    for (response, want) in cases {
        register(
            &api,
            "mutating",
            &answering(response.clone()).await,
            rules("*", "*", "configmaps"),
        )
        .await;
        assert_eq!(api.post(MAPS, named("a")).await.code, want, "{response}");
    }
    assert_eq!(api.get("/api/v1/configmaps").await.ok()["items"], json!([]));
}

#[tokio::test]
async fn an_equivalent_rule_sees_and_patches_the_version_that_it_names() {
    let api = Api::start().await;
    let hook = answering(adding("/spec/targetCPUUtilizationPercentage", json!(35))).await;
    let path = "/apis/autoscaling/v2/namespaces/default/horizontalpodautoscalers?dryRun=All";
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let autoscaler =
        json!({"metadata": {"name": "a"}, "spec": {"maxReplicas": 2, "scaleTargetRef": target}});
    for (policy, want) in [("Exact", 80), ("Equivalent", 35)] {
        let mut settings = rules("CREATE", "v1", "horizontalpodautoscalers");
        settings["matchPolicy"] = policy.into();
        register(&api, "mutating", &hook, settings).await;
        let created = api.post(path, autoscaler.clone()).await.ok();
        assert_eq!(
            created["spec"]["metrics"][0]["resource"]["target"]["averageUtilization"],
            want
        );
    }
    let asked = &hook.seen()[0]["request"];
    assert_eq!(
        [&asked["kind"]["version"], &asked["requestKind"]["version"]],
        ["v1", "v2"]
    );
}

#[tokio::test]
async fn a_patch_to_a_scale_reaches_its_object() {
    let api = Api::start().await;
    let mut definition = crd("Widget");
    definition["spec"]["versions"][0]["subresources"]["scale"] =
        json!({"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"});
    api.define(definition).await;
    api.post(WIDGETS, widget("a")).await.ok();
    let hook = answering(adding("/spec/replicas", json!(4))).await;
    register(&api, "mutating", &hook, rules("UPDATE", "*", "*/scale")).await;
    api.patch(
        &format!("{WIDGETS}/a/scale"),
        json!({"spec": {"replicas": 9}}),
    )
    .await
    .ok();
    assert_eq!(
        api.get(&format!("{WIDGETS}/a")).await.ok()["spec"]["size"],
        4
    );
}

#[tokio::test]
async fn an_eviction_is_a_create_and_a_deletecollection_asks_about_each_object() {
    let (api, hook) = (
        Api::start().await,
        answering(json!({"allowed": false})).await,
    );
    let pod =
        json!({"metadata": {"name": "a"}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
    api.post(PODS, pod).await.ok();
    let eviction = format!("{PODS}/a/eviction");
    register(
        &api,
        "validating",
        &hook,
        rules("CREATE", "*", "pods/eviction"),
    )
    .await;
    assert_eq!(api.post(&eviction, named("a")).await.code, 400);
    assert_eq!(hook.seen()[0]["request"]["kind"]["kind"], "Eviction");

    register(&api, "validating", &hook, rules("DELETE", "*", "pods")).await;
    assert_eq!(api.delete(PODS).await.code, 400);
    assert_eq!(
        hook.seen()[0]["request"]["oldObject"]["metadata"]["name"],
        "a"
    );
    assert_eq!(api.post(&eviction, named("a")).await.code, 201);
}

#[tokio::test]
async fn a_condition_can_ask_what_the_caller_may_do() {
    let (api, hook) = (
        Api::start().await,
        answering(json!({"allowed": false})).await,
    );
    let mut settings = rules("CREATE", "*", "configmaps");
    let expression = "!authorizer.requestResource.check('skip-review').allowed()";
    settings["matchConditions"] = json!([{"name": "untrusted", "expression": expression}]);
    register(&api, "validating", &hook, settings).await;
    for (user, verb, want) in [("ann", "skip-review", 201), ("bob", "get", 400)] {
        let rule =
            json!({"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create", verb]});
        let caller = holder_of(&api, user, json!([rule])).await;
        assert_eq!(caller.post(MAPS, named(user)).await.code, want);
    }
    assert_eq!(hook.seen()[0]["request"]["userInfo"]["username"], "bob");
}

#[tokio::test]
async fn a_condition_that_fails_follows_the_failure_policy() {
    let (api, hook) = (
        Api::start().await,
        answering(json!({"allowed": false})).await,
    );
    for (policy, want) in [("Fail", 403), ("Ignore", 201)] {
        let mut settings = rules("CREATE", "*", "configmaps");
        settings["matchConditions"] =
            json!([{"name": "broken", "expression": "object.absent == 1"}]);
        settings["failurePolicy"] = policy.into();
        register(&api, "validating", &hook, settings).await;
        assert_eq!(api.post(MAPS, named("a")).await.code, want);
    }
}

#[tokio::test]
async fn a_hook_that_refuses_everything_blocks_neither_cleanup_nor_its_own_removal() {
    let (api, hook) = (
        Api::start().await,
        answering(json!({"allowed": false})).await,
    );
    api.define(crd("Widget")).await;
    api.post(WIDGETS, widget("a")).await.ok();
    let mut settings = rules("*", "*", "*/*");
    settings["matchConditions"] =
        json!([{"name": "a", "expression": "request.name != 'widgets.example.com'"}]);
    register(&api, "validating", &hook, settings).await;
    assert_eq!(api.delete(&format!("{WIDGETS}/a")).await.code, 400);

    api.delete(&format!("{CRDS}/widgets.example.com"))
        .await
        .ok();
    api.server.settle().await.unwrap();
    assert_eq!(api.get(CRDS).await.ok()["items"], json!([]));
    register(&api, "validating", &hook, rules("*", "*", "secrets")).await;
    api.post(MAPS, named("a")).await.ok();
}

#[tokio::test]
async fn a_denial_that_go_can_read_is_never_ignored() {
    let api = Api::start().await;
    let nulls =
        json!({"code": null, "message": null, "reason": null, "details": null, "metadata": null});
    let details = json!({"name": null, "causes": [null, {"field": null}], "retryAfterSeconds": -1});
    let denials = [
        json!({"allowed": null}),
        json!({"allowed": false, "status": null, "patch": null, "patchType": null, "warnings": [null]}),
        json!({"allowed": false, "status": nulls, "warnings": null, "auditAnnotations": null}),
        json!({"allowed": false, "status": {"code": -1, "details": details}, "patch": []}),
        json!({"allowed": false, "status": {"code": 70000}}),
    ];
    let mut hooks = Vec::new();
    for denial in denials {
        hooks.push(answering(denial).await);
    }
    // Go replaces what is not Unicode.
    for message in [&b"caf\xe9"[..], br"\ud83d", br"\ude00 \ud83d\n"] {
        let answer = move |review| {
            let text = reply(
                &review,
                json!({"allowed": false, "status": {"message": "@"}}),
            );
            let (before, after) = text.split_once('@').unwrap();
            [before.as_bytes(), message, after.as_bytes()].concat()
        };
        hooks.push(Hook::start(answer).await);
    }
    for (index, hook) in hooks.iter().enumerate() {
        let mut settings = rules("CREATE", "v1", "configmaps");
        settings["failurePolicy"] = "Ignore".into();
        register(&api, "validating", hook, settings).await;
        assert_eq!(api.post(MAPS, named("a")).await.code, 400, "{index}");
    }
}

#[tokio::test]
async fn a_patch_may_be_wrapped_base64_or_an_array_of_numbers() {
    let api = Api::start().await;
    let patch = json!([{"op": "add", "path": "/data", "value": {"a": "b"}}]).to_string();
    let mut wrapped = BASE64_STANDARD.encode(&patch) + "\n";
    wrapped.insert_str(10, "\r\n");
    for (name, patch) in [("a", json!(wrapped)), ("b", json!(patch.as_bytes()))] {
        let hook =
            answering(json!({"allowed": true, "patchType": "JSONPatch", "patch": patch})).await;
        register(&api, "mutating", &hook, rules("CREATE", "v1", "configmaps")).await;
        assert_eq!(api.post(MAPS, named(name)).await.ok()["data"]["a"], "b");
    }
}

#[tokio::test]
async fn a_conversion_answer_may_have_null_fields_too() {
    let api = Api::start().await;
    let hook = Hook::start(|review: Value| {
        let mut object = review["request"]["objects"][0].clone();
        object["apiVersion"] = review["request"]["desiredAPIVersion"].clone();
        object["metadata"]["labels"] = Value::Null;
        object["metadata"]["creationTimestamp"] = Value::Null;
        let result = json!({"status": "Success", "message": null, "code": null, "details": null});
        let response = json!({"uid": review["request"]["uid"], "result": result, "convertedObjects": [object]});
        json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "request": null, "response": response})
            .to_string()
    })
    .await;
    let mut widgets = crd("Widget");
    let mut v2 = widgets["spec"]["versions"][0].clone();
    json_patch::merge(&mut v2, &json!({"name": "v2", "storage": false}));
    widgets["spec"]["versions"].as_array_mut().unwrap().push(v2);
    let webhook = json!({"clientConfig": hook.client_config(), "conversionReviewVersions": ["v1"]});
    widgets["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
    api.define(widgets).await;
    let created = api.post(WIDGETS, widget("a")).await.ok();
    let read = api.get("/apis/example.com/v2/namespaces/default/widgets/a");
    let read = read.await.ok();
    assert_eq!(read["apiVersion"], "example.com/v2");
    assert_eq!(read["metadata"], created["metadata"]);
}
