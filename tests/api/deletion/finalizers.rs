//! Finalizers on one object.

use super::*;

#[tokio::test]
async fn a_delete_removes_at_once_only_without_finalizers_and_grace() {
    let api = start().await;
    let cases = [
        (WIDGETS, "free", json!({}), None),
        (WIDGETS, "held", held(), Some(0)),
        (GADGETS, "graceful", json!({}), Some(30)),
    ];
    for (collection, name, metadata, want) in cases {
        api.make(collection, name, metadata).await;
        api.remove(&at(collection, name)).await;
        let after = api.get(&at(collection, name)).await;
        assert_eq!(
            (after.code == 200, deadline(&after.body).is_some()),
            (want.is_some(), want.is_some()),
            "{name}"
        );
        assert_eq!(grace(&after.body), want, "{name}");
    }
    api.make(NAMESPACES, "team", held()).await;
    for container in [WIDGET_CRD, &at(NAMESPACES, "team")] {
        api.remove(container).await;
        let after = api.get(container).await.ok();
        assert_eq!(
            (deadline(&after).is_some(), grace(&after)),
            (true, None),
            "{container}"
        );
    }
}

#[tokio::test]
async fn only_a_delete_writes_the_deletion_fields() {
    let api = start().await;
    let (path, time) = (at(GADGETS, "a"), "2001-01-01T00:00:00Z");
    api.make(
        GADGETS,
        "a",
        json!({"deletionTimestamp": time, "deletionGracePeriodSeconds": 5}),
    )
    .await;
    let fields = async || {
        let object = api.get(&path).await.ok();
        (deadline(&object), grace(&object))
    };
    let edits = [
        json!({"deletionTimestamp": time}),
        json!({"deletionGracePeriodSeconds": 5}),
        json!({"deletionTimestamp": null, "deletionGracePeriodSeconds": null}),
    ];
    for edit in &edits {
        api.patch(&path, json!({"metadata": edit})).await;
        assert_eq!(fields().await, (None, None), "{edit}");
    }
    let marked = api.remove(&path).await;
    for edit in &edits {
        api.patch(&path, json!({"metadata": edit})).await;
        assert_eq!(fields().await, (deadline(&marked), Some(30)), "{edit}");
    }
}

#[tokio::test]
async fn a_terminating_object_takes_any_update_but_a_new_finalizer() {
    let api = start().await;
    let path = at(WIDGETS, "a");
    api.make(WIDGETS, "a", held()).await;
    api.remove(&path).await;
    api.patch(
        &path,
        json!({"spec": {"size": 2}, "metadata": {"labels": {"a": "b"}}}),
    )
    .await
    .ok();
    let refused = api
        .patch(
            &path,
            json!({"metadata": {"finalizers": [HOLD, "example.com/more"]}}),
        )
        .await;
    assert_eq!(
        (refused.code, &refused.body["details"]["causes"][0]["field"]),
        (422, &json!("metadata.finalizers"))
    );
}

#[tokio::test]
async fn no_schema_makes_an_object_undeletable() {
    let api = start().await;
    let path = at(WIDGETS, "a");
    api.make(WIDGETS, "a", held()).await;
    let mut stricter = api.get(WIDGET_CRD).await.ok();
    stricter["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["required"] = json!(["spec"]);
    api.put(WIDGET_CRD, stricter).await.ok();
    assert!(deadline(&api.remove(&path).await).is_some());
    let with_another_change = json!({"metadata": {"finalizers": null}, "other": 1});
    assert_eq!(api.patch(&path, with_another_change).await.code, 422);
    api.let_go(&path).await;
    assert!(!api.exists(&path).await);
}

#[tokio::test]
async fn no_size_makes_an_object_undeletable() {
    let api = start().await;
    let (path, mut object) = (
        at(WIDGETS, "a"),
        instance(WIDGETS, "a", json!({"finalizers": [HOLD, "a.b/c"]})),
    );
    object["filler"] = "".into();
    let room = (3 << 20) - api.post(WIDGETS, object).await.ok().to_string().len();
    let fill = async |bytes| {
        api.patch(&path, json!({"filler": "x".repeat(bytes)}))
            .await
            .code
    };
    let mut slack = 0;
    while fill(room - slack).await == 413 {
        slack += 40;
    }
    assert!(deadline(&api.remove(&path).await).is_some());
    assert_eq!(
        api.patch(&path, json!({"metadata": {"labels": {"a": "b"}}}))
            .await
            .code,
        413
    );
    api.patch(&path, json!({"metadata": {"finalizers": [HOLD]}}))
        .await
        .ok();
    api.let_go(&path).await;
    assert!(!api.exists(&path).await);
}

#[tokio::test]
async fn the_last_finalizer_takes_the_object_along_unless_a_period_runs() {
    let api = start().await;
    for (collection, name) in [(WIDGETS, "a"), (GADGETS, "forced"), (GADGETS, "expires")] {
        api.make(collection, name, held()).await;
        api.remove(&at(collection, name)).await;
        api.let_go(&at(collection, name)).await;
    }
    assert_eq!(api.survey(WIDGETS).await, NOTHING);
    assert_eq!(api.survey(GADGETS).await, ["expires*", "forced*"]);
    api.remove(&at(GADGETS, "forced?gracePeriodSeconds=0"))
        .await;
    assert_eq!(api.survey(GADGETS).await, ["expires*"]);
    api.pass(30).await;
    assert_eq!(api.survey(GADGETS).await, NOTHING);
}
