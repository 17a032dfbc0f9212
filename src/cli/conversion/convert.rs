//! `crdlite convert`.

use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use serde_json::{Value, json};

use super::{read_manifests, read_rules};
use crate::admin::text::printable;
use crate::cli::Failure;
use crate::codec::manifests::Manifest;
use crate::codec::to_yaml;
use crate::meta::{Lookup, split_api_version};

#[derive(Args)]
pub(in crate::cli) struct Options {
    /// A file or a folder with the objects, or - for standard input; may be repeated
    #[arg(short = 'f', long = "filename", value_name = "PATH", required = true)]
    files: Vec<PathBuf>,
    /// A file or a folder with the CRDs that have the rules; may be repeated
    #[arg(long = "crd", value_name = "PATH", required = true)]
    definitions: Vec<PathBuf>,
    /// The version to convert to: v2, or example.com/v2 to convert only that group
    #[arg(long, value_name = "VERSION")]
    to: String,
    /// The form of the output
    #[arg(short, long, value_enum, default_value_t = Form::Yaml)]
    output: Form,
}

#[derive(Clone, Copy, ValueEnum)]
enum Form {
    Yaml,
    Json,
}

/// Objects of other types pass through. Nothing is printed unless all objects could be converted.
pub(in crate::cli) fn run(options: &Options) -> Result<(), Failure> {
    let converters = read_rules(&options.definitions)?;
    let (group, version) = split_api_version(&options.to);
    let mut objects = Vec::new();
    let mut has_concerned = false;
    for Manifest { origin, object } in read_manifests(&options.files)? {
        let is_asked = group.is_empty() || group == split_api_version(object.text("apiVersion")).0;
        let Some(rules) = converters.rules_for(&object).filter(|_| is_asked) else {
            objects.push(object);
            continue;
        };
        has_concerned = true;
        let converted = rules.convert_manifest(object, version);
        objects.push(converted.map_err(|why| printable(&format!("{origin}: {why}")))?);
    }
    if !has_concerned {
        eprintln!(
            "crdlite: the input holds no object of a type with rules, so nothing was converted"
        );
    }
    match std::io::stdout().write_all(render(&objects, options.output).as_bytes()) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => Err(cause.into()),
        _ => Ok(()),
    }
}

fn render(objects: &[Value], form: Form) -> String {
    match (form, objects) {
        (Form::Yaml, _) => objects
            .iter()
            .map(to_yaml)
            .collect::<Vec<_>>()
            .join("---\n"),
        (Form::Json, [only]) => format!("{only:#}\n"),
        (Form::Json, _) => {
            let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
            format!("{list:#}\n")
        }
    }
}
