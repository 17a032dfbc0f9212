//! What an undelete brings back.

use super::*;

on_both_databases!(
    a_crd_comes_back_with_its_instances_and_all_that_they_own,
    a_namespace_comes_back_while_it_is_terminating,
    survivors_get_their_owners_back,
    a_terminating_object_is_removed_and_stored_anew,
    an_undelete_ends_a_grace_period,
    nothing_is_collected_while_dependents_wait_for_their_owner,
    a_cascade_under_way_stops,
    a_service_keeps_its_address_unless_that_was_given_away,
);

async fn a_crd_comes_back_with_its_instances_and_all_that_they_own(database: &str) {
    let api = start_on(database).await;
    let owner = api.make(WIDGETS, "owner", held()).await;
    let status = json!({"status": {"phase": "Ready"}});
    api.patch(&format!("{WIDGETS}/owner/status"), status)
        .await
        .ok();
    api.make(TEAM_WIDGETS, "other", json!({})).await;
    api.make(MAPS, "leaf", owned_by(&[&owner])).await;
    let before = api.everything().await;
    api.pass(100).await;
    let id = api.trash(WIDGET_CRD).await;
    // What happens to it while it terminates is not kept.
    api.patch(&at(WIDGETS, "owner"), json!({"spec": "cleaned up"}))
        .await
        .ok();
    api.let_go(&at(WIDGETS, "owner")).await;
    assert!(!api.exists(WIDGET_CRD).await);
    api.server.compact().await.unwrap();
    let after = api.everything().await;

    let mut request = json!({"object": {"resource": "widget", "name": "owner"}, "dryRun": true});
    let rehearsed = api.undelete_with(request.clone()).await;
    assert_eq!(api.everything().await, after);
    request["dryRun"] = false.into();
    let done = api.undelete_with(request).await;
    assert_eq!(api.everything().await, before);
    let objects = json!({
        "configmaps": 1, "widgets.example.com": 2, "customresourcedefinitions.apiextensions.k8s.io": 1,
    });
    for answer in [rehearsed, done] {
        assert_eq!(answer["deletions"][0]["id"], id);
        assert_eq!(answer["objects"], objects);
        assert_eq!(answer["finalizersRun"], json!({HOLD: 1}));
    }
    assert!(api.deletions().await.is_empty());
    api.make(WIDGETS, "new", json!({})).await;
    api.let_go(&at(WIDGETS, "owner")).await;
    api.remove(&at(WIDGETS, "owner")).await;
    assert_eq!(api.survey(MAPS).await, NOTHING);
}

async fn a_namespace_comes_back_while_it_is_terminating(database: &str) {
    let api = start_on(database).await;
    api.make(TEAM_WIDGETS, "held", held()).await;
    api.make_many(TEAM_MAPS, "map", 3, json!({})).await;
    let before = api.everything().await;
    // With no pause between an undelete and the next DELETE, cleanup may never see the namespace alive.
    let mut id = api.trash(TEAM).await;
    for _ in 0..3 {
        assert_eq!(api.survey(TEAM_MAPS).await, NOTHING);
        let done = api.try_undelete(id).await.ok();
        assert_eq!(done["finalizersRun"], json!({}));
        if done["finished"] == false {
            api.server.settle().await.unwrap();
        }
        id = api.trash(TEAM).await;
    }
    api.undelete(id).await;
    assert_eq!(api.everything().await, before);
    api.make(TEAM_MAPS, "new", json!({})).await;
}

async fn survivors_get_their_owners_back(database: &str) {
    let api = start_on(database).await;
    let keeper = api.make(GLOBES, "keeper", json!({})).await;
    let top = api.make(WIDGETS, "top", json!({})).await;
    let middle = api
        .make(WIDGETS, "middle", held_and_owned_by(&[&top]))
        .await;
    api.make(MAPS, "shared", owned_by(&[&top, &middle, &keeper]))
        .await;
    let before = api.everything().await;
    for policy in ["Orphan", "Background", "Foreground"] {
        let id = api
            .trash(&format!("{WIDGETS}/top?propagationPolicy={policy}"))
            .await;
        if policy == "Background" {
            api.let_go(&at(WIDGETS, "middle")).await;
            assert_eq!(api.owners_of(&at(MAPS, "shared")).await, ["keeper"]);
        }
        assert_eq!(api.undelete(id).await["ownerReferences"], 2, "{policy}");
        assert_eq!(api.everything().await, before, "{policy}");
    }

    // A survivor keeps what was written to it since, and has one controller at most.
    let [mut top, mut keeper] = [top, keeper];
    top["controller"] = true.into();
    keeper["controller"] = true.into();
    api.make(MAPS, "adopted", owned_by(&[&top])).await;
    let id = api
        .trash(&format!("{WIDGETS}/top?propagationPolicy=Orphan"))
        .await;
    let adoption = json!({"metadata": owned_by(&[&keeper]), "data": {"new": "yes"}});
    api.patch(&at(MAPS, "adopted"), adoption).await.ok();
    api.undelete(id).await;
    let adopted = api.get(&at(MAPS, "adopted")).await.ok();
    top["controller"] = false.into();
    assert_eq!(adopted["metadata"]["ownerReferences"], json!([top, keeper]));
    assert_eq!(adopted["data"]["new"], "yes");
}

