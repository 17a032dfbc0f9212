//! 2,000 CRDs of real size: the published ones, over and over, each time in another group.

use std::path::Path;

use rustix::process::Signal;
use serde_json::Value;

use super::corpus;
use crate::Result;
use crate::client::JSON;
use crate::fixtures::CRDS;
use crate::load::{Timings, timed};
use crate::report::Column;
use crate::servers::{self, Side};

const TYPES: usize = 2000;

pub async fn run(side: &Side, corpus: &Path, out: &mut Column<'_>) -> Result<()> {
    let Side::Crdlite(binary) = side else {
        return Err("this part is for crdlite alone".into());
    };
    let published = corpus::read(corpus)?;
    let crd = |number: usize| regrouped(&published[number % published.len()], number);
    let server = side.start().await?;
    let mut client = server.access.connect().await?;
    let additions = Timings::of(TYPES, async |number| {
        let text = crd(number).to_string();
        timed(client.send("POST", CRDS, JSON, text.as_bytes())).await
    });
    // Whole rounds, so that both ends are the same CRDs.
    let (additions, round) = (additions.await?.0, published.len());
    let mean = |times: &[std::time::Duration]| {
        times.iter().sum::<std::time::Duration>() / times.len() as u32
    };
    out.time("Add a CRD, among the first", mean(&additions[..3 * round]));
    out.time(
        "Add a CRD, among the last of 2,000",
        mean(&additions[TYPES - 3 * round..]),
    );
    out.memory("2,000 CRDs: memory", server.memory()?);

    let server = servers::crdlite(binary, "crdlite.db", server.stop(Signal::TERM).await?).await?;
    out.time("2,000 CRDs: launch to ready", server.ready_after);
    out.memory("2,000 CRDs: memory after a restart", server.memory()?);
    let mut client = server.access.connect().await?;
    for number in 0..100 {
        client.get(&corpus::collection(&crd(number))).await?;
    }
    out.memory("2,000 CRDs: memory with 100 in use", server.memory()?);
    Ok(())
}

fn regrouped(crd: &Value, number: usize) -> Value {
    let (mut crd, group) = (crd.clone(), format!("group{number}.example.com"));
    let plural = crd["spec"]["names"]["plural"].as_str().unwrap_or_default();
    crd["metadata"] = serde_json::json!({"name": format!("{plural}.{group}")});
    crd["spec"]["group"] = group.into();
    crd
}
