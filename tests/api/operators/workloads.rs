//! The stand-ins for workloads.

use std::time::Duration;

use crdlite::testing::TestServer;
use serde_json::{Value, json};

use super::assert_has;
use crate::support::Api;

const PODS: &str = "/api/v1/namespaces/default/pods";
const APPS: &str = "/apis/apps/v1/namespaces/default";
const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";

async fn simulating() -> Api {
    Api::with(TestServer::builder().simulate_workloads()).await
}

fn workload(kind: &str, image: &str, mut spec: Value) -> Value {
    let labels = json!({"app": kind.to_lowercase()});
    let containers = json!([{"name": "main", "image": image}]);
    spec["template"] = json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
    let mut api_version = "apps/v1";
    if kind == "Job" {
        api_version = "batch/v1";
        spec["template"]["spec"]["restartPolicy"] = "Never".into();
    } else {
        spec["selector"] = json!({"matchLabels": labels});
    }
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "web"}, "spec": spec})
}

async fn apply(api: &Api, object: Value) {
    api.server.apply_object(&object).await.unwrap();
    api.server.settle().await.unwrap();
}

async fn holds(api: &Api, target: &str, condition: &str) {
    api.server
        .wait_for(target, "", condition, Duration::ZERO)
        .await
        .unwrap();
}

async fn items(api: &Api, path: &str) -> Vec<Value> {
    serde_json::from_value(api.get(path).await.ok()["items"].take()).unwrap()
}

