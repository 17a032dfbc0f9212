//! What the trash and an audit log cost, and an undelete beside the deletion that it undoes.

use std::path::Path;
use std::time::Duration;

use serde_json::json;

use super::deletion::cascade;
use super::million::beside_writes;
use crate::Result;
use crate::client::Access;
use crate::fixtures::{CRDS, Type, time_removal};
use crate::load::{Timings, load, timed};
use crate::report::{Column, TAIL, Unit};
use crate::servers::{crdlite_with, folder};

const OBJECTS: usize = 20_000;
/// The two settings take turns, so that a busy moment of the machine does not decide between them.
const ROUNDS: usize = 3;
const SETTINGS: [&str; 2] = [
    "--trash-age 0",
    "--audit-log-path audit.log --audit-policy-file policy.yaml",
];
const POLICY: &str = "{apiVersion: audit.k8s.io/v1, kind: Policy, omitStages: [RequestReceived], rules: [{level: Metadata}]}";
/// A million of the benchmark's objects are more than the default holds.
const LARGE_TRASH: &str = "--trash-size 4096";

pub async fn costs(binary: &Path, out: &mut Column<'_>) -> Result<()> {
    let works = [
        "Creates",
        "Deletes",
        "Instances deleted with their CRD",
        "Dependents collected",
    ];
    let mut timings: [[Timings; 4]; 2] = Default::default();
    for _ in 0..ROUNDS {
        for (flags, timings) in SETTINGS.iter().zip(&mut timings) {
            for (time, timings) in round(binary, flags).await?.into_iter().zip(timings) {
                timings.0.push(time);
            }
        }
    }
    for (at, work) in works.iter().enumerate() {
        let [without, with] = timings
            .each_ref()
            .map(|of| OBJECTS as f64 / of[at].median().as_secs_f64());
        let label = format!("{work} with trash and audit log, against neither");
        out.compare(&label, Unit::PerSecond, with, without);
    }
    Ok(())
}

async fn round(binary: &Path, flags: &str) -> Result<[Duration; 4]> {
    let folder = folder()?;
    std::fs::write(folder.path().join("policy.yaml"), POLICY)?;
    let server = crdlite_with(binary, "crdlite.db", folder, flags).await?;
    let access = &server.access;
    let widgets = Type::new("Widget");
    widgets.define(&mut access.connect().await?).await?;
    let servers = &[access];
    let creates = timed(async { widgets.fill(servers, 0..OBJECTS).await.map(drop) }).await?;
    let deletes = load(servers, OBJECTS, async |client, number| {
        client.delete(&widgets.path(number)).await
    });
    let deletes = timed(async { deletes.await.map(drop) }).await?;
    let collected = cascade(access, &widgets, OBJECTS).await?;
    widgets.fill(servers, 0..OBJECTS).await?;
    let cleaned = time_removal(access, CRDS, &widgets.name()).await?;
    Ok([creates, deletes, cleaned, collected])
}

/// Each size is timed alone, and then again beside a client that creates objects of another type.
pub async fn undeletes(binary: &Path, counts: &[usize], out: &mut Column<'_>) -> Result<()> {
    for &count in counts {
        let server = crdlite_with(binary, "crdlite.db", folder()?, LARGE_TRASH).await?;
        let access = &server.access;
        let label = |what: &str| format!("{count} instances: {what}");
        let widgets = Type::new("Widget");
        let others = Type::new("Other");
        for new in [&widgets, &others] {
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
        let again = undelete(access, &widgets, count);
        let (_, meanwhile) = beside_writes(access, &others, 0, again).await?;
        let tail = label(&format!("other creates during an undelete{TAIL}"));
        out.time(&tail, meanwhile.percentile(99));
        let slowest = meanwhile.0.iter().max().ok_or("there was no create")?;
        out.time(&label("the slowest of those"), *slowest);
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
