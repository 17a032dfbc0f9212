//! The rules of built-in kinds that involve other objects, other versions or time.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::support::{Api, Client};

const SERVICES: &str = "/api/v1/namespaces/default/services";
const PODS: &str = "/api/v1/namespaces/default/pods";
const EVENTS: &str = "/api/v1/namespaces/default/events";
const NEW_EVENTS: &str = "/apis/events.k8s.io/v1/namespaces/default/events";
const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";

fn pod(name: &str) -> Value {
    json!({
        "metadata": {"name": name, "labels": {"app": "web"}},
        "spec": {"nodeName": "node", "containers": [{"name": "a", "image": "a"}]},
    })
}

async fn run_pod(api: &Client, name: &str) {
    api.post(PODS, pod(name)).await.ok();
    let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    api.patch(
        &format!("{PODS}/{name}/status"),
        json!({ "status": status }),
    )
    .await
    .ok();
}

async fn evict(api: &Client, name: &str, options: Value) -> u16 {
    let eviction = json!({"metadata": {"name": name}, "deleteOptions": options});
    api.post(&format!("{PODS}/{name}/eviction"), eviction)
        .await
        .code
}

async fn names(api: &Client, path: &str) -> Vec<Value> {
    let listed = api.get(path).await.ok();
    let items = listed["items"].as_array().unwrap().iter();
    items.map(|item| item["metadata"]["name"].clone()).collect()
}

#[tokio::test]
async fn no_two_services_hold_one_address_or_node_port() {
    let api = Api::start().await;
    let service = |address: &Value, port: &Value| {
        let spec = json!({"type": "NodePort", "clusterIP": address, "ports": [{"port": 80, "nodePort": port}]});
        api.post(
            SERVICES,
            json!({"metadata": {"generateName": "s-"}, "spec": spec}),
        )
    };
    let answers = join_all((0..20).map(|_| service(&Value::Null, &Value::Null))).await;
    let created: Vec<_> = answers.into_iter().map(|answer| answer.ok()).collect();
    let claims = |service: &Value| {
        [
            &service["spec"]["clusterIP"],
            &service["spec"]["ports"][0]["nodePort"],
        ]
        .map(Value::clone)
    };
    assert_eq!(
        created
            .iter()
            .flat_map(claims)
            .collect::<HashSet<_>>()
            .len(),
        40
    );

    api.server.restart().await.unwrap();
    let [address, port] = claims(&created[0]);
    assert_eq!(service(&address, &Value::Null).await.code, 422);
    assert_eq!(service(&Value::Null, &port).await.code, 422);
    assert_eq!(service(&json!("192.0.2.1"), &Value::Null).await.code, 422);
    let name = created[0]["metadata"]["name"].as_str().unwrap();
    api.delete(&format!("{SERVICES}/{name}")).await.ok();
    service(&address, &port).await.ok();
}

#[tokio::test]
async fn an_eviction_keeps_an_explicit_zero_and_otherwise_counts_the_pods_period() {
    let api = Api::start().await;
    for (name, options) in [
        ("now", json!({"gracePeriodSeconds": 0})),
        ("later", Value::Null),
    ] {
        run_pod(&api, name).await;
        assert_eq!(evict(&api, name, options).await, 201);
    }
    api.server.advance(Duration::from_secs(29)).await.unwrap();
    assert_eq!(names(&api, PODS).await, ["later"]);
    api.server.advance(Duration::from_secs(1)).await.unwrap();
    assert!(names(&api, PODS).await.is_empty());
}

#[tokio::test]
async fn racing_evictions_take_no_more_than_the_budget_allows() {
    let api = Api::start().await;
    let pods = ["a", "b", "c", "d", "e"];
    join_all(pods.map(|name| run_pod(&api, name))).await;
    let spec = json!({"minAvailable": 3, "selector": {"matchLabels": {"app": "web"}}});
    api.post(BUDGETS, json!({"metadata": {"name": "web"}, "spec": spec}))
        .await
        .ok();
    let status = json!({"observedGeneration": 1, "disruptionsAllowed": 2, "currentHealthy": 5, "desiredHealthy": 3});
    api.patch(
        &format!("{BUDGETS}/web/status"),
        json!({ "status": status }),
    )
    .await
    .ok();

    assert_eq!(evict(&api, "a", json!({"dryRun": ["All"]})).await, 201);
    assert_eq!(
        evict(&api, "a", json!({"preconditions": {"uid": "other"}})).await,
        409
    );
    let mut codes =
        join_all(pods.map(|name| evict(&api, name, json!({"gracePeriodSeconds": 0})))).await;
    codes.sort_unstable();
    assert_eq!(codes, [201, 201, 429, 429, 429]);
    assert_eq!(names(&api, PODS).await.len(), 3);
}

