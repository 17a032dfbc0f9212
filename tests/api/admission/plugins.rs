//! Policies and the built-in plugins, beyond what the conformance suites play.

use serde_json::{Value, json};

use super::{MAPS, PODS, named};
use crate::support::{Api, Client, eventually};

const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";
const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";

async fn enforce(api: &Client, mut spec: Value) {
    let everything =
        json!({"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "operations": ["*"]});
    spec["matchConstraints"] = json!({"resourceRules": [everything]});
    let binding = json!({"policyName": "rule", "validationActions": ["Deny"]});
    for (plural, spec) in [
        ("validatingadmissionpolicies", spec),
        ("validatingadmissionpolicybindings", binding),
    ] {
        let object = json!({"metadata": {"name": "rule"}, "spec": spec});
        api.post(&format!("{ADMISSION}/{plural}"), object)
            .await
            .ok();
    }
}

fn pod(mut spec: Value) -> Value {
    spec["containers"] =
        json!([{"name": "app", "image": "app", "resources": {"limits": {"cpu": "1"}}}]);
    json!({"metadata": {"name": "pod"}, "spec": spec})
}

#[tokio::test]
async fn a_policy_holds_at_once_and_after_a_restart_and_can_always_be_removed() {
    let mut api = Api::start().await;
    api.post(MAPS, named("before")).await.ok();
    enforce(&api, json!({"validations": [{"expression": "false"}]})).await;
    assert_eq!(api.post(MAPS, named("after")).await.code, 422);
    api.restart().await;
    assert_eq!(api.delete(&format!("{MAPS}/before")).await.code, 422);
    api.delete(&format!("{ADMISSION}/validatingadmissionpolicies/rule"))
        .await
        .ok();
    api.post(MAPS, named("after")).await.ok();
}

#[tokio::test]
async fn a_parameter_type_that_is_not_served_is_an_error_of_the_policy() {
    for (failure_policy, code) in [("Fail", 422), ("Ignore", 201)] {
        let api = Api::start().await;
        let kind = json!({"apiVersion": "example.com/v1", "kind": "Absent"});
        enforce(&api, json!({"paramKind": kind, "failurePolicy": failure_policy, "validations": [{"expression": "true"}]})).await;
        assert_eq!(api.post(MAPS, named("a")).await.code, code);
    }
}

#[tokio::test]
async fn a_deleted_claim_stays_only_while_a_scheduled_pod_mounts_it() {
    let api = Api::start().await;
    for name in ["mounted", "idle"] {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        api.post(CLAIMS, json!({"metadata": {"name": name}, "spec": spec}))
            .await
            .ok();
    }
    let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": "mounted"}});
    api.post(PODS, pod(json!({"nodeName": "node", "volumes": [volume]})))
        .await
        .ok();
    let (mounted, idle) = (format!("{CLAIMS}/mounted"), format!("{CLAIMS}/idle"));
    api.delete(&mounted).await.ok();
    api.delete(&idle).await.ok();
    eventually(async || api.get(&idle).await.code == 404).await;
    api.get(&mounted).await.ok();
    api.delete(&format!("{PODS}/pod?gracePeriodSeconds=0"))
        .await
        .ok();
    eventually(async || api.get(&mounted).await.code == 404).await;
}

#[tokio::test]
async fn a_pod_security_level_is_that_of_the_version_named() {
    let api = Api::start().await;
    let sysctl = json!({"name": "net.ipv4.tcp_keepalive_time", "value": "60"});
    let tuned = pod(json!({"securityContext": {"sysctls": [sysctl]}}));
    for (version, code) in [("v1.28", 403), ("v1.29", 201)] {
        let labels = json!({"pod-security.kubernetes.io/enforce": "baseline", "pod-security.kubernetes.io/enforce-version": version});
        api.patch(
            "/api/v1/namespaces/default",
            json!({"metadata": {"labels": labels}}),
        )
        .await
        .ok();
        assert_eq!(api.post(PODS, tuned.clone()).await.code, code);
    }
}

#[tokio::test]
async fn a_limit_range_binds_its_own_namespace_and_a_quota_on_running_pods_only_warns() {
    let api = Api::start().await;
    let range = json!({"metadata": {"name": "a"}, "spec": {"limits": [{"type": "Pod", "max": {"cpu": "500m"}}]}});
    api.post("/api/v1/namespaces/kube-public/limitranges", range)
        .await
        .ok();
    let quota = json!({"metadata": {"name": "a"}, "spec": {"hard": {"pods": "0"}}});
    let quota = api
        .post("/api/v1/namespaces/default/resourcequotas", quota)
        .await;
    assert!(
        quota.headers["warning"]
            .to_str()
            .unwrap()
            .contains("enforces only the object counts")
    );
    for (namespace, code) in [("default", 201), ("kube-public", 403), ("kube-system", 201)] {
        let answer = api
            .post(
                &format!("/api/v1/namespaces/{namespace}/pods"),
                pod(json!({})),
            )
            .await;
        assert_eq!(answer.code, code, "{namespace}");
    }
}
