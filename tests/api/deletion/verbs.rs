//! What DELETE and deletecollection promise about their answers.

use super::*;
use crate::support::{Hook, soon};

/// Refuses the DELETE of an object labelled `locked`. `before_answer` is told the name of each other object.
async fn refuse_locked(api: &Api, before_answer: impl Fn(&str) + Send + Sync + 'static) -> Hook {
    let hook = Hook::start(move |review: Value| {
        let metadata = &review["request"]["oldObject"]["metadata"];
        let allowed = metadata["labels"]["locked"].is_null();
        if allowed {
            before_answer(metadata["name"].as_str().unwrap());
        }
        let response = json!({"uid": review["request"]["uid"], "allowed": allowed});
        json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response})
            .to_string()
    })
    .await;
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["DELETE"], "resources": ["widgets"]});
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "locks"},
        "webhooks": [{
            "name": "locks.example.com", "clientConfig": hook.client_config(), "rules": [rule],
            "sideEffects": "None", "admissionReviewVersions": ["v1"],
        }],
    });
    api.server.apply_object(&[configuration]).await.unwrap();
    hook
}

#[tokio::test(flavor = "multi_thread")]
async fn deletecollection_asks_again_about_an_object_that_changed_and_then_removes_nothing() {
    let api = start().await;
    api.make_many(WIDGETS, "w", 2, json!({})).await;
    let (asked, mut question) = tokio::sync::mpsc::unbounded_channel();
    let _hook = refuse_locked(&api, move |name| {
        if name == "w-1" {
            let (resume, resumed) = std::sync::mpsc::channel::<()>();
            asked.send(resume).unwrap();
            let _ = tokio::task::block_in_place(|| resumed.recv());
        }
    })
    .await;
    let lock = async {
        let _resume = soon(question.recv()).await;
        api.patch(
            &at(WIDGETS, "w-1"),
            json!({"metadata": {"labels": {"locked": "yes"}}}),
        )
        .await
        .ok();
    };
    let (answer, ()) = tokio::join!(api.delete(WIDGETS), lock);
    assert_eq!(answer.code, 400, "{answer:?}");
    assert_eq!(api.survey(WIDGETS).await, ["w-0", "w-1"]);
}

#[tokio::test]
async fn a_refusal_in_the_last_chunk_of_a_collection_leaves_the_first() {
    const COUNT: usize = 520;
    let api = start().await;
    api.make_many(WIDGETS, "w", COUNT, json!({})).await;
    api.make(WIDGETS, "z", json!({"labels": {"locked": "yes"}}))
        .await;
    let hook = refuse_locked(&api, |_| {}).await;
    assert_eq!(api.delete(WIDGETS).await.code, 400);
    assert_eq!(api.survey(WIDGETS).await.len(), COUNT + 1);
    hook.seen();
    api.remove(&format!("{WIDGETS}?labelSelector=!locked"))
        .await;
    assert_eq!(api.survey(WIDGETS).await, ["z"]);
    assert_eq!(hook.seen().len(), COUNT, "each object is admitted once");
}

#[tokio::test]
async fn what_a_namespace_took_along_can_be_deleted_for_five_seconds() {
    let mut api = start().await;
    let [widgets, gadgets] = [WIDGETS, GADGETS].map(|path| path.replace("default", "team"));
    api.make(NAMESPACES, "team", json!({})).await;
    api.make(&widgets, "earlier", json!({})).await;
    api.remove(&at(&widgets, "earlier")).await;
    let swept = api.make(&widgets, "swept", json!({})).await;
    api.make(&gadgets, "slow", json!({})).await;
    api.remove(&at(NAMESPACES, "team")).await;
    api.pass(3).await;
    api.restart().await;
    assert!(!api.exists(&at(&widgets, "swept")).await);
    assert_eq!(
        api.delete(&at(&widgets, "swept")).await.ok()["details"]["uid"],
        swept["uid"]
    );
    for name in ["earlier", "never"] {
        assert_eq!(api.delete(&at(&widgets, name)).await.code, 404, "{name}");
    }
    api.pass(3).await;
    assert_eq!(api.delete(&at(&widgets, "swept")).await.code, 404);

    api.pass(24).await;
    assert!(!api.exists(&at(NAMESPACES, "team")).await);
    for (seconds, code) in [(5, 200), (1, 404)] {
        api.pass(seconds).await;
        assert_eq!(api.delete(&at(&gadgets, "slow")).await.code, code);
    }
}
