//! `crdlite export`.

use std::collections::HashSet;
use std::io::{BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use axum::http::Method;
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueEnum};
use http_body_util::BodyExt;
use jiff::Timestamp;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::ServerOrDatabase;
use crate::admin::export::{Selection, has_labels, unknown_without_server};
use crate::admin::history::past::{self, Reach};
use crate::admin::source::Source;
use crate::cli::Failure;
use crate::cli::client::Client;
use crate::cli::cluster::{Cluster, unread_text};
use crate::cli::report::Bar;
use crate::codec::to_yaml;
use crate::meta::{LabelSelector, ObjectKey};
use crate::store::Document;
use crate::store::maintenance::Snapshot;

#[derive(Args)]
pub(in crate::cli) struct Options {
    /// Where to write; the file appears once it is whole [default: standard output]
    file: Option<PathBuf>,
    /// YAML documents, or one line of JSON for each object
    #[arg(short, long, value_enum, default_value_t = Format::Yaml)]
    output: Format,
    /// As the objects were then: a time such as 2026-01-31T12:00:00Z, or how long ago, such as 10m
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// Only the objects in this namespace
    #[arg(short, long, value_parser = NonEmptyStringValueParser::new())]
    namespace: Option<String>,
    /// Only this type; may be repeated
    #[arg(long, value_name = "RESOURCE", value_delimiter = ',')]
    resource: Vec<String>,
    /// Only the objects whose labels match, as in tier=web,env!=test
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<String>,
    #[command(flatten)]
    source: ServerOrDatabase,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Yaml,
    Json,
}

pub(in crate::cli) async fn run(options: Options) -> Result<(), Failure> {
    let Some(path) = options.file.as_ref().filter(|path| *path != Path::new("-")) else {
        let is_unread = |failure: &Failure| {
            let cause = failure.downcast_ref::<std::io::Error>();
            cause.is_some_and(|cause| cause.kind() == ErrorKind::BrokenPipe)
        };
        let written = options.write(std::io::stdout(), None).await;
        return written.or_else(|failure| {
            if is_unread(&failure) {
                Ok(())
            } else {
                Err(failure)
            }
        });
    };
    let failed = |cause: std::io::Error| format!("{}: {cause}", path.display());
    // A pipe or a device, such as /dev/stdout, must be written to and not replaced.
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        let stream = std::fs::File::options().write(true).open(path);
        return options.write(stream.map_err(failed)?, None).await;
    }
    if std::fs::File::open(path).is_ok_and(is_database) {
        return Err(format!("{} is a database; name it with --database", path.display()).into());
    }
    // A link is followed, not replaced.
    let path = path.canonicalize().or_else(|_| std::path::absolute(path));
    let path = path.map_err(failed)?;
    // Only its owner can read a temporary file, which suits the Secrets in it.
    let file = NamedTempFile::new_in(path.parent().unwrap_or(&path)).map_err(failed)?;
    options
        .write(file.as_file(), Some(Bar::new("exporting")))
        .await?;
    file.as_file().sync_all().map_err(failed)?;
    Ok(file.persist(path).map(drop).map_err(|e| failed(e.error))?)
}

fn is_database(mut file: std::fs::File) -> bool {
    let mut start = [0; 15];
    std::io::Read::read_exact(&mut file, &mut start).is_ok() && start == *b"SQLite format 3"
}

impl Options {
    async fn write(&self, out: impl Write, bar: Option<Bar>) -> Result<(), Failure> {
        let mut out = BufWriter::new(out);
        let mut write = |document: &[u8]| -> Result<(), Failure> {
            let object: Value = serde_json::from_slice(document)
                .map_err(|cause| format!("a stored object cannot be read: {cause}"))?;
            Ok(match self.output {
                Format::Yaml => write!(out, "---\n{}", to_yaml(&object)),
                Format::Json => writeln!(out, "{object}"),
            }?)
        };
        let bar = bar.as_ref();
        match self.source.database() {
            Some(database) => {
                let mut snapshot = Snapshot::open(&database).await?;
                let written = self.read_database(&mut snapshot, bar, &mut write).await;
                snapshot.close().await;
                written?;
            }
            None => self.read_server(bar, &mut write).await?,
        }
        Ok(out.flush()?)
    }

