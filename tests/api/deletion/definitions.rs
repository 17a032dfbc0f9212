//! A terminating CRD, and the protection of one.

use std::sync::Arc;

use futures_util::future::join_all;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::controller::Action;
use kube::runtime::finalizer::{Event, finalizer};
use kube::runtime::{Controller, watcher};
use tokio::sync::{Semaphore, mpsc};

use super::*;
use crate::support::soon;

const PROTECT: &str = "lifecycle.crdlite/protect";

impl Api {
    /// The reason and the message of the Widget CRD's `Terminating` condition.
    async fn progress(&self) -> (Value, Value) {
        let definition = self.get(WIDGET_CRD).await.ok();
        let condition = condition(&definition, "Terminating");
        (condition["reason"].clone(), condition["message"].clone())
    }
}

#[tokio::test]
async fn the_first_delete_marks_holds_and_reports_in_one_change() {
    let api = start().await;
    let mut changes = api.watch_from_now(CRDS).await;
    api.remove(WIDGET_CRD).await;
    let first = &changes.next().await.unwrap()["object"];
    assert!(deadline(first).is_some());
    assert_eq!(first["metadata"]["finalizers"], json!([CLEANUP]));
    assert_eq!(condition(first, "Terminating")["status"], "True");
}

#[tokio::test]
async fn a_terminating_type_takes_no_create_and_every_other_verb() {
    let api = start().await;
    let path = at(WIDGETS, "a");
    api.make(WIDGETS, "a", held()).await;
    api.patch(WIDGET_CRD, json!({"metadata": held()}))
        .await
        .ok();
    api.remove(WIDGET_CRD).await;
    let creates = async || {
        let applied = api
            .apply(&at(WIDGETS, "new?fieldManager=test"), widget("new"))
            .await;
        (
            api.post(WIDGETS, widget("new")).await.code,
            applied.code,
            api.put(&at(WIDGETS, "new"), widget("new")).await.code,
        )
    };
    assert_eq!(creates().await, (403, 403, 404));

    let mut changes = api.watch_from_now(WIDGETS).await;
    let mut object = api.get(&path).await.ok();
    object["spec"] = json!({"size": 1});
    api.put(&path, object).await.ok();
    api.patch(&path, json!({"spec": {"size": 2}})).await.ok();
    api.patch(&at(&path, "status"), json!({"status": {"done": true}}))
        .await
        .ok();
    api.apply(
        &format!("{path}?fieldManager=test"),
        instance(WIDGETS, "a", json!({"labels": {"a": "b"}})),
    )
    .await
    .ok();
    api.remove(&path).await;
    assert_eq!(changes.next().await.unwrap()["object"]["spec"]["size"], 1);

    api.let_go(&path).await;
    assert_eq!(
        api.get(WIDGET_CRD).await.ok()["metadata"]["finalizers"],
        json!([HOLD])
    );
    assert_eq!(
        creates().await,
        (403, 403, 404),
        "while only a user's finalizer holds the CRD"
    );
}

#[tokio::test]
async fn cleanup_reaches_every_namespace_and_honours_finalizers_and_grace() {
    let api = start().await;
    let (definition, elsewhere) = (
        at(CRDS, "gadgets.example.com"),
        "/apis/example.com/v1/namespaces/team/gadgets",
    );
    api.make(NAMESPACES, "team", json!({})).await;
    api.make(GADGETS, "held", held()).await;
    api.make(elsewhere, "graceful", json!({})).await;
    api.remove(&definition).await;
    assert_eq!(
        api.survey("/apis/example.com/v1/gadgets").await,
        ["held*", "graceful*"]
    );
    api.pass(30).await;
    assert_eq!(api.survey("/apis/example.com/v1/gadgets").await, ["held*"]);
    api.let_go(&at(GADGETS, "held")).await;
    assert!(!api.exists(&definition).await);
}

