//! Bringing 100,000 objects to a new storage version.

use std::process::Stdio;

use tokio::process::Command;

use crate::Result;
use crate::client::{Access, JSON, MERGE};
use crate::fixtures::{CRDS, Type};
use crate::load::{load, timed};
use crate::report::Column;
use crate::servers::Side;

const OBJECTS: usize = 100_000;

pub async fn run(side: &Side, out: &mut Column<'_>) -> Result<()> {
    let (server, widgets) = (side.start().await?, Type::new("Widget"));
    widgets.define(&mut server.access.connect().await?).await?;
    widgets.fill(&[&server.access], 0..OBJECTS).await?;
    let mut client = server.access.connect().await?;

    let mut old = widgets.crd()["spec"]["versions"][0].take();
    let mut new = old.clone();
    (old["storage"], new["name"]) = (false.into(), "v2".into());
    let patch = serde_json::json!({"spec": {"versions": [old, new]}}).to_string();
    client
        .send(
            "PATCH",
            &format!("{CRDS}/{}", widgets.name()),
            MERGE,
            patch.as_bytes(),
        )
        .await?;
    // Kubernetes builds its cache of the type anew, which is not part of the migration.
    let in_new_version =
        widgets.collection().replace("/v1/", "/v2/") + "?limit=1&resourceVersion=0";
    crate::servers::poll(async || {
        Ok(client.try_send("GET", &in_new_version, JSON, b"").await? == 200)
    })
    .await?;

    let migration = timed(async {
        match side {
            Side::Kubernetes(_) => rewrite(&server.access, &widgets).await,
            Side::Crdlite(binary) => {
                let mut command = Command::new(binary);
                command
                    .args(["migrate", "run", &widgets.name(), "--kubeconfig"])
                    .arg(server.folder.path().join("kubeconfig"));
                let status = command.stdout(Stdio::null()).status().await?;
                status
                    .success()
                    .then_some(())
                    .ok_or("the migration failed".into())
            }
        }
    });
    out.time("Migrate 100,000 objects", migration.await?);
    Ok(())
}

/// An empty patch stores an object in the storage version. The names are known, so nothing is listed.
async fn rewrite(access: &Access, widgets: &Type) -> Result<()> {
    let servers = &[access];
    let rewrites = load(servers, OBJECTS, async |client, number| {
        client
            .send("PATCH", &widgets.path(number), MERGE, b"{}")
            .await
    });
    rewrites.await.map(drop)
}
