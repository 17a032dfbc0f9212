//! Finding manifests on disk, and applying them in an order that works.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::Error;
use crate::codec::manifests::{self, Manifest};
use crate::meta::{Object, split_api_version};
use crate::registry::Registry;

const FIELD_MANAGER: &str = "crdlite";

/// What `kubectl get` saves with an object, and an apply must not claim.
const SET_BY_A_SERVER: [&str; 8] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
];

/// The objects of these files, and of the YAML and JSON files under these folders, by name.
pub(crate) fn read(paths: &[PathBuf]) -> Result<Vec<Manifest>, Error> {
    let mut found = Vec::new();
    for path in paths {
        let before = found.len();
        for file in files_at(path)? {
            let bytes = std::fs::read(&file).map_err(|cause| Error::file(&file, cause))?;
            let parsed = manifests::parse(&file.display().to_string(), &bytes);
            found.extend(parsed.map_err(Error::Manifest)?);
        }
        // As a `kubectl get` that failed leaves it.
        if found.len() == before {
            return Err(Error::file(path, "holds no object"));
        }
    }
    Ok(found)
}

fn files_at(root: &Path) -> Result<Vec<PathBuf>, Error> {
    if !root.is_dir() {
        return Ok(vec![root.to_owned()]);
    }
    let (mut files, mut folders, mut seen) = (Vec::new(), vec![root.to_owned()], HashSet::new());
    while let Some(folder) = folders.pop() {
        let failed = |cause| Error::file(&folder, cause);
        // Links may lead to a folder twice, or in a circle.
        if !seen.insert(folder.canonicalize().map_err(failed)?) {
            continue;
        }
        for entry in folder.read_dir().map_err(failed)? {
            let entry = entry.map_err(failed)?;
            let (name, path) = (entry.file_name(), entry.path());
            let name = name.to_string_lossy().to_lowercase();
            match name.rsplit_once('.') {
                _ if name.starts_with('.') => {}
                _ if path.is_dir() => folders.push(path),
                Some(("kustomization", _)) => {}
                Some((_, "yaml" | "yml" | "json")) => files.push(path),
                _ => {}
            }
        }
    }
    if files.is_empty() {
        return Err(Error::file(root, "holds no .yaml, .yml or .json file"));
    }
    files.sort();
    Ok(files)
}

/// Applies each object server-side, and stops at the first that is refused.
pub(crate) async fn apply(registry: &Registry, mut manifests: Vec<Manifest>) -> Result<(), Error> {
    manifests.sort_by_key(|manifest| stage(&manifest.object));
    for Manifest { origin, mut object } in manifests {
        let kind = object["kind"].as_str().unwrap_or_default();
        let subject = format!("{kind} {:?}", object.meta_str("name"));
        for field in SET_BY_A_SERVER {
            object.set_meta(field, Value::Null);
        }
        let applied = registry.writer.apply_manifest(object, FIELD_MANAGER).await;
        applied.map_err(|cause| {
            let origin = origin.of_field(&cause.first_field());
            Error::Manifest(format!("{origin}: {subject}: {cause}"))
        })?;
    }
    Ok(())
}

/// Types and namespaces come before their objects. Webhooks come last, because their servers
/// seldom run before this one does.
fn stage(object: &Value) -> u8 {
    let (group, _) = split_api_version(object["apiVersion"].as_str().unwrap_or_default());
    match (group, object["kind"].as_str().unwrap_or_default()) {
        ("apiextensions.k8s.io", "CustomResourceDefinition") | ("", "Namespace") => 0,
        ("admissionregistration.k8s.io", _) => 2,
        _ => 1,
    }
}