#[tokio::test]
async fn cleanup_is_not_thrown_by_other_writers() {
    let api = start().await;
    api.make_many(WIDGETS, "w", 40, json!({})).await;
    let keep_editing = async |n: usize| {
        for size in 0.. {
            let code = api
                .patch(
                    &at(WIDGETS, &format!("w-{n}")),
                    json!({"spec": {"size": size}}),
                )
                .await
                .code;
            if code != 200 {
                return assert_eq!(code, 404);
            }
        }
    };
    tokio::join!(join_all((0..8).map(keep_editing)), async {
        api.delete(WIDGET_CRD).await.ok()
    });
    api.server.settle().await.unwrap();
    assert!(!api.exists(WIDGET_CRD).await);
    assert_eq!(api.metric("crdlite_cleanup_retries_total").await, Some(0.0));
}

#[tokio::test]
async fn the_condition_counts_what_remains_once_a_second_and_ends_at_once() {
    let api = start().await;
    api.make_many(WIDGETS, "w", 3, held()).await;
    api.make(WIDGETS, "free", json!({})).await;
    api.patch(WIDGET_CRD, json!({"metadata": held()}))
        .await
        .ok();
    api.remove(WIDGET_CRD).await;
    let three = (
        json!("InstanceDeletionInProgress"),
        json!("3 instances remain; 3 held by example.com/hold"),
    );
    assert_eq!(api.progress().await, three);
    api.let_go(&at(WIDGETS, "w-0")).await;
    assert_eq!(api.progress().await, three);
    api.pass(1).await;
    assert_eq!(
        api.progress().await.1,
        "2 instances remain; 2 held by example.com/hold"
    );

    let mut changes = api.watch_from_now(CRDS).await;
    api.let_go(&at(WIDGETS, "w-1")).await;
    api.let_go(&at(WIDGETS, "w-2")).await;
    let last = &changes.next().await.unwrap()["object"];
    assert_eq!(last["metadata"]["finalizers"], json!([HOLD]));
    let condition = condition(last, "Terminating");
    assert_eq!(
        (&condition["status"], &condition["reason"]),
        (&json!("False"), &json!("InstanceDeletionCompleted"))
    );
}

#[tokio::test]
async fn cleanup_reports_a_storage_error_and_retries_with_back_off_across_restarts() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("db");
    let mut api = start_with(in_file(&file)).await;
    api.make_many(WIDGETS, "w", 3, json!({})).await;
    api.make(WIDGETS, "held", held()).await;
    api.server.settle().await.unwrap();
    let fault =
        "CREATE TRIGGER fault BEFORE DELETE ON objects WHEN old.resource = 'widgets.example.com'
        BEGIN SELECT RAISE(ABORT, 'injected'); END";
    crate::support::run_sql(&file, fault);

    api.remove(WIDGET_CRD).await;
    assert_eq!(api.progress().await.0, "InstanceDeletionFailed");
    let why = api
        .get("/crdlite/v1/why?resource=crd&name=widgets.example.com")
        .await
        .ok();
    assert_eq!(why["tree"]["causes"][0]["reason"], "CleanupFailed");
    for (milliseconds, retries) in [(49, 1.0), (1, 2.0), (99, 2.0), (1, 3.0), (30_000, 4.0)] {
        api.server
            .advance(Duration::from_millis(milliseconds))
            .await
            .unwrap();
        assert_eq!(
            api.metric("crdlite_cleanup_retries_total").await,
            Some(retries)
        );
    }
    api.remove(&at(CRDS, "globes.example.com")).await;
    assert!(
        !api.exists(&at(CRDS, "globes.example.com")).await,
        "one type's failure holds no other up"
    );

    api.restart().await;
    assert_eq!(api.survey(WIDGETS).await, ["held", "w-0", "w-1", "w-2"]);
    crate::support::run_sql(&file, "DROP TRIGGER fault");
    api.server.advance(Duration::from_millis(50)).await.unwrap();
    assert_eq!(api.survey(WIDGETS).await, ["held*"]);
    assert_eq!(api.progress().await.0, "InstanceDeletionInProgress");
    api.let_go(&at(WIDGETS, "held")).await;
    assert!(!api.exists(WIDGET_CRD).await);
}

