//! How costs move between 100,000 objects and a million.

use std::cell::Cell;
use std::time::Duration;

use rustix::process::Signal;

use super::objects::gets;
use crate::Result;
use crate::client::{Access, Client};
use crate::fixtures::{CRDS, Type, time_removal};
use crate::load::{Timings, timed};
use crate::report::{Column, TAIL};
use crate::servers::{self, Side};

const MEASURED_CREATES: usize = 20_000;

pub async fn run(side: &Side, out: &mut Column<'_>) -> Result<()> {
    let Side::Crdlite(binary) = side else {
        return Err("this part is for crdlite alone".into());
    };
    for (count, size) in [
        (100_000, "100,000 objects"),
        (1_000_000, "A million objects"),
    ] {
        let (server, widgets, others) =
            (side.start().await?, Type::new("Widget"), Type::new("Other"));
        let (servers, label) = (&[&server.access], |what: &str| format!("{size}: {what}"));
        widgets.define(&mut server.access.connect().await?).await?;
        widgets.fill(servers, MEASURED_CREATES..count).await?;
        out.load(
            &label("creates"),
            &widgets.fill(servers, 0..MEASURED_CREATES).await?,
        );
        let read_before = server.read_from_disk()?;
        out.load(
            &label("gets"),
            &gets(servers, &widgets, count, 50_000).await?,
        );
        let mut client = server.access.connect().await?;
        out.time(
            &label("a page of 500"),
            pages(&mut client, &widgets).await?.median(),
        );
        out.memory(
            &label("read from disk for those gets and pages"),
            server.read_from_disk()? - read_before,
        );
        let list = timed(async {
            let is_whole = client.drain(&widgets.collection()).await? > count * 1024;
            is_whole
                .then_some(())
                .ok_or("the list is incomplete".into())
        });
        out.time(&label("a full list"), list.await?);
        out.memory(&label("peak memory"), server.peak_memory()?);

        let server =
            servers::crdlite(binary, "crdlite.db", server.stop(Signal::TERM).await?).await?;
        out.time(&label("launch to ready"), server.ready_after);
        others.define(&mut server.access.connect().await?).await?;
        let quiet = timed(async {
            tokio::time::sleep(Duration::from_secs(3)).await;
            Ok(())
        });
        let (_, usual) = beside_writes(&server.access, &others, 0, quiet).await?;
        let name = widgets.name();
        let removal = time_removal(&server.access, CRDS, &name);
        let (removal, meanwhile) =
            beside_writes(&server.access, &others, usual.0.len(), removal).await?;
        out.time(&label("delete the CRD"), removal);
        out.time(
            &label(&format!("creates of another type, usually{TAIL}")),
            usual.percentile(99),
        );
        out.time(
            &label(&format!("the same during that deletion{TAIL}")),
            meanwhile.percentile(99),
        );
        out.memory(
            &label("peak memory during that deletion"),
            server.peak_memory()?,
        );
    }
    Ok(())
}

async fn pages(client: &mut Client, of: &Type) -> Result<Timings> {
    let mut token = String::new();
    Timings::of(100, async |_| {
        let mut query = form_urlencoded::Serializer::new(String::new());
        let path = format!(
            "{}?{}",
            of.collection(),
            query
                .extend_pairs([("limit", "500"), ("continue", &token)])
                .finish()
        );
        let time = timed(client.get(&path)).await?;
        client.json()?["metadata"]["continue"]
            .as_str()
            .ok_or("no next page")?
            .clone_into(&mut token);
        Ok(time)
    })
    .await
}

/// Does some work while one client creates objects, and gives its time and theirs.
async fn beside_writes(
    access: &Access,
    of: &Type,
    first: usize,
    work: impl Future<Output = Result<Duration>>,
) -> Result<(Duration, Timings)> {
    let (mut client, is_done) = (access.connect().await?, Cell::new(false));
    let writes = async {
        let mut timings = Vec::new();
        while !is_done.get() {
            timings.push(timed(of.create(&mut client, first + timings.len())).await?);
        }
        Ok(Timings(timings))
    };
    tokio::try_join!(async { work.await.inspect(|_| is_done.set(true)) }, writes)
}
