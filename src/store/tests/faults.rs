//! Commits that fail, tasks that panic, and what the store then says of its health.

use super::*;
use crate::meta::ApiError;

async fn run_sql(store: &Store, sql: &str) {
    let mut connection = store.shared.pools.writer().await.unwrap();
    connection.script(sql).await.unwrap();
}

fn creation(name: &str) -> Transaction {
    Write::Create(key(name), draft(name, json!(1))).into()
}

pub(super) async fn a_commit_that_is_not_confirmed_answers_503(store: Store) {
    let tables = "CREATE TABLE parent (id BIGINT PRIMARY KEY);
        CREATE TABLE child (id BIGINT REFERENCES parent DEFERRABLE INITIALLY DEFERRED)";
    run_sql(&store, tables).await;
    let code = async |sql| {
        let error = store
            .commit(Actor::Server, creation("a").statement(sql, []))
            .await;
        ApiError::from(error.unwrap_err()).to_status().code
    };
    // Only the commit itself checks a deferred constraint.
    assert_eq!(code("INSERT INTO child VALUES (1)").await, 503);
    assert_eq!(code("INSERT INTO missing VALUES (1)").await, 500);
    assert!(store.get(&key("a")).await.unwrap().is_none());
    assert!(store.is_writable().await);
    assert_eq!(store.setting("trial-write").await.unwrap(), None);
}

pub(super) async fn the_store_is_not_writable_while_it_is_marked_or_every_commit_fails(
    store: Store,
) {
    store.shared.health.set_unready(Some("it is a standby"));
    assert!(!store.is_writable().await && store.is_readable().await);
    store.shared.health.set_unready(None);
    assert!(store.is_writable().await);

    run_sql(&store, "ALTER TABLE settings RENAME TO lost").await;
    store.set_setting("a", "b").await.unwrap_err();
    assert!(!store.is_writable().await && store.is_live());
}

/// The overflow of the revision panics only where it is checked.
#[cfg(debug_assertions)]
#[tokio::test]
async fn the_writer_outlives_a_panic_within_a_transaction() {
    let folder = tempfile::tempdir().unwrap();
    for database in [Database::Memory, Database::File(folder.path().join("db"))] {
        let store = open(&database).await;
        run_sql(&store, "UPDATE history SET compacted = 0x7fffffffffffffff").await;
        let failed = store.commit(Actor::Server, creation("a")).await;
        assert!(matches!(failed, Err(StoreError::Panicked)), "{failed:?}");
        run_sql(&store, "UPDATE history SET compacted = 1").await;
        assert_eq!(create(&store, "a", json!(1)).await.revision, Revision(2));
        assert!(store.is_live());
    }
}

#[tokio::test]
async fn a_task_that_panics_ends_liveness() {
    let store = open(&Database::Memory).await;
    store.shared.clone().supervise(async {}).await;
    assert!(store.is_live());
    let task = async { panic!("a bug") };
    store.shared.clone().supervise(task).await;
    assert!(!store.is_live() && !store.is_readable().await && !store.is_writable().await);
}

#[tokio::test]
async fn the_writer_of_a_file_asks_for_a_full_sync() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(&Database::File(folder.path().join("db"))).await;
    let record = "INSERT INTO settings
        SELECT 'sync', fullfsync || ' ' || synchronous FROM pragma_fullfsync, pragma_synchronous";
    let recorded = store.commit(Actor::Server, Transaction::default().statement(record, []));
    recorded.await.unwrap().unwrap();
    assert_eq!(store.setting("sync").await.unwrap().unwrap(), "1 2");
}
