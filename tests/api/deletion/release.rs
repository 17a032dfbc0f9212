//! Releasing a finalizer.

use super::*;
use crate::admission::{adding, answering, register, reply, rules};
use crate::support::Hook;

const RELEASE: &str = "/crdlite/v1/release";

fn request(resource: &str, name: &str, from: &str) -> Value {
    json!({"object": {"resource": resource, "name": name}, "finalizer": HOLD, "reason": "it's gone", "from": from})
}

impl Api {
    async fn records(&self) -> Vec<Value> {
        list_of(&self.get("/crdlite/v1/releases").await.ok()["items"]).to_vec()
    }
}

#[tokio::test]
async fn a_release_takes_one_finalizer_and_leaves_a_lasting_record() {
    let mut api = start().await;
    let reference = api
        .make(
            WIDGETS,
            "a",
            json!({"finalizers": [HOLD, "example.com/other"]}),
        )
        .await;
    let marked = api.remove(&at(WIDGETS, "a")).await;
    assert_eq!(
        api.post(RELEASE, request("widgets", "a", "object"))
            .await
            .ok()["released"],
        1
    );
    assert_eq!(
        api.get(&at(WIDGETS, "a")).await.ok()["metadata"]["finalizers"],
        json!(["example.com/other"])
    );
    api.restart().await;
    let want = json!({
        "time": marked["metadata"]["deletionTimestamp"], "user": "admin", "reason": "it's gone", "finalizer": HOLD,
        "object": {"resource": "widgets.example.com", "namespace": "default", "name": "a"}, "uid": reference["uid"],
    });
    assert_eq!(api.records().await, [want]);
}

#[tokio::test]
async fn without_its_record_there_is_no_release() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("db");
    let api = start_with(in_file(&file)).await;
    api.make(WIDGETS, "a", held()).await;
    api.remove(&at(WIDGETS, "a")).await;
    let fault =
        "CREATE TRIGGER fault BEFORE INSERT ON releases BEGIN SELECT RAISE(ABORT, 'injected'); END";
    crate::support::run_sql(&file, fault);
    assert_eq!(
        api.post(RELEASE, request("widgets", "a", "object"))
            .await
            .code,
        500
    );
    assert_eq!(api.survey(WIDGETS).await, ["a*"]);
}

#[tokio::test]
async fn all_instances_of_a_terminating_definition_are_counted_and_released() {
    let api = start().await;
    // More than one commit takes.
    api.make_many(WIDGETS, "w", 300, held()).await;
    api.make(
        WIDGETS,
        "other",
        json!({"finalizers": ["example.com/other"]}),
    )
    .await;
    api.remove(WIDGET_CRD).await;
    for (dry_run, left, records) in [(true, 301, 0), (false, 1, 300)] {
        let mut all = request("crd", "widgets.example.com", "instances");
        all["dryRun"] = dry_run.into();
        assert_eq!(api.post(RELEASE, all).await.ok()["released"], 300);
        assert_eq!(
            (api.survey(WIDGETS).await.len(), api.records().await.len()),
            (left, records)
        );
    }
}

#[tokio::test]
async fn blockers_are_released_at_any_depth_and_bystanders_are_not() {
    let api = start().await;
    api.make_chain(4).await;
    api.make(WIDGETS, "bystander", held()).await;
    api.remove(&at(WIDGETS, "bystander")).await;
    api.remove(&at(WIDGETS, "link-0?propagationPolicy=Foreground"))
        .await;
    assert_eq!(
        api.post(RELEASE, request("widgets", "link-0", "blockers"))
            .await
            .ok()["released"],
        1
    );
    assert_eq!(api.survey(WIDGETS).await, ["bystander*"]);

    api.post(
        NAMESPACES,
        json!({"metadata": {"name": "team"}, "spec": {"finalizers": [HOLD]}}),
    )
    .await
    .ok();
    api.make_many("/api/v1/namespaces/team/configmaps", "c", 2, held())
        .await;
    api.remove(&at(NAMESPACES, "team")).await;
    for (from, count) in [("blockers", 2), ("object", 1)] {
        assert_eq!(
            api.post(RELEASE, request("ns", "team", from)).await.ok()["released"],
            count
        );
        api.server.settle().await.unwrap();
    }
    assert!(!api.exists(&at(NAMESPACES, "team")).await);
}

#[tokio::test]
async fn a_release_that_cannot_be_right_is_refused() {
    let api = start().await;
    api.make(WIDGETS, "live", held()).await;
    api.make(WIDGETS, "a", held()).await;
    api.remove(&at(WIDGETS, "a")).await;
    let with = |field: &str, value: &str| {
        let mut body = request("widgets", "a", "object");
        body[field] = value.into();
        body
    };
    let cases = [
        (
            request("widgets", "live", "object"),
            409,
            "not being deleted",
        ),
        (
            request("crd", "widgets.example.com", "instances"),
            409,
            "not being deleted",
        ),
        (request("widgets", "absent", "object"), 404, "not found"),
        (request("widgets", "a", "instances"), 422, "only a CRD"),
        (
            with("finalizer", "example.com/typo"),
            409,
            "it has [example.com/hold]",
        ),
        (with("finalizer", ""), 422, "finalizer: Required"),
        (with("reason", " "), 422, "reason: Required"),
        (with("reason", &"x".repeat(2000)), 422, "at most 1024 bytes"),
        (with("dryrun", "true"), 400, "unknown field"),
    ];
    for (body, code, want) in cases {
        let refused = api.post(RELEASE, body).await;
        assert!(
            refused.code == code && refused.body["message"].as_str().unwrap().contains(want),
            "{want}: {refused:?}"
        );
    }
    assert_eq!(
        api.send(
            "POST",
            RELEASE,
            "text/plain",
            request("widgets", "a", "object").to_string()
        )
        .await
        .code,
        415
    );
    assert_eq!(
        (api.survey(WIDGETS).await, api.records().await.len()),
        (vec!["a*".into(), "live".into()], 0)
    );
}

