//! `crdlite export`.

use std::io::{BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use axum::http::Method;
use clap::{Args, ValueEnum};
use http_body_util::BodyExt;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::ServerOrDatabase;
use crate::cli::Failure;
use crate::cli::client::Client;
use crate::cli::report::Bar;
use crate::codec::to_yaml;
use crate::store::maintenance::Snapshot;

#[derive(Args)]
pub(in crate::cli) struct Options {
    /// Where to write; the file appears once it is whole [default: standard output]
    file: Option<PathBuf>,
    /// YAML documents, or one line of JSON for each object
    #[arg(short, long, value_enum, default_value_t = Format::Yaml)]
    output: Format,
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
        match self.source.database() {
            Some(database) => {
                let progress =
                    |stage, done, all| bar.iter().for_each(|bar| bar.show(stage, done, all));
                let mut snapshot = Snapshot::open(&database).await?;
                let written = snapshot.documents(&progress, |d| write(d.bytes())).await;
                snapshot.close().await;
                written?;
            }
            None => {
                let client = Client::new(&self.source.server)?;
                let answer = client.send(Method::GET, "/crdlite/v1/export", None).await?;
                let total = answer.headers().get("crdlite-objects");
                let total = total.and_then(|text| text.to_str().ok()?.parse().ok());
                let (mut body, mut unread, mut done) = (answer.into_body(), Vec::new(), 0);
                while let Some(frame) = body.frame().await {
                    let frame = frame
                        .map_err(|_| "the export broke off; --database reads without a server")?;
                    unread.extend_from_slice(&frame.into_data().unwrap_or_default());
                    let whole = unread
                        .iter()
                        .rposition(|byte| *byte == b'\n')
                        .map_or(0, |at| at + 1);
                    for line in unread[..whole].split_inclusive(|byte| *byte == b'\n') {
                        write(line)?;
                        done += 1;
                        bar.iter()
                            .for_each(|bar| bar.show("reading", done, total.unwrap_or(0)));
                    }
                    unread.drain(..whole);
                }
            }
        }
        Ok(out.flush()?)
    }
}