#[tokio::test]
async fn watchers_see_every_instance_go_before_the_type_does() {
    let api = start().await;
    // More than one batch of cleanup, and one poll of a watch.
    api.make_many(WIDGETS, "w", 600, json!({})).await;
    api.make(WIDGETS, "held", held()).await;
    let mut changes = api.watch_from_now(WIDGETS).await;
    api.remove(WIDGET_CRD).await;
    assert_eq!(
        api.get(WIDGET_CRD).await.ok()["metadata"]["finalizers"],
        json!([CLEANUP])
    );
    // The clock stands still, so no timer can be what ends the wait.
    api.let_go(&at(WIDGETS, "held")).await;
    assert!(!api.exists(WIDGET_CRD).await);
    let mut deleted = 0;
    while let Some(event) = changes.next().await {
        deleted += usize::from(event["type"] == "DELETED");
    }
    assert_eq!(deleted, 601);
}

#[tokio::test]
async fn without_the_cleanup_finalizer_instances_go_whatever_holds_them() {
    let api = start().await;
    api.make_many(WIDGETS, "w", 3, held()).await;
    api.remove(WIDGET_CRD).await;
    let stripped = api
        .patch(WIDGET_CRD, json!({"metadata": {"finalizers": null}}))
        .await
        .ok();
    let mut changes = api
        .watch(&format!(
            "{CRDS}?resourceVersion={}",
            stripped["metadata"]["resourceVersion"].as_str().unwrap()
        ))
        .await;
    let gone = changes.next().await.unwrap();
    let version = |object: &Value| {
        object["metadata"]["resourceVersion"]
            .as_str()
            .unwrap()
            .parse::<i64>()
            .unwrap()
    };
    assert_eq!(
        (&gone["type"], version(&gone["object"]) - version(&stripped)),
        (&json!("DELETED"), 4),
        "it goes after all three"
    );
    api.define(crd("Widget")).await;
    assert_eq!(api.survey(WIDGETS).await, NOTHING);
}

#[tokio::test]
async fn a_definition_named_after_a_built_in_type_takes_none_of_its_objects() {
    let api = Api::start().await;
    let (leases, mut shadow) = (
        "/apis/coordination.k8s.io/v1/namespaces/default/leases",
        crd("Lease"),
    );
    shadow["metadata"] = json!({"name": "leases.coordination.k8s.io", "annotations": {"api-approved.kubernetes.io": "unapproved"}});
    shadow["spec"]["group"] = "coordination.k8s.io".into();
    api.define(shadow).await;
    api.post(leases, json!({"metadata": {"name": "leader"}}))
        .await
        .ok();
    api.remove(&at(CRDS, "leases.coordination.k8s.io")).await;
    assert_eq!(api.survey(CRDS).await, NOTHING);
    assert_eq!(api.survey(leases).await, ["leader"]);
}

#[tokio::test]
async fn creates_that_race_the_deletion_leave_no_stray_row() {
    let api = start().await;
    for round in 0..10 {
        let (made, mut first_few) = mpsc::unbounded_channel();
        let keep_creating = async |writer: usize| {
            for n in 0.. {
                match api
                    .post(WIDGETS, widget(&format!("w-{writer}-{n}")))
                    .await
                    .code
                {
                    201 => made.send(()).unwrap(),
                    code => return assert!(matches!(code, 403 | 404), "{code}"),
                }
            }
        };
        let delete = async {
            for _ in 0..round {
                first_few.recv().await;
            }
            api.remove(WIDGET_CRD).await
        };
        tokio::join!(join_all((0..8).map(keep_creating)), delete);
        assert_eq!(
            (
                api.exists(WIDGET_CRD).await,
                api.stored("widgets.example.com").await
            ),
            (false, None)
        );
        api.define(crd("Widget")).await;
        assert_eq!(api.survey(WIDGETS).await, NOTHING);
    }
}

