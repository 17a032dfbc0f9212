//! `crdlite rotate-token`.

use clap::Args;
use serde_json::Value;

use super::client::{Client, Target};
use super::{Failure, say};
use crate::codec;
use crate::server::kubeconfig;

#[derive(Args)]
pub(super) struct Options {
    #[command(flatten)]
    target: Target,
}

pub(super) async fn run(options: Options) -> Result<(), Failure> {
    let client = Client::new(&options.target)?;
    let answer = client
        .post("/crdlite/v1/rotate-token", &Value::Null)
        .await?;
    let token = answer["token"].as_str().ok_or("the server sent no token")?;
    match update_kubeconfig(&client, token) {
        Some(()) => say(format_args!(
            "The new token is in {}",
            client.kubeconfig().display()
        )),
        // The old token has stopped working, so the new one must not get lost.
        None => say(token),
    }
    Ok(())
}

/// Only a file that crdlite wrote is changed.
fn update_kubeconfig(client: &Client, token: &str) -> Option<()> {
    let path = client.kubeconfig();
    let mut config = codec::yaml(&std::fs::read(path).ok()?).ok()?.value;
    *config.pointer_mut("/users/0/user/token")? = token.into();
    kubeconfig::write(path, &codec::to_yaml(&config)).ok()
}
