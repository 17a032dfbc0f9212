//! What the trash and an audit log cost, and an undelete beside the deletion that it undoes.

use std::cell::Cell;
use std::path::Path;
use std::time::Duration;

use futures_util::future::try_join_all;
use serde_json::json;

use super::deletion::{cascade, create_family, delete_family};
use super::million::beside_writes;
use crate::Result;
use crate::client::{Access, Client};
use crate::fixtures::{CRDS, Type, time_removal};
use crate::load::{Load, load, timed};
use crate::report::{Column, TAIL, Unit};
use crate::servers::{crdlite_with, folder};

const OBJECTS: usize = 20_000;
const ROUNDS: usize = 6;
/// How many requests one server gets before the other has its turn.
const TURN: usize = 1000;
/// How many objects go with one owner or one CRD.
const BULK_TURN: usize = 4000;
const WORKS: [&str; 4] = [
    "Creates",
    "Deletes",
    "Instances deleted with their CRD",
    "Dependents collected",
];
const SETTINGS: [&str; 2] = [
    "--trash-age 0",
    "--audit-log-path audit.log --audit-policy-file policy.yaml",
];
const POLICY: &str = "{apiVersion: audit.k8s.io/v1, kind: Policy, omitStages: [RequestReceived], rules: [{level: Metadata}]}";
/// A million of the benchmark's objects are more than the default holds.
const LARGE_TRASH: &str = "--trash-size 4096";

pub async fn costs(binary: &Path, out: &mut Column<'_>) -> Result<()> {
    let mut works: [Turns; 4] = Default::default();
    for _ in 0..ROUNDS {
        round(binary, &mut works).await?;
    }
    for (work, turns) in WORKS.iter().zip(works) {
        let [without, with] = turns
            .spent
            .map(|time| (ROUNDS * OBJECTS) as f64 / time.as_secs_f64());
        let label = format!("{work} with trash and audit log, against neither");
        out.compare(&label, Unit::PerSecond, with, without);
    }
    Ok(())
}

/// The time that a work has taken under each setting. They take short turns, so that the machine's changes of
/// speed fall on both alike.
#[derive(Default)]
struct Turns {
    spent: [Duration; 2],
    first: usize,
}

impl Turns {
    async fn take(
        &mut self,
        servers: [&Access; 2],
        work: impl AsyncFn(&Access) -> Result<Duration>,
    ) -> Result<()> {
        for side in [self.first, 1 - self.first] {
            self.spent[side] += work(servers[side]).await?;
        }
        self.first = 1 - self.first;
        Ok(())
    }
}

async fn round(binary: &Path, works: &mut [Turns; 4]) -> Result<()> {
    let [creates, deletes, cleanups, cascades] = works;
    let widgets = Type::new("Widget");
    let start = async |flags| {
        let folder = folder()?;
        std::fs::write(folder.path().join("policy.yaml"), POLICY)?;
        let server = crdlite_with(binary, "crdlite.db", folder, flags).await?;
        widgets.define(&mut server.access.connect().await?).await?;
        Result::Ok(server)
    };
    let both = [start(SETTINGS[0]).await?, start(SETTINGS[1]).await?];
    let servers = both.each_ref().map(|server| &server.access);
    let duration = |load: Load| Duration::from_secs_f64(TURN as f64 / load.per_second);
    for first in (0..OBJECTS).step_by(TURN) {
        let create = async |access: &Access| {
            let done = widgets.fill(&[access], first..first + TURN).await;
            done.map(duration)
        };
        creates.take(servers, create).await?;
    }
    for first in (0..OBJECTS).step_by(TURN) {
        let one =
            async |client: &mut Client, number| client.delete(&widgets.path(first + number)).await;
        let delete = async |access: &Access| load(&[access], TURN, &one).await.map(duration);
        deletes.take(servers, delete).await?;
    }
    in_bulk(servers, cascades, cleanups).await
}

