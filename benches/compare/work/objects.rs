//! The verbs, on 10,000 objects.

use serde_json::Value;

use crate::Result;
use crate::client::{APPLY, Access, JSON};
use crate::fixtures::{CRDS, Type, time_removal};
use crate::load::{Load, Timings, load, timed};
use crate::report::Column;
use crate::servers::Side;

pub const OBJECTS: usize = 10_000;

pub async fn run(side: &Side, out: &mut Column<'_>) -> Result<()> {
    let (server, widgets) = (side.start().await?, Type::new("Widget"));
    let servers = &[&server.access];
    widgets.define(&mut server.access.connect().await?).await?;

    out.load("Durable creates", &widgets.fill(servers, 0..OBJECTS).await?);
    out.memory("Memory with 10,000 objects", server.memory()?);
    out.load(
        "Gets",
        &gets(servers, &widgets, OBJECTS, 5 * OBJECTS).await?,
    );
    let mut client = server.access.connect().await?;
    let lists = Timings::of(9, async |_| timed(client.get(&widgets.collection())).await).await?;
    out.time("List of 10,000", lists.median());

    let updates = updated(client.json()?)?;
    let update = load(servers, OBJECTS, async |client, number| {
        let (name, object) = &updates[number];
        client
            .send(
                "PUT",
                &format!("{}/{name}", widgets.collection()),
                JSON,
                object.as_bytes(),
            )
            .await
    });
    out.load("Updates", &update.await?);
    let apply = load(servers, OBJECTS, async |client, number| {
        let path = widgets.path(number) + "?fieldManager=applier&force=true";
        client
            .send("PATCH", &path, APPLY, widgets.text(number, 2).as_bytes())
            .await
    });
    out.load("Applies", &apply.await?);
    out.time(
        "Delete a CRD with 10,000 instances",
        time_removal(&server.access, CRDS, &widgets.name()).await?,
    );
    Ok(())
}

/// Reads objects from all over a collection of `stored`.
pub async fn gets(servers: &[&Access], of: &Type, stored: usize, count: usize) -> Result<Load> {
    load(servers, count, async |client, number| {
        client.get(&of.path(number * 7919 % stored)).await
    })
    .await
}

/// The name of each item of a list, and its text with one field changed.
fn updated(mut list: Value) -> Result<Vec<(String, String)>> {
    let items = list["items"]
        .as_array_mut()
        .filter(|items| items.len() == OBJECTS);
    let update = |item: &mut Value| {
        item["spec"]["size"] = 1.into();
        (
            item["metadata"]["name"]
                .as_str()
                .unwrap_or_default()
                .to_owned(),
            item.to_string(),
        )
    };
    Ok(items
        .ok_or("the list is incomplete")?
        .iter_mut()
        .map(update)
        .collect())
}
