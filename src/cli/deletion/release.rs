//! `crdlite release`.

use std::io::{IsTerminal, Write};

use clap::Args;
use serde_json::json;

use super::{Answer, Client, Common, Failure, Server, table};
use crate::admin::release::{Reach, Record, ReleaseRequest, Released};
use crate::admin::source::Source;
use crate::admin::text::{counted, printable};
use crate::admin::why::remedies::REASON_PLACEHOLDER;
use crate::admin::{Name, Page};

#[derive(Args)]
pub(in crate::cli) struct Options {
    #[command(flatten)]
    common: Common,
    /// The one finalizer to remove
    #[arg(long, value_name = "NAME", required_unless_present = "log")]
    finalizer: Option<String>,
    /// Why, for the record [default: asked for on the terminal]
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Remove it from all instances of a terminating CRD
    #[arg(long)]
    instances: bool,
    /// Remove it from everything that the object waits for: dependents and contents, at any depth
    #[arg(long, conflicts_with = "instances")]
    blockers: bool,
    /// Remove it from all terminating objects of the type RESOURCE
    #[arg(long, conflicts_with_all = ["instances", "blockers"])]
    all: bool,
    /// Remove it from the terminating objects of the type RESOURCE that have these labels
    #[arg(short = 'l', long, conflicts_with_all = ["instances", "blockers", "all"])]
    selector: Option<String>,
    /// With --all or --selector: in all namespaces
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// On another cluster: go ahead although objects would be stranded
    #[arg(long)]
    force: bool,
    /// Only count the objects that would lose it
    #[arg(long)]
    dry_run: bool,
    /// List the records of earlier releases
    #[arg(long, conflicts_with_all = ["object", "finalizer", "reason", "instances", "blockers", "all", "selector", "force", "dry_run"])]
    log: bool,
}

pub(in crate::cli) async fn run(options: Options) -> Result<(), Failure> {
    let common = &options.common;
    if options.log {
        return print_log(common).await;
    }
    let client = Client::new(&common.target)?;
    let request = options.request(&client)?;
    let mut server = Server::open(client).await?;
    let mut unread = Vec::new();
    let mut warned = 0;
    let done: Released = match &mut server.other {
        None => {
            let body = json!(request);
            serde_json::from_value(server.client.post("/crdlite/v1/release", &body).await?)?
        }
        Some(cluster) => {
            let plan = cluster.plan_release(&request).await?;
            warn(&plan.warnings);
            warned = plan.warnings.len();
            if warned > 0 && !options.force && !options.dry_run {
                confirm()?;
            }
            unread = cluster.take_unread();
            cluster.release(plan, &request).await?
        }
    };
    warn(&done.warnings[warned..]);
    let answer = Answer {
        content: done,
        unread,
    };
    common.print_answer(&answer, |done| summary(done, request.from))?;
    match answer.content.failure {
        Some(why) => Err(format!("stopped before the end: {}", printable(&why)).into()),
        None => Ok(()),
    }
}

impl Options {
    fn request(&self, client: &Client) -> Result<ReleaseRequest, Failure> {
        let from = if self.all || self.selector.is_some() {
            Reach::All
        } else if self.instances {
            Reach::Instances
        } else if self.blockers {
            Reach::Blockers
        } else {
            Reach::Object
        };
        // An unset shell variable must not widen a release to everything.
        if self
            .selector
            .as_ref()
            .is_some_and(|text| text.trim().is_empty())
        {
            return Err("the selector is empty; --all means every object".into());
        }
        let object = match (from, &self.common.object[..]) {
            (Reach::All, [resource]) if !resource.contains('/') => Name {
                resource: resource.clone(),
                namespace: self.namespace(client).to_owned(),
                name: String::new(),
            },
            (Reach::All, _) => return Err("--all and --selector take one type, and no name".into()),
            _ if self.all_namespaces => return Err("-A goes with --all or --selector".into()),
            _ => self.common.name(client)?,
        };
        Ok(ReleaseRequest {
            object,
            finalizer: self.finalizer.clone().unwrap_or_default(),
            reason: self.reason()?,
            from,
            selector: self.selector.clone().unwrap_or_default(),
            dry_run: self.dry_run,
        })
    }

