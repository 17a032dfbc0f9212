//! `crdlite preview`.

use clap::Args;

use super::{Client, Common, Failure, Output, Server, about};
use crate::admin::preview::{Effect, Outcome, Preview};
use crate::admin::text::{counted, duration, printable};

/// More like objects than this share one line.
const LISTED_SINGLY: usize = 10;

#[derive(Args)]
pub(in crate::cli) struct Options {
    #[command(flatten)]
    common: Common,
    /// What becomes of the object's dependents, as with kubectl delete
    #[arg(long, default_value = "background", value_parser = ["background", "foreground", "orphan"])]
    cascade: String,
}

pub(in crate::cli) async fn run(Options { common, cascade }: Options) -> Result<(), Failure> {
    let client = Client::for_reading(&common.target)?;
    let name = common.name(&client)?;
    let mut server = Server::open(client).await?;
    let limit = if common.output == Output::Json {
        10_000
    } else {
        LISTED_SINGLY
    }
    .to_string();
    let query = [about(&name), vec![("cascade", &cascade), ("limit", &limit)]].concat();
    common.print_answer(&server.ask("preview", &query).await?, |preview| {
        text(preview, &cascade)
    })
}

fn text(preview: &Preview, cascade: &str) -> String {
    let mut lines = vec![format!(
        "Deleting {} with --cascade={cascade} would:",
        preview.object
    )];
    let mut is_later = false;
    for section in preview
        .effects
        .chunk_by(|a, b| (a.fate.later, a.fate.outcome) == (b.fate.later, b.fate.outcome))
    {
        let Some(Effect { fate, .. }) = section.first() else {
            continue;
        };
        if fate.later && !std::mem::replace(&mut is_later, true) {
            lines.extend([String::new(), "and, once the waiting is over:".to_owned()]);
        }
        let objects = counted(section.iter().map(|effect| effect.count).sum(), "object");
        lines.push(match fate.outcome {
            Outcome::Removed => format!("  remove {objects}"),
            Outcome::Waiting => format!("  wait on {objects}"),
            Outcome::Orphaned => format!("  orphan {objects}"),
            Outcome::Kept => format!("  leave {objects} to other owners"),
            Outcome::Protected => format!("  spare {objects} that may not be deleted"),
        });
        lines.extend(section.iter().flat_map(effect_lines));
    }
    if preview.hidden > 0 {
        lines.push(format!(
            "It also affects {} that you may not read.",
            counted(preview.hidden, "object")
        ));
    }
    if preview.exceeds_trash {
        lines.push("It is too large for the trash, so only a part of it could be undone. --trash-size sets the limit.".to_owned());
    }
    if preview.incomplete {
        lines.push(
            "It reaches more objects than a preview looks at, so this is not all.".to_owned(),
        );
    }
    lines
        .iter()
        .map(|line| printable(line))
        .collect::<Vec<_>>()
        .join("\n")
}

fn effect_lines(effect: &Effect) -> Vec<String> {
    let mut holds: Vec<_> = effect
        .fate
        .finalizers
        .iter()
        .map(|name| format!("finalizer {name}"))
        .collect();
    if let seconds @ 1.. = effect.fate.grace_period_seconds {
        holds.push(format!("grace period of {}", duration(seconds)));
    }
    let holds = if holds.is_empty() {
        String::new()
    } else {
        format!(": {}", holds.join(", "))
    };
    match effect.objects.first() {
        Some(first) if effect.count > LISTED_SINGLY => {
            vec![format!(
                "    {} {}, such as {}{holds}",
                effect.count, effect.resource, first.name
            )]
        }
        _ => effect
            .objects
            .iter()
            .map(|object| format!("    {object}{holds}"))
            .collect(),
    }
}
