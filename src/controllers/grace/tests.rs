//! What only a test inside the crate can do to a period: move the wall clock alone, and run out of timers.

use std::time::Duration;

use serde_json::json;

use super::*;
use crate::Server;
use crate::meta::{Clock, GroupResource, ObjectKey};

async fn start(clock: &Clock) -> Server {
    let mut settings = Server::builder().database(":memory:");
    settings.clock = clock.clone();
    settings.start().await.unwrap()
}

async fn create_pod(registry: &Registry, name: &str) -> ObjectKey {
    let spec = json!({"nodeName": "node", "containers": [{"name": "main", "image": "app"}]});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec});
    registry.writer.apply_manifest(pod, "test").await.unwrap();
    GroupResource::from("pods").key("default", name)
}

async fn delete(registry: &Registry, key: &ObjectKey, period: i64) {
    let stored = registry.store.get(key).await.unwrap().unwrap();
    let options = DeleteOptions {
        grace_period: Some(period),
        ..DeleteOptions::default()
    };
    registry
        .editor
        .delete_each(Grace::ACTOR, &[stored], &options)
        .await
        .unwrap();
}

async fn exists(registry: &Registry, key: &ObjectKey) -> bool {
    registry.store.get(key).await.unwrap().is_some()
}

#[tokio::test]
async fn a_jump_of_the_wall_clock_neither_shortens_nor_extends_a_period() {
    for (jump, shortened) in [(86_400, 30), (-86_400, 30), (86_400, 20), (-86_400, 20)] {
        let clock = Clock::manual();
        let server = start(&clock).await;
        let registry = &server.registry;
        let key = create_pod(registry, "a").await;
        delete(registry, &key, 30).await;
        server.controllers.settle().await;
        clock.shift_wall(jump);
        delete(registry, &key, shortened).await;
        for (passed, stays) in [(shortened - 1, true), (1, false)] {
            clock.advance(seconds(passed));
            server.controllers.settle().await;
            assert_eq!(exists(registry, &key).await, stays, "{jump}, {shortened}");
        }
        server.shutdown().await;
    }
}

#[tokio::test]
async fn periods_beyond_the_timers_end_on_time_despite_a_jump() {
    const CAPACITY: usize = 3;
    let clock = Clock::manual();
    // A registry without a server, so that no other controller ends the periods.
    let database = crate::store::Database::parse(":memory:");
    let store = crate::store::Store::open(&database, Default::default())
        .await
        .unwrap();
    let options = crate::registry::RegistryOptions {
        control_plane: Default::default(),
        tool_plugin: crate::admin::migration::RequesterPlugin::boxed,
        clock: clock.clone(),
        metrics: Default::default(),
        garbage_collector: false,
        webhook_services: Default::default(),
    };
    let registry = &Registry::open(store, options).await.unwrap();
    let mut grace = Grace {
        timers: Timers::new(CAPACITY),
        ..Grace::new(registry)
    };
    let mut pods = Vec::new();
    for (number, period) in [40, 10, 30, 10, 20, 10, 10, 50, 5, 20]
        .into_iter()
        .enumerate()
    {
        let key = create_pod(registry, &format!("pod-{number}")).await;
        delete(registry, &key, period).await;
        pods.push((key, period));
    }
    for second in 0..=51 {
        while grace.step().await.unwrap() == Next::Now {}
        assert!(grace.timers.len() <= CAPACITY);
        // A period without a timer may last one second longer.
        for (key, period) in pods.iter().filter(|(_, period)| *period != second) {
            assert_eq!(
                exists(registry, key).await,
                second < *period,
                "{key} at {second}"
            );
        }
        if second == 2 {
            clock.shift_wall(3600);
        }
        clock.advance(Duration::from_secs(1));
    }
}
