//! Trying a new CRD on the stored objects: which of them it would refuse, what it would prune, and what a round
//! trip through another version would do to them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use jiff::Timestamp;
use regex::Regex;
use serde::Serialize;
use serde_json::Value;

use super::Migrator;
use super::batch::{Outcome, off_runtime};
use super::trips::Mishap;
use super::{Observer, label};
use crate::admin::text::{counted, duration};
use crate::codec::Decoded;
use crate::meta::{ApiError, Fault, FieldError, GroupResource, Lookup, Object};
use crate::registry::write::intake::Source;
use crate::registry::write::strategy::{Change, Part};
use crate::registry::{Definition, Endpoint, FieldValidation, Request, ResourceType};
use crate::schema::conversion::Kept;
use crate::store::{Cursor, Range, Revision};

/// A report stays small, however many objects there are. Its counts are exact all the same.
const MAX_FINDINGS: usize = 1000;
const MAX_NAMED_OBJECTS: usize = 1000;
/// A version is in use if a request named it within so many seconds: a week.
const IN_USE_SECONDS: i64 = 7 * 24 * 3600;
const MAX_NAMED_CLIENTS: usize = 5;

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
    /// How many objects a round trip would fail for, and how many it would change.
    failed: i64,
    changed: i64,
    /// What deserves a look, and does not make the CRD unsafe for the objects.
    warnings: Vec<String>,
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
    /// These two are about a round trip through the version.
    Failed,
    Changed,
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
        report.warnings = self.usage_warnings(&current, new).await?;
        let mut travelling = BTreeMap::new();
        let total = self.count_objects(resource).await?;
        let (mut cursor, mut findings) = (
            Cursor::new(Range::all(resource), Revision::ZERO),
            BTreeMap::new(),
        );
        while let page @ [_, ..] = &self.walk(&mut cursor, usize::MAX).await?[..] {
            let read = |stored| Ok((Ok(current.as_read(stored)?), BTreeSet::new()));
            let trials = page.iter().map(read).collect::<Result<_, ApiError>>()?;
            let (objects, causes): (Vec<Outcome>, Vec<_>) = self
                .judge_each(new, trials, false)
                .await?
                .into_iter()
                .unzip();
            let elsewhere = |object: &Outcome| {
                object
                    .as_ref()
                    .ok()
                    .filter(|own| own["apiVersion"] != new.api_version)
                    .cloned()
            };
            let unconverted: Vec<_> = objects.iter().map(elsewhere).collect();
            let converted = self.convert_each(new, objects, new).await?;
            let mut trials = self
                .judge_each(new, converted.into_iter().zip(causes).collect(), true)
                .await?;
            self.try_round_trips(new, &unconverted, &mut trials).await?;
            for trial in &mut trials {
                judge_kept(new, trial, &mut travelling);
            }
            for (stored, (_, causes)) in page.iter().zip(trials) {
                report.count(&mut findings, &label(&stored.key), causes);
            }
            observer(report.objects, total);
        }
        report.warnings.extend(travelling.iter().map(|((version, field), count)| {
            let (objects, storage) = (counted(*count, "object"), &new.version);
            format!("{storage} has no place for {field} of {version}: in {objects} it is kept in an annotation, and goes when {version} does")
        }));
        report.findings = findings.into_values().collect();
        report
            .findings
            .sort_by_key(|finding| (finding.cause.effect, -finding.count));
        Ok(report)
    }

    /// One warning for each version that is served now, would not be, and is in use.
    async fn usage_warnings(
        &self,
        current: &Endpoint,
        new: &Endpoint,
    ) -> Result<Vec<String>, ApiError> {
        let Some(definition) = &current.definition else {
            return Ok(Vec::new());
        };
        let uses = self.converter.usage.of(definition).await?;
        let now = self.clock.now().as_second();
        let mut warnings = Vec::new();
        for version in definition.versions.iter().filter(|version| version.served) {
            let clients = uses.get(&version.name).into_iter().flatten();
            let recent: Vec<_> = clients
                .map(|client| (client, (now - client.last_used.as_second()).max(0)))
                .filter(|(_, age)| *age <= IN_USE_SECONDS)
                .map(|(client, age)| format!("{} {} ago", client.name(), duration(age)))
                .collect();
            if recent.is_empty() || served_versions(new).any(|own| own.version == version.name) {
                continue;
            }
            let mut named = recent[..recent.len().min(MAX_NAMED_CLIENTS)].join(", ");
            if recent.len() > MAX_NAMED_CLIENTS {
                named += &format!(" and {} more", recent.len() - MAX_NAMED_CLIENTS);
            }
            warnings.push(format!(
                "{} would no longer be served, but is in use: {named}",
                version.name
            ));
        }
        Ok(warnings)
    }

    /// Sends each object through every served version and back: from the storage version, and from the version
    /// that it is stored in until it is migrated. `unconverted` has it in that one.
    async fn try_round_trips(
        &self,
        new: &Endpoint,
        unconverted: &[Option<Value>],
        trials: &mut [Trial],
    ) -> Result<(), ApiError> {
        let (mut places, mut objects) = (Vec::new(), Vec::new());
        for (place, ((converted, _), unconverted)) in trials.iter().zip(unconverted).enumerate() {
            // One that cannot reach the storage version is listed already.
            let Ok(converted) = converted else { continue };
            let is_served = |own: &&Value| {
                served_versions(new).any(|version| own["apiVersion"] == version.api_version)
            };
            for object in unconverted.iter().filter(is_served).chain([converted]) {
                places.push(place);
                objects.push(object);
            }
        }
        let mut found = Vec::new();
        let versions: Vec<_> = served_versions(new).collect();
        for through in versions {
            let mishaps = self.round_trips(new, &objects, through).await?;
            for (place, mishaps) in places.iter().zip(mishaps) {
                found.extend(
                    mishaps
                        .iter()
                        .map(|mishap| (*place, Cause::of_trip(through, mishap))),
                );
            }
        }
        for (place, cause) in found {
            let causes = &mut trials[place].1;
            let says_the_same = |other: &Cause| {
                other.effect == Effect::Pruned
                    && other.version == cause.version
                    && cause.field.starts_with(&other.field)
            };
            if !causes.iter().any(says_the_same) {
                causes.insert(cause);
            }
        }
        Ok(())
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

fn served_versions(crd: &Endpoint) -> impl Iterator<Item = &ResourceType> {
    let defined = crd
        .definition
        .iter()
        .flat_map(|definition| &definition.versions);
    defined
        .zip(&crd.versions.all)
        .filter(|(own, _)| own.served)
        .map(|(_, version)| version)
}

/// Values that are kept for a version which the CRD drops are lost. The others are counted in `travelling`.
fn judge_kept(
    new: &Endpoint,
    (object, causes): &mut Trial,
    travelling: &mut BTreeMap<(String, String), usize>,
) {
    let kept = object
        .as_ref()
        .ok()
        .and_then(Kept::read)
        .unwrap_or_default();
    for version in kept.versions() {
        let stays =
            new.has_conversion_rules() && new.versions.all.iter().any(|own| own.version == version);
        for field in kept.fields_only_in(version) {
            let key = (version.to_owned(), field);
            if !stays {
                let cause = "only that version has it".to_owned();
                causes.insert(Cause {
                    effect: Effect::Pruned,
                    version: key.0,
                    field: key.1,
                    cause,
                });
            } else if travelling.len() < MAX_FINDINGS || travelling.contains_key(&key) {
                *travelling.entry(key).or_default() += 1;
            }
        }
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
    fn of_trip(through: &ResourceType, mishap: &Mishap) -> Self {
        match mishap {
            Mishap::Failed(why) => Self::new(Effect::Failed, through, "", why),
            Mishap::Changed(field) => Self::new(
                Effect::Changed,
                through,
                field,
                "it does not come back as it was",
            ),
        }
    }

    fn new(effect: Effect, version: &ResourceType, field: &str, cause: &str) -> Self {
        static INDEX: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\[[0-9]+\]").expect("the pattern is valid"));
        // A rule's failure names its object, which the finding lists.
        static OBJECT: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^conversion of \S+ \S+ from ").expect("the pattern is valid")
        });
        let cause = OBJECT.replace(cause, "conversion from ");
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
        self.failed += has(Effect::Failed);
        self.changed += has(Effect::Changed);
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
