//! crdlite against itself: what other watchers, other writes, depth and contention add to a piece of work.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::bystanders::{By, Patcher};
use crate::Result;
use crate::client::{Access, Client, JSON, MERGE};
use crate::fixtures::Type;
use crate::load::{Timings, load, timed};
use crate::multiplexed;
use crate::report::Column;
use crate::servers::{Server, Side};

const DEPTH: usize = 10_000;

pub async fn run(side: &Side, out: &mut Column<'_>) -> Result<()> {
    let server = side.start().await?;
    for (by, name) in By::ALL {
        let few = beside_watchers(&server, by, &format!("Few{name}"), 10).await?;
        let many = beside_watchers(&server, by, &format!("Many{name}"), 10_000).await?;
        let label = format!("CPU of a write beside 10,000 watchers of another {name}, against 10");
        out.against(&label, many, few);
    }

    drop(server);
    let server = side.start().await?;
    let alone = contended(&server, "Alone", 1).await?;
    let crowded = contended(&server, "Crowded", 64).await?;
    out.against(
        "CPU of a patch with 64 clients on one object, against one",
        crowded,
        alone,
    );

    let links = Type::new("Link");
    links.define(&mut server.access.connect().await?).await?;
    let chains =
        async |policy| Timings::of(3, async |_| chain(&server.access, &links, policy).await).await;
    let background = chains("Background").await?.median();
    let foreground = chains("Foreground").await?.median();
    out.against(
        "A foreground chain 10,000 deep, against a background one",
        foreground,
        background,
    );

    paging(&side.start().await?.access, out).await
}

async fn beside_watchers(server: &Server, by: By, kind: &str, count: usize) -> Result<Duration> {
    let kind = Type::labelled(kind);
    let mut patcher = Patcher::new(server, &kind).await?;
    let path = |number| {
        let (collection, query) = by.watched(&kind, number);
        format!(
            "{collection}?watch=true&{query}&resourceVersion={}",
            patcher.start
        )
    };
    let paths: Vec<_> = (0..count).map(path).collect();
    let _watches = multiplexed::watch(&server.access, &paths).await?;
    server.cpu_for_each(async || patcher.patch().await).await
}

async fn contended(server: &Server, kind: &str, clients: usize) -> Result<Duration> {
    const PATCHES: u32 = 512;
    let kind = Type::new(kind);
    let mut clients = try_join_all((0..clients).map(|_| server.access.connect())).await?;
    kind.define(&mut clients[0]).await?;
    kind.create(&mut clients[0], 0).await?;
    let sent = Cell::new(0);
    let patch_until = async |client: &mut Client, end: u32| {
        while sent.get() < end {
            sent.set(sent.get() + 1);
            let patch = json!({"spec": {"size": sent.get()}}).to_string();
            client
                .send("PATCH", &kind.path(0), MERGE, patch.as_bytes())
                .await?;
        }
        Result::Ok(())
    };
    let step = async || {
        let end = sent.get() + PATCHES;
        let all = clients.iter_mut().map(|client| patch_until(client, end));
        try_join_all(all).await.map(drop)
    };
    Ok(server.cpu_for_each(step).await? / PATCHES)
}

/// Builds a chain in which each object owns the next, deletes the first, and waits until all are gone.
async fn chain(access: &Access, links: &Type, policy: &str) -> Result<Duration> {
    let uids: Vec<Cell<Value>> = (0..DEPTH).map(|_| Cell::default()).collect();
    load(&[access], DEPTH, async |client, number| {
        links.create(client, number).await?;
        let mut created = client.json()?;
        uids[number].set(json!([{
            "apiVersion": created["apiVersion"].take(), "kind": created["kind"].take(), "blockOwnerDeletion": true,
            "name": created["metadata"]["name"].take(), "uid": created["metadata"]["uid"].take(),
        }]));
        Ok(())
    })
    .await?;
    load(&[access], DEPTH - 1, async |client, number| {
        let patch = json!({"metadata": {"ownerReferences": uids[number].take()}}).to_string();
        client
            .send("PATCH", &links.path(number + 1), MERGE, patch.as_bytes())
            .await
    })
    .await?;
    // The collector gets to see the references first.
    tokio::time::sleep(Duration::from_millis(500)).await;
    let mut client = access.connect().await?;
    let query = format!(
        "resourceVersion={}",
        client.revision(&links.collection()).await?
    );
    let mut watch = access.watch(&links.collection(), &query).await?;
    timed(async {
        let options = json!({"propagationPolicy": policy}).to_string();
        client
            .send("DELETE", &links.path(0), JSON, options.as_bytes())
            .await?;
        for _ in 0..DEPTH {
            watch.until("DELETED").await?;
        }
        Ok(())
    })
    .await
}

/// Walks through the same pages of 10,000 objects before and after 100,000 writes to another type.
async fn paging(access: &Access, out: &mut Column<'_>) -> Result<()> {
    let mut client = access.connect().await?;
    let [paged, other] = ["Paged", "Other"].map(Type::new);
    for kind in [&paged, &other] {
        kind.define(&mut client).await?;
        kind.fill(&[access], 0..10_000).await?;
    }
    let mut paths = vec![format!("{}?limit=100", paged.collection())];
    while let Some(path) = paths.last() {
        client.get(path).await?;
        match client.json()?["metadata"]["continue"].as_str() {
            None | Some("") => break,
            Some(token) => paths.push(format!("{}?limit=100&continue={token}", paged.collection())),
        }
    }
    let mut walk = async || {
        for path in &paths[1..] {
            client.get(path).await?;
        }
        Ok(())
    };
    // The other type's objects have pushed these out of the cache both times.
    let quiet = Timings::of(9, async |_| timed(walk()).await).await?;
    load(&[access], 100_000, async |client, number| {
        let patch = format!(r#"{{"spec":{{"size":{}}}}}"#, number + 1);
        client
            .send(
                "PATCH",
                &other.path(number % 10_000),
                MERGE,
                patch.as_bytes(),
            )
            .await
    })
    .await?;
    let busy = Timings::of(9, async |_| timed(walk()).await).await?;
    let label = "Paging after 100,000 writes to another type, against quiet";
    out.against(label, busy.median(), quiet.median());
    Ok(())
}
