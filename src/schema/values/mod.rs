//! The checks on values, which the `jsonschema` crate runs: types, bounds, formats, patterns and junctors.

mod causes;
mod effort;
mod keywords;
mod ratchet;
mod translate;

use std::collections::HashSet;
use std::sync::OnceLock;

use serde_json::Value;

use self::effort::{Effort, Estimate};
use super::correlate::unchanged;
use super::format;
use crate::load::VERY_COSTLY;
use crate::meta::{Fault, FieldError, FieldPath, MAX_CAUSES};
pub(super) use ratchet::Stored;
pub(super) use translate::translate;

/// The crate finds the first failure or all. All are asked for if one in each value would fit in this.
const FAILURES_BYTES: usize = 16 << 20;
/// What a failure takes beside its path.
const FAILURE_OVERHEAD: usize = 256;
/// With more possible failures in junctors and long `required` lists than this, they are not collected.
const MAX_FAILURES: usize = 4 * FAILURES_BYTES / FAILURE_OVERHEAD;
/// The estimate of a cost may run on an async thread, so it has to end soon.
const MAX_ESTIMATE_STEPS: usize = 50_000;

pub(super) struct ValueChecks {
    /// The schema as JSON Schema 2020-12, with notes from which the causes take their words.
    translated: Value,
    /// Built by the first write, so that a type that is only read or never used costs little.
    compiled: OnceLock<Result<jsonschema::Validator, String>>,
    effort: Option<Effort>,
}

impl ValueChecks {
    pub(super) fn new(translated: Value) -> Self {
        Self {
            effort: Effort::of(&translated),
            translated,
            compiled: OnceLock::new(),
        }
    }

    /// What checking `value` may cost; unknown while the schema has yet to be compiled.
    pub(super) fn cost(&self, value: &Value) -> Option<usize> {
        let _compiled = self.compiled.get()?;
        let estimate = self.estimate(value, MAX_ESTIMATE_STEPS);
        let is_complete = estimate.steps < MAX_ESTIMATE_STEPS;
        Some(if is_complete {
            estimate.cost
        } else {
            VERY_COSTLY
        })
    }

    fn estimate(&self, value: &Value, max_steps: usize) -> Estimate {
        let mut total = Estimate::default();
        if let Some(effort) = &self.effort {
            effort.add(value, &mut total, max_steps);
        }
        total
    }

    /// Checks `value`, which lies at `at`. What it shares with `stored` is excused.
    pub(super) fn validate(
        &self,
        value: &Value,
        stored: Option<Stored<'_>>,
        at: &FieldPath,
    ) -> Vec<FieldError> {
        let validator = match self.compiled.get_or_init(|| build(&self.translated)) {
            Ok(validator) if validator.is_valid(value) => return Vec::new(),
            Ok(validator) => validator,
            Err(why) => return vec![at.error(Fault::Internal, None, why)],
        };
        // Only a stored value with faults of its own can excuse any, and that takes all failures.
        let stored = stored.filter(|stored| !validator.is_valid(stored.value));
        if stored.is_some_and(|stored| unchanged(stored.schema, value, stored.value)) {
            return Vec::new();
        }
        let possible = self.estimate(value, usize::MAX);
        if possible.branch_failures > MAX_FAILURES {
            let detail = "does not match the schema, and is too large for its faults to be listed";
            return vec![at.error(Fault::Invalid, None, detail)];
        }
        let stored = stored.filter(|_| possible.missing_fields <= MAX_FAILURES);
        let is_cut = possible.missing_fields > MAX_FAILURES
            || (stored.is_none() && room_for_failures(value, 0) > FAILURES_BYTES);
        let mut failures: Vec<_> = if is_cut {
            validator.validate(value).err().into_iter().collect()
        } else {
            validator.iter_errors(value).collect()
        };
        if let Some(stored) = stored {
            failures = ratchet::unexcused(failures, value, stored);
        }
        let is_cut = is_cut || failures.len() > MAX_CAUSES;
        failures.truncate(MAX_CAUSES);
        let mut causes = causes::Wording {
            translated: &self.translated,
            root: value,
            at,
        }
        .of(&failures);
        let mut seen = HashSet::new();
        causes.retain(|cause| seen.insert(cause.clone()));
        causes.extend(is_cut.then(FieldError::unlisted));
        causes
    }
}

/// The memory that one failure in each value would take, given the length of the path so far.
fn room_for_failures(value: &Value, path_bytes: usize) -> usize {
    let below = |step: usize, child| room_for_failures(child, path_bytes + step);
    let own = FAILURE_OVERHEAD + path_bytes;
    match value {
        Value::Object(fields) => fields
            .iter()
            .map(|(name, field)| below(name.len() + 1, field))
            .fold(own, usize::saturating_add),
        Value::Array(items) => items
            .iter()
            .map(|item| below("/0".len(), item))
            .fold(own, usize::saturating_add),
        _ => own,
    }
}

/// Has the crate compile its schema of schemas, which it does once in a process and which takes milliseconds.
#[cfg(feature = "cli")]
pub(crate) fn warm_up() {
    let _ = build(&serde_json::json!({"type": "object"}));
}

fn build(translated: &Value) -> Result<jsonschema::Validator, String> {
    let mut options = jsonschema::options()
        .with_draft(jsonschema::Draft::Draft202012)
        .offline()
        .should_validate_formats(true)
        .with_keyword(keywords::INT64, |_, _, _| Ok(keywords::int64()))
        .with_keyword(keywords::RANGE, |_, bounds, _| Ok(keywords::range(bounds)))
        .with_keyword(keywords::PATTERN, |_, source, _| {
            Ok(keywords::pattern(source))
        })
        .with_keyword(keywords::MULTIPLE_OF, |_, factor, _| {
            Ok(keywords::multiple_of(factor))
        });
    for (name, check) in format::FORMATS {
        options = options.with_format(*name, *check);
    }
    options
        .build(translated)
        .map_err(|error| format!("the schema cannot be compiled: {error}"))
}

/// The names and indices in a JSON pointer. The crate's own segments take the key "0" for an index.
fn tokens(pointer: &str) -> impl Iterator<Item = String> {
    pointer
        .split('/')
        .skip(1)
        .map(|token| token.replace("~1", "/").replace("~0", "~"))
}
