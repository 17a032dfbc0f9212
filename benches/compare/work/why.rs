//! `crdlite why` on a stuck namespace of Kubernetes, beside listing the cluster's custom types with kubectl.

use std::path::Path;
use std::time::Duration;

use serde_json::json;
use tokio::process::Command;

use crate::Result;
use crate::client::JSON;
use crate::fixtures::{CRDS, NAMESPACES, Type};
use crate::load::{Timings, load, timed};
use crate::report::Column;
use crate::servers::{Server, Side};

const TYPES: usize = 100;
const OBJECTS: usize = 20_000;
const RUNS: usize = 5;
/// The namespace controller needs minutes to go through so many objects.
const MOST_SECONDS: usize = 1800;

pub async fn run(binary: &Path, programs: &Path, out: &mut Column<'_>) -> Result<()> {
    let server = Side::Kubernetes(programs.to_owned()).start().await?;
    let mut client = server.access.connect().await?;
    let kind = |number: usize| format!("Kind{number}");
    let names: Vec<_> = (0..TYPES).map(|n| Type::new(&kind(n)).name()).collect();
    for number in 0..TYPES {
        client.post(CRDS, &Type::new(&kind(number)).crd()).await?;
    }
    // Creates are slowed down for the first five seconds of a type.
    tokio::time::sleep(Duration::from_secs(6)).await;
    let cases = [("few", 100, 2), ("all", OBJECTS, TYPES)];
    for (namespace, objects, types) in cases {
        let metadata = json!({"metadata": {"name": namespace}});
        client.post(NAMESPACES, &metadata).await?;
        let types: Vec<_> = (0..types)
            .map(|n| Type::new(&kind(n)).within(namespace))
            .collect();
        load(&[&server.access], objects, async |client, number| {
            let own = &types[number % types.len()];
            let mut object = own.object(&format!("object-{number}"));
            object["metadata"]["finalizers"] = json!(["bench.example.com/hold"]);
            client
                .send(
                    "POST",
                    &own.collection(),
                    JSON,
                    object.to_string().as_bytes(),
                )
                .await
        })
        .await?;
    }

    let kubectl = programs.join("kubectl");
    let types = names.join(",");
    for (namespace, objects, _) in cases {
        make_stuck(&server, namespace).await?;
        let why = ["why", &format!("ns/{namespace}")];
        let answer = format!("waits for {objects} objects");
        let get = ["get", &types, "--all-namespaces"];
        let mut ours = Timings::default();
        let mut theirs = Timings::default();
        // In turns, because the namespace controller goes on working meanwhile.
        for _ in 0..RUNS {
            ours.0
                .push(time_command(&server, binary, &why, &answer).await?);
            theirs
                .0
                .push(time_command(&server, &kubectl, &get, "object-19999").await?);
        }
        let label = format!("why, with {objects} stuck objects; kubectl get of all");
        out.both_times(&label, ours.median(), theirs.median());
    }
    Ok(())
}

/// Deletes a namespace, and waits until its controller has been through it once.
async fn make_stuck(server: &Server, namespace: &str) -> Result<()> {
    let mut client = server.access.connect().await?;
    let path = format!("{NAMESPACES}/{namespace}");
    client.delete(&path).await?;
    for _ in 0..MOST_SECONDS {
        client.get(&path).await?;
        if client.json()?.to_string().contains("SomeFinalizersRemain") {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    Err(format!("the controller has not been through {namespace}").into())
}

/// The time of a whole process, whose output must have `wanted` in it.
async fn time_command(
    server: &Server,
    program: &Path,
    arguments: &[&str],
    wanted: &str,
) -> Result<Duration> {
    let folder = server.folder.path();
    let mut command = Command::new(std::path::absolute(program)?);
    command.args(arguments).args(["--kubeconfig", "kubeconfig"]);
    command.current_dir(folder).env_clear().env("HOME", folder);
    timed(async {
        let output = command.output().await?;
        if String::from_utf8_lossy(&output.stdout).contains(wanted) {
            return Ok(());
        }
        let said = String::from_utf8_lossy(&output.stderr);
        Err(format!("{} did not say {wanted:?}: {said}", program.display()).into())
    })
    .await
}
