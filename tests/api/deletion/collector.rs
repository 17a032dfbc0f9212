//! Owners and dependents.

use futures_util::FutureExt;
use futures_util::future::join_all;

use super::*;
use crate::support::soon;

fn nobody(kind: &str) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": kind, "name": "nobody", "uid": "0"})
}

impl Api {
    /// The names of the next Widgets to be removed, while something is done.
    async fn removals(&self, count: usize, work: impl Future) -> Vec<Value> {
        let (mut changes, mut names) = (self.watch_from_now(WIDGETS).await, Vec::new());
        work.await;
        while names.len() < count {
            let event = changes.next().await.unwrap();
            names.extend(
                (event["type"] == "DELETED").then(|| event["object"]["metadata"]["name"].clone()),
            );
        }
        names
    }
}

#[tokio::test]
async fn an_object_goes_with_its_last_owner() {
    let api = start().await;
    let (a, b) = (
        api.make(WIDGETS, "a", json!({})).await,
        api.make(WIDGETS, "b", json!({})).await,
    );
    api.make(WIDGETS, "shared", owned_by(&[&a, &b])).await;
    api.remove(&at(WIDGETS, "a")).await;
    assert_eq!(api.owners_of(&at(WIDGETS, "shared")).await, ["b"]);
    api.make(WIDGETS, "a", json!({})).await;
    api.make(WIDGETS, "of-the-first-a", owned_by(&[&a])).await;
    assert_eq!(api.survey(WIDGETS).await, ["a", "b", "shared"]);
    api.remove(&at(WIDGETS, "b")).await;
    assert_eq!(api.survey(WIDGETS).await, ["a"]);
}

#[tokio::test]
async fn dependents_go_although_their_owners_type_or_version_has_gone() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("db");
    let api = start_with(in_file(&file).garbage_collector(false)).await;
    let globe = api.make(GLOBES, "globe", json!({})).await;
    let mut old_version = api.make(WIDGETS, "owner", json!({})).await;
    old_version["apiVersion"] = "example.com/v1alpha1".into();
    api.make(WIDGETS, "of-a-lost-type", owned_by(&[&globe]))
        .await;
    api.make(WIDGETS, "of-a-lost-version", owned_by(&[&old_version]))
        .await;
    api.make(WIDGETS, "of-nobody", owned_by(&[&nobody("Widget")]))
        .await;
    api.remove(&at(CRDS, "globes.example.com")).await;
    assert_eq!(
        api.survey(WIDGETS).await.len(),
        4,
        "nothing is collected while the collector is off"
    );
    drop(api);
    let api = Api::with(in_file(&file)).await;
    assert_eq!(api.survey(WIDGETS).await, ["of-a-lost-version", "owner"]);
    api.remove(&at(WIDGETS, "owner")).await;
    assert_eq!(api.survey(WIDGETS).await, NOTHING);
}

#[tokio::test]
async fn background_goes_from_the_top_and_foreground_from_the_bottom() {
    let api = start().await;
    api.make_chain(3).await;
    let order = api
        .removals(
            2,
            api.remove(&at(WIDGETS, "link-0?propagationPolicy=Background")),
        )
        .await;
    assert_eq!(order, ["link-0", "link-1"]);
    api.let_go(&at(WIDGETS, "link-2")).await;

    api.make_chain(3).await;
    let mut loose = reference(&api.get(&at(WIDGETS, "link-0")).await.ok());
    loose["blockOwnerDeletion"] = false.into();
    api.make(WIDGETS, "loose", held_and_owned_by(&[&loose]))
        .await;
    api.remove(&at(WIDGETS, "link-0?propagationPolicy=Foreground"))
        .await;
    assert_eq!(
        api.survey(WIDGETS).await,
        ["link-0*", "link-1*", "link-2*", "loose*"]
    );
    assert_eq!(
        api.removals(3, api.let_go(&at(WIDGETS, "link-2"))).await,
        ["link-2", "link-1", "link-0"]
    );
}

#[tokio::test]
async fn orphaning_removes_the_references_and_then_the_owner() {
    let api = start().await;
    for (n, policy) in ["propagationPolicy=Orphan", "orphanDependents=true"]
        .into_iter()
        .enumerate()
    {
        let (owner, child) = (
            api.make(WIDGETS, "owner", json!({})).await,
            format!("child-{n}"),
        );
        api.make(WIDGETS, &child, owned_by(&[&owner])).await;
        api.removals(1, api.delete(&format!("{WIDGETS}/owner?{policy}")))
            .await;
        assert_eq!(api.owners_of(&at(WIDGETS, &child)).await, NOTHING);
    }
    assert_eq!(api.survey(WIDGETS).await, ["child-0", "child-1"]);
}