async fn images(api: &Api) -> Vec<String> {
    let pods = items(api, PODS).await;
    let image = |pod: &Value| {
        pod["spec"]["containers"][0]["image"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let mut images = Vec::from_iter(pods.iter().map(image));
    images.sort();
    images
}

#[tokio::test]
async fn nothing_is_simulated_unless_it_is_asked_for() {
    let api = Api::start().await;
    apply(&api, workload("Deployment", "a", json!({}))).await;
    assert!(items(&api, PODS).await.is_empty() && items(&api, "/api/v1/nodes").await.is_empty());
    assert_has(
        api.server
            .hold_workload("deploy/web", "")
            .await
            .unwrap_err(),
        &["not simulated"],
    );
}

#[tokio::test]
async fn there_is_a_node_and_a_namespace_gets_an_account_and_still_goes() {
    let api = simulating().await;
    holds(
        &api,
        "nodes/crdlite",
        "self.status.conditions[0].status == 'True' && !has(self.spec.taints)",
    )
    .await;
    let mut deployment = workload("Deployment", "a", json!({"replicas": 3}));
    deployment["metadata"]["namespace"] = "shop".into();
    apply(&api, json!([{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}, deployment])).await;
    api.get("/api/v1/namespaces/shop/serviceaccounts/default")
        .await
        .ok();
    api.delete("/api/v1/namespaces/shop").await.ok();
    api.server.settle().await.unwrap();
    assert_eq!(api.get("/api/v1/namespaces/shop").await.code, 404);
}

#[tokio::test]
async fn each_workload_gets_ready_pods_that_follow_its_template_and_go_with_it() {
    for (kind, spec, count, ready) in [
        ("Deployment", json!({"replicas": 30}), 30, "readyReplicas"),
        ("StatefulSet", json!({"replicas": 3}), 3, "readyReplicas"),
        ("DaemonSet", json!({}), 1, "numberReady"),
    ] {
        let api = simulating().await;
        let target = format!("{}s/web", kind.to_lowercase());
        for image in ["a", "b", "a"] {
            apply(&api, workload(kind, image, spec.clone())).await;
            assert_eq!(images(&api).await, vec![image; count], "{kind}");
            let is_current = "self.status.observedGeneration == self.metadata.generation";
            holds(
                &api,
                &target,
                &format!("self.status.{ready} == {count} && {is_current}"),
            )
            .await;
        }
        let pod = items(&api, PODS).await.remove(0);
        let path = format!("{PODS}/{}", pod["metadata"]["name"].as_str().unwrap());
        // What the stand-ins write is valid, and a client that writes it back changes nothing.
        for path in [path.clone(), format!("{APPS}/{target}")] {
            let object = api.get(&path).await.ok();
            assert_eq!(
                api.put(&format!("{path}/status"), object.clone())
                    .await
                    .ok(),
                object
            );
        }
        api.delete(&path).await.ok();
        api.server.settle().await.unwrap();
        assert_eq!(images(&api).await.len(), count, "{kind}");
        api.delete(&format!("{APPS}/{target}")).await.ok();
        api.server.settle().await.unwrap();
        assert!(images(&api).await.is_empty(), "{kind}");
    }
}

#[tokio::test]
async fn a_rollout_that_is_held_keeps_the_old_pods_across_a_restart() {
    let mut api = simulating().await;
    apply(&api, workload("Deployment", "a", json!({"replicas": 2}))).await;
    let old = items(&api, &format!("{APPS}/replicasets")).await.remove(0);
    api.server
        .hold_workload("deployments/web", "")
        .await
        .unwrap();
    holds(&api, "deploy/web", "!has(self.status.readyReplicas)").await;
    let old = format!("replicasets/{}", old["metadata"]["name"].as_str().unwrap());
    api.server.release_workload(&old, "").await.unwrap();
    apply(&api, workload("Deployment", "b", json!({"replicas": 2}))).await;
    api.restart().await;
    api.server.settle().await.unwrap();
    assert_eq!(images(&api).await, ["a", "a", "b", "b"]);
    holds(
        &api,
        "deploy/web",
        "self.status.readyReplicas == 2 && self.status.unavailableReplicas == 2",
    )
    .await;
    api.server
        .release_workload("deployments/w*", "")
        .await
        .unwrap();
    assert_eq!(images(&api).await, ["b", "b"]);
}

#[tokio::test]
async fn a_job_completes_and_expires() {
    let api = simulating().await;
    let spec = json!({"completions": 5, "parallelism": 2, "completionMode": "Indexed", "ttlSecondsAfterFinished": 60});
    apply(&api, workload("Job", "a", spec)).await;
    let is_complete = "self.status.conditions.exists(c, c.type == 'Complete')";
    holds(
        &api,
        "jobs/web",
        &format!("self.status.completedIndexes == '0-4' && {is_complete}"),
    )
    .await;
    for (seconds, jobs, pods) in [(59, 1, 5), (1, 0, 0)] {
        api.server
            .advance(Duration::from_secs(seconds))
            .await
            .unwrap();
        assert_eq!(
            (items(&api, JOBS).await.len(), images(&api).await.len()),
            (jobs, pods)
        );
    }
}

#[tokio::test]
async fn a_job_fails_by_its_pods_or_by_its_deadline() {
    let api = simulating().await;
    let failed_for = |reason| {
        format!("self.status.conditions.exists(c, c.type == 'Failed' && c.reason == '{reason}')")
    };
    api.server.fail_workload("jobs/web", "").await.unwrap();
    apply(&api, workload("Job", "a", json!({"backoffLimit": 2}))).await;
    holds(
        &api,
        "jobs/web",
        &format!(
            "self.status.failed == 3 && {}",
            failed_for("BackoffLimitExceeded")
        ),
    )
    .await;

    api.delete(&format!("{JOBS}/web?propagationPolicy=Background"))
        .await
        .ok();
    api.server.hold_workload("jobs/web", "").await.unwrap();
    apply(
        &api,
        workload("Job", "a", json!({"activeDeadlineSeconds": 10})),
    )
    .await;
    holds(&api, "jobs/web", "self.status.active == 1").await;
    api.server.advance(Duration::from_secs(10)).await.unwrap();
    holds(&api, "jobs/web", &failed_for("DeadlineExceeded")).await;
}

#[tokio::test]
async fn the_claim_of_a_stateful_set_binds_and_outlives_it_and_takes_its_volume_along() {
    let api = simulating().await;
    let claim =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let spec = json!({"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}]});
    apply(&api, workload("StatefulSet", "a", spec)).await;
    holds(
        &api,
        "pods/web-0",
        "self.spec.volumes[0].persistentVolumeClaim.claimName == 'data-web-0'",
    )
    .await;
    api.delete(&format!("{APPS}/statefulsets/web")).await.ok();
    api.server.settle().await.unwrap();
    holds(
        &api,
        "pvc/data-web-0",
        "self.status.phase == 'Bound' && self.status.capacity.storage == '1Gi'",
    )
    .await;
    assert_eq!(
        items(&api, "/api/v1/persistentvolumes").await[0]["status"]["phase"],
        "Bound"
    );
    api.delete("/api/v1/namespaces/default/persistentvolumeclaims/data-web-0")
        .await
        .ok();
    api.server.settle().await.unwrap();
    assert!(items(&api, "/api/v1/persistentvolumes").await.is_empty());
}

#[tokio::test]
async fn a_pod_that_admission_refuses_is_reported_and_tried_again() {
    let api = simulating().await;
    let enforce = |level: Value| json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": level}}});
    api.patch("/api/v1/namespaces/default", enforce("restricted".into()))
        .await
        .ok();
    apply(&api, workload("ReplicaSet", "a", json!({"replicas": 2}))).await;
    assert!(images(&api).await.is_empty());
    assert_eq!(
        items(&api, "/api/v1/namespaces/default/events").await[0]["reason"],
        "FailedCreate"
    );
    api.patch("/api/v1/namespaces/default", enforce(Value::Null))
        .await
        .ok();
    api.server.settle().await.unwrap();
    assert_eq!(images(&api).await, ["a", "a"]);
}

#[tokio::test]
async fn the_control_plane_has_a_pod_that_comes_back() {
    let api = simulating().await;
    let path = "/api/v1/namespaces/kube-system/pods/kube-apiserver-crdlite";
    let first = api.get(path).await.ok();
    api.delete(path).await.ok();
    api.server.settle().await.unwrap();
    let second = api.get(path).await.ok();
    assert_ne!(first["metadata"]["uid"], second["metadata"]["uid"]);
    assert_eq!(second["status"]["phase"], "Running");
}

#[tokio::test]
async fn a_deleted_pod_is_seen_to_end_before_it_goes() {
    let api = Api::with(TestServer::builder().simulate_workloads().running_clock()).await;
    let spec = json!({"containers": [{"name": "main", "image": "a"}]});
    let pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "bare"}, "spec": spec});
    apply(&api, pod).await;
    let limit = Duration::from_secs(60);
    let ending = "self.status.conditions.exists(c, c.type == 'Ready' && c.status == 'False')";
    let ended = api.server.wait_for("pods/bare", "", ending, limit);
    let path = format!("{PODS}/bare");
    let (ended, deleted) = tokio::join!(ended, api.delete(&path));
    deleted.ok();
    assert_eq!(ended.unwrap()["status"]["phase"], "Succeeded");
    api.server.advance(Duration::from_secs(2)).await.unwrap();
    assert!(items(&api, PODS).await.is_empty());
}
