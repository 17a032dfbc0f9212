//! What only a test inside the crate can do to a period: move the wall clock alone.

use std::time::Duration;

use serde_json::json;

use crate::Server;
use crate::lifecycle::DeleteOptions;
use crate::meta::{Clock, GroupResource};

#[tokio::test]
async fn a_jump_of_the_wall_clock_neither_shortens_nor_extends_a_period() {
    for jump in [86_400, -86_400] {
        let (mut settings, clock) = (Server::builder().database(":memory:"), Clock::manual());
        settings.clock = clock.clone();
        let server = settings.start().await.unwrap();
        let (registry, key) = (
            &server.registry,
            GroupResource::from("pods").key("default", "a"),
        );
        let spec = json!({"nodeName": "node", "containers": [{"name": "main", "image": "app"}]});
        let pod =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec});
        registry.apply_manifest(pod, "test").await.unwrap();
        let stored = registry.store.get(&key).await.unwrap().unwrap();
        registry
            .delete_each(&[stored], &DeleteOptions::default())
            .await
            .unwrap();
        server.controllers.settle().await;
        clock.shift_wall(jump);
        for (seconds, exists) in [(29, true), (1, false)] {
            clock.advance(Duration::from_secs(seconds));
            server.controllers.settle().await;
            assert_eq!(
                registry.store.get(&key).await.unwrap().is_some(),
                exists,
                "{jump}"
            );
        }
        server.shutdown().await;
    }
}