async fn a_terminating_object_is_removed_and_stored_anew(database: &str) {
    let api = start_on(database).await;
    let made = api.make(WIDGETS, "held", held()).await;
    let mut watch = api.watch_from_now(WIDGETS).await;
    let id = api.trash(&at(WIDGETS, "held")).await;
    api.undelete(id).await;
    for (kind, is_terminating) in [("MODIFIED", true), ("DELETED", true), ("ADDED", false)] {
        let event = watch.next().await.unwrap();
        assert_eq!(event["type"], kind);
        assert_eq!(
            deadline(&event["object"]).is_some(),
            is_terminating,
            "{event}"
        );
        assert_eq!(event["object"]["metadata"]["uid"], made["uid"]);
    }
}

async fn an_undelete_ends_a_grace_period(database: &str) {
    let api = start_on(database).await;
    for name in ["again", "once"] {
        api.make(GADGETS, name, json!({})).await;
        api.undelete(api.trash(&at(GADGETS, name)).await).await;
    }
    api.pass(20).await;
    api.remove(&at(GADGETS, "again")).await;
    api.pass(29).await;
    assert_eq!(api.survey(GADGETS).await, ["again*", "once"]);
    api.pass(1).await;
    assert_eq!(api.survey(GADGETS).await, ["once"]);
}

/// Cleanup goes by the names of types, so the ConfigMaps come back several commits before their owner.
async fn nothing_is_collected_while_dependents_wait_for_their_owner(database: &str) {
    let api = start_on(database).await;
    let owner = api.make(TEAM_WIDGETS, "owner", json!({})).await;
    api.make_many(TEAM_MAPS, "map", 1300, owned_by(&[&owner]))
        .await;
    let before = api.everything().await;
    api.undelete(api.trash(TEAM).await).await;
    assert_eq!(api.everything().await, before);
    assert!(api.deletions().await.is_empty());
}

async fn a_cascade_under_way_stops(database: &str) {
    let api = start_on(database).await;
    let owner = api.make(TEAM_WIDGETS, "owner", json!({})).await;
    api.make_many(TEAM_MAPS, "map", 1300, owned_by(&[&owner]))
        .await;
    let before = api.everything().await;
    let foreground = format!("{TEAM_WIDGETS}/owner?propagationPolicy=Foreground");
    for path in [&at(TEAM_WIDGETS, "owner"), &foreground, TEAM, WIDGET_CRD] {
        api.delete(path).await.ok();
        api.undelete(api.last_deletion().await).await;
        assert_eq!(api.everything().await, before, "{path}");
        assert!(api.deletions().await.is_empty(), "{path}");
    }
}

async fn a_service_keeps_its_address_unless_that_was_given_away(database: &str) {
    let api = start_on(database).await;
    let create = async |namespace: &str, name: &str| {
        let spec = json!({"type": "NodePort", "ports": [{"port": 80}]});
        let path = format!("{NAMESPACES}/{namespace}/services");
        api.post(&path, json!({"metadata": {"name": name}, "spec": spec}))
            .await
            .ok()["spec"]
            .take()
    };
    let spec_of =
        async |name: &str| api.get(&format!("{TEAM}/services/{name}")).await.ok()["spec"].take();
    let first = create("team", "a").await;
    let second = create("team", "b").await;
    assert_eq!(api.undelete(api.trash(TEAM).await).await["readdressed"], 0);
    assert_eq!(
        [spec_of("a").await, spec_of("b").await],
        [first.clone(), second]
    );

    let id = api.trash(&format!("{TEAM}/services/a")).await;
    assert_eq!(create("default", "newcomer").await, first);
    assert_eq!(api.undelete(id).await["readdressed"], 1);
    let restored = spec_of("a").await;
    for field in ["/clusterIP", "/ports/0/nodePort"] {
        assert!(
            restored
                .pointer(field)
                .is_some_and(|own| Some(own) != first.pointer(field))
        );
    }
}

#[tokio::test]
async fn other_cascades_go_on_during_an_undelete() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("crdlite.db");
    let api = start_on(file.to_str().unwrap()).await;
    let returning = api.make(WIDGETS, "returning", json!({})).await;
    let id = api.trash(&at(WIDGETS, "returning")).await;
    // Its controller is not woken for this, so the undelete stays under way until the server settles.
    let begin = format!("UPDATE deletions SET state = 1 WHERE id = {id}");
    crate::support::run_sql(&file, &begin);
    // Each of these three would be collected if the collector did not leave it for later.
    api.make(MAPS, "early", owned_by(&[&returning])).await;
    let other = api.make(WIDGETS, "other", json!({})).await;
    api.make(MAPS, "shared", owned_by(&[&other, &returning]))
        .await;
    api.delete(&at(WIDGETS, "other")).await.ok();
    let parent = api.make(WIDGETS, "parent", json!({})).await;
    let orphaning = format!("{WIDGETS}/parent?propagationPolicy=Orphan");
    api.delete(&orphaning).await.ok();

    for policy in ["Background", "Foreground"] {
        let owner = api.make(TEAM_WIDGETS, "owner", json!({})).await;
        let child = api.make(TEAM_WIDGETS, "child", owned_by(&[&owner])).await;
        api.make(TEAM_WIDGETS, "leaf", owned_by(&[&child])).await;
        let path = format!("{TEAM_WIDGETS}/owner?propagationPolicy={policy}");
        api.delete(&path).await.ok();
        let is_empty = async || api.get(TEAM_WIDGETS).await.ok()["items"] == json!([]);
        crate::support::eventually(is_empty).await;
    }
    assert!(!api.exists(&at(WIDGETS, "returning")).await);
    api.make(MAPS, "orphan", owned_by(&[&parent])).await;

    assert_eq!(api.survey(WIDGETS).await, ["returning"]);
    let mut owners = Vec::new();
    for name in ["early", "shared", "orphan"] {
        owners.push(api.owners_of(&at(MAPS, name)).await.len());
    }
    assert_eq!(owners, [1, 1, 0]);
}
