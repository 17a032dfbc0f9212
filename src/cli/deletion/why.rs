//! `crdlite why`.

use clap::Args;
use serde::Serialize;

use super::{Answer, Client, Common, Failure, Output, Server, about, table};
use crate::admin::text::{counted, duration, printable};
use crate::admin::why::Causes;
use crate::admin::{Explanation, Page, Stuck};

/// Without `--list`, more terminating objects than this get no rows.
const MOST_ROWS: usize = 20;

#[derive(Args)]
pub(in crate::cli) struct Options {
    #[command(flatten)]
    common: Common,
    /// Give a row for each terminating object, in place of the root causes
    #[arg(long, conflicts_with = "object")]
    list: bool,
    /// Look in all namespaces, as is the default without an object
    #[arg(short = 'A', long, conflicts_with_all = ["object", "namespace"])]
    all_namespaces: bool,
}

#[derive(Serialize)]
struct Survey {
    items: Vec<Stuck>,
    #[serde(flatten)]
    causes: Causes,
}

pub(in crate::cli) async fn run(Options { common, list, .. }: Options) -> Result<(), Failure> {
    let client = Client::for_reading(&common.target)?;
    let flags = client.context.flags();
    if !common.object.is_empty() {
        let name = common.name(&client)?;
        let mut server = Server::open(client).await?;
        let mut answer: Answer<Explanation> = server.ask("why", &about(&name)).await?;
        name_the_program(&mut answer.content);
        return common.print_answer(&answer, |explanation| explanation.to_text(&flags));
    }
    let mut server = Server::open(client).await?;
    let query = [("namespace", common.namespace.as_deref().unwrap_or_default())];
    if list {
        let all = server.ask_for_all("why", &query).await?;
        return common.print_answer(&all, |all: &Page<Stuck>| listing(&all.items));
    }
    let Answer {
        content: mut causes,
        unread,
    } = server.ask::<Causes>("causes", &query).await?;
    causes.causes.iter_mut().for_each(name_the_program);
    let mut items = Vec::new();
    if common.output == Output::Json || causes.terminating <= MOST_ROWS {
        items = server.ask_for_all("why", &query).await?.content.items;
    }
    let content = Survey { items, causes };
    common.print_answer(&Answer { content, unread }, |survey| survey.to_text(&flags))
}

/// Someone who runs this through kubectl may have no `crdlite` on the path.
fn name_the_program(explanation: &mut Explanation) {
    for remedy in &mut explanation.remedies {
        if remedy.first().is_some_and(|word| word == "crdlite") {
            remedy.splice(
                ..1,
                crate::cli::program().iter().map(|word| word.to_string()),
            );
        }
    }
}

impl Survey {
    fn to_text(&self, flags: &[String]) -> String {
        let found = &self.causes;
        let bound = if found.incomplete { "More than " } else { "" };
        let mut parts = vec![match found.terminating {
            ..=MOST_ROWS => listing(&self.items),
            count => format!("{bound}{count} objects are terminating; --list names them all."),
        }];
        parts.extend(found.causes.iter().map(|cause| cause.to_text(flags)));
        if let Some(example) = &found.example {
            let objects = counted(found.waiting, "object");
            parts.push(printable(&format!(
                "Only waiting for others: {objects}, such as {example}."
            )));
        }
        if found.omitted > 0 {
            parts.push(format!(
                "Left out for brevity: {}.",
                counted(found.omitted, "object")
            ));
        }
        parts.join("\n\n")
    }
}

fn listing(all: &[Stuck]) -> String {
    if all.is_empty() {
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
        all.iter().map(row),
    )
}
