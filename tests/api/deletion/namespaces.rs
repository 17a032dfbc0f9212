//! A terminating namespace.

use super::*;

const TEAM: &str = "/api/v1/namespaces/team";
const ITS_WIDGETS: &str = "/apis/example.com/v1/namespaces/team/widgets";
const ITS_GADGETS: &str = "/apis/example.com/v1/namespaces/team/gadgets";
const ITS_CONFIG_MAPS: &str = "/api/v1/namespaces/team/configmaps";

#[tokio::test]
async fn a_namespace_closes_empties_and_goes_without_a_fixed_wait() {
    let api = start().await;
    api.make(NAMESPACES, "team", json!({})).await;
    api.make(WIDGETS, "elsewhere", json!({})).await;
    api.make(ITS_WIDGETS, "held", held()).await;
    api.make(ITS_GADGETS, "graceful", json!({})).await;
    api.make(ITS_CONFIG_MAPS, "free", json!({})).await;
    api.remove(TEAM).await;
    assert_eq!(api.survey(ITS_CONFIG_MAPS).await, NOTHING);
    assert_eq!(api.post(ITS_WIDGETS, widget("new")).await.code, 403);
    assert_eq!(
        api.apply(&at(ITS_WIDGETS, "new?fieldManager=test"), widget("new"))
            .await
            .code,
        403
    );
    api.patch(&at(ITS_WIDGETS, "held"), json!({"spec": {"size": 2}}))
        .await
        .ok();
    let namespace = api.get(TEAM).await.ok();
    assert_eq!(
        condition(&namespace, "NamespaceContentRemaining")["message"],
        "Some resources are remaining: gadgets.example.com has 1 resource instances, widgets.example.com has 1 resource instances"
    );
    assert_eq!(
        condition(&namespace, "NamespaceFinalizersRemaining")["status"],
        "True"
    );

    api.let_go(&at(ITS_WIDGETS, "held")).await;
    assert_eq!(
        condition(&api.get(TEAM).await.ok(), "NamespaceFinalizersRemaining")["status"],
        "False"
    );
    api.remove(&at(ITS_GADGETS, "graceful?gracePeriodSeconds=0"))
        .await;
    assert!(!api.exists(TEAM).await);
    assert_eq!(api.survey(WIDGETS).await, ["elsewhere"]);
}

#[tokio::test]
async fn a_namespace_that_is_finalized_by_hand_leaves_nothing_behind() {
    let api = start().await;
    api.make(NAMESPACES, "team", json!({})).await;
    api.make(ITS_WIDGETS, "held", held()).await;
    api.make(ITS_GADGETS, "graceful", json!({})).await;
    api.remove(TEAM).await;
    let mut namespace = api.get(TEAM).await.ok();
    namespace["spec"] = json!({});
    api.put(&at(TEAM, "finalize"), namespace).await.ok();
    api.server.settle().await.unwrap();
    api.make(NAMESPACES, "team", json!({})).await;
    assert_eq!(api.survey(ITS_WIDGETS).await, NOTHING);
    assert_eq!(api.survey(ITS_GADGETS).await, NOTHING);
}

#[tokio::test]
async fn many_namespaces_go_side_by_side() {
    let api = start().await;
    api.make_many(NAMESPACES, "team", 20, json!({})).await;
    for n in 0..20 {
        api.make(
            &format!("{NAMESPACES}/team-{n}/configmaps"),
            "a",
            if n == 7 { held() } else { json!({}) },
        )
        .await;
    }
    futures_util::future::join_all(
        (0..20).map(async |n| api.delete(&format!("{NAMESPACES}/team-{n}")).await.ok()),
    )
    .await;
    assert_eq!(
        api.survey(NAMESPACES).await,
        [
            "default",
            "kube-node-lease",
            "kube-public",
            "kube-system",
            "team-7*"
        ]
    );
}

#[tokio::test]
async fn a_change_wakes_only_the_namespace_that_it_concerns() {
    let api = start().await;
    api.make_many(NAMESPACES, "stuck", 20, json!({})).await;
    let widgets_of = |n: usize| format!("/apis/example.com/v1/namespaces/stuck-{n}/widgets");
    for n in 0..20 {
        api.make(&widgets_of(n), "a", held()).await;
        api.remove(&format!("{NAMESPACES}/stuck-{n}")).await;
    }
    api.pass(2).await;
    let steps = async || api.metric("crdlite_cleanup_steps_total").await.unwrap();
    let before = steps().await;
    api.make(WIDGETS, "unrelated", held()).await;
    api.remove(&at(WIDGETS, "unrelated")).await;
    assert_eq!(steps().await, before);
    api.let_go(&at(&widgets_of(7), "a")).await;
    assert!(!api.exists(&at(NAMESPACES, "stuck-7")).await);
    assert!(steps().await <= before + 3.0);
}

