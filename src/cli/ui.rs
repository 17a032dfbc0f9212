//! `crdlite ui`.

use clap::Args;
use serde_json::json;

use super::client::{Client, Refusal, Target};
use super::{Failure, say};

#[derive(Args)]
pub(super) struct Options {
    #[command(flatten)]
    target: Target,
}

pub(super) async fn run(options: Options) -> Result<(), Failure> {
    let client = Client::new(&options.target)?;
    let server = client.context.server();
    let link = match client.post("/crdlite/v1/ui-link", &json!({})).await {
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