#[tokio::test]
async fn a_foreground_deletion_ends_on_a_ring_and_its_owner_goes_last() {
    let api = start().await;
    for length in [1, 2, 4] {
        match length {
            1 => drop(api.make(WIDGETS, "link-0", held()).await),
            _ => api.make_chain(length).await,
        }
        let last = format!("{WIDGETS}/link-{}", length - 1);
        let closing = reference(&api.get(&last).await.ok());
        api.patch(
            &at(WIDGETS, "link-0"),
            json!({"metadata": owned_by(&[&closing])}),
        )
        .await
        .ok();
        api.remove(&at(WIDGETS, "link-0?propagationPolicy=Foreground"))
            .await;
        assert_eq!(api.survey(WIDGETS).await.len(), length);
        assert_eq!(
            api.removals(length, api.let_go(&last)).await[length - 1],
            "link-0"
        );
    }
}

#[tokio::test]
async fn the_collector_counts_a_conflict_and_tries_again() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("db");
    let api = start_with(in_file(&file).garbage_collector(false)).await;
    let owners = api.make_many(WIDGETS, "owner", 2, json!({})).await;
    let other = api.make(GLOBES, "other", json!({})).await;
    api.make(
        GADGETS,
        "shared",
        owned_by(&[&owners[0], &other, &owners[1]]),
    )
    .await;
    api.remove(&format!("{WIDGETS}?propagationPolicy=Orphan"))
        .await;
    drop(api);
    // Both owners are due at once, so two edits start from one version of the dependent.
    let api = Api::with(in_file(&file)).await;
    assert_eq!(api.survey(WIDGETS).await, NOTHING);
    assert_eq!(api.owners_of(&at(GADGETS, "shared")).await, ["other"]);
    assert_eq!(
        api.metric("crdlite_collector_conflicts_total").await,
        Some(1.0)
    );
}

#[tokio::test]
async fn the_collector_overwrites_no_concurrent_edit() {
    let api = start().await;
    let owners = api.make_many(GLOBES, "owner", 30, json!({})).await;
    api.make(WIDGETS, "shared", json!({"ownerReferences": owners}))
        .await;
    let path = at(WIDGETS, "shared");
    let edits = (0..60).map(async |n| {
        api.patch(&path, json!({"spec": {format!("field-{n}"): n}}))
            .await
            .ok()
    });
    let deletes = async {
        for n in 1..30 {
            api.delete(&format!("{GLOBES}/owner-{n}")).await.ok();
        }
    };
    tokio::join!(join_all(edits), deletes);
    api.server.settle().await.unwrap();
    assert_eq!(
        api.get(&path).await.ok()["spec"].as_object().unwrap().len(),
        60
    );
    assert_eq!(api.owners_of(&path).await, ["owner-0"]);
}

#[tokio::test]
async fn an_owner_is_looked_for_where_its_scope_allows() {
    let api = start().await;
    let elsewhere = "/apis/example.com/v1/namespaces/team/widgets";
    api.make(NAMESPACES, "team", json!({})).await;
    let (globe, local) = (
        api.make(GLOBES, "globe", json!({})).await,
        api.make(WIDGETS, "local", json!({})).await,
    );
    api.make(elsewhere, "of-the-globe", owned_by(&[&globe]))
        .await;
    api.make(elsewhere, "trespasser", owned_by(&[&local])).await;
    api.make(GLOBES, "upside-down", owned_by(&[&local])).await;
    assert_eq!(api.survey(elsewhere).await, ["of-the-globe"]);
    api.remove(&at(GLOBES, "globe")).await;
    api.remove(&at(WIDGETS, "local?propagationPolicy=Foreground"))
        .await;
    assert_eq!(api.survey("/apis/example.com/v1/widgets").await, NOTHING);
    assert_eq!(api.survey(GLOBES).await, ["upside-down"]);
    let warning = &api.get("/api/v1/namespaces/default/events").await.ok()["items"][0];
    assert_eq!(
        (&warning["reason"], &warning["involvedObject"]["name"]),
        (&json!("OwnerRefInvalidNamespace"), &json!("upside-down"))
    );
}

