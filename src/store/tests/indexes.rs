//! What the indexes of terms and of owners keep.

use super::*;
use crate::store::db::sql::params;

fn creation(name: &str, mut metadata: Value) -> Write {
    metadata["name"] = name.into();
    metadata["uid"] = format!("uid-{name}").into();
    let object = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata});
    Write::Create(
        key(name),
        Draft::new(&object, SchemaFingerprint(7)).unwrap(),
    )
}

async fn write_all(store: &Store, writes: impl Iterator<Item = Write>) -> Vec<Stored> {
    let all = writes.fold(Transaction::default(), Transaction::write);
    store.commit(Actor::Server, all).await.unwrap().unwrap()
}

pub(super) async fn compaction_drops_the_terms_of_the_removed_and_of_no_other(store: Store) {
    // So many labels of their own that one sweep cannot hold the terms of 600 objects.
    let labelled = |number: usize| {
        let own = (0..59).map(|label| (format!("own{label}"), json!(number.to_string())));
        let mut labels = Value::from_iter(own);
        labels["shared"] = "yes".into();
        creation(&format!("w{number}"), json!({"labels": labels}))
    };
    let made = write_all(&store, (0..660).map(labelled)).await;
    let is_kept = |stored: &Stored| stored.revision.0 % 11 == 0;
    let removed = made.into_iter().rev().filter(|stored| !is_kept(stored));
    write_all(&store, removed.map(Write::Remove)).await;
    let count = async |rows: &str| {
        let sql = format!("SELECT count(*) FROM {rows}");
        store.int(&sql, &[]).await.unwrap()
    };
    assert_eq!(count("dead_terms").await, 600 * 60);

    store.compact(store.sync().await.unwrap()).await.unwrap();
    assert_eq!(count("dead_terms").await, 0);
    assert_eq!(count("terms").await, 60 * 60);
    assert_eq!(count("terms WHERE serial % 11 = 0").await, 60 * 60);
}

pub(super) async fn during_an_undelete_the_queue_gives_only_the_work_of_other_deletions(
    store: Store,
) {
    let owned_by = |owner: &str| {
        let reference = json!({"apiVersion": "example.com/v1", "kind": "Widget", "name": owner, "uid": format!("uid-{owner}")});
        creation(
            &format!("of-{owner}"),
            json!({"ownerReferences": [reference]}),
        )
    };
    let waiting = |name: &str, finalizer: &str| {
        let mark = json!({"deletionTimestamp": "2026-01-01T00:00:00Z", "finalizers": [finalizer]});
        creation(name, mark)
    };
    let owners = ["returning", "gone", "unknown"];
    write_all(&store, owners.map(owned_by).into_iter()).await;
    let mut deletions = Vec::new();
    for owner in &owners[..2] {
        let stored = create(&store, owner, json!({})).await;
        write(&store, Write::Remove(stored)).await;
        deletions.push(store.sync().await.unwrap());
    }
    let marked = [
        waiting("stopped", "foregroundDeletion"),
        waiting("waits", "foregroundDeletion"),
        waiting("orphans", "orphan"),
    ];
    let marked = write_all(&store, marked.into_iter()).await;
    let begin =
        "INSERT INTO deletions VALUES (?, '', '', '', 0, '', '', '', 0, 0, 0, 1, 0, 0, 0, 0, 0)";
    for id in [deletions[0], marked[0].revision] {
        let begin = Transaction::default().statement(begin, params![id]);
        store.commit(Actor::Server, begin).await.unwrap().unwrap();
    }

    let dependents = store.unchecked_dependents_beside_undelete(10).await;
    assert_eq!(dependents.unwrap(), [key("of-gone")]);
    let due = store.due_owners_beside_undelete(Revision::MAX, 10).await;
    assert_eq!(due.unwrap(), [key("waits")]);
    let earlier = store.due_owners(marked[0].revision, 10).await;
    assert_eq!(earlier.unwrap(), [key("stopped")]);
    for (owner, is_allowed) in owners.into_iter().zip([false, true, false]) {
        let dependent = store.get(&key(&format!("of-{owner}"))).await.unwrap();
        let collection = Transaction::from(Write::Remove(dependent.unwrap()));
        let collection = collection.because(Cause::Owners {
            lost: vec![format!("uid-{owner}").as_str().into()],
            waiting: Vec::new(),
        });
        let outcome = store.commit(Actor::Server, collection).await.unwrap();
        assert_eq!(outcome.is_ok(), is_allowed, "{owner}");
    }
}
