//! Owners and dependents.

use futures_util::future::join_all;

use super::*;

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