#[tokio::test]
async fn an_owner_of_an_unknown_kind_is_not_gone_until_the_kind_is_served() {
    let api = start().await;
    api.make(WIDGETS, "a", owned_by(&[&nobody("Thing")])).await;
    assert_eq!(api.survey(WIDGETS).await, ["a"]);
    api.define(crd("Thing")).await;
    assert_eq!(api.survey(WIDGETS).await, NOTHING);
}

#[tokio::test]
async fn each_dependent_gets_its_own_grace_period() {
    let api = start().await;
    for (name, options) in [
        ("a", "gracePeriodSeconds=0"),
        ("b", "gracePeriodSeconds=500&propagationPolicy=Foreground"),
    ] {
        let owner = api.make(GADGETS, "owner", json!({})).await;
        api.make(GADGETS, name, owned_by(&[&owner])).await;
        api.remove(&format!("{GADGETS}/owner?{options}")).await;
        assert_eq!(
            grace(&api.get(&at(GADGETS, name)).await.ok()),
            Some(30),
            "{options}"
        );
    }
}

#[tokio::test]
async fn a_deep_chain_goes_under_each_policy() {
    let api = start().await;
    // The background chain is longer than one commit of the collector.
    for (policy, length, waiting) in [("Background", 500, 1), ("Foreground", 150, 150)] {
        api.make_chain(length).await;
        api.remove(&format!("{WIDGETS}/link-0?propagationPolicy={policy}"))
            .await;
        assert_eq!(api.survey(WIDGETS).await.len(), waiting);
        api.let_go(&format!("{WIDGETS}/link-{}", length - 1)).await;
        assert_eq!(api.survey(WIDGETS).await, NOTHING);
    }
}

#[tokio::test]
async fn a_foreground_chain_goes_from_the_bottom_and_only_up_to_what_is_held() {
    const LENGTH: usize = 500;
    let api = start().await;
    let link = |number: usize| format!("{WIDGETS}/link-{number}");
    api.make_chain(LENGTH).await;
    let mut fork = reference(&api.get(&link(40)).await.ok());
    api.make(WIDGETS, "blocking", held_and_owned_by(&[&fork]))
        .await;
    fork["blockOwnerDeletion"] = false.into();
    api.make(WIDGETS, "loose", held_and_owned_by(&[&fork]))
        .await;
    let finalizer = json!({"metadata": held()});
    api.patch(&link(20), finalizer).await.ok();
    api.remove(&format!("{}?propagationPolicy=Foreground", link(0)))
        .await;

    for (released, gone) in [
        (link(LENGTH - 1), 41..LENGTH),
        (at(WIDGETS, "blocking"), 21..41),
        (link(20), 0..21),
    ] {
        let is_link = released.contains("link-");
        let count = gone.len() + usize::from(!is_link);
        let removed = api.removals(count, api.let_go(&released)).await;
        let expected: Vec<_> = gone
            .clone()
            .rev()
            .map(|number| json!(format!("link-{number}")))
            .collect();
        assert_eq!(removed[usize::from(!is_link)..], expected);
        let left = api.survey(WIDGETS).await;
        assert_eq!(
            left.iter().filter(|name| name.starts_with("link-")).count(),
            gone.start
        );
    }
}

#[tokio::test]
async fn an_owner_of_more_dependents_than_one_commit_takes_goes_under_each_policy() {
    let api = start().await;
    for (policy, left) in [("Background", 0), ("Foreground", 0), ("Orphan", 400)] {
        let owner = api.make(WIDGETS, "owner", json!({})).await;
        api.make_many(WIDGETS, "child", 400, owned_by(&[&owner]))
            .await;
        api.remove(&format!("{WIDGETS}/owner?propagationPolicy={policy}"))
            .await;
        assert_eq!(api.survey(WIDGETS).await.len(), left, "{policy}");
    }
}

#[tokio::test]
async fn a_kind_is_spelled_as_it_was_defined_or_in_lower_case() {
    let api = start().await;
    let maps = "/api/v1/namespaces/default/configmaps";
    for (collection, kind) in [(WIDGETS, "widget"), (maps, "configmap")] {
        for policy in ["Foreground", "Background"] {
            let mut owner = api.make(collection, "owner", json!({})).await;
            owner["kind"] = kind.into();
            api.make(collection, "child", owned_by(&[&owner])).await;
            assert_eq!(api.survey(collection).await, ["child", "owner"]);
            api.remove(&format!("{collection}/owner?propagationPolicy={policy}"))
                .await;
            assert_eq!(api.survey(collection).await, NOTHING, "{kind} {policy}");
        }
    }
    api.make(WIDGETS, "early", owned_by(&[&nobody("thing")]))
        .await;
    api.make(WIDGETS, "shouting", owned_by(&[&nobody("THING")]))
        .await;
    assert_eq!(api.survey(WIDGETS).await, ["early", "shouting"]);
    api.define(crd("Thing")).await;
    assert_eq!(api.survey(WIDGETS).await, ["shouting"]);
}

