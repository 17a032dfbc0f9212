//! Launch to ready on an empty database, and the memory of a server that nobody uses.

use std::time::Duration;

use rustix::process::Signal;

use crate::Result;
use crate::load::Timings;
use crate::report::Column;
use crate::servers::Side;

pub async fn run(side: &Side, out: &mut Column<'_>) -> Result<()> {
    let launches = Timings::of(5, async |_| {
        let server = side.start().await?;
        let ready_after = server.ready_after;
        server.stop(Signal::KILL).await.map(|_| ready_after)
    });
    out.time("Launch to ready", launches.await?.median());
    let server = side.start().await?;
    tokio::time::sleep(Duration::from_secs(5)).await;
    out.memory("Memory, idle", server.memory()?);
    Ok(())
}