const ITS_PODS: &str = "/api/v1/namespaces/team/pods";
const ITS_CLAIMS: &str = "/api/v1/namespaces/team/persistentvolumeclaims";
const VOLUMES: &str = "/api/v1/persistentvolumes";

impl Api {
    /// The namespace `team`, with a scheduled Pod `app` that mounts the protected claim `data`.
    pub(super) async fn make_team_with_pod(&self) {
        self.make(NAMESPACES, "team", json!({})).await;
        let claim = json!({
            "metadata": {"name": "data", "finalizers": ["kubernetes.io/pvc-protection"]},
            "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}, "volumeName": "disk"},
        });
        self.post(ITS_CLAIMS, claim).await.ok();
        let pod = json!({"metadata": {"name": "app"}, "spec": {
            "nodeName": "node", "containers": [{"name": "app", "image": "app"}],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
        }});
        self.post(ITS_PODS, pod).await.ok();
    }
}

#[tokio::test]
async fn a_namespace_loses_its_pods_first() {
    let mut api = start().await;
    api.make_team_with_pod().await;
    api.make(ITS_CONFIG_MAPS, "settings", json!({})).await;
    api.remove(TEAM).await;
    api.restart().await;
    assert_eq!(api.survey(ITS_PODS).await, ["app*"]);
    assert_eq!(api.survey(ITS_CONFIG_MAPS).await, ["settings"]);
    api.pass(30).await;
    assert!(!api.exists(TEAM).await);
}

#[tokio::test]
async fn a_claim_and_its_volume_are_protected_for_as_long_as_they_are_used() {
    let mut api = start().await;
    api.make_team_with_pod().await;
    let volume = json!({
        "metadata": {"name": "disk", "finalizers": ["kubernetes.io/pv-protection", "kubernetes.io/pv-controller"]},
        "spec": {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/data"}},
    });
    api.post(VOLUMES, volume).await.ok();
    api.remove(&at(VOLUMES, "disk")).await;
    api.remove(&at(ITS_CLAIMS, "data")).await;
    api.restart().await;
    assert_eq!(api.survey(VOLUMES).await, ["disk*"]);
    assert_eq!(api.survey(ITS_CLAIMS).await, ["data*"]);
    api.remove(&at(ITS_PODS, "app?gracePeriodSeconds=0")).await;
    assert_eq!(api.survey(ITS_CLAIMS).await, NOTHING);
    assert_eq!(api.survey(VOLUMES).await, NOTHING);
}

#[tokio::test]
async fn no_object_is_stuck_on_a_finalizer_of_kubernetes_own_controllers() {
    let api = start().await;
    let pod = json!({"spec": {"containers": [{"name": "app", "image": "app"}]}});
    let cases = [
        (
            "/api/v1/namespaces/default/pods",
            "batch.kubernetes.io/job-tracking",
            pod,
        ),
        (
            "/api/v1/namespaces/default/services",
            "service.kubernetes.io/load-balancer-cleanup",
            json!({"spec": {"ports": [{"port": 80}]}}),
        ),
        (
            "/apis/storage.k8s.io/v1/volumeattributesclasses",
            "kubernetes.io/vac-protection",
            json!({"driverName": "example.com", "parameters": {"speed": "fast"}}),
        ),
        (
            "/apis/networking.k8s.io/v1/servicecidrs",
            "networking.k8s.io/service-cidr-finalizer",
            json!({"spec": {"cidrs": ["10.1.0.0/24"]}}),
        ),
    ];
    for (collection, finalizer, mut object) in cases {
        object["metadata"] = json!({"name": "a", "finalizers": [HOLD, finalizer]});
        api.post(collection, object).await.ok();
        api.remove(&at(collection, "a")).await;
        let left = api.get(&at(collection, "a")).await.ok();
        assert_eq!(left["metadata"]["finalizers"], json!([HOLD]), "{finalizer}");
        // On another type it is someone else's.
        api.make(WIDGETS, "a", json!({"finalizers": [finalizer]}))
            .await;
        api.remove(&at(WIDGETS, "a")).await;
        assert_eq!(api.survey(WIDGETS).await, ["a*"]);
        api.let_go(&at(WIDGETS, "a")).await;
    }
}
