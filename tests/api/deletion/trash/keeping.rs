//! What the trash records and keeps, and how it lets go.

use super::*;

on_both_databases!(
    a_cascade_is_recorded_under_the_request_that_began_it,
    a_dependent_belongs_to_the_deletion_that_took_its_last_owner,
    a_deletecollection_is_one_deletion,
    events_leases_and_annotated_types_are_not_kept,
    a_deletion_expires_a_day_after_its_end,
    the_oldest_deletions_make_room_whole,
    a_deletion_that_is_too_large_is_incomplete,
    a_purge_leaves_no_copy,
    lists_come_in_pages,
);

async fn a_cascade_is_recorded_under_the_request_that_began_it(database: &str) {
    let mut api = start_on(database).await;
    let owner = api.make(WIDGETS, "owner", held()).await;
    let slow = api.make(GADGETS, "slow", owned_by(&[&owner])).await;
    api.make(MAPS, "leaf", owned_by(&[&slow])).await;
    let alice = api
        .user_with("alice", vec![may(&["delete"], "widgets")])
        .await;
    alice.delete(&at(WIDGETS, "owner")).await.ok();
    let id = api.last_deletion().await;
    assert_eq!(api.trashed(id).await, ["owner Terminating"]);

    // Each step follows another's write, a timer or a restart.
    api.let_go(&at(WIDGETS, "owner")).await;
    assert_eq!(api.trashed(id).await, ["owner Removed", "slow Terminating"]);
    let why = "/crdlite/v1/why?resource=gadgets&name=slow";
    let asked = api.get(why).await.ok()["asked"].take();
    assert_eq!(
        (&asked["user"], &asked["deletion"]["id"]),
        (&json!("alice"), &json!(id))
    );
    let reader = api
        .user_with("reader", vec![may(&["get", "list"], "gadgets")])
        .await;
    assert_eq!(
        reader.get(why).await.ok()["asked"],
        json!({"user": "alice"})
    );
    api.restart().await;
    api.server.settle().await.unwrap();
    api.pass(30).await;
    assert_eq!(
        api.trashed(id).await,
        ["leaf Removed", "owner Removed", "slow Removed"]
    );
    let [entry] = &api.deletions().await[..] else {
        panic!("one deletion");
    };
    let target =
        json!({"resource": "widgets.example.com", "namespace": "default", "name": "owner"});
    let fields = [
        "user",
        "request",
        "target",
        "objects",
        "terminating",
        "incomplete",
    ];
    assert_eq!(
        json!(fields.map(|field| &entry[field])),
        json!(["alice", "delete", target, 3, 0, false])
    );
    entry["time"]
        .as_str()
        .unwrap()
        .parse::<jiff::Timestamp>()
        .unwrap();
}

async fn a_dependent_belongs_to_the_deletion_that_took_its_last_owner(database: &str) {
    let api = start_on(database).await;
    let first = api.make(WIDGETS, "first", json!({})).await;
    let second = api.make(WIDGETS, "second", json!({})).await;
    api.make(MAPS, "shared", owned_by(&[&first, &second])).await;
    let before = api.everything().await;
    let earlier = api.trash(&at(WIDGETS, "second")).await;
    let later = api
        .trash(&format!("{WIDGETS}/first?propagationPolicy=Foreground"))
        .await;
    assert_eq!(
        api.trashed(earlier).await,
        ["second Removed", "shared LostOwner"]
    );
    assert_eq!(
        api.trashed(later).await,
        ["first Removed", "shared Removed"]
    );
    assert_eq!(
        api.deletions().await[0]["request"],
        "delete --cascade=foreground"
    );
    api.undelete(later).await;
    api.undelete(earlier).await;
    assert_eq!(api.everything().await, before);
}

async fn a_deletecollection_is_one_deletion(database: &str) {
    let api = start_on(database).await;
    api.make_many(WIDGETS, "w", 1100, json!({})).await;
    let before = api.everything().await;
    let id = api.trash(WIDGETS).await;
    let [entry] = &api.deletions().await[..] else {
        panic!("one deletion");
    };
    assert_eq!(
        (&entry["request"], &entry["objects"]),
        (&json!("deletecollection"), &json!(1100))
    );
    api.undelete(id).await;
    assert_eq!(api.everything().await, before);
}

