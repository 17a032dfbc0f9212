//! `crdlite rotate-token`, `rotate-authority` and `rotate-service-account-key`.

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use serde_json::Value;

use super::client::{Client, Target};
use super::{Failure, say};
use crate::codec;
use crate::meta::Lookup;
use crate::server::{DEFAULT_OVERLAP_SECONDS, kubeconfig};

#[derive(Args)]
pub(super) struct Options {
    #[command(flatten)]
    target: Target,
}

#[derive(Args)]
pub(super) struct WithOverlap {
    /// How long the old one goes on working; 0 ends it at once
    #[arg(long, value_name = "SECONDS", default_value_t = DEFAULT_OVERLAP_SECONDS)]
    overlap: u32,
    #[command(flatten)]
    target: Target,
}

pub(super) async fn token(options: Options) -> Result<(), Failure> {
    let client = Client::new(&options.target)?;
    let answer = client
        .post("/crdlite/v1/rotate-token", &Value::Null)
        .await?;
    let token = answer["token"].as_str().ok_or("the server sent no token")?;
    match update_kubeconfig(&client, "/users/0/user/token", token) {
        Some(()) => say(format_args!(
            "The new token is in {}",
            client.kubeconfig().display()
        )),
        // The old token has stopped working, so the new one must not get lost.
        None => say(token),
    }
    Ok(())
}

pub(super) async fn authority(options: WithOverlap) -> Result<(), Failure> {
    let client = Client::new(&options.target)?;
    let route = format!("/crdlite/v1/rotate-authority?overlap={}", options.overlap);
    let answer = client.post(&route, &Value::Null).await?;
    let authorities = answer.text("authorities");
    // The certificates alone go to standard output, so that they can be saved for other clients.
    say(authorities.trim_end());
    eprintln!(
        "From {} on, the server's certificate is the new authority's. By then every client must trust it.",
        answer.text("overlapEnds")
    );
    let field = "/clusters/0/cluster/certificate-authority-data";
    if update_kubeconfig(&client, field, &BASE64_STANDARD.encode(authorities)).is_some() {
        eprintln!("{} already does.", client.kubeconfig().display());
    }
    Ok(())
}

pub(super) async fn service_account_key(options: WithOverlap) -> Result<(), Failure> {
    let client = Client::new(&options.target)?;
    let route = format!(
        "/crdlite/v1/rotate-service-account-key?overlap={}",
        options.overlap
    );
    let answer = client.post(&route, &Value::Null).await?;
    say(format_args!(
        "Tokens of the old key work until {}",
        answer.text("overlapEnds")
    ));
    Ok(())
}

/// Only a file that crdlite wrote is changed.
fn update_kubeconfig(client: &Client, pointer: &str, value: &str) -> Option<()> {
    let path = client.kubeconfig();
    let mut config = codec::yaml(&std::fs::read(path).ok()?).ok()?.value;
    *config.pointer_mut(pointer)? = value.into();
    kubeconfig::write(path, &codec::to_yaml(&config)).ok()
}
