//! The life of one test: start, install a CRD, create, delete, stop.

use std::time::Instant;

use crdlite::testing::TestServer;
use rustix::process::Signal;

use crate::Result;
use crate::client::Access;
use crate::fixtures::Type;
use crate::load::Timings;
use crate::report::Column;
use crate::servers::{self, Side, memory_of};

const FURTHER_SERVERS: usize = 50;

pub async fn run(side: &Side, out: &mut Column<'_>) -> Result<()> {
    let lives = Timings::of(5, async |_| {
        let started = Instant::now();
        match side {
            Side::Crdlite(_) => drop(used_test_server().await?),
            // As envtest runs them: no controllers and no fsync.
            Side::Kubernetes(programs) => {
                let server = servers::kubernetes(programs, "--unsafe-no-fsync").await?;
                test(&server.access).await?;
                server.stop(Signal::TERM).await?;
            }
        }
        Ok(started.elapsed())
    });
    out.time("A test's whole life", lives.await?.median());
    if let Side::Crdlite(_) = side {
        let memory = || memory_of(std::process::id(), "VmRSS:");
        let mut servers = Vec::new();
        // The first fifty take up whatever memory earlier parts have freed.
        let mut before = 0.0;
        for _ in 0..2 {
            before = memory()?;
            for _ in 0..FURTHER_SERVERS {
                servers.push(used_test_server().await?);
            }
        }
        out.memory(
            "Each further in-process server",
            (memory()? - before) / FURTHER_SERVERS as f64,
        );
    }
    Ok(())
}

async fn used_test_server() -> Result<TestServer> {
    let server = TestServer::start().await?;
    test(&Access::from_kubeconfig(&server.kubeconfig())?).await?;
    Ok(server)
}

async fn test(access: &Access) -> Result<()> {
    Type::new("Widget")
        .define(&mut access.connect().await?)
        .await
}
