//! The commands that run a CRD's conversion rules without a crdlite server.

pub(super) mod convert;
pub(super) mod webhook;

use std::io::Read;
use std::path::{Path, PathBuf};

use super::Failure;
use crate::codec::manifests::{self, Manifest};
use crate::schema::conversion::{Converters, RULES_ANNOTATION};

/// The objects in files, in folders, and in standard input for `-`.
fn read_manifests(paths: &[PathBuf]) -> Result<Vec<Manifest>, Failure> {
    let mut found = Vec::new();
    for path in paths {
        if path == Path::new("-") {
            let mut bytes = Vec::new();
            std::io::stdin().read_to_end(&mut bytes)?;
            found.extend(manifests::parse("standard input", &bytes)?);
        } else {
            found.extend(crate::server::manifests::read(std::slice::from_ref(path))?);
        }
    }
    Ok(found)
}

fn read_rules(paths: &[PathBuf]) -> Result<Converters, Failure> {
    let mut converters = Converters::default();
    for Manifest { origin, object } in read_manifests(paths)? {
        if object["kind"] == "CustomResourceDefinition" {
            let added = converters.add(&object);
            added.map_err(|why| format!("{origin}: {why}"))?;
        }
    }
    if converters.is_empty() {
        let why = format!(
            "no CustomResourceDefinition in the input has the annotation {RULES_ANNOTATION}"
        );
        return Err(why.into());
    }
    Ok(converters)
}
