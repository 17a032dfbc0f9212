//! The preview of a deletion. The model test compares many more with what then happens.

use super::*;

impl Api {
    async fn preview(&self, query: &str) -> Vec<String> {
        let answer = self.get(&format!("/crdlite/v1/preview?{query}")).await.ok();
        let line = |effect: &Value| {
            let names: Vec<_> = list_of(&effect["objects"])
                .iter()
                .filter_map(|object| object["name"].as_str())
                .collect();
            let when = if effect["later"] == true {
                "later "
            } else {
                ""
            };
            let outcome = effect["outcome"].as_str().unwrap();
            format!(
                "{when}{outcome} {} {} {}",
                names.join(","),
                effect["finalizers"],
                effect["gracePeriodSeconds"]
            )
        };
        list_of(&answer["effects"]).iter().map(line).collect()
    }
}

#[tokio::test]
async fn a_preview_shows_each_policys_effects_and_changes_nothing() {
    let api = start().await;
    let (owner, other) = (
        api.make(WIDGETS, "owner", json!({})).await,
        api.make(GLOBES, "other", json!({})).await,
    );
    api.make(WIDGETS, "child", owned_by(&[&owner])).await;
    api.make(WIDGETS, "shared", owned_by(&[&owner, &other]))
        .await;
    let graceful = api
        .make(GADGETS, "graceful", held_and_owned_by(&[&owner]))
        .await;
    api.make(WIDGETS, "grandchild", owned_by(&[&graceful]))
        .await;
    let before = api.get(WIDGETS).await.ok();
    let cases: [(_, &[&str]); 3] = [
        (
            "background",
            &[
                "Removed child,owner [] 0",
                r#"Waiting graceful ["example.com/hold"] 30"#,
                "Kept shared [] 0",
                "later Removed grandchild [] 0",
            ],
        ),
        (
            "foreground",
            &[
                "Removed child,grandchild [] 0",
                r#"Waiting graceful ["example.com/hold"] 30"#,
                r#"Waiting owner ["foregroundDeletion"] 0"#,
                "Kept shared [] 0",
            ],
        ),
        (
            "orphan",
            &[
                "Removed owner [] 0",
                "Orphaned graceful [] 0",
                "Orphaned child [] 0",
                "Kept shared [] 0",
            ],
        ),
    ];
    for (cascade, want) in cases {
        assert_eq!(
            api.preview(&format!("resource=widgets&name=owner&cascade={cascade}"))
                .await,
            want,
            "{cascade}"
        );
    }
    api.server.settle().await.unwrap();
    assert_eq!(api.get(WIDGETS).await.ok(), before);
}

#[tokio::test]
async fn a_preview_follows_containers_and_refuses_what_the_delete_would() {
    let api = start().await;
    let globe = api.make(GLOBES, "globe", json!({})).await;
    api.patch(WIDGET_CRD, json!({"metadata": owned_by(&[&globe])}))
        .await
        .ok();
    api.make_many(WIDGETS, "w", 3, json!({})).await;
    let query = "resource=crd&name=globes.example.com&limit=2";
    let want = [
        "Removed globes.example.com,widgets.example.com [] 0",
        "Removed globe [] 0",
        "Removed w-0,w-1 [] 0",
    ];
    assert_eq!(api.preview(query).await, want);
    api.annotate(
        "widgets.example.com",
        json!({"lifecycle.crdlite/protect": "always"}),
    )
    .await
    .ok();
    assert_eq!(
        api.preview(query).await[2],
        "Protected widgets.example.com [] 0"
    );
    for protected in [
        "resource=crd&name=widgets.example.com",
        "resource=ns&name=default",
    ] {
        assert_eq!(
            api.get(&format!("/crdlite/v1/preview?{protected}"))
                .await
                .code,
            403
        );
    }
}

#[tokio::test]
async fn a_protected_definition_is_foreseen_to_go_with_its_instances() {
    let api = start().await;
    let globe = api.make(GLOBES, "globe", json!({})).await;
    let mut metadata = owned_by(&[&globe]);
    metadata["annotations"] = json!({"lifecycle.crdlite/protect": "while-instances-exist"});
    api.patch(WIDGET_CRD, json!({"metadata": metadata}))
        .await
        .ok();
    api.make_many(WIDGETS, "w", 2, owned_by(&[&globe])).await;
    let want = [
        "Removed widgets.example.com [] 0",
        "Removed globe [] 0",
        "Removed w-0,w-1 [] 0",
    ];
    assert_eq!(api.preview("resource=globes&name=globe").await, want);
    api.remove(&at(GLOBES, "globe")).await;
    assert!(!api.exists(WIDGET_CRD).await);
}

#[tokio::test]
async fn a_preview_knows_that_pods_go_first_and_then_free_their_claims() {
    let api = start().await;
    api.make_team_with_pod().await;
    let want = [
        "Waiting team [] 0",
        "Waiting app [] 30",
        "later Removed data [] 0",
    ];
    assert_eq!(api.preview("resource=ns&name=team").await, want);
    assert_eq!(
        api.preview("resource=pvc&namespace=team&name=data").await,
        [r#"Waiting data ["kubernetes.io/pvc-protection"] 0"#]
    );
}

#[tokio::test]
async fn a_preview_waits_only_for_blocking_dependents_and_ends_on_a_ring() {
    let api = start().await;
    let owner = api.make(WIDGETS, "owner", json!({})).await;
    let mut loose = owner.clone();
    loose["blockOwnerDeletion"] = false.into();
    api.make(WIDGETS, "loose", held_and_owned_by(&[&loose]))
        .await;
    let child = api.make(WIDGETS, "child", owned_by(&[&owner])).await;
    api.patch(
        &at(WIDGETS, "owner"),
        json!({"metadata": owned_by(&[&child])}),
    )
    .await
    .ok();
    assert_eq!(
        api.preview("resource=widgets&name=owner&cascade=foreground")
            .await,
        [
            "Removed child,owner [] 0",
            r#"Waiting loose ["example.com/hold"] 0"#
        ]
    );
}