/// Each turn deletes an owner with its dependents, and later a CRD with its instances.
async fn in_bulk(servers: [&Access; 2], cascades: &mut Turns, cleanups: &mut Turns) -> Result<()> {
    let kinds = (0..OBJECTS / BULK_TURN).map(|number| Type::new(&format!("Part{number}")));
    let kinds = Vec::from_iter(kinds);
    for access in servers {
        let families = kinds.iter().map(async |parts| {
            parts.define(&mut access.connect().await?).await?;
            create_family(access, parts, BULK_TURN).await
        });
        try_join_all(families).await?;
    }
    for parts in &kinds {
        let cascade = async |access: &Access| delete_family(access, parts, BULK_TURN).await;
        cascades.take(servers, cascade).await?;
    }
    for parts in &kinds {
        for access in servers {
            parts.fill(&[access], 0..BULK_TURN).await?;
        }
    }
    for parts in &kinds {
        let clean_up = async |access: &Access| time_removal(access, CRDS, &parts.name()).await;
        cleanups.take(servers, clean_up).await?;
    }
    Ok(())
}

/// Each size is timed alone, and then again beside clients that create objects and delete owners of other types.
pub async fn undeletes(binary: &Path, counts: &[usize], out: &mut Column<'_>) -> Result<()> {
    for &count in counts {
        let server = crdlite_with(binary, "crdlite.db", folder()?, LARGE_TRASH).await?;
        let access = &server.access;
        let label = |what: &str| format!("{count} instances: {what}");
        let widgets = Type::new("Widget");
        let others = Type::new("Other");
        let parts = Type::new("Part");
        for new in [&widgets, &others, &parts] {
            new.define(&mut access.connect().await?).await?;
        }
        widgets.fill(&[access], 0..count).await?;
        let removal = time_removal(access, CRDS, &widgets.name()).await?;
        out.memory(
            &label("peak memory after the deletion"),
            server.peak_memory()?,
        );
        let undone = undelete(access, &widgets, count).await?;
        out.against(
            &label("the undelete, against the deletion"),
            undone,
            removal,
        );
        out.memory(
            &label("peak memory after the undelete"),
            server.peak_memory()?,
        );

        time_removal(access, CRDS, &widgets.name()).await?;
        let (is_done, mut slowest_cascade) = (Cell::new(false), Duration::ZERO);
        let cascades = async {
            while !is_done.get() {
                slowest_cascade = slowest_cascade.max(cascade(access, &parts, 10).await?);
            }
            Ok(())
        };
        let again = async {
            let undone = undelete(access, &widgets, count).await;
            undone.inspect(|_| is_done.set(true))
        };
        let again = async { tokio::try_join!(again, cascades).map(|(time, ())| time) };
        let (_, meanwhile) = beside_writes(access, &others, 0, again).await?;
        let tail = label(&format!("other creates during an undelete{TAIL}"));
        out.time(&tail, meanwhile.percentile(99));
        let slowest = meanwhile.0.iter().max().ok_or("there was no create")?;
        out.time(&label("the slowest of those"), *slowest);
        let cascade = label("the slowest cascade to 10 dependents meanwhile");
        out.time(&cascade, slowest_cascade);
    }
    Ok(())
}

/// The time from the request until the trash has let go of the deletion. Then all instances must be there.
async fn undelete(access: &Access, of: &Type, count: usize) -> Result<Duration> {
    let mut client = access.connect().await?;
    let time = timed(async {
        let request = json!({"object": {"resource": "crd", "name": of.name()}});
        client.post("/crdlite/v1/undelete", &request).await?;
        let id = client.json()?["deletions"][0]["id"].take();
        let path = format!("/crdlite/v1/trash/{id}?limit=1");
        while client.try_send("GET", &path, "", b"").await? == 200 {
            if client.json()?["entry"]["undeleting"] == false {
                return Err("objects stayed in the trash".into());
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    })
    .await?;
    client.get(&format!("{}?limit=1", of.collection())).await?;
    if client.json()?["metadata"]["remainingItemCount"] != count - 1 {
        return Err("not all instances are back".into());
    }
    Ok(time)
}
