//! `crdlite why`.

use clap::Args;

use super::{Client, Common, Failure, about, fetch, fetch_all, table};
use crate::admin::text::duration;
use crate::admin::{Explanation, Page, Stuck};

#[derive(Args)]
pub(in crate::cli) struct Options {
    #[command(flatten)]
    common: Common,
}

pub(in crate::cli) async fn run(Options { common }: Options) -> Result<(), Failure> {
    let client = Client::new(&common.target)?;
    if common.object.is_empty() {
        let namespace = common.namespace.as_deref().unwrap_or_default();
        return common.print(
            &fetch_all(&client, "why", &[("namespace", namespace)]).await?,
            listing,
        );
    }
    let explanation: Explanation = fetch(&client, "why", &about(&common.name(&client)?)).await?;
    let kubeconfig = client.kubeconfig().to_string_lossy();
    common.print(&explanation, |explanation| {
        explanation.to_text(Some(&kubeconfig))
    })
}

fn listing(all: &Page<Stuck>) -> String {
    if all.items.is_empty() {
        return "Nothing is terminating.".to_owned();
    }
    let row = |stuck: &Stuck| {
        let grace = stuck
            .grace_seconds_left
            .map(|left| format!("grace period ({} left)", duration(left)));
        let holds = match stuck
            .finalizers
            .iter()
            .cloned()
            .chain(grace)
            .collect::<Vec<_>>()
        {
            // Only a CRD or a namespace stays without either.
            none if none.is_empty() => "its contents or spec.finalizers".to_owned(),
            holds => holds.join(", "),
        };
        [
            duration(stuck.seconds),
            stuck.object.namespace.clone(),
            stuck.object.argument(),
            holds,
        ]
    };
    table(
        ["TERMINATING", "NAMESPACE", "OBJECT", "HELD BY"],
        all.items.iter().map(row),
    )
}
