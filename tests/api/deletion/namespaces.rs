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