#[tokio::test]
async fn a_pod_gets_the_priority_of_its_class() {
    let api = Api::start().await;
    let class = json!({"metadata": {"name": "usual"}, "value": 7, "globalDefault": true});
    api.post("/apis/scheduling.k8s.io/v1/priorityclasses", class)
        .await
        .ok();
    for (class, want) in [
        ("", json!(7)),
        ("system-node-critical", json!(2_000_001_000)),
        ("absent", Value::Null),
    ] {
        let mut pod = pod("a");
        pod["spec"]["priorityClassName"] = class.into();
        let answer = api.post(&format!("{PODS}?dryRun=All"), pod).await;
        assert_eq!(answer.body["spec"]["priority"], want, "{answer:?}");
    }
}

#[tokio::test]
async fn an_event_expires_an_hour_after_its_last_write_across_restarts() {
    let api = Api::start().await;
    let pass = async |minutes: u64| {
        api.server
            .advance(Duration::from_secs(60 * minutes))
            .await
            .unwrap()
    };
    for name in ["once", "repeated"] {
        api.post(EVENTS, json!({"metadata": {"name": name}, "count": 1}))
            .await
            .ok();
    }
    pass(30).await;
    api.patch(&format!("{EVENTS}/repeated"), json!({"count": 2}))
        .await
        .ok();
    api.server.restart().await.unwrap();
    pass(29).await;
    assert_eq!(names(&api, EVENTS).await, ["once", "repeated"]);
    pass(1).await;
    assert_eq!(names(&api, EVENTS).await, ["repeated"]);
    pass(30).await;
    assert!(names(&api, EVENTS).await.is_empty());
}

#[tokio::test]
async fn the_two_event_apis_share_their_objects() {
    let api = Api::start().await;
    let mut watch = api.watch(NEW_EVENTS).await;
    api.post(
        EVENTS,
        json!({"metadata": {"name": "a"}, "message": "hello"}),
    )
    .await
    .ok();
    let seen = &watch.next().await.unwrap()["object"];
    assert_eq!(
        [&seen["apiVersion"], &seen["note"]],
        ["events.k8s.io/v1", "hello"]
    );
    api.delete(&format!("{NEW_EVENTS}/a")).await.ok();
    for (path, resource) in [(EVENTS, "events"), (NEW_EVENTS, "events.events.k8s.io")] {
        let answer = api.get(&format!("{path}/a")).await;
        assert_eq!(
            answer.body["message"],
            format!("{resource} \"a\" not found")
        );
    }
}

#[tokio::test]
async fn a_write_through_autoscaling_v1_keeps_what_only_v2_shows() {
    let api = Api::start().await;
    let [v1, v2] = ["v1", "v2"].map(|version| {
        format!("/apis/autoscaling/{version}/namespaces/default/horizontalpodautoscalers")
    });
    let metrics = json!([{"type": "Resource", "resource": {"name": "memory", "target": {"type": "AverageValue", "averageValue": "1Gi"}}}]);
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let spec = json!({"maxReplicas": 2, "scaleTargetRef": target, "metrics": metrics});
    api.post(&v2, json!({"metadata": {"name": "web"}, "spec": spec}))
        .await
        .ok();
    let older = api
        .patch(&format!("{v1}/web"), json!({"spec": {"maxReplicas": 5}}))
        .await
        .ok();
    assert_eq!(older["spec"]["metrics"], Value::Null);
    let newer = api.get(&format!("{v2}/web")).await.ok();
    assert_eq!(
        [&newer["spec"]["maxReplicas"], &newer["spec"]["metrics"]],
        [&json!(5), &metrics]
    );
}

#[tokio::test]
async fn a_pods_status_may_change_its_labels_but_not_its_owners() {
    let api = Api::start().await;
    api.post(PODS, pod("a")).await.ok();
    let owners = json!([{"apiVersion": "v1", "kind": "Node", "name": "node", "uid": "1"}]);
    let change = json!({"metadata": {"labels": {"app": "db"}, "ownerReferences": owners}});
    let metadata = &api.patch(&format!("{PODS}/a/status"), change).await.ok()["metadata"];
    assert_eq!(
        [&metadata["labels"]["app"], &metadata["ownerReferences"]],
        [&json!("db"), &Value::Null]
    );
}

