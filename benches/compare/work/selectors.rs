//! Creates with five labels and a selectable field, and lists that select 10 of 20,000 objects.

use serde_json::json;

use crate::Result;
use crate::client::Access;
use crate::fixtures::{NAMESPACES, Type};
use crate::load::{Timings, median, timed};
use crate::report::{Column, Unit};
use crate::servers::Side;

pub const OBJECTS: usize = 20_000;
const NEEDLES: usize = 10;
const ROUNDS: usize = 5;

/// Each selects the needles, across all namespaces.
pub const QUERIES: [(&str, &str); 3] = [
    ("label", "labelSelector=instance=needle"),
    ("selectable field", "fieldSelector=spec.node=needle"),
    (
        "name across namespaces",
        "fieldSelector=metadata.name=needle",
    ),
];

pub async fn run(side: &Side, out: &mut Column<'_>) -> Result<()> {
    let server = side.start().await?;
    let widgets = Type::labelled("Widget");
    widgets.define(&mut server.access.connect().await?).await?;
    let share = OBJECTS / ROUNDS;
    let mut rates = Vec::new();
    for round in 0..ROUNDS {
        let numbers = round * share..(round + 1) * share;
        rates.push(widgets.fill(&[&server.access], numbers).await?.per_second);
    }
    out.put(
        "Durable creates, with five labels and a selectable field",
        Unit::PerSecond,
        median(rates),
    );
    hide_needles(&server.access, &widgets).await?;
    // Kubernetes' watch cache needs a moment to have them.
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    for (by, query) in QUERIES {
        let lists = find_needles(&server.access, &widgets, query).await?;
        out.time(&format!("List 10 of 20,000 by {by}"), lists.median());
    }
    Ok(())
}

/// Each in a namespace of its own.
pub async fn hide_needles(access: &Access, of: &Type) -> Result<()> {
    let mut client = access.connect().await?;
    for number in 0..NEEDLES {
        let name = format!("haystack-{number}");
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        client.post(NAMESPACES, &namespace).await?;
        let mut needle = of.object("needle");
        needle["metadata"]["labels"]["instance"] = "needle".into();
        needle["spec"]["node"] = "needle".into();
        client.post(&of.collection_in(&name), &needle).await?;
    }
    Ok(())
}

pub async fn find_needles(access: &Access, of: &Type, query: &str) -> Result<Timings> {
    let mut client = access.connect().await?;
    // With an older etcd, only this version lets Kubernetes answer from its watch cache.
    let path = format!("{}?{query}&resourceVersion=0", of.everywhere());
    Timings::of(51, async |_| {
        let time = timed(client.get(&path)).await?;
        match client.json()?["items"].as_array().map(Vec::len) {
            Some(NEEDLES) => Ok(time),
            count => Err(format!("{path} gave {count:?} objects").into()),
        }
    })
    .await
}
