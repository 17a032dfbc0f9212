//! The steps of a scenario.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;

use crate::admin::Name;
use crate::codec::manifests::{Manifest, decode_text};
use crate::lifecycle::DeleteOptions;
use crate::meta::{ApiError, Lookup, Object, split_api_version};
use crate::registry::{Registry, Request};
use crate::server::manifests;
use crate::testing::Harness;
use crate::testing::spelling::{parse_target, resolve};
use crate::{Error, codec};

pub(super) enum Step {
    /// With the words that name it.
    Apply(String, Vec<Manifest>),
    Delete(Name),
    Advance(Duration),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    apply: Option<PathBuf>,
    delete: Option<String>,
    namespace: Option<String>,
    advance: Option<f64>,
}

pub(super) fn read(path: &Path) -> Result<Vec<Step>, Error> {
    let bytes = std::fs::read(path).map_err(|cause| Error::file(path, cause))?;
    let text = decode_text(&bytes)
        .map_err(|(line, problem)| Error::file(path, format!("line {line}: {problem}")))?;
    let written: Vec<Written> =
        codec::configuration(&text).map_err(|problem| Error::file(path, problem))?;
    if written.is_empty() {
        return Err(Error::file(path, "holds no step"));
    }
    let folder = path.parent().unwrap_or(path);
    let step = |(number, step): (usize, Written)| {
        Step::new(step, folder)
            .map_err(|problem| Error::file(path, format!("step {number}: {problem}")))
    };
    (1..).zip(written).map(step).collect()
}

impl Step {
    fn new(step: Written, folder: &Path) -> Result<Self, Error> {
        match (step.apply, step.delete, step.namespace, step.advance) {
            (Some(path), None, None, None) => {
                let manifests = manifests::read(&[folder.join(&path)])?;
                Ok(Self::Apply(path.display().to_string(), manifests))
            }
            (None, Some(target), namespace, None) => {
                parse_target(&target, &namespace.unwrap_or_default()).map(Self::Delete)
            }
            (None, None, None, Some(seconds)) => {
                let by = Duration::try_from_secs_f64(seconds);
                by.map(Self::Advance).map_err(|cause| Error::Settings(cause.to_string()))
            }
            _ => Err(Error::Settings(
                "expected one of `apply: PATH`, `advance: SECONDS`, and `delete: RESOURCE/NAME` with or without a \
                 `namespace`"
                    .to_owned(),
            )),
        }
    }

    pub(super) fn of_objects(manifests: Vec<Manifest>) -> Self {
        let objects = manifests.iter().map(|manifest| &manifest.object);
        let names =
            objects.map(|object| format!("{}/{}", object.text("kind"), object.meta_str("name")));
        Self::Apply(Vec::from_iter(names).join(", "), manifests)
    }

    pub(super) async fn take(&self, harness: &Harness) -> Result<(), Error> {
        match self {
            Self::Apply(_, manifests) => harness.apply(manifests.clone()).await,
            Self::Advance(by) => harness.advance(*by).await,
            Self::Delete(name) => {
                let registry = harness.registry().await?;
                let key = resolve(&registry, name).await?;
                let deleted = delete(&registry, &key).await;
                deleted.map_err(|cause| Error::Settings(format!("{self}: {cause}")))
            }
        }
    }
}

/// As kubectl does it: the dependents go in the background.
async fn delete(registry: &Registry, key: &crate::meta::ObjectKey) -> Result<(), ApiError> {
    let object = registry.store.value_at(key).await?;
    let (_, version) = split_api_version(object.text("apiVersion"));
    let endpoint = registry.catalog.endpoint(&key.resource, version).await?;
    let endpoint = endpoint.ok_or(ApiError::NoRoute)?;
    let request = Request::internal("crdlite");
    let options = DeleteOptions::default();
    Box::pin(registry.deleter.delete(&endpoint, key, &options, &request))
        .await
        .map(drop)
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Apply(what, _) => write!(f, "apply {what}"),
            Self::Delete(name) => write!(f, "delete {name}"),
            Self::Advance(by) => write!(f, "advance {by:?}"),
        }
    }
}
