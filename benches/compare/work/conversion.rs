//! Listing 10,000 objects in a version that they are not stored in. crdlite runs the CRD's rules itself, and
//! Kubernetes has the same rules in `crdlite conversion-webhook`.

use std::path::Path;
use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::objects::OBJECTS;
use crate::Result;
use crate::client::{JSON, MERGE};
use crate::fixtures::{CRDS, Type};
use crate::load::{Timings, timed};
use crate::report::Column;
use crate::servers::{Side, poll};

const RULES: &str = "
- from: v1
  to: v2
  set:
    spec.image.repo: self.spec.image.split(':')[0]
    spec.image.tag: self.spec.image.split(':')[1]
    spec.ports[*].number: item.port
- from: v2
  to: v1
  set:
    spec.image: self.spec.image.repo + ':' + self.spec.image.tag
    spec.ports[*].port: item.number
";

pub async fn run(side: &Side, binary: &Path, out: &mut Column<'_>) -> Result<()> {
    let server = side.start().await?;
    let widgets = Type::new("Widget");
    widgets.define(&mut server.access.connect().await?).await?;
    widgets.fill(&[&server.access], 0..OBJECTS).await?;

    let mut crd = with_second_version(widgets.crd());
    let _webhook = match side {
        Side::Kubernetes(_) => Some(add_webhook(&mut crd, binary, server.folder.path()).await?),
        Side::Crdlite(_) => None,
    };
    let mut client = server.access.connect().await?;
    let definition = format!("{CRDS}/{}", widgets.name());
    client
        .send("PATCH", &definition, MERGE, crd.to_string().as_bytes())
        .await?;
    // Discovery converts nothing, so the first list finds nothing converted yet.
    let discovery = "/apis/bench.example.com/v2";
    poll(async || Ok(client.try_send("GET", discovery, JSON, b"").await? == 200)).await?;

    let collection = widgets.collection().replace("/v1/", "/v2/");
    // Kubernetes answers 429 while it fills its cache of the version through the webhook.
    let first = poll(async || Ok(client.try_send("GET", &collection, JSON, b"").await? == 200));
    out.time(
        "First list of 10,000 through conversion",
        timed(first).await?,
    );
    let lists = Timings::of(9, async |_| timed(client.get(&collection)).await).await?;
    out.time("List of 10,000 through conversion", lists.median());

    let list = client.json()?;
    let items = list["items"].as_array().into_iter().flatten();
    let is_converted = |item: &&Value| {
        item["spec"]["image"]["tag"] == "1.2.3" && item["spec"]["ports"][0]["number"] == 80
    };
    if items.filter(is_converted).count() != OBJECTS {
        return Err("the list is incomplete, or not converted".into());
    }
    Ok(())
}

/// v1 stays the storage version.
fn with_second_version(mut crd: Value) -> Value {
    let old = crd["spec"]["versions"][0].take();
    let mut new = old.clone();
    new["name"] = "v2".into();
    new["storage"] = false.into();
    let text = json!({"type": "string"});
    let fields = &mut new["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"];
    fields["image"] = json!({"type": "object", "properties": {"repo": text, "tag": text}});
    let port = json!({"name": text, "number": {"type": "integer"}, "protocol": text});
    fields["ports"]["items"] = json!({"type": "object", "properties": port});
    crd["spec"]["versions"] = json!([old, new]);
    crd["metadata"]["annotations"] = json!({"lifecycle.crdlite/conversion": RULES});
    crd
}

/// Starts the webhook, and names it in the CRD.
async fn add_webhook(crd: &mut Value, binary: &Path, folder: &Path) -> Result<Child> {
    let generated = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let certificate = generated.cert.pem();
    std::fs::write(folder.join("hook.crt"), &certificate)?;
    std::fs::write(
        folder.join("hook.key"),
        generated.signing_key.serialize_pem(),
    )?;
    std::fs::write(folder.join("crd.json"), crd.to_string())?;
    let flags = "conversion-webhook -f crd.json --listen 127.0.0.1:0 --tls-cert-file hook.crt --tls-key-file hook.key";
    let mut child = Command::new(std::path::absolute(binary)?)
        .args(flags.split(' '))
        .current_dir(folder)
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let mut greeting = String::new();
    let output = child.stdout.as_mut().ok_or("no output")?;
    BufReader::new(output).read_line(&mut greeting).await?;
    let url = greeting
        .split_whitespace()
        .last()
        .ok_or("the webhook did not start")?;
    let config = json!({"url": url, "caBundle": BASE64_STANDARD.encode(certificate)});
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": config});
    crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
    Ok(child)
}
