//! From a DELETE until a watcher has heard that everything is gone.

use std::time::Duration;

use serde_json::json;

use crate::Result;
use crate::client::Access;
use crate::fixtures::{CRDS, NAMESPACES, Type, time_removal};
use crate::load::{Timings, load, timed};
use crate::report::Column;
use crate::servers::Side;

const RUNS: usize = 5;

pub async fn run(side: &Side, out: &mut Column<'_>) -> Result<()> {
    let (server, parts) = (side.start().await?, Type::new("Part"));
    let access = &server.access;
    let mut client = access.connect().await?;
    parts.define(&mut client).await?;

    // Not measured: Kubernetes' collector takes up to 30 s to learn of a type.
    cascade(access, &parts, 1).await?;
    let cascades = Timings::of(RUNS, async |_| cascade(access, &parts, 1000).await).await?;
    out.time("Cascade to 1,000 dependents", cascades.median());

    let namespaces = Timings::of(RUNS, async |run| {
        let name = format!("doomed-{run}");
        client
            .post(
                NAMESPACES,
                &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}),
            )
            .await?;
        Type::new("Part")
            .within(&name)
            .fill(&[access], 0..100)
            .await?;
        time_removal(access, NAMESPACES, &name).await
    });
    out.time(
        "Delete a namespace with 100 objects",
        namespaces.await?.median(),
    );

    let mut removals = Timings::default();
    let definitions = Timings::of(2 * RUNS + 1, async |run| {
        let new = Type::new(&format!("Kind{run}"));
        let defined = timed(new.define_and_store(&mut client)).await?;
        removals
            .0
            .push(time_removal(access, CRDS, &new.name()).await?);
        Ok(defined)
    });
    out.time(
        "Define a type and store an object",
        definitions.await?.median(),
    );
    out.time("Delete a CRD with one instance", removals.median());
    Ok(())
}

pub async fn cascade(access: &Access, parts: &Type, dependents: usize) -> Result<Duration> {
    create_family(access, parts, dependents).await?;
    delete_family(access, parts, dependents).await
}

/// An owner and its dependents.
pub async fn create_family(access: &Access, parts: &Type, dependents: usize) -> Result<()> {
    let (mut client, collection) = (access.connect().await?, parts.collection());
    client.post(&collection, &parts.object("owner")).await?;
    let owner = client.json()?;
    let owners = json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": "owner", "uid": owner["metadata"]["uid"]}]);
    load(&[access], dependents, async |client, number| {
        let mut dependent = parts.object(&format!("dependent-{number}"));
        dependent["metadata"]["ownerReferences"] = owners.clone();
        client.post(&collection, &dependent).await
    })
    .await?;
    // Both collectors get to see the creates first.
    tokio::time::sleep(Duration::from_millis(500)).await;
    Ok(())
}

/// The time from the owner's deletion until a watcher has seen all go.
pub async fn delete_family(access: &Access, parts: &Type, dependents: usize) -> Result<Duration> {
    let (mut client, collection) = (access.connect().await?, parts.collection());
    let query = format!("resourceVersion={}", client.revision(&collection).await?);
    let mut watch = access.watch(&collection, &query).await?;
    timed(async {
        client.delete(&format!("{collection}/owner")).await?;
        for _ in 0..=dependents {
            watch.until("DELETED").await?;
        }
        Ok(())
    })
    .await
}
