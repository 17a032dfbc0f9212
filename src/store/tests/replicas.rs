//! What holds between servers that share a database.

use super::*;

async fn pair() -> (Store, Store) {
    let database = blank_postgres().await;
    let open = || Store::open(&database, StoreOptions::default());
    // Together, so that both find the database blank.
    tokio::try_join!(open(), open()).unwrap()
}

async fn spec(store: &Store, name: &str) -> Option<Value> {
    store.sync().await.unwrap();
    let stored = store.get(&key(name)).await.unwrap()?;
    Some(stored.document.to_value().unwrap()["spec"].take())
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_read_sees_what_another_server_acknowledged() {
    let (one, other) = pair().await;
    let mut stored = create(&one, "a", json!(0)).await;
    for step in 1..50 {
        assert_eq!(spec(&other, "a").await, Some(json!(step - 1)));
        let change = Write::Replace(stored, draft("a", json!(step)));
        stored = write(&one, change).await.unwrap();
    }
    write(&one, Write::Remove(stored)).await;
    assert_eq!(spec(&other, "a").await, None);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn every_server_publishes_every_change_once_and_in_order() {
    let (one, other) = pair().await;
    let start = one.revision();
    let subscriptions = [&one, &other].map(|store| store.subscribe(&widgets(), start));
    let fill = async |store: &Store, prefix: &str| {
        for n in 0..100 {
            create(store, &format!("{prefix}{n}"), json!(n)).await;
        }
    };
    tokio::join!(fill(&one, "a"), fill(&other, "b"), fill(&one, "c"));
    for mut subscription in subscriptions {
        let mut revisions = Vec::new();
        while revisions.len() < 300 {
            match &subscription.poll().await.unwrap()[..] {
                [] => subscription.changed().await,
                events => revisions.extend(events.iter().map(|event| event.revision)),
            }
        }
        assert_eq!(
            revisions,
            Vec::from_iter((1..=300).map(|changes| start + changes))
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn history_that_one_server_drops_has_expired_on_all() {
    let (one, other) = pair().await;
    let old = create(&one, "a", json!(1)).await;
    other.sync().await.unwrap();
    let mut watcher = other.subscribe(&widgets(), old.revision - 1);
    write(&one, Write::Replace(old.clone(), draft("a", json!(2)))).await;
    one.expire_history().await.unwrap();
    let expired = |error| matches!(error, StoreError::Expired { .. });
    assert!(specs_at(&other, old.revision, 9).await.is_err_and(expired));
    assert_eq!(spec(&other, "a").await, Some(json!(2)));
    assert!(watcher.poll().await.is_err_and(expired));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn revisions_that_a_failover_lost_are_not_used_again() {
    let (store, _other) = pair().await;
    let lost = create(&store, "a", json!(1)).await;
    let forget = "DELETE FROM log; DELETE FROM objects; DELETE FROM counts";
    let mut connection = store.shared.pools.reader().await.unwrap();
    connection.script(forget).await.unwrap();
    assert_eq!(spec(&store, "a").await, None);
    assert!(create(&store, "b", json!(2)).await.revision > lost.revision);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn one_server_leads_and_another_takes_over() {
    let (one, other) = pair().await;
    one.leading().wait_for(|leads| *leads).await.unwrap();
    let mut waiting = other.leading();
    for n in 0..20 {
        create(&other, &n.to_string(), json!(n)).await;
        assert!(!*waiting.borrow());
    }
    one.close().await;
    waiting.wait_for(|leads| *leads).await.unwrap();
}