#[tokio::test]
async fn a_pod_is_bound_once_through_either_route() {
    let api = Api::start().await;
    let pod =
        json!({"metadata": {"name": "a"}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
    api.post(PODS, pod).await.ok();
    let own = &format!("{PODS}/a/binding");
    let shared = "/api/v1/namespaces/default/bindings";
    let cases = [
        (
            &*format!("{own}?dryRun=All"),
            json!({"name": "a"}),
            "other",
            201,
        ),
        (own, json!({"name": "b"}), "node", 400),
        (own, json!({"name": "a"}), "", 422),
        (own, json!({"name": "a", "uid": "earlier"}), "node", 409),
        (shared, json!({"name": "a\u{0}"}), "node", 404),
        (shared, json!({"name": "a"}), "node", 201),
        (own, json!({"name": "a"}), "other", 409),
    ];
    for (path, metadata, node, code) in cases {
        let binding = json!({"metadata": metadata, "target": {"name": node}});
        assert_eq!(
            api.post(path, binding.clone()).await.code,
            code,
            "{path} {binding}"
        );
    }
    assert_eq!(
        api.get(&format!("{PODS}/a")).await.ok()["spec"]["nodeName"],
        "node"
    );
}

#[tokio::test]
async fn watchers_see_the_mark_of_a_pod_that_goes_at_once() {
    let api = Api::start().await;
    let unplaced =
        json!({"metadata": {"name": "a"}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
    api.post(PODS, unplaced).await.ok();
    let mut watch = api.watch(PODS).await;
    let path = format!("{PODS}/a");
    let answer = api.delete(&path).await.ok();
    assert_eq!(answer["metadata"]["deletionGracePeriodSeconds"], 0);
    assert_eq!(api.get(&path).await.code, 404);
    for (kind, is_marked) in [("ADDED", false), ("MODIFIED", true), ("DELETED", true)] {
        let event = watch.next().await.unwrap();
        assert_eq!(event["type"], kind);
        assert_eq!(
            event["object"]["metadata"]["deletionTimestamp"].is_string(),
            is_marked
        );
    }
}

#[tokio::test]
async fn component_statuses_can_only_be_read() {
    let api = Api::start().await;
    let path = "/api/v1/componentstatuses";
    assert_eq!(names(&api, path).await, ["controller-manager", "etcd-0"]);
    let database = api.get(&format!("{path}/etcd-0")).await.ok();
    assert_eq!(database["conditions"][0]["status"], "True");
    assert_eq!(api.get(&format!("{path}/scheduler")).await.code, 404);
    assert_eq!(api.post(path, database).await.code, 405);
}

#[tokio::test]
async fn a_create_owns_none_of_the_empty_fields_that_every_object_has() {
    let api = Api::start().await;
    let created = api
        .post(
            EVENTS,
            json!({"metadata": {"name": "a"}, "message": "hello"}),
        )
        .await
        .ok();
    assert_eq!(
        created["metadata"]["managedFields"][0]["fieldsV1"],
        json!({"f:message": {}})
    );
}

#[tokio::test]
async fn a_job_orphans_its_pods_only_when_a_client_names_no_policy() {
    let api = Api::start().await;
    let (jobs, maps) = (
        "/apis/batch/v1/namespaces/default/jobs",
        "/api/v1/namespaces/default/configmaps",
    );
    let owned_by = |owner: Value| {
        let metadata = &owner["metadata"];
        json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"]}])
    };
    let owners = owned_by(
        api.post(maps, json!({"metadata": {"name": "owner"}}))
            .await
            .ok(),
    );
    for name in ["plain", "background", "collected"] {
        let template = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]}});
        let job = json!({"metadata": {"name": name, "ownerReferences": owners}, "spec": {"template": template}});
        let mut pod = template;
        pod["metadata"] =
            json!({"name": name, "ownerReferences": owned_by(api.post(jobs, job).await.ok())});
        api.post(PODS, pod).await.ok();
    }
    let plain = api.delete(&format!("{jobs}/plain")).await;
    assert!(
        plain.headers["warning"]
            .to_str()
            .unwrap()
            .contains("child pods are preserved")
    );
    api.delete(&format!("{jobs}/background?propagationPolicy=Background"))
        .await
        .ok();
    api.delete(&format!("{maps}/owner")).await.ok();
    api.server.settle().await.unwrap();
    assert_eq!(
        (names(&api, jobs).await, names(&api, PODS).await),
        (vec![], vec![json!("plain")])
    );
}

#[tokio::test]
async fn a_signing_request_names_its_sender_and_is_decided_through_approval_alone() {
    const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
    let api = Api::start().await;
    let key = rcgen::KeyPair::generate().unwrap();
    let pem = rcgen::CertificateParams::default()
        .serialize_request(&key)
        .unwrap()
        .pem()
        .unwrap();
    let spec = json!({"request": pem.as_bytes(), "signerName": "example.com/a", "usages": ["client auth"], "username": "another"});
    let created = api
        .post(REQUESTS, json!({"metadata": {"name": "a"}, "spec": spec}))
        .await
        .ok();
    assert_ne!(created["spec"]["username"], "another");
    assert!(
        created["spec"]["groups"]
            .as_array()
            .unwrap()
            .contains(&json!("system:masters"))
    );

    let approval = json!({"spec": {"usages": ["any"]}, "status": {"conditions": [{"type": "Approved", "status": "True"}]}});
    assert_eq!(
        api.patch(&format!("{REQUESTS}/a/status"), approval.clone())
            .await
            .code,
        422
    );
    let approved = api
        .patch(&format!("{REQUESTS}/a/approval"), approval)
        .await
        .ok();
    assert_eq!(approved["spec"], created["spec"]);
    assert!(approved["status"]["conditions"][0]["lastUpdateTime"].is_string());
    let withdrawal = json!({"status": {"conditions": null}});
    assert_eq!(
        api.patch(&format!("{REQUESTS}/a/approval"), withdrawal)
            .await
            .code,
        422
    );
}
