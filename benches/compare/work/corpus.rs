//! Published CRDs: installing them all, and writing a type with many CEL rules.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use crate::Result;
use crate::client::{APPLY, JSON};
use crate::fixtures::CRDS;
use crate::load::{load, timed};
use crate::report::Column;
use crate::servers::{Side, poll};

const ROUTES: &str = "/apis/gateway.networking.k8s.io/v1/namespaces/default/httproutes";
const WRITES: usize = 3000;

pub async fn run(side: &Side, corpus: &Path, out: &mut Column<'_>) -> Result<()> {
    let crds = read(corpus)?;
    let texts: Vec<_> = crds.iter().map(Value::to_string).collect();
    let server = side.start().await?;
    let (servers, mut client) = (&[&server.access], server.access.connect().await?);
    // Kubernetes' controllers are still starting.
    tokio::time::sleep(Duration::from_secs(3)).await;
    let install = timed(async {
        for (crd, text) in crds.iter().zip(&texts) {
            let name = crd["metadata"]["name"].as_str().unwrap_or_default();
            client
                .send(
                    "PATCH",
                    &format!("{CRDS}/{name}?fieldManager=bench"),
                    APPLY,
                    text.as_bytes(),
                )
                .await?;
        }
        for crd in &crds {
            poll(async || Ok(client.try_send("GET", &collection(crd), JSON, b"").await? == 200))
                .await?;
        }
        Ok(())
    });
    out.time(
        &format!("Install {} published CRDs", crds.len()),
        install.await?,
    );

    client.post(ROUTES, &route("first", 1)).await?;
    let routes = |weight| {
        Vec::from_iter(
            (0..WRITES).map(|number| route(&format!("route-{number}"), weight).to_string()),
        )
    };
    let (new, changed) = (routes(70), routes(60));
    let creates = load(servers, WRITES, async |client, number| {
        client
            .send("POST", ROUTES, JSON, new[number].as_bytes())
            .await
    });
    out.load("Creates of an HTTPRoute", &creates.await?);
    let applies = load(servers, WRITES, async |client, number| {
        let path = format!("{ROUTES}/route-{number}?fieldManager=applier&force=true");
        client
            .send("PATCH", &path, APPLY, changed[number].as_bytes())
            .await
    });
    out.load("Applies of an HTTPRoute", &applies.await?);
    Ok(())
}

/// The CRDs in `*/crds/`, by name.
pub fn read(corpus: &Path) -> Result<Vec<Value>> {
    let mut crds: Vec<Value> = Vec::new();
    for project in corpus.read_dir()? {
        for file in project?
            .path()
            .join("crds")
            .read_dir()
            .into_iter()
            .flatten()
        {
            crds.push(serde_saphyr::from_str(&std::fs::read_to_string(
                file?.path(),
            )?)?);
        }
    }
    crds.sort_by_key(|crd| crd["metadata"]["name"].to_string());
    Ok(crds)
}

/// The path of a CRD's objects in all namespaces, in its storage version.
pub fn collection(crd: &Value) -> String {
    let mut versions = crd["spec"]["versions"].as_array().into_iter().flatten();
    let storage = versions
        .find(|version| version["storage"] == true)
        .unwrap_or(&Value::Null);
    let parts = [
        &crd["spec"]["group"],
        &storage["name"],
        &crd["spec"]["names"]["plural"],
    ];
    format!(
        "/apis/{}",
        parts
            .map(|part| part.as_str().unwrap_or_default())
            .join("/")
    )
}

fn route(name: &str, weight: u32) -> Value {
    let rule = |prefix: &str| {
        json!({
            "matches": [{"path": {"type": "PathPrefix", "value": prefix}, "headers": [{"name": "x-track", "value": "stable"}]}],
            "filters": [{"type": "RequestHeaderModifier", "requestHeaderModifier": {"add": [{"name": "x-route", "value": name}]}}],
            "backendRefs": [{"name": "blue", "port": 80, "weight": weight}, {"name": "green", "port": 80, "weight": 100 - weight}],
        })
    };
    json!({
        "apiVersion": "gateway.networking.k8s.io/v1", "kind": "HTTPRoute", "metadata": {"name": name},
        "spec": {"parentRefs": [{"name": "edge"}], "hostnames": ["shop.example.com"], "rules": [rule("/cart"), rule("/search")]},
    })
}