async fn events_leases_and_annotated_types_are_not_kept(database: &str) {
    let api = start_on(database).await;
    let never = json!({"lifecycle.crdlite/trash": "never"});
    api.annotate("widgets.example.com", never).await.ok();
    let leases = "/apis/coordination.k8s.io/v1/namespaces/team/leases";
    for name in ["a", "b"] {
        let event = json!({"metadata": {"name": name}, "involvedObject": {"namespace": "team"}});
        api.post(&format!("{TEAM}/events"), event).await.ok();
        api.post(leases, json!({"metadata": {"name": name}}))
            .await
            .ok();
        api.make(TEAM_WIDGETS, name, json!({})).await;
    }
    api.make(TEAM_MAPS, "kept", json!({})).await;
    for collection in [&format!("{TEAM}/events"), leases, TEAM_WIDGETS] {
        api.remove(&at(collection, "a")).await;
    }
    api.delete(&format!("{TEAM_MAPS}/kept?dryRun=All"))
        .await
        .ok();
    assert!(api.deletions().await.is_empty());
    let id = api.trash(TEAM).await;
    assert_eq!(api.trashed(id).await, ["kept Removed", "team Removed"]);
}

async fn a_deletion_expires_a_day_after_its_end(database: &str) {
    let api = start_on(database).await;
    api.make(WIDGETS, "stuck", held()).await;
    api.make(WIDGETS, "quick", json!({})).await;
    let stuck = api.trash(&at(WIDGETS, "stuck")).await;
    let quick = api.trash(&at(WIDGETS, "quick")).await;
    api.pass(DAY - 1).await;
    assert_eq!(api.last_deletion().await, quick);
    api.pass(1).await;
    assert_eq!(api.last_deletion().await, stuck);
    assert_refused(
        &api.try_undelete(quick).await,
        404,
        &["keeps a deletion for 1d"],
    );
    api.let_go(&at(WIDGETS, "stuck")).await;
    api.pass(DAY - 1).await;
    assert_eq!(api.last_deletion().await, stuck);
    api.pass(1).await;
    assert!(api.deletions().await.is_empty());
}

fn limited_to(bytes: u64) -> Limits {
    let mut limits = Limits::default();
    limits.trash_bytes = bytes;
    limits
}

/// An owner with dependents of ten thousand bytes each.
async fn make_family(api: &Api, name: &str, dependents: usize) {
    let owner = api.make(WIDGETS, name, json!({})).await;
    let mut metadata = owned_by(&[&owner]);
    metadata["annotations"] = json!({"padding": "x".repeat(9000)});
    api.make_many(MAPS, name, dependents, metadata).await;
}

async fn the_oldest_deletions_make_room_whole(database: &str) {
    let api = start_within(database, limited_to(100_000)).await;
    let mut ids = Vec::new();
    for name in ["a", "b", "c"] {
        make_family(&api, name, 4).await;
        ids.insert(0, api.trash(&at(WIDGETS, name)).await);
    }
    let kept = api.deletions().await;
    let kept = Vec::from_iter(kept.iter().map(|entry| [&entry["id"], &entry["kept"]]));
    assert_eq!(json!(kept), json!([[ids[0], 5], [ids[1], 5]]));
}

async fn a_deletion_that_is_too_large_is_incomplete(database: &str) {
    let api = start_within(database, limited_to(100_000)).await;
    make_family(&api, "small", 2).await;
    make_family(&api, "large", 20).await;
    for (name, is_too_large) in [("small", false), ("large", true)] {
        let preview = api
            .get(&format!("/crdlite/v1/preview?resource=widgets&name={name}"))
            .await
            .ok();
        assert_eq!(preview["exceedsTrash"] == true, is_too_large, "{preview}");
    }
    let id = api.trash(&at(WIDGETS, "large")).await;
    let entry = &api.deletions().await[0];
    assert_eq!(
        (&entry["incomplete"], &entry["objects"]),
        (&json!(true), &json!(21))
    );
    let kept = entry["kept"].as_u64().unwrap() as usize;
    assert!((5..=11).contains(&kept), "{entry}");
    let done = api.undelete(id).await;
    assert_eq!(done["deletions"][0]["incomplete"], true);
    assert_eq!(api.survey(MAPS).await.len(), 2 + kept - 1);
}

