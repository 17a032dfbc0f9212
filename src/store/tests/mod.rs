//! What every database must do.

use serde_json::{Value, json};

use super::*;
use crate::meta::{GroupResource, Object, ObjectKey};

use self::faults::*;
use self::indexes::*;

mod faults;
mod indexes;
mod replicas;

/// Makes a test for each database of each of these functions.
macro_rules! on_every_database {
    ($($test:ident),* $(,)?) => {
        mod in_memory {
            $(#[tokio::test]
            async fn $test() {
                super::$test(super::open(&super::Database::Memory).await).await;
            })*
        }

        /// Only a file has the writer's own thread, its own connection and a write-ahead log.
        mod on_a_file {
            $(#[tokio::test]
            async fn $test() {
                let folder = tempfile::tempdir().unwrap();
                let store = super::open(&super::Database::File(folder.path().join("db"))).await;
                super::$test(store.clone()).await;
                store.close().await;
            })*
        }

        mod on_postgres {
            $(#[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn $test() {
                super::$test(super::open(&super::blank_postgres().await).await).await;
            })*
        }
    };
}

on_every_database![
    a_document_carries_its_revision_and_any_text,
    one_refusal_does_not_fail_its_neighbours,
    guards_see_the_earlier_writes_of_their_own_commit,
    every_past_revision_lists_as_it_was_until_it_is_compacted,
    a_revision_is_not_reused_after_its_row_is_compacted,
    compaction_drops_the_terms_of_the_removed_and_of_no_other,
    during_an_undelete_the_queue_gives_only_the_work_of_other_deletions,
    a_subscriber_that_falls_behind_misses_nothing,
    a_commit_that_is_not_confirmed_answers_503,
    the_store_is_not_writable_while_it_is_marked_or_every_commit_fails,
];

async fn open(database: &Database) -> Store {
    // With no cache, every read is the database's. With no trash, compaction leaves no old version.
    let options = StoreOptions {
        cache_bytes: 0,
        trash: TrashLimits {
            bytes: 0,
            ..TrashLimits::default()
        },
        ..StoreOptions::default()
    };
    Store::open(database, options).await.unwrap()
}

/// A new schema on the server that `.ci/postgres` started.
pub(super) async fn blank_postgres() -> Database {
    let url = std::env::var("CRDLITE_TEST_POSTGRES").expect("CRDLITE_TEST_POSTGRES is not set");
    let schema = format!("test_{}", uuid::Uuid::new_v4().simple());
    let address = db::postgres::Address(url.clone());
    let mut connection = db::postgres::attach(&address).await.unwrap();
    let create = format!("CREATE SCHEMA {schema}");
    connection.script(&create).await.unwrap();
    Database::parse(&format!("{url}&options=-csearch_path={schema}"))
}

fn widgets() -> GroupResource {
    "widgets.example.com".into()
}

fn key(name: &str) -> ObjectKey {
    widgets().key("default", name)
}

fn draft(name: &str, spec: Value) -> Draft {
    let metadata = json!({"name": name, "uid": format!("uid-{name}")});
    Draft::new(
        &json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata, "spec": spec}),
        SchemaFingerprint(7),
    ).unwrap()
}

async fn write(store: &Store, write: Write) -> Option<Stored> {
    store
        .commit(Actor::Server, write.into())
        .await
        .unwrap()
        .unwrap()
        .pop()
}

async fn create(store: &Store, name: &str, spec: Value) -> Stored {
    write(store, Write::Create(key(name), draft(name, spec)))
        .await
        .unwrap()
}

async fn specs_at(
    store: &Store,
    revision: Revision,
    page_size: usize,
) -> Result<Vec<(String, Value)>, StoreError> {
    let (mut cursor, mut all) = (Cursor::new(Range::all(&widgets()), revision), Vec::new());
    while let page @ [_, ..] = &store.page(&mut cursor, page_size).await?[..] {
        all.extend(page.iter().map(|stored| {
            (
                stored.key.name.to_string(),
                stored.document.to_value().unwrap()["spec"].take(),
            )
        }));
    }
    Ok(all)
}

