//! `crdlite trash`.

use axum::http::Method;
use clap::{Args, Subcommand};
use serde_json::json;

use super::{Client, Failure, Target, fetch, table};
use crate::admin::text::{counted, duration, printable};
use crate::admin::trash::{Change, Contents, Entries, Entry, Item, Keeps, Purged};
use crate::cli::client::read_json;
use crate::cli::report::{Report, objects};
use crate::store::EntryKind;

/// The most that the server gives at once.
const PAGE: usize = 10_000;

#[derive(Args)]
pub(in crate::cli) struct Options {
    #[command(subcommand)]
    command: Option<Command>,
    /// List only the deletions of this namespace and of objects in it
    #[arg(short, long)]
    namespace: Option<String>,
    /// List at most this many deletions; 0 lists all
    #[arg(long, value_name = "COUNT", default_value_t = 100)]
    limit: usize,
    #[command(flatten)]
    report: Report,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Command {
    /// List the objects that went with a deletion
    Show { id: i64 },
    /// Erase a deletion's objects from the trash, from history and from the database's file
    Purge {
        #[arg(required_unless_present = "all")]
        id: Option<i64>,
        /// Erase every deletion, and all of history
        #[arg(long, conflicts_with = "id")]
        all: bool,
    },
}

pub(in crate::cli) async fn run(options: Options) -> Result<(), Failure> {
    if options.command.is_some() && options.namespace.is_some() {
        return Err("--namespace only narrows the list of deletions".into());
    }
    let client = Client::new(&options.target)?;
    let (answer, text) = match options.command {
        None => {
            let namespace = options.namespace.unwrap_or_default();
            let entries = list(&client, &namespace, options.limit).await?;
            (json!(entries), list_text(&entries))
        }
        Some(Command::Show { id }) => {
            let contents = show(&client, id).await?;
            (json!(contents), contents_text(&contents))
        }
        Some(Command::Purge { id, .. }) => {
            let which = id.map_or("?all=true".to_owned(), |id| format!("/{id}"));
            let path = format!("/crdlite/v1/trash{which}");
            let answer = read_json(client.send(Method::DELETE, &path, None).await?).await?;
            let purged: Purged = serde_json::from_value(answer.clone())?;
            let deletions = counted(purged.deletions as usize, "deletion");
            let text = format!("Purged {deletions} with {}.", objects(purged.objects));
            (answer, text)
        }
    };
    options.report.print(&answer, &text);
    Ok(())
}

async fn list(client: &Client, namespace: &str, limit: usize) -> Result<Entries, Failure> {
    let limit = if limit == 0 { usize::MAX } else { limit };
    let mut items = Vec::new();
    let mut token: Option<String> = None;
    loop {
        // Deletions that are hidden or filtered out count against a page.
        let size = limit.saturating_add(1).clamp(1000, PAGE).to_string();
        let mut query = vec![("namespace", namespace), ("limit", &size)];
        query.extend(token.as_deref().map(|token| ("continue", token)));
        let mut page: Entries = fetch(client, "trash", &query).await?;
        items.append(&mut page.items);
        if items.len() > limit {
            items.truncate(limit);
            page.next = items.last().map(|last: &Entry| last.id.to_string());
        } else if page.next.is_some() {
            token = page.next;
            continue;
        }
        return Ok(Entries { items, ..page });
    }
}

async fn show(client: &Client, id: i64) -> Result<Contents, Failure> {
    let route = format!("trash/{id}");
    let size = PAGE.to_string();
    let mut all: Contents = fetch(client, &route, &[("limit", &size)]).await?;
    while let Some(token) = all.next.take() {
        let query = [("limit", size.as_str()), ("continue", &token)];
        let page: Contents = fetch(client, &route, &query).await?;
        all.items.extend(page.items);
        all.hidden += page.hidden;
        all.next = page.next;
    }
    Ok(all)
}

fn list_text(entries: &Entries) -> String {
    let reach = match entries.keeps {
        Keeps { seconds: 0, .. } => "The trash is turned off on this server.".to_owned(),
        Keeps { seconds, bytes } => format!(
            "The trash keeps a deletion for {}, within {} MiB.",
            duration(seconds),
            bytes >> 20
        ),
    };
    if entries.items.is_empty() {
        return format!("No deletion is in the trash.\n{reach}");
    }
    let row = |entry: &Entry| {
        [
            entry.id.to_string(),
            entry.time.clone(),
            entry.user.clone(),
            entry.words(),
            entry.objects.to_string(),
            state(entry),
        ]
    };
    let header = ["ID", "TIME", "USER", "REQUEST", "OBJECTS", "STATE"];
    let more = match entries.next {
        Some(_) => " --limit 0 lists older ones too.",
        None => "",
    };
    let rows = table(header, entries.items.iter().map(row));
    format!("{rows}\n\n{reach}{more}")
}

fn state(entry: &Entry) -> String {
    let mut parts = Vec::new();
    if entry.undeleting {
        parts.push("undeleting".to_owned());
    } else if entry.terminating > 0 {
        parts.push(format!("{} terminating", entry.terminating));
    }
    if entry.incomplete {
        parts.push(format!("incomplete: {} kept", entry.kept));
    }
    if parts.is_empty() {
        return "kept".to_owned();
    }
    parts.join(", ")
}

fn contents_text(contents: &Contents) -> String {
    let entry = &contents.entry;
    let noun = match entry.kind {
        EntryKind::Deletion => "Deletion",
        EntryKind::Migration => "Migration",
    };
    let heading = format!(
        "{noun} {}: {}, by {} at {} ({})",
        entry.id,
        entry.words(),
        entry.user,
        entry.time,
        state(entry)
    );
    let row = |item: &Item| {
        let change = match item.change {
            Change::Removed => "removed",
            Change::Terminating => "terminating",
            Change::LostOwner => "lost an owner",
            Change::Replaced => "replaced",
        };
        let object = &item.object;
        [
            object.namespace.clone(),
            object.argument(),
            change.to_owned(),
        ]
    };
    let rows = table(
        ["NAMESPACE", "OBJECT", "STATE"],
        contents.items.iter().map(row),
    );
    let hidden = match contents.hidden {
        0 => String::new(),
        count => format!(
            "\n\nIt also holds {} that you may not read.",
            objects(count)
        ),
    };
    format!("{}\n\n{rows}{hidden}", printable(&heading))
}