#[tokio::test]
async fn only_a_reference_that_names_the_owner_blocks_it() {
    let api = start().await;
    let owner = api.make(WIDGETS, "owner", json!({})).await;
    let mut unknown = owner.clone();
    unknown["kind"] = "Nope".into();
    // More than the first search for dependents reads.
    api.make_many(WIDGETS, "odd", 20, owned_by(&[&unknown]))
        .await;
    api.make(WIDGETS, "real", held_and_owned_by(&[&owner]))
        .await;
    api.remove(&at(WIDGETS, "owner?propagationPolicy=Foreground"))
        .await;
    assert!(api.exists(&at(WIDGETS, "owner")).await);
    api.let_go(&at(WIDGETS, "real")).await;
    assert!(!api.exists(&at(WIDGETS, "owner")).await);
    assert_eq!(api.survey(WIDGETS).await.len(), 20);
}

#[tokio::test]
async fn two_references_with_one_uid_are_each_judged_and_leave_the_collector_idle() {
    let api = start().await;
    let owner = api.make(WIDGETS, "owner", json!({})).await;
    let mut unknown = owner.clone();
    unknown["kind"] = "Thing".into();
    api.make(WIDGETS, "a", owned_by(&[&owner, &unknown])).await;
    api.make(WIDGETS, "b", owned_by(&[&unknown, &owner])).await;
    // Settling ends only when the collector has nothing left to do.
    assert_eq!(soon(api.survey(WIDGETS)).await, ["a", "b", "owner"]);
    api.remove(&at(WIDGETS, "owner")).await;
    assert_eq!(soon(api.survey(WIDGETS)).await, ["a", "b"]);
    api.define(crd("Thing")).await;
    assert_eq!(api.survey(WIDGETS).await, NOTHING);
}

impl Api {
    /// The objects that the `OwnerRefInvalidNamespace` Events of a namespace are about.
    async fn warned_in(&self, namespace: &str) -> Vec<Value> {
        self.server.settle().await.unwrap();
        let path = format!(
            "{NAMESPACES}/{namespace}/events?fieldSelector=reason%3DOwnerRefInvalidNamespace"
        );
        let events = self.get(&path).await.ok();
        let about = |event: &Value| event["involvedObject"]["name"].clone();
        list_of(&events["items"]).iter().map(about).collect()
    }
}

#[tokio::test]
async fn an_owner_in_another_namespace_is_reported_and_one_that_is_gone_is_not() {
    let api = start().await;
    let elsewhere = "/apis/example.com/v1/namespaces/team/widgets";
    api.make(NAMESPACES, "team", json!({})).await;
    let owner = api.make(WIDGETS, "owner", json!({})).await;
    api.make(elsewhere, "copy", owned_by(&[&owner])).await;
    api.make(elsewhere, "stray", owned_by(&[&nobody("Widget")]))
        .await;
    assert_eq!(api.survey(elsewhere).await, NOTHING);
    assert_eq!(api.warned_in("team").await, ["copy"]);
    api.make(WIDGETS, "child", owned_by(&[&owner])).await;
    api.remove(&at(WIDGETS, "owner")).await;
    assert_eq!(api.warned_in("default").await, NOTHING);
}

#[tokio::test]
async fn a_webhook_on_events_is_not_asked_about_the_collectors() {
    let api = start().await;
    // It takes connections and never answers.
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}/", listener.local_addr().unwrap());
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "events"},
        "webhooks": [{
            "name": "events.example.com", "clientConfig": {"url": url}, "timeoutSeconds": 30,
            "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["events"]}],
        }],
    });
    api.server.apply_object(&configuration).await.unwrap();
    let owner = api.make(WIDGETS, "owner", json!({})).await;
    api.make(GLOBES, "upside-down", owned_by(&[&owner])).await;
    api.make(WIDGETS, "child", owned_by(&[&owner])).await;
    api.remove(&at(WIDGETS, "owner")).await;
    assert_eq!(api.survey(WIDGETS).await, NOTHING);
    assert_eq!(api.warned_in("default").await, ["upside-down"]);
    assert!(listener.accept().now_or_never().is_none());
}