async fn a_document_carries_its_revision_and_any_text(store: Store) {
    let spec = json!({"text": "a/b\n\u{0}\"metadata\":'; DROP TABLE log --", "metadata": {"resourceVersion": "1"}});
    let made = create(&store, "odd\nname", spec.clone()).await;
    let read = store.get(&made.key).await.unwrap().unwrap();
    assert_eq!(
        (read.revision, read.form, &read.document),
        (made.revision, SchemaFingerprint(7), &made.document)
    );
    assert_eq!(
        read.document
            .to_value()
            .unwrap()
            .meta_str("resourceVersion"),
        made.revision.to_string()
    );
    assert_eq!(
        read.document
            .at(Revision(99))
            .unwrap()
            .metadata()
            .unwrap()
            .resource_version,
        "99"
    );
    assert_eq!(
        specs_at(&store, made.revision, 9).await.unwrap(),
        [("odd\nname".to_owned(), spec)]
    );
}

async fn one_refusal_does_not_fail_its_neighbours(store: Store) {
    let a = create(&store, "a", json!(1)).await;
    let transactions = vec![
        Write::Replace(a.clone(), draft("a", json!(2))).into(),
        Write::Replace(a.clone(), draft("a", json!(3))).into(),
        Write::Create(key("a"), draft("a", json!(4))).into(),
        Write::Create(key("b"), draft("b", json!(5))).into(),
        Transaction::from(Write::Create(key("c"), draft("c", json!(6))))
            .guard([Guard::NoInstances(widgets())]),
    ];
    let refusals: Vec<_> = store
        .commit_each(Actor::Server, transactions)
        .await
        .unwrap()
        .into_iter()
        .map(Result::err)
        .collect();
    let guard = Refusal::Guard(Guard::NoInstances(widgets()));
    assert_eq!(
        refusals,
        [
            None,
            Some(Refusal::Stale),
            Some(Refusal::Exists { terminating: false }),
            None,
            Some(guard)
        ]
    );
    let want = [("a".to_owned(), json!(2)), ("b".to_owned(), json!(5))];
    assert_eq!(specs_at(&store, store.revision(), 9).await.unwrap(), want);
}

async fn guards_see_the_earlier_writes_of_their_own_commit(store: Store) {
    let a = create(&store, "a", json!(1)).await;
    let check = |guard: Guard| Transaction::default().guard([guard]);
    let (gone, open) = (
        Guard::Gone {
            key: key("a"),
            uid: "uid-a".into(),
        },
        Guard::Open {
            key: key("a"),
            uid: "uid-a".into(),
        },
    );
    let guards = [
        gone,
        Guard::NoInstances(widgets()),
        Guard::EmptyNamespace("default".into()),
        open,
        Guard::Quiet(widgets(), a.revision),
    ];
    let mut transactions: Vec<_> = guards.iter().cloned().map(check).collect();
    transactions.push(Write::Remove(a).into());
    transactions.extend(guards.into_iter().map(check));
    let passed: Vec<_> = store
        .commit_each(Actor::Server, transactions)
        .await
        .unwrap()
        .iter()
        .map(Result::is_ok)
        .collect();
    assert_eq!(
        passed,
        [
            false, false, false, true, true, true, true, true, true, false, false
        ]
    );
}

async fn every_past_revision_lists_as_it_was_until_it_is_compacted(store: Store) {
    let (mut random, mut history) = (fastrand::Rng::with_seed(1), Vec::new());
    let mut model = std::collections::BTreeMap::new();
    for step in 0..120 {
        let name = format!("w{}", random.u8(..12));
        // Some bodies are too large to travel inside a page.
        let spec = if step % 17 == 0 {
            json!("x".repeat(20_000))
        } else {
            json!(step)
        };
        let change = match store.get(&key(&name)).await.unwrap() {
            None => Write::Create(key(&name), draft(&name, spec.clone())),
            Some(old) if random.bool() => Write::Replace(old, draft(&name, spec.clone())),
            Some(old) => Write::Remove(old),
        };
        match write(&store, change).await {
            Some(_) => model.insert(name, spec),
            None => model.remove(&name),
        };
        history.push((store.revision(), Vec::from_iter(model.clone())));
    }
    let (expired, kept) = history.split_at(60);
    store.compact(kept[0].0).await.unwrap();
    for (revision, want) in kept {
        assert_eq!(specs_at(&store, *revision, 5).await.unwrap(), *want);
        assert_eq!(
            store
                .count(&Range::all(&widgets()), *revision)
                .await
                .unwrap(),
            want.len() as i64
        );
    }
    assert!(matches!(
        specs_at(&store, expired[59].0, 5).await,
        Err(StoreError::Expired { .. })
    ));
    store.compact(store.revision()).await.unwrap();
    assert_eq!(
        store.int("SELECT count(*) FROM log", &[]).await.unwrap(),
        model.len() as i64
    );
}

