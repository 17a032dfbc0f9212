//! crdlite on PostgreSQL, with one replica and with three.

use std::path::Path;

use super::objects::{OBJECTS, gets};
use super::watches::events;
use crate::Result;
use crate::fixtures::{CRDS, Type, time_removal};
use crate::load::{Timings, median, timed};
use crate::report::{Column, Unit};
use crate::servers;

pub async fn run(binary: &Path, database: &str, out: &mut Column<'_>) -> Result<()> {
    let mut rate_of_one = None;
    for (count, setup) in [(1, "PostgreSQL, 1 replica"), (3, "PostgreSQL, 3 replicas")] {
        let mut replicas = Vec::new();
        for _ in 0..count {
            replicas.push(servers::crdlite(binary, database, servers::folder()?).await?);
        }
        let servers: Vec<_> = replicas.iter().map(|replica| &replica.access).collect();
        let (widgets, watched) = (Type::new("Widget"), Type::new("Watched"));
        let mut client = servers[0].connect().await?;
        widgets.define(&mut client).await?;
        let mut rates = Vec::new();
        for round in 0..5 {
            let numbers = round * OBJECTS / 5..(round + 1) * OBJECTS / 5;
            rates.push(widgets.fill(&servers, numbers).await?.per_second);
        }
        let rate = median(rates);
        out.put(&format!("{setup}: durable creates"), Unit::PerSecond, rate);
        if let Some(of_one) = rate_of_one.replace(rate) {
            let label = "Creates through three PostgreSQL replicas, against one";
            out.compare(label, Unit::PerSecond, rate, of_one);
        }
        out.load(
            &format!("{setup}: gets"),
            &gets(&servers, &widgets, OBJECTS, 5 * OBJECTS).await?,
        );
        let lists =
            Timings::of(9, async |_| timed(client.get(&widgets.collection())).await).await?;
        out.time(&format!("{setup}: list of 10,000"), lists.median());
        let heard = events(servers[0], servers[count - 1], &watched, 1, 500).await?;
        out.time(&format!("{setup}: create to watch event"), heard.median());
        let removal = time_removal(servers[0], CRDS, &widgets.name()).await?;
        out.time(
            &format!("{setup}: delete a CRD with 10,000 instances"),
            removal,
        );
        time_removal(servers[0], CRDS, &watched.name()).await?;
    }
    Ok(())
}