#[tokio::test]
async fn a_release_needs_the_right_to_update_what_it_changes() {
    let api = start().await;
    api.make_many(WIDGETS, "w", 2, held()).await;
    api.remove(WIDGET_CRD).await;
    let reader = api.user_with("reader", vec![may(&["get"], "*")]).await;
    let writer = api
        .user_with(
            "writer",
            vec![may(&["get"], "*"), may(&["update"], "widgets")],
        )
        .await;
    let definition = |from| request("crd", "widgets.example.com", from);
    for body in [
        request("widgets", "w-0", "object"),
        definition("instances"),
        definition("blockers"),
    ] {
        assert_eq!(reader.post(RELEASE, body).await.code, 403);
    }
    assert_eq!(
        writer.post(RELEASE, definition("instances")).await.ok()["released"],
        2
    );
    assert_eq!(api.records().await[0]["user"], "writer");
}

#[tokio::test]
async fn the_finalizers_in_a_namespaces_spec_need_the_right_to_finalize() {
    let api = start().await;
    let owner = api.make(GLOBES, "owner", json!({})).await;
    let mut team =
        json!({"metadata": held_and_owned_by(&[&owner]), "spec": {"finalizers": [HOLD]}});
    team["metadata"]["name"] = "team".into();
    api.post(NAMESPACES, team).await.ok();
    api.remove(&at(GLOBES, "owner?propagationPolicy=Foreground"))
        .await;
    let (read, write, finalize) = (
        may(&["get"], "*"),
        may(&["patch"], "namespaces"),
        may(&["update"], "namespaces/finalize"),
    );
    let labeller = api.user_with("a", vec![read.clone(), write.clone()]).await;
    let finalizer = api
        .user_with("b", vec![read.clone(), finalize.clone()])
        .await;
    let both = api.user_with("c", vec![read, write, finalize]).await;
    for body in [
        request("ns", "team", "object"),
        request("globes", "owner", "blockers"),
    ] {
        assert_eq!(labeller.post(RELEASE, body.clone()).await.code, 403);
        assert_eq!(finalizer.post(RELEASE, body).await.code, 403);
    }
    both.post(RELEASE, request("ns", "team", "object"))
        .await
        .ok();
    api.server.settle().await.unwrap();
    assert!(!api.exists(&at(NAMESPACES, "team")).await);
    assert_eq!(api.records().await.len(), 1);
}

#[tokio::test]
async fn only_an_administrator_releases_past_admission() {
    let api = start().await;
    api.make_many(WIDGETS, "w", 3, held()).await;
    api.remove(WIDGET_CRD).await;
    let ann = api
        .user_with("ann", vec![may(&["get", "patch"], "*")])
        .await;
    let hook = Hook::start(|review| {
        let allowed = review["request"]["name"] == "w-0";
        reply(&review, json!({ "allowed": allowed }))
    })
    .await;
    register(&api, "validating", &hook, rules("UPDATE", "v1", "widgets")).await;

    let mut one = request("widgets", "w-1", "object");
    for dry_run in [true, false] {
        one["dryRun"] = dry_run.into();
        assert_eq!(ann.post(RELEASE, one.clone()).await.code, 400);
        let asked = &hook.seen()[0]["request"];
        assert_eq!(asked["userInfo"]["username"], "ann");
        assert_eq!(asked["dryRun"], dry_run);
    }
    let all = request("crd", "widgets.example.com", "instances");
    let done = ann.post(RELEASE, all.clone()).await.ok();
    assert_eq!(done["released"], 1);
    assert!(done["failure"].as_str().unwrap().contains("denied"));
    assert_eq!(api.survey(WIDGETS).await, ["w-1*", "w-2*"]);
    assert_eq!(api.post(RELEASE, all).await.ok()["released"], 2);
}

#[tokio::test]
async fn a_finalizer_that_a_webhook_puts_back_is_not_recorded_as_released() {
    let api = start().await;
    api.make(WIDGETS, "a", held()).await;
    api.remove(&at(WIDGETS, "a")).await;
    let ann = api
        .user_with("ann", vec![may(&["get", "patch"], "*")])
        .await;
    let hook = answering(adding("/metadata/finalizers", json!([HOLD]))).await;
    register(&api, "mutating", &hook, rules("UPDATE", "v1", "widgets")).await;
    let refused = ann.post(RELEASE, request("widgets", "a", "object")).await;
    assert_eq!((refused.code, api.records().await.len()), (403, 0));
}

#[tokio::test]
async fn listings_need_the_right_to_list() {
    let api = start().await;
    let two = json!({"finalizers": [HOLD, "example.com/other"]});
    api.make(WIDGETS, "a", two).await;
    api.remove(&at(WIDGETS, "a")).await;
    api.post(RELEASE, request("widgets", "a", "object"))
        .await
        .ok();
    for (name, verbs, want) in [("ann", &["get"][..], 0), ("bob", &["get", "list"], 1)] {
        let user = api.user_with(name, vec![may(verbs, "widgets")]).await;
        for path in ["/crdlite/v1/why", "/crdlite/v1/releases"] {
            let listing = user.get(path).await.ok();
            assert_eq!(list_of(&listing["items"]).len(), want, "{name} {path}");
        }
    }
}