async fn a_revision_is_not_reused_after_its_row_is_compacted(store: Store) {
    write(&store, Write::Remove(create(&store, "a", json!(1)).await)).await;
    let removed_at = store.revision();
    store.compact(removed_at).await.unwrap();
    assert_eq!(create(&store, "a", json!(2)).await.revision, removed_at + 1);
}

async fn a_subscriber_that_falls_behind_misses_nothing(store: Store) {
    let start = store.revision();
    let mut slow = store.subscribe(&widgets(), start);
    // Together these are more than the feed keeps in memory.
    let creates = (0..700).map(|n| {
        Write::Create(
            key(&n.to_string()),
            draft("w", json!("x".repeat(10_000 + n * 10))),
        )
        .into()
    });
    let first = store
        .commit_each(Actor::Server, creates.collect())
        .await
        .unwrap()
        .remove(0)
        .unwrap()
        .remove(0);
    write(&store, Write::Remove(first.clone())).await;
    let mut late = store.subscribe(&widgets(), start);
    for subscription in [&mut slow, &mut late] {
        let mut events = Vec::new();
        while let more @ [_, ..] = &subscription.poll().await.unwrap()[..] {
            events.extend_from_slice(more);
        }
        assert!(
            events
                .iter()
                .map(|event| event.revision)
                .eq((1..=701).map(|changes| start + changes))
        );
        assert_eq!(
            events[700].old.as_ref().map(|old| &old.document),
            Some(&first.document)
        );
        assert!(events[700].new.is_none() && events[0].old.is_none());
    }
}

#[tokio::test]
async fn a_file_and_its_write_ahead_log_level_off_under_churn() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(&Database::File(folder.path().join("db"))).await;
    let mebibytes = |name| folder.path().join(name).metadata().unwrap().len() >> 20;
    let large = || draft("a", json!("x".repeat(256 << 10)));
    let mut stored = create(&store, "a", json!(0)).await;
    for _ in 0..3 {
        for _ in 0..40 {
            stored = write(&store, Write::Replace(stored, large()))
                .await
                .unwrap();
        }
        store.compact(store.revision()).await.unwrap();
        assert!(mebibytes("db-wal") < 6 && mebibytes("db") < 12);
    }
    let kept = store.get(&key("a")).await.unwrap().unwrap();
    assert_eq!(kept.document, stored.document);
}

async fn history_is_bounded_by_bytes_across_a_restart(database: &Database) {
    let rewrite = async |store: &Store| {
        let mut stored = store.get(&key("a")).await.unwrap().unwrap();
        for _ in 0..100 {
            let large = draft("a", json!("x".repeat(10_000)));
            stored = write(store, Write::Replace(stored, large)).await.unwrap();
        }
    };
    let unbounded = open(database).await;
    create(&unbounded, "a", json!(0)).await;
    rewrite(&unbounded).await;
    unbounded.close().await;

    let options = StoreOptions {
        history_bytes: 200_000,
        ..StoreOptions::default()
    };
    let store = Store::open(database, options).await.unwrap();
    // Only the leader compacts, and a store leads only while someone holds this.
    let mut leading = store.leading();
    leading.wait_for(|leads| *leads).await.unwrap();
    store.shared.history_bytes.exceeded.notify_one();
    // Earlier history is measured in groups of 16 revisions.
    let has_settled = async |most: i64| {
        let compacted = async {
            while store.int("SELECT count(*) FROM log", &[]).await.unwrap() > most {
                tokio::task::yield_now().await;
            }
        };
        // The limit only keeps a broken test from hanging.
        let compacted = tokio::time::timeout(Duration::from_secs(60), compacted);
        compacted.await.expect("history was not compacted");
        store.check_history(store.revision() - 20).await.unwrap();
    };
    has_settled(21 + 16).await;
    rewrite(&store).await;
    has_settled(21).await;
}

#[tokio::test]
async fn history_in_a_file_is_bounded_by_bytes() {
    let folder = tempfile::tempdir().unwrap();
    history_is_bounded_by_bytes_across_a_restart(&Database::File(folder.path().join("db"))).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn history_in_postgres_is_bounded_by_bytes() {
    history_is_bounded_by_bytes_across_a_restart(&blank_postgres().await).await;
}
