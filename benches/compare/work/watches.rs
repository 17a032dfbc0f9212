//! From sending a create to its event, at one watcher and at the last of 1,000.

use futures_util::future::try_join_all;

use crate::Result;
use crate::client::Access;
use crate::fixtures::Type;
use crate::load::{Timings, timed};
use crate::report::{Column, TAIL};
use crate::servers::Side;

pub async fn run(side: &Side, out: &mut Column<'_>) -> Result<()> {
    let server = side.start().await?;
    for (label, kind, watchers, creates) in [
        ("Create to watch event", "Single", 1, 1000),
        ("Create to 1,000 watchers", "Crowd", 1000, 200),
    ] {
        let timings = events(
            &server.access,
            &server.access,
            &Type::new(kind),
            watchers,
            creates,
        )
        .await?;
        out.time(label, timings.median());
        out.time(&format!("{label}{TAIL}"), timings.percentile(99));
    }
    Ok(())
}

pub async fn events(
    writer: &Access,
    reader: &Access,
    of: &Type,
    watchers: usize,
    creates: usize,
) -> Result<Timings> {
    let mut client = writer.connect().await?;
    of.define(&mut client).await?;
    let query = format!(
        "resourceVersion={}",
        client.revision(&of.collection()).await?
    );
    let mut watches = Vec::new();
    for _ in 0..watchers {
        watches.push(reader.watch(&of.collection(), &query).await?);
    }
    Timings::of(creates, async |number| {
        let heard = try_join_all(watches.iter_mut().map(|watch| watch.until("ADDED")));
        let heard = timed(async { heard.await.map(drop) });
        Ok(tokio::try_join!(heard, of.create(&mut client, number))?.0)
    })
    .await
}
