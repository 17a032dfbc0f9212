use std::time::Duration;

use crdlite::testing::TestServer;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, Patch};
use serde_json::json;

#[tokio::test]
async fn a_finalizer_holds_its_object() -> Result<(), Box<dyn std::error::Error>> {
    let settings = TestServer::builder().apply("examples/widgets");
    let server = settings.start().await?;
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", "Widget"));
    let widgets = Api::<DynamicObject>::default_namespaced_with(server.client()?, &kind);

    widgets.delete("gear", &Default::default()).await?;
    server.settle().await?;
    let gear = widgets.get("gear").await?;
    assert!(gear.metadata.deletion_timestamp.is_some());

    // Your operator does this part.
    let release = Patch::Merge(json!({"metadata": {"finalizers": null}}));
    widgets.patch("gear", &Default::default(), &release).await?;

    let limit = Duration::from_secs(5);
    Ok(server
        .wait_deleted("widgets/gear", "default", limit)
        .await?)
}
