//! `crdlite ui`.

use clap::Args;
use serde_json::json;

use super::client::{Client, Refusal, Target};
use super::{Failure, say};

#[derive(Args)]
pub(super) struct Options {
    #[command(flatten)]
    target: Target,
    /// Against another cluster: the port on loopback to serve the page at [default: a free one]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
}

pub(super) async fn run(options: Options) -> Result<(), Failure> {
    let client = Client::for_reading(&options.target)?;
    if !client.is_crdlite().await? {
        #[cfg(feature = "ui")]
        return super::cluster::page::serve(client, options.port).await;
        #[cfg(not(feature = "ui"))]
        return Err("this crdlite has no page: it was built without the ui feature".into());
    }
    let server = client.context.server();
    let commands =
        json!({"program": super::program(), "flags": client.context.flags_from_anywhere()});
    let link = match client.post("/crdlite/v1/ui-link", &commands).await {
        Err(failure)
            if failure
                .downcast_ref()
                .is_some_and(|Refusal(status)| status.code == 404) =>
        {
            return Err(
                format!("{server} has no page: it was built without the ui feature").into(),
            );
        }
        answer => answer?,
    };
    say(format_args!(
        "{server}{}",
        link["path"].as_str().ok_or("the server sent no link")?
    ));
    Ok(())
}
