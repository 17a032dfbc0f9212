//! Trying a new CRD on the stored objects: which of them it would refuse, and what it would prune.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use jiff::Timestamp;
use regex::Regex;
use serde::Serialize;
use serde_json::Value;

use super::Migrator;
use super::batch::{Outcome, off_runtime};
use super::{Observer, label};
use crate::codec::Decoded;
use crate::meta::{ApiError, Fault, FieldError, GroupResource, Lookup, Object};
use crate::registry::write::intake::Source;
use crate::registry::write::strategy::{Change, Part};
use crate::registry::{Definition, Endpoint, FieldValidation, Request, ResourceType};
use crate::store::{Cursor, Range, Revision};

/// A report stays small, however many objects there are. Its counts are exact all the same.
const MAX_FINDINGS: usize = 1000;
const MAX_NAMED_OBJECTS: usize = 1000;

/// A valid new CRD. `faults` are errors in `status.storedVersions`, which go away with a migration.
pub(crate) struct Candidate {
    storage: Endpoint,
    faults: Vec<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Report {
    crd: String,
    objects: i64,
    /// How many objects would be refused, and how many would lose a field.
    refused: i64,
    pruned: i64,
    definition_faults: Vec<String>,
    findings: Vec<Finding>,
    /// There were more causes than `findings` has room for.
    truncated: bool,
}

#[derive(Serialize)]
struct Finding {
    #[serde(flatten)]
    cause: Cause,
    count: i64,
    objects: Vec<String>,
}

/// A finding without list indexes and values, so that objects with the same fault are counted together.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Cause {
    effect: Effect,
    version: String,
    field: String,
    cause: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Effect {
    Refused,
    Pruned,
}

/// An object that is being checked, and what has been found wrong with it so far.
type Trial = (Outcome, BTreeSet<Cause>);

impl Migrator<'_> {
    /// Checks a CRD as its create or update would be.
    pub(crate) async fn candidate(
        &self,
        body: Decoded,
        mut request: Request,
    ) -> Result<Candidate, ApiError> {
        let definitions = self
            .catalog
            .endpoint(&GroupResource::definitions(), "v1")
            .await?;
        let (definitions, mut crd) = (definitions.ok_or(ApiError::NoRoute)?, body.value);
        // A misspelt keyword would otherwise make the check pass.
        request.validation = FieldValidation::Strict;
        definitions.prune_and_default(&mut crd, &body.duplicates, Source::Body, &request)?;
        let stored = self
            .store
            .get(&definitions.key("", crd.meta_str("name")))
            .await?;
        let old = stored
            .map(|stored| stored.document.to_value())
            .transpose()?;
        let now = self.clock.now();
        let kubernetes = self.catalog.features().version;
        let check = move || {
            crd["status"] = old
                .as_ref()
                .map(|old| old["status"].clone())
                .unwrap_or_default();
            let change = Change {
                old: old.as_ref(),
                part: Part::Whole,
                now,
            };
            definitions.strategy.prepare(&mut crd, change);
            let (curable, errors): (Vec<_>, Vec<_>) =
                (definitions.strategy.validate(&crd, change).into_iter())
                    .partition(|error| error.path.as_str().starts_with("status.storedVersions"));
            if !errors.is_empty() {
                return Err(definitions.invalid(crd.meta_str("name"), errors));
            }
            let names = crd.at("spec.names").clone();
            crd.put("status.acceptedNames", names);
            Ok(Candidate {
                storage: Definition::unstored(&crd, kubernetes)?,
                faults: curable.iter().map(ToString::to_string).collect(),
            })
        };
        off_runtime(check).await?
    }

