//! How costs move between 100,000 objects and a million.

use std::cell::Cell;
use std::time::Duration;

use rustix::process::Signal;

use super::objects::gets;
use super::selectors::{self, QUERIES, find_needles, hide_needles};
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
    let widgets = Type::new("Widget").selectable();
    let small = side.start().await?;
    widgets.define(&mut small.access.connect().await?).await?;
    widgets
        .fill(&[&small.access], 0..selectors::OBJECTS)
        .await?;
    let selected_among_few = selected_lists(&small.access, &widgets).await?;
    drop(small);
    let mut smaller = None;
    for (count, size) in [
        (100_000, "100,000 objects"),
        (1_000_000, "A million objects"),
    ] {
        let server = side.start().await?;
        let others = Type::new("Other");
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
        let page = pages(&mut client, &widgets).await?.median();
        out.time(&label("a page of 500"), page);
        out.memory(
            &label("read from disk for those gets and pages"),
            server.read_from_disk()? - read_before,
        );
        let lists = Timings::of(3, async |_| {
            timed(async {
                let is_whole = client.drain(&widgets.collection()).await? > count * 1024;
                is_whole
                    .then_some(())
                    .ok_or("the list is incomplete".into())
            })
            .await
        });
        let list = lists.await?.median();
        out.time(&label("a full list"), list);
        if let Some((smaller_page, smaller_list)) = smaller.replace((page, list)) {
            out.against(
                "A page at a million objects, against 100,000",
                page,
                smaller_page,
            );
            out.against(
                "A full list at a million objects, against 100,000",
                list,
                smaller_list,
            );
            let selected = selected_lists(&server.access, &widgets).await?;
            for (((by, _), time), among_few) in
                QUERIES.iter().zip(selected).zip(&selected_among_few)
            {
                let label = format!("A list by {by} at a million objects, against 20,000");
                out.against(&label, time, *among_few);
            }
        }
        let file = server.folder.path().join("crdlite.db").metadata()?;
        out.memory(&label("the file"), file.len() as f64 / f64::from(1 << 20));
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

async fn selected_lists(access: &Access, of: &Type) -> Result<Vec<Duration>> {
    hide_needles(access, of).await?;
    let mut medians = Vec::new();
    for (_, query) in QUERIES {
        medians.push(find_needles(access, of, query).await?.median());
    }
    Ok(medians)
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
pub async fn beside_writes(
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
