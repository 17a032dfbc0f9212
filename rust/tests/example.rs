//! A first test.

use std::time::Duration;

use crdlite_testing::{Error, TestServer};
use serde_json::json;

#[test]
fn a_widget_gets_ready() -> Result<(), Error> {
    let settings = TestServer::builder().apply("examples/widgets");
    let server = settings.start().wait()?;

    // Your operator does this part, with a client made from `server.kubeconfig_path()`.
    let gear = json!({
        "apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "gear"},
        "spec": {"size": 3}, "status": {"ready": true},
    });
    server.seed_object(&gear).wait()?;

    let limit = Duration::from_secs(5);
    let ready = server.wait_for("widgets/gear", "default", "self.status.ready", limit);
    assert_eq!(ready.wait()?["spec"]["colour"], "blue");
    Ok(())
}