    /// Judges each object in the version that it is stored in, if that stays, and in the new storage version.
    pub(crate) async fn try_candidate(
        &self,
        candidate: Candidate,
        observer: Observer<'_>,
    ) -> Result<Report, ApiError> {
        let (new, resource) = (&candidate.storage, &candidate.storage.resource);
        let mut report = Report {
            crd: resource.to_string(),
            definition_faults: candidate.faults,
            ..Report::default()
        };
        let Some(current) = self.converter.storage_endpoint(resource).await? else {
            return Ok(report);
        };
        let total = self.count_objects(resource).await?;
        let (mut cursor, mut findings) = (
            Cursor::new(Range::all(resource), Revision::ZERO),
            BTreeMap::new(),
        );
        while let page @ [_, ..] = &self.walk(&mut cursor, usize::MAX).await?[..] {
            let read = |stored| Ok((Ok(current.as_read(stored)?), BTreeSet::new()));
            let trials = page.iter().map(read).collect::<Result<_, ApiError>>()?;
            let (objects, causes): (_, Vec<_>) = self
                .judge_each(new, trials, false)
                .await?
                .into_iter()
                .unzip();
            let converted = self.convert_each(new, objects, new).await?;
            let trials = self
                .judge_each(new, converted.into_iter().zip(causes).collect(), true)
                .await?;
            for (stored, (_, causes)) in page.iter().zip(trials) {
                report.count(&mut findings, &label(&stored.key), causes);
            }
            observer(report.objects, total);
        }
        report.findings = findings.into_values().collect();
        report
            .findings
            .sort_by_key(|finding| (finding.cause.effect, -finding.count));
        Ok(report)
    }

    /// Judges the objects that are in the storage version, or those that are not.
    async fn judge_each(
        &self,
        new: &Endpoint,
        mut trials: Vec<Trial>,
        in_storage: bool,
    ) -> Result<Vec<Trial>, ApiError> {
        let (new, now) = (new.clone(), self.clock.now());
        off_runtime(move || {
            for (object, causes) in &mut trials {
                match object {
                    Ok(object) if (object["apiVersion"] == new.api_version) == in_storage => {
                        if let Some(version) = new.sibling(object.text("apiVersion")) {
                            causes.extend(judge(version, object, now));
                        }
                    }
                    Ok(_) => {}
                    Err(why) => _ = causes.insert(Cause::new(Effect::Refused, &new, "", why)),
                }
            }
            trials
        })
        .await
    }
}

/// Prunes, defaults and validates an object as if it were created, so that ratcheting excuses nothing.
fn judge(version: &ResourceType, object: &mut Value, now: Timestamp) -> Vec<Cause> {
    let pruned = match version.strategy.normalize(&version.schema, object) {
        Ok(pruned) => pruned,
        Err(why) => return vec![Cause::new(Effect::Refused, version, "", &why)],
    };
    version.strategy.apply_defaults(object);
    let change = Change {
        old: None,
        part: Part::Whole,
        now,
    };
    let errors = version.strategy.validate(object, change);
    let is_cause = |error: &&FieldError| {
        !error
            .detail
            .starts_with("some validation rules were not checked")
    };
    let refusals = errors.iter().filter(is_cause).map(|error| {
        let detail = match (error.fault, error.detail.split_once(": \"")) {
            (Fault::TypeInvalid, Some((without_value, _))) => without_value,
            _ => &error.detail,
        };
        let general = FieldError {
            value: None,
            detail: detail.to_owned(),
            ..error.clone()
        };
        Cause::new(
            Effect::Refused,
            version,
            error.path.as_str(),
            &general.message(),
        )
    });
    let losses = pruned
        .iter()
        .map(|field| Cause::new(Effect::Pruned, version, field, "not in the schema"));
    refusals.chain(losses).collect()
}

impl Cause {
    fn new(effect: Effect, version: &ResourceType, field: &str, cause: &str) -> Self {
        static INDEX: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\[[0-9]+\]").expect("the pattern is valid"));
        Self {
            effect,
            version: version.version.clone(),
            cause: cause.replace(&format!("{field} in body "), ""),
            field: INDEX.replace_all(field, "[*]").into_owned(),
        }
    }
}

impl Report {
    fn count(
        &mut self,
        findings: &mut BTreeMap<Cause, Finding>,
        object: &str,
        causes: BTreeSet<Cause>,
    ) {
        let has = |effect| i64::from(causes.iter().any(|cause| cause.effect == effect));
        self.objects += 1;
        self.refused += has(Effect::Refused);
        self.pruned += has(Effect::Pruned);
        for cause in causes {
            if findings.len() >= MAX_FINDINGS && !findings.contains_key(&cause) {
                self.truncated = true;
                continue;
            }
            let finding = findings.entry(cause.clone()).or_insert(Finding {
                cause,
                count: 0,
                objects: Vec::new(),
            });
            finding.count += 1;
            if finding.objects.len() < MAX_NAMED_OBJECTS {
                finding.objects.push(object.to_owned());
            }
        }
    }
}
