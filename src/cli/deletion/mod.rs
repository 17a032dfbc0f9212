//! The commands for stuck deletions, and what they share.

pub(super) mod history;
pub(super) mod preview;
pub(super) mod release;
mod server;
pub(super) mod trash;
pub(super) mod undelete;
pub(super) mod why;

use clap::{Args, ValueEnum};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::server::{Answer, Server};
use super::client::{Client, Target};
use super::cluster::unread_text;
use super::{Failure, say};
use crate::admin::Name;
use crate::admin::text::printable;

#[derive(Args)]
struct Common {
    /// The object, as kubectl spells it: crd/NAME, ns/NAME, widgets.example.com/NAME, or two words
    #[arg(value_name = "RESOURCE/NAME", num_args = 0..=2)]
    object: Vec<String>,
    /// The object's namespace [default: that of the kubeconfig's context]
    #[arg(short, long)]
    namespace: Option<String>,
    /// The form of the output
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Output {
    Text,
    Json,
}

impl Common {
    fn name(&self, client: &Client) -> Result<Name, Failure> {
        let parts = match &self.object[..] {
            [both] => both.split_once('/'),
            [resource, name] => {
                Some((resource.as_str(), name.as_str())).filter(|_| !resource.contains('/'))
            }
            _ => None,
        };
        let (resource, name) = parts
            .filter(|(resource, name)| !resource.is_empty() && !name.is_empty())
            .ok_or("name one object, as RESOURCE/NAME or RESOURCE NAME")?;
        Ok(Name {
            resource: resource.to_owned(),
            namespace: self
                .namespace
                .as_deref()
                .unwrap_or(client.context.namespace())
                .to_owned(),
            name: name.to_owned(),
        })
    }

    fn print<T: Serialize>(
        &self,
        answer: &T,
        as_text: impl FnOnce(&T) -> String,
    ) -> Result<(), Failure> {
        match self.output {
            Output::Text => say(as_text(answer)),
            Output::Json => say(serde_json::to_string_pretty(answer)?),
        }
        Ok(())
    }

    /// As `print`, with what could not be read.
    fn print_answer<T: Serialize>(
        &self,
        answer: &Answer<T>,
        as_text: impl FnOnce(&T) -> String,
    ) -> Result<(), Failure> {
        self.print(answer, |answer| {
            as_text(&answer.content) + &unread_text(&answer.unread)
        })
    }
}

fn about(name: &Name) -> Vec<(&str, &str)> {
    vec![
        ("resource", &name.resource),
        ("namespace", &name.namespace),
        ("name", &name.name),
    ]
}

/// Asks a route that only crdlite has.
async fn fetch<T: DeserializeOwned>(
    client: &Client,
    route: &str,
    query: &[(&str, &str)],
) -> Result<T, Failure> {
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(query)
        .finish();
    Ok(serde_json::from_value(
        client.get(&format!("/crdlite/v1/{route}?{query}")).await?,
    )?)
}

fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows = rows.map(|row| row.map(|cell| printable(&cell)));
    let rows: Vec<_> = std::iter::once(header.map(str::to_owned))
        .chain(rows)
        .collect();
    let widths: [usize; N] = std::array::from_fn(|at| {
        rows.iter()
            .map(|row| row[at].chars().count())
            .max()
            .unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells: Vec<_> = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}", width = width.min(u16::MAX.into())))
            .collect();
        cells.join("   ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