    /// Empty only with `-A`.
    fn namespace<'a>(&'a self, client: &'a Client) -> &'a str {
        if self.all_namespaces {
            return "";
        }
        let named = self
            .common
            .namespace
            .as_deref()
            .filter(|name| !name.is_empty());
        named.unwrap_or(client.context.namespace())
    }

    /// A remedy that is pasted as it stands has only a placeholder, so that is asked for too.
    fn reason(&self) -> Result<String, Failure> {
        let given = self.reason.as_deref();
        let is_missing = given.is_none_or(|reason| reason == REASON_PLACEHOLDER);
        if is_missing
            && !self.dry_run
            && let Some(typed) = ask("Why, for the record? ")?
        {
            return Ok(typed);
        }
        let reason = given.or(self.dry_run.then_some(""));
        Ok(reason
            .ok_or("say why with --reason, for the record")?
            .to_owned())
    }
}

/// None if there is no terminal to ask on.
fn ask(question: &str) -> Result<Option<String>, Failure> {
    if !std::io::stdin().is_terminal() {
        return Ok(None);
    }
    write!(std::io::stderr(), "{question}")?;
    let mut line = String::new();
    std::io::stdin().read_line(&mut line)?;
    Ok(Some(line.trim().to_owned()))
}

fn confirm() -> Result<(), Failure> {
    match ask("Release it all the same? [y/N] ")?.as_deref() {
        Some("y" | "Y" | "yes") => Ok(()),
        _ => Err(
            "nothing was released; why finds what holds those objects, and --force goes ahead"
                .into(),
        ),
    }
}

fn warn(warnings: &[String]) {
    for warning in warnings {
        let _ = writeln!(std::io::stderr(), "Warning: {}", printable(warning));
    }
}

async fn print_log(common: &Common) -> Result<(), Failure> {
    let mut server = Server::open(Client::for_reading(&common.target)?).await?;
    let namespace = common.namespace.as_deref();
    let mut items: Vec<Record> = match &server.other {
        Some(cluster) => cluster.releases(namespace.unwrap_or_default()).await?,
        None => server.ask_for_all("releases", &[]).await?.content.items,
    };
    items.retain(|record| namespace.is_none_or(|only| only == record.object.namespace));
    common.print(&Page { items, next: None }, log)
}

fn summary(done: &Released, from: Reach) -> String {
    let (object, verb) = (
        &done.object,
        if done.dry_run {
            "Would release"
        } else {
            "Released"
        },
    );
    let objects = match from {
        Reach::Object => object.to_string(),
        Reach::Instances => format!("{} of {object}", counted(done.released, "instance")),
        Reach::All if object.namespace.is_empty() => {
            format!("{} {}", done.released, object.resource)
        }
        Reach::All => format!(
            "{} {} in {}",
            done.released, object.resource, object.namespace
        ),
        Reach::Blockers => format!(
            "{} that {object} waits for",
            counted(done.released, "object")
        ),
    };
    let more = if done.incomplete {
        " It waits for more than were looked at, so run this again."
    } else {
        ""
    };
    printable(&format!("{verb} {} from {objects}.{more}", done.finalizer))
}

fn log(records: &Page<Record>) -> String {
    if records.items.is_empty() {
        return "No finalizer has been released.".to_owned();
    }
    let row = |record: &Record| {
        let Record {
            time,
            user,
            object,
            finalizer,
            reason,
            ..
        } = record;
        [
            time,
            user,
            &object.namespace,
            &object.argument(),
            finalizer,
            reason,
        ]
        .map(String::clone)
    };
    table(
        ["TIME", "USER", "NAMESPACE", "OBJECT", "FINALIZER", "REASON"],
        records.items.iter().map(row),
    )
}
