//! An undelete overwrites nothing, and brings back nothing that would go again.

use super::*;

on_both_databases!(
    a_taken_name_refuses_the_undelete_unless_it_is_skipped,
    instances_come_back_into_a_crd_that_was_defined_again,
    the_deletion_of_a_container_or_an_only_owner_is_undone_first,
    deletions_that_need_each_other_are_undone_together,
    an_object_comes_back_in_a_version_that_its_crd_has,
);

async fn a_taken_name_refuses_the_undelete_unless_it_is_skipped(database: &str) {
    let api = start_on(database).await;
    let top = api.make(WIDGETS, "top", json!({})).await;
    let taken = api.make(WIDGETS, "taken", owned_by(&[&top])).await;
    api.make(MAPS, "below", owned_by(&[&taken])).await;
    api.make(MAPS, "beside", owned_by(&[&top])).await;
    let before = api.everything().await;
    let id = api.trash(&at(WIDGETS, "top")).await;
    let newcomer = api.make(WIDGETS, "taken", json!({})).await;
    let after = api.everything().await;

    let refused = api.try_undelete(id).await;
    assert_refused(
        &refused,
        409,
        &["widgets.example.com/taken in default", "--skip-existing"],
    );
    assert_eq!(refused.body["details"]["causes"][0]["reason"], "NameTaken");
    assert_eq!(api.everything().await, after);

    let done = api
        .undelete_with(json!({"ids": [id], "skipExisting": true}))
        .await;
    assert_eq!(done["skipped"], 2);
    assert_eq!(
        reference(&api.get(&at(WIDGETS, "taken")).await.ok()),
        newcomer
    );
    assert_eq!(api.survey(MAPS).await, ["beside"]);
    assert_eq!(api.trashed(id).await, ["below Removed", "taken Removed"]);
    api.remove(&at(WIDGETS, "taken")).await;
    api.undelete(id).await;
    assert_eq!(api.everything().await, before);
}

async fn instances_come_back_into_a_crd_that_was_defined_again(database: &str) {
    let api = start_on(database).await;
    api.make(WIDGETS, "a", json!({})).await;
    let id = api.trash(WIDGET_CRD).await;
    let mut rival = crd("Widget");
    rival["metadata"]["name"] = "others.example.com".into();
    rival["spec"]["names"]["plural"] = "others".into();
    api.define(rival).await;
    assert_refused(
        &api.try_undelete(id).await,
        409,
        &["crd/others.example.com has its kind"],
    );
    api.remove(&at(CRDS, "others.example.com")).await;

    api.define(crd("Widget")).await;
    assert_refused(
        &api.try_undelete(id).await,
        409,
        &["crd/widgets.example.com"],
    );
    api.undelete_with(json!({"ids": [id], "skipExisting": true}))
        .await;
    assert_eq!(api.survey(WIDGETS).await, ["a"]);
}

async fn the_deletion_of_a_container_or_an_only_owner_is_undone_first(database: &str) {
    let api = start_on(database).await;
    let owner = api.make(TEAM_WIDGETS, "owner", json!({})).await;
    api.make(TEAM_MAPS, "owned", owned_by(&[&owner])).await;
    let before = api.everything().await;
    let mut ids = Vec::new();
    for path in [&at(TEAM_MAPS, "owned"), &at(TEAM_WIDGETS, "owner"), TEAM] {
        ids.push(api.trash(path).await);
    }
    let first = |id: i64| format!("first: crdlite undelete --id {id}\n");
    assert_refused(
        &api.try_undelete(ids[1]).await,
        409,
        &["ns/team", &first(ids[2])],
    );
    api.undelete(ids[2]).await;
    assert_eq!(api.survey(TEAM_WIDGETS).await, NOTHING);
    let skipping = json!({"ids": [ids[0]], "skipExisting": true});
    assert_refused(
        &api.post(UNDELETE, skipping).await,
        409,
        &["Widget owner", &first(ids[1])],
    );
    api.undelete(ids[1]).await;
    api.undelete(ids[0]).await;
    assert_eq!(api.everything().await, before);

    // An owner that nothing can bring back is named too.
    let owned = api.trash(&at(TEAM_MAPS, "owned")).await;
    let owner = api.trash(&at(TEAM_WIDGETS, "owner")).await;
    api.delete(&format!("{TRASH}/{owner}")).await.ok();
    assert_refused(
        &api.try_undelete(owned).await,
        409,
        &["Widget owner does not come back"],
    );
}

async fn deletions_that_need_each_other_are_undone_together(database: &str) {
    let api = start_on(database).await;
    let owner = api.make(TEAM_WIDGETS, "owner", held()).await;
    api.make(TEAM_MAPS, "owned", owned_by(&[&owner])).await;
    let before = api.everything().await;
    let ids = [
        api.trash(&at(TEAM_WIDGETS, "owner")).await,
        api.trash(TEAM).await,
    ];
    api.let_go(&at(TEAM_WIDGETS, "owner")).await;
    let together = format!("together: crdlite undelete --id {} --id {}", ids[0], ids[1]);
    for id in ids {
        assert_refused(&api.try_undelete(id).await, 409, &[&together]);
    }
    api.undelete_with(json!({"ids": ids})).await;
    assert_eq!(api.everything().await, before);
}

async fn an_object_comes_back_in_a_version_that_its_crd_has(database: &str) {
    let api = start_on(database).await;
    let early = api.make(WIDGETS, "early", json!({})).await;
    api.make(WIDGETS, "late", json!({})).await;
    let ids = [
        api.trash(&at(WIDGETS, "early")).await,
        api.trash(&at(WIDGETS, "late")).await,
    ];
    let mut old = crd("Widget")["spec"]["versions"][0].take();
    let mut new = old.clone();
    old["storage"] = false.into();
    new["name"] = "v2".into();
    api.patch(WIDGET_CRD, json!({"spec": {"versions": [old, new]}}))
        .await
        .ok();
    let stored = json!({"status": {"storedVersions": ["v2"]}});
    api.patch(&format!("{WIDGET_CRD}/status"), stored)
        .await
        .ok();
    api.undelete(ids[0]).await;
    let restored = &api.everything().await[&early["uid"].to_string()];
    assert_eq!(restored["apiVersion"], "example.com/v2");

    api.patch(WIDGET_CRD, json!({"spec": {"versions": [new]}}))
        .await
        .ok();
    assert_refused(
        &api.try_undelete(ids[1]).await,
        409,
        &["no longer has the version v1"],
    );
}