#[tokio::test]
async fn a_kube_controller_finalizes_its_objects_while_their_type_terminates() {
    let api = start().await;
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", "Widget"));
    let widgets = kube::Api::<DynamicObject>::namespaced_with(
        api.server.client().unwrap(),
        "default",
        &resource,
    );
    let (steps, mut seen) = mpsc::unbounded_channel();
    let may_finish = Arc::new(Semaphore::new(0));
    let reconcile = {
        let (widgets, may_finish) = (widgets.clone(), may_finish.clone());
        move |object, _| {
            let (widgets, steps, may_finish) = (widgets.clone(), steps.clone(), may_finish.clone());
            let handle = async move |event| {
                let is_cleanup = matches!(event, Event::Cleanup(_));
                steps.send(is_cleanup).unwrap();
                if is_cleanup {
                    drop(may_finish.acquire().await);
                }
                Ok::<_, std::io::Error>(Action::await_change())
            };
            async move { finalizer(&widgets, HOLD, object, handle).await }
        }
    };
    let retry = |_, _: &_, _| Action::requeue(Duration::from_millis(10));
    let controller = Controller::new_with(widgets, watcher::Config::default(), resource);
    let controller = tokio::spawn(
        controller
            .run(reconcile, retry, Arc::new(()))
            .for_each(async |_| {}),
    );

    api.make(WIDGETS, "a", json!({})).await;
    assert_eq!(soon(seen.recv()).await, Some(false));
    let mut definitions = api.watch_from_now(CRDS).await;
    api.remove(WIDGET_CRD).await;
    while soon(seen.recv()).await == Some(false) {}
    assert_eq!(
        api.progress().await.1,
        "1 instance remains; 1 held by example.com/hold"
    );
    may_finish.add_permits(1);
    while definitions.next().await.unwrap()["type"] != "DELETED" {}
    assert_eq!(api.stored("widgets.example.com").await, None);
    controller.abort();
}

#[tokio::test]
async fn a_protected_definition_refuses_deletion() {
    let api = start().await;
    api.make_many(WIDGETS, "w", 2, json!({})).await;
    api.annotate(
        "widgets.example.com",
        json!({PROTECT: "while-instances-exist"}),
    )
    .await
    .ok();
    for path in [
        WIDGET_CRD.to_owned(),
        format!("{WIDGET_CRD}?dryRun=All"),
        format!("{CRDS}?fieldSelector=metadata.name%3Dwidgets.example.com"),
    ] {
        let refused = api.delete(&path).await;
        assert_eq!(refused.code, 403, "{path}");
        assert!(
            refused.body["message"]
                .as_str()
                .unwrap()
                .ends_with("it has 2"),
            "{refused:?}"
        );
    }
    api.remove(WIDGETS).await;
    api.annotate("widgets.example.com", json!({PROTECT: "always"}))
        .await
        .ok();
    assert_eq!(api.delete(WIDGET_CRD).await.code, 403);
    api.annotate("widgets.example.com", json!({PROTECT: null}))
        .await
        .ok();
    api.remove(WIDGET_CRD).await;
    assert!(!api.exists(WIDGET_CRD).await);
}

#[tokio::test]
async fn a_create_and_the_delete_of_a_protected_definition_never_both_succeed() {
    let api = Api::start().await;
    let mut protected = crd("Widget");
    protected["metadata"]["annotations"] = json!({PROTECT: "while-instances-exist"});
    for _ in 0..30 {
        api.server.apply_object(&protected).await.unwrap();
        api.remove(WIDGETS).await;
        let (created, deleted) =
            tokio::join!(api.post(WIDGETS, widget("a")), api.delete(WIDGET_CRD));
        assert!(
            matches!((created.code, deleted.code), (201, 403) | (403 | 404, 200)),
            "{created:?} {deleted:?}"
        );
        api.server.settle().await.unwrap();
    }
}

#[tokio::test]
async fn protection_outweighs_the_collector_for_as_long_as_it_lasts() {
    let mut api = start().await;
    let owner = api.make(GLOBES, "owner", json!({})).await;
    api.make(WIDGETS, "a", json!({})).await;
    api.annotate(
        "widgets.example.com",
        json!({PROTECT: "while-instances-exist"}),
    )
    .await
    .ok();
    api.patch(WIDGET_CRD, json!({"metadata": owned_by(&[&owner])}))
        .await
        .ok();
    api.remove(&at(GLOBES, "owner")).await;
    api.restart().await;
    assert_eq!(api.survey(WIDGETS).await, ["a"]);
    api.remove(&at(WIDGETS, "a")).await;
    assert!(!api.exists(WIDGET_CRD).await);
}
