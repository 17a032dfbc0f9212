//! The trash shows only what its caller may read, and brings back only what they could write.

use super::*;

const RBAC: &str = "rbac.authorization.k8s.io";
const READ: [&str; 2] = ["get", "list"];
const RESTORE: [&str; 3] = ["get", "list", "create"];

on_both_databases!(
    the_trash_shows_only_what_the_caller_may_read,
    an_undelete_needs_the_right_to_write_all_that_it_touches,
    nobody_restores_a_binding_that_they_could_not_write,
    admission_judges_what_comes_back,
);

async fn the_trash_shows_only_what_the_caller_may_read(database: &str) {
    let api = start_on(database).await;
    let owner = api.make(WIDGETS, "owner", json!({})).await;
    api.make(MAPS, "covert-dependent", owned_by(&[&owner]))
        .await;
    api.make(MAPS, "covert-single", json!({})).await;
    let hidden = api.trash(&at(MAPS, "covert-single")).await;
    let id = api.trash(&at(WIDGETS, "owner")).await;
    let rules = vec![may(&RESTORE, "widgets"), may(&["create"], "configmaps")];
    let user = api.user_with("user", rules).await;
    assert_eq!(user.deletions().await.len(), 1);
    assert_eq!(user.trashed(id).await, ["owner Removed"]);
    assert_eq!(user.get(&format!("{TRASH}/{id}")).await.ok()["hidden"], 1);
    assert_eq!(user.get(&format!("{TRASH}/{hidden}")).await.code, 404);
    assert_eq!(user.try_undelete(hidden).await.code, 404);
    let by_name = json!({"object": {"resource": "cm", "name": "covert-single"}});
    assert_eq!(user.post(UNDELETE, by_name).await.code, 403);

    api.make(MAPS, "covert-dependent", json!({})).await;
    let refused = user.try_undelete(id).await;
    assert_refused(&refused, 409, &["an object that you may not read"]);
    assert!(!refused.body.to_string().contains("covert"));
}

async fn an_undelete_needs_the_right_to_write_all_that_it_touches(database: &str) {
    let api = start_on(database).await;
    let keeper = api.make(GLOBES, "keeper", json!({})).await;
    let owner = api.make(WIDGETS, "owner", json!({})).await;
    api.make(MAPS, "owned", owned_by(&[&owner])).await;
    api.make(GADGETS, "survivor", owned_by(&[&owner, &keeper]))
        .await;
    let id = api.trash(&at(WIDGETS, "owner")).await;
    let needed = [
        ("create", "widgets"),
        ("create", "configmaps"),
        ("patch", "gadgets"),
    ];
    let rules_without = |lacking: &str| {
        let held = needed.iter().filter(|(_, plural)| *plural != lacking);
        let held = held.map(|(verb, plural)| may(&[verb], plural));
        Vec::from_iter(held.chain([may(&READ, "*")]))
    };
    for (_, lacking) in needed {
        let user = api.user_with(lacking, rules_without(lacking)).await;
        assert_refused(&user.try_undelete(id).await, 403, &[lacking]);
        assert_eq!(api.survey(WIDGETS).await, NOTHING);
    }
    api.user_with("enough", rules_without(""))
        .await
        .try_undelete(id)
        .await
        .ok();
    assert_eq!(api.survey(MAPS).await, ["owned"]);
}

async fn nobody_restores_a_binding_that_they_could_not_write(database: &str) {
    let api = start_on(database).await;
    let role = json!({"metadata": {"name": "reader"}, "rules": [may(&["watch"], "secrets")]});
    let binding = json!({
        "metadata": {"name": "reader"},
        "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": "reader"},
        "subjects": [{"apiGroup": RBAC, "kind": "User", "name": "weak"}],
    });
    let bindings = format!("/apis/{RBAC}/v1/namespaces/team/rolebindings");
    api.post(&format!("/apis/{RBAC}/v1/namespaces/team/roles"), role)
        .await
        .ok();
    api.post(&bindings, binding).await.ok();
    // `escalate` lets them write the role, but not bind it.
    let weak = api
        .user_with(
            "weak",
            vec![may(&RESTORE, "*"), may(&["escalate"], "roles")],
        )
        .await;
    let strong = api
        .user_with(
            "strong",
            vec![may(&RESTORE, "*"), may(&["watch"], "secrets")],
        )
        .await;
    for path in [&at(&bindings, "reader"), TEAM] {
        let id = api.trash(path).await;
        assert_refused(
            &weak.try_undelete(id).await,
            403,
            &["rolebindings", "not currently held"],
        );
        assert_eq!(api.survey(&bindings).await, NOTHING);
        strong.try_undelete(id).await.ok();
        assert_eq!(api.survey(&bindings).await, ["reader"]);
    }
}

async fn admission_judges_what_comes_back(database: &str) {
    let api = start_on(database).await;
    let pods = format!("{TEAM}/pods");
    let spec = json!({"hostPID": true, "containers": [{"name": "main", "image": "app"}]});
    api.post(
        &pods,
        json!({"metadata": {"name": "privileged"}, "spec": spec}),
    )
    .await
    .ok();
    let label = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}});
    api.patch(TEAM, label).await.ok();
    let user = api.user_with("user", vec![may(&RESTORE, "*")]).await;
    let almighty = api.user_with("almighty", vec![may(&["*"], "*")]).await;
    for path in [&at(&pods, "privileged"), TEAM] {
        let id = api.trash(path).await;
        assert_refused(&user.try_undelete(id).await, 403, &["PodSecurity"]);
        almighty.try_undelete(id).await.ok();
        assert_eq!(api.survey(&pods).await, ["privileged"]);
    }
}
