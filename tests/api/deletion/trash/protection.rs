//! `lifecycle.crdlite/protect` on any object.

use super::*;

const PROTECT: &str = "lifecycle.crdlite/protect";

on_both_databases!(
    a_protected_object_keeps_itself_its_crd_and_its_namespace,
    the_collector_leaves_what_is_protected_until_it_is_not,
    protection_and_the_delete_of_a_container_never_both_succeed,
);

fn protected(mut metadata: Value) -> Value {
    metadata["annotations"] = json!({PROTECT: "always"});
    metadata
}

async fn unprotect(api: &Api, path: &str) {
    api.patch(path, json!({"metadata": {"annotations": {PROTECT: null}}}))
        .await
        .ok();
}

async fn a_protected_object_keeps_itself_its_crd_and_its_namespace(database: &str) {
    let api = start_on(database).await;
    api.make(TEAM_WIDGETS, "dear", protected(json!({}))).await;
    api.make(TEAM_WIDGETS, "cheap", json!({})).await;
    let dear = at(TEAM_WIDGETS, "dear");
    for path in [&dear, TEAM_WIDGETS] {
        assert_refused(&api.delete(path).await, 403, &["\"dear\"", PROTECT]);
    }
    let preview = "/crdlite/v1/preview?resource=ns&name=team";
    for refused in [
        api.delete(TEAM).await,
        api.delete(WIDGET_CRD).await,
        api.get(preview).await,
    ] {
        assert_refused(
            &refused,
            403,
            &["widgets.example.com/dear in team", PROTECT],
        );
    }
    assert_eq!(api.survey(TEAM_WIDGETS).await, ["cheap", "dear"]);
    unprotect(&api, &dear).await;
    api.patch(TEAM, json!({"metadata": protected(json!({}))}))
        .await
        .ok();
    assert_refused(&api.delete(TEAM).await, 403, &[PROTECT]);
    unprotect(&api, TEAM).await;
    api.remove(TEAM).await;
    assert!(!api.exists(TEAM).await);

    // Only the annotation counts, and only with the one value.
    let metadata = json!({"annotations": {PROTECT: "true"}, "labels": {PROTECT: "always"}});
    let created = api.post(MAPS, instance(MAPS, "typo", metadata)).await;
    assert!(
        created.headers["warning"]
            .to_str()
            .unwrap()
            .contains("does not protect")
    );
    api.remove(&at(MAPS, "typo")).await;
}

async fn the_collector_leaves_what_is_protected_until_it_is_not(database: &str) {
    let mut api = start_on(database).await;
    let owner = api.make(GLOBES, "owner", json!({})).await;
    api.make(MAPS, "dear", protected(owned_by(&[&owner]))).await;
    api.make(TEAM_MAPS, "dear", protected(json!({}))).await;
    api.patch(TEAM, json!({"metadata": owned_by(&[&owner])}))
        .await
        .ok();
    let event = json!({"metadata": protected(json!({"name": "dear"})), "involvedObject": {"namespace": "default"}});
    let events = "/api/v1/namespaces/default/events";
    api.post(events, event).await.ok();
    api.remove(&at(GLOBES, "owner")).await;
    api.restart().await;
    api.pass(7200).await;
    for collection in [MAPS, TEAM_MAPS, events] {
        assert_eq!(api.survey(collection).await, ["dear"]);
    }
    unprotect(&api, &at(MAPS, "dear")).await;
    assert_eq!(api.survey(MAPS).await, NOTHING);
    unprotect(&api, &at(TEAM_MAPS, "dear")).await;
    api.pass(5).await;
    assert!(!api.exists(TEAM).await);
}

async fn protection_and_the_delete_of_a_container_never_both_succeed(database: &str) {
    let api = start_on(database).await;
    for round in 0..30 {
        let name = format!("race-{round}");
        api.make(NAMESPACES, &name, json!({})).await;
        let namespace = at(NAMESPACES, &name);
        let maps = format!("{namespace}/configmaps");
        let dear = instance(MAPS, "dear", protected(json!({})));
        let (created, deleted) = tokio::join!(api.post(&maps, dear), api.delete(&namespace));
        assert_ne!(
            created.code == 201,
            deleted.code == 200,
            "{created:?} {deleted:?}"
        );
    }
}