    fn selection(&self) -> Selection {
        Selection {
            at: self.at.clone(),
            namespace: self.namespace.clone(),
            resources: self.resource.clone(),
            labels: self.selector.clone().unwrap_or_default(),
        }
    }

    async fn read_database(
        &self,
        snapshot: &mut Snapshot,
        bar: Option<&Bar>,
        write: &mut impl FnMut(&[u8]) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let selection = self.selection();
        let labels = LabelSelector::parse(&selection.labels)?;
        snapshot.require_current()?;
        let mut revision = snapshot.contents().await?.revision;
        if let Some(text) = &selection.at {
            let time = past::parse_time(text, Timestamp::now())?;
            let state = snapshot.state_at(time).await?;
            revision = past::revision_of(&state, time)?;
            eprintln!("This database's {}.", Reach::from(state.start));
        }
        let types =
            selection.types_among(snapshot.types_at(revision).await?, unknown_without_server)?;
        let types = HashSet::<_>::from_iter(types);
        let progress = |stage, done, all| bar.iter().for_each(|bar| bar.show(stage, done, all));
        let visit = |key: ObjectKey, document: Document| {
            let is_selected = types.contains(&key.resource)
                && selection
                    .namespace
                    .as_deref()
                    .is_none_or(|wanted| *key.namespace == *wanted)
                && has_labels(&document, &labels)?;
            if is_selected {
                write(document.bytes())
            } else {
                Ok(())
            }
        };
        snapshot
            .documents(revision, &self.source.keyring()?, &progress, visit)
            .await
    }

    async fn read_server(
        &self,
        bar: Option<&Bar>,
        write: &mut impl FnMut(&[u8]) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let client = Client::for_reading(&self.source.server)?;
        if self.at.is_none() && !client.is_crdlite().await? {
            let mut cluster = Cluster::open(client.into()).await?;
            cluster.export(&self.selection(), bar, write).await?;
            if let unread @ [_, ..] = &cluster.take_unread()[..] {
                eprintln!("{}", unread_text(unread).trim_start());
            }
            return Ok(());
        }
        let given = [
            ("at", &self.at),
            ("namespace", &self.namespace),
            ("labelSelector", &self.selector),
        ];
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(
                given
                    .iter()
                    .filter_map(|(name, value)| Some((name, value.as_ref()?))),
            )
            .extend_pairs(self.resource.iter().map(|resource| ("resource", resource)))
            .finish();
        let path = format!("/crdlite/v1/export?{query}");
        let answer = client.send(Method::GET, &path, None).await?;
        let header = |name| answer.headers().get(name)?.to_str().ok();
        if let Some(reach) = header("crdlite-history") {
            eprintln!("This server's {reach}.");
        }
        let total = header("crdlite-objects").and_then(|text| text.parse().ok());
        let mut body = answer.into_body();
        let mut unread = Vec::new();
        let mut done = 0;
        while let Some(frame) = body.frame().await {
            let frame =
                frame.map_err(|_| "the export broke off; --database reads without a server")?;
            unread.extend_from_slice(&frame.into_data().unwrap_or_default());
            let whole = memchr::memrchr(b'\n', &unread).map_or(0, |at| at + 1);
            for line in unread[..whole].split_inclusive(|byte| *byte == b'\n') {
                write(line)?;
                done += 1;
                bar.iter()
                    .for_each(|bar| bar.show("reading", done, total.unwrap_or(0)));
            }
            unread.drain(..whole);
        }
        Ok(())
    }
}
