//! Creates, applies and deletes without pause, under readers that are slow or have stopped.

use std::time::{Duration, Instant};

use crate::Result;
use crate::client::{APPLY, Access, JSON};
use crate::fixtures::Type;
use crate::load::load;
use crate::report::{Column, Unit};
use crate::servers::Side;

const STANDING: usize = 10_000;
const ROUND: usize = 1000;
const SAMPLES: u32 = 6;

pub async fn run(side: &Side, minutes: u64, out: &mut Column<'_>) -> Result<()> {
    let (server, widgets) = (side.start().await?, Type::new("Widget"));
    let access = &server.access;
    widgets.define(&mut access.connect().await?).await?;
    widgets.fill(&[access], 0..STANDING).await?;

    let (started, length) = (Instant::now(), Duration::from_secs(minutes * 60));
    let size = |file: &str| {
        Result::Ok(server.folder.path().join(file).metadata()?.len() as f64 / f64::from(1 << 20))
    };
    let writes = async {
        let mut oldest = 0;
        for sample in 1..=SAMPLES {
            while started.elapsed() < length * sample / SAMPLES {
                turn_over(access, &widgets, oldest).await?;
                oldest += ROUND;
            }
            let label = |what: &str| {
                format!(
                    "Churn, minute {:.0}: {what}",
                    started.elapsed().as_secs_f64() / 60.0
                )
            };
            out.memory(&label("memory"), server.memory()?);
            out.memory(&label("database"), size("crdlite.db")?);
            out.memory(&label("write-ahead log"), size("crdlite.db-wal")?);
        }
        out.put(
            "Churn: writes, none of them refused",
            Unit::PerSecond,
            (3 * oldest) as f64 / started.elapsed().as_secs_f64(),
        );
        Ok(())
    };
    tokio::select! {
        done = writes => done,
        failed = read_slowly(access, &widgets) => failed,
        failed = stall(access, &widgets) => failed,
    }
}

/// Replaces the oldest objects by new ones.
async fn turn_over(access: &Access, widgets: &Type, oldest: usize) -> Result<()> {
    let servers = &[access];
    let round = load(servers, ROUND, async |client, offset| {
        let (old, new) = (oldest + offset, oldest + offset + STANDING);
        widgets.create(client, new).await?;
        let path = widgets.path(new) + "?fieldManager=applier&force=true";
        client
            .send("PATCH", &path, APPLY, widgets.text(new, 1).as_bytes())
            .await?;
        client.delete(&widgets.path(old)).await
    });
    round.await.map(drop)
}

/// Takes 100 events a second. When the server gives up on it, it starts again.
async fn read_slowly(access: &Access, widgets: &Type) -> Result<()> {
    loop {
        let mut watch = access.watch(&widgets.collection(), "").await?;
        while watch.until("ADDED").await.is_ok() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

/// Keeps ten watches and ten lists open without reading them, and opens new ones every minute.
async fn stall(access: &Access, widgets: &Type) -> Result<()> {
    loop {
        let mut stalled = Vec::new();
        for query in ["?watch=true", ""].repeat(10) {
            let mut client = access.connect().await?;
            client
                .open("GET", &(widgets.collection() + query), JSON, b"")
                .await?;
            stalled.push(client);
        }
        tokio::time::sleep(Duration::from_secs(60)).await;
    }
}