async fn a_purge_leaves_no_copy(database: &str) {
    let api = start_on(database).await;
    let owner = api.make(WIDGETS, "owner", json!({})).await;
    let created = api
        .post(MAPS, instance(MAPS, "secret", owned_by(&[&owner])))
        .await
        .ok();
    // A value that is too long to be compressed, and one that does not repeat.
    let short: String = std::iter::repeat_with(fastrand::alphanumeric)
        .take(24)
        .collect();
    let long = "needle-of-a-long-version ".repeat(2000);
    for value in [&long, &short] {
        api.patch(&at(MAPS, "secret"), json!({"data": {"key": value}}))
            .await
            .ok();
    }
    let orphaning = api
        .trash(&format!("{WIDGETS}/owner?propagationPolicy=Orphan"))
        .await;
    let id = api.trash(&at(MAPS, "secret")).await;
    let is_in_files = |needle: &str| {
        let files = [database.to_owned(), format!("{database}-wal")];
        let mut contents = files.iter().filter_map(|file| std::fs::read(file).ok());
        contents.any(|bytes| {
            bytes
                .windows(needle.len())
                .any(|some| some == needle.as_bytes())
        })
    };
    let is_file = Path::new(database).exists();
    assert_eq!(
        [is_in_files(&short), is_in_files(&long[..50])],
        [is_file; 2]
    );

    let purged = api.delete(&format!("{TRASH}/{id}")).await.ok();
    assert_eq!(purged, json!({"deletions": 1, "objects": 1}));
    assert_eq!([is_in_files(&short), is_in_files(&long[..50])], [false; 2]);
    assert_eq!(api.try_undelete(id).await.code, 404);
    assert_eq!(api.trashed(orphaning).await, ["owner Removed"]);
    let version = created["metadata"]["resourceVersion"].as_str().unwrap();
    let past = format!("{MAPS}?resourceVersion={version}&resourceVersionMatch=Exact");
    assert_eq!(api.get(&past).await.code, 410);
    let history = api
        .get("/crdlite/v1/history?resource=configmaps&name=secret")
        .await;
    assert!(list_of(&history.body["items"]).is_empty(), "{history:?}");

    // What stays in the trash outlives the history that went.
    api.undelete(orphaning).await;
    api.trash(&at(WIDGETS, "owner")).await;
    for query in ["", "?all=true&dryRun=All", "?all=true&namespace=team"] {
        assert_eq!(api.delete(&format!("{TRASH}{query}")).await.code, 400);
    }
    api.delete(&format!("{TRASH}?all=true")).await.ok();
    assert!(api.deletions().await.is_empty());
}

async fn lists_come_in_pages(database: &str) {
    let api = start_on(database).await;
    api.make_many(WIDGETS, "w", 3, json!({})).await;
    api.make_many(TEAM_WIDGETS, "w", 4, json!({})).await;
    for n in 0..3 {
        api.remove(&format!("{WIDGETS}/w-{n}")).await;
    }
    let id = api.trash(TEAM).await;
    for (path, count) in [(TRASH.to_owned(), 4), (format!("{TRASH}/{id}"), 5)] {
        let whole = api.get(&path).await.ok();
        let mut page = api.get(&format!("{path}?limit=2")).await.ok();
        let mut items = list_of(&page["items"]).to_vec();
        while let Some(token) = page["continue"].as_str() {
            page = api
                .get(&format!("{path}?limit=2&continue={token}"))
                .await
                .ok();
            items.extend_from_slice(list_of(&page["items"]));
        }
        assert_eq!((items.len(), &items[..]), (count, list_of(&whole["items"])));
        assert_eq!(api.get(&format!("{path}?continue=x")).await.code, 400);
    }
    let of_team = api.get(&format!("{TRASH}?namespace=team")).await.ok();
    assert_eq!(list_of(&of_team["items"]).len(), 1);
    assert_eq!(api.get(&format!("{TRASH}/x")).await.code, 400);
    for body in [json!({}), json!({"ids": ["x"]}), json!({"id": 1})] {
        assert_eq!(api.post(UNDELETE, body).await.code, 400);
    }
}

#[tokio::test]
async fn a_test_server_has_no_trash() {
    let api = start().await;
    api.make(WIDGETS, "a", json!({})).await;
    api.remove(&at(WIDGETS, "a")).await;
    assert!(api.deletions().await.is_empty());
    let request = json!({"object": {"resource": "widgets", "name": "a"}});
    assert_refused(&api.post(UNDELETE, request).await, 404, &["turned off"]);
}

#[tokio::test]
async fn a_purge_overwrites_the_free_pages_of_a_file_that_is_too_large_to_rebuild() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("crdlite.db");
    let api = start_on(file.to_str().unwrap()).await;
    let create = async |name: &str, word: &str| {
        let data = json!({"key": word.repeat(900_000 / word.len())});
        api.post(MAPS, json!({"metadata": {"name": name}, "data": data}))
            .await
            .ok();
    };
    for n in 0..40 {
        create(&format!("ballast-{n}"), "ballast ").await;
    }
    create("secret", "needle ").await;
    let id = api.trash(&at(MAPS, "secret")).await;
    api.delete(&format!("{TRASH}/{id}")).await.ok();
    let has = |word: &str| {
        let files = std::fs::read_dir(folder.path()).unwrap();
        let mut contents = files.map(|file| std::fs::read(file.unwrap().path()).unwrap());
        contents.any(|bytes| String::from_utf8_lossy(&bytes).contains(word))
    };
    assert_eq!([has("ballast "), has("needle ")], [true, false]);
}
