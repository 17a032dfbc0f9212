//! What two clean runs have in common, and how another run's state differs from that.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::Value;

use super::Problem;
use super::normalize::{Objects, RandomNames, State};
use super::run::StepEnd;
use super::trial::Write;
use crate::Error;
use crate::admin::Name;
use crate::meta::{Lookup, ObjectKey};
use crate::patch::difference::{self, Difference};
use crate::testing::timeline::describe;

const SHORTEST_WINDOW: Duration = Duration::from_millis(20);

pub(super) struct Baseline {
    pub steps: Vec<CleanStep>,
    /// How long the operator must be silent once the state is right.
    pub window: Duration,
    /// How many watches it has once it has started.
    pub watches: usize,
    names: RandomNames,
    /// The fields whose values differed between the clean runs.
    varying: BTreeMap<ObjectKey, BTreeSet<String>>,
    ignored: Vec<String>,
}

pub(super) struct CleanStep {
    /// Those that both runs made.
    pub writes: Vec<Write>,
    pub changes: usize,
    state: State,
}

impl Baseline {
    /// Runs that disagree in more than values give a baseline that the second does not fit.
    pub(super) fn learn(
        first: &[StepEnd],
        second: &[StepEnd],
        ignored: &[String],
        quiet: Duration,
    ) -> Result<Self, Error> {
        let mut names = RandomNames::default();
        for (first, second) in first.iter().zip(second) {
            names.learn(&first.objects, &second.objects)?;
        }
        let mut steps = Vec::new();
        let mut varying: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (first, second) in first.iter().zip(second) {
            let state = names.normalize(&first.objects)?;
            for (key, others) in names.normalize(&second.objects)? {
                let pairs = state.get(&key).into_iter().flatten().zip(&others);
                let fields = pairs.flat_map(|(one, other)| difference::between(one, other));
                let changed = fields.filter(|field| field.old.is_some() && field.new.is_some());
                varying
                    .entry(key.clone())
                    .or_default()
                    .extend(changed.map(|field| field.path));
            }
            let writes = first
                .writes
                .iter()
                .filter(|write| second.writes.contains(write));
            steps.push(CleanStep {
                writes: writes.cloned().collect(),
                changes: first.changes.max(second.changes),
                state,
            });
        }
        let longest_pause = first
            .iter()
            .chain(second)
            .map(|step| step.longest_pause)
            .max();
        let starts = [first, second].into_iter().filter_map(<[StepEnd]>::first);
        Ok(Self {
            steps,
            window: (2 * longest_pause.unwrap_or_default())
                .max(SHORTEST_WINDOW)
                .min(quiet),
            watches: starts.map(|start| start.watches).min().unwrap_or_default(),
            names,
            varying,
            ignored: ignored.to_vec(),
        })
    }

    /// What is wrong at the first step at which a clean run does not fit.
    pub(super) fn misfits(&self, run: &[StepEnd]) -> Result<Vec<Problem>, Error> {
        for (step, end) in run.iter().enumerate() {
            let problems = self.compare(step, &end.objects)?;
            if !problems.is_empty() {
                return Ok(problems);
            }
        }
        Ok(Vec::new())
    }

    /// The gravest problem comes first.
    pub(super) fn compare(&self, step: usize, objects: &Objects) -> Result<Vec<Problem>, Error> {
        let expected = &self.steps[step].state;
        let found = self.names.normalize(objects)?;
        let mut problems = Vec::new();
        for key in BTreeSet::from_iter(expected.keys().chain(found.keys())) {
            let [expected, found] =
                [expected, &found].map(|state| state.get(key).map_or(&[][..], Vec::as_slice));
            problems.extend(self.compare_group(key, expected, found));
        }
        problems
            .sort_by_key(|problem| Problem::KINDS.iter().position(|kind| *kind == problem.kind));
        Ok(problems)
    }

    fn compare_group(
        &self,
        key: &ObjectKey,
        expected: &[Value],
        found: &[Value],
    ) -> Option<Problem> {
        let problem =
            |kind, details| Some(Problem::new(kind, Name::from(key).to_string(), details));
        let terminating = |group: &[Value]| group.iter().filter(|one| is_terminating(one)).count();
        if terminating(found) > terminating(expected) {
            let stuck = found.iter().find(|one| is_terminating(one))?;
            return problem(Problem::STUCK_DELETION, vec![held_by(stuck)]);
        }
        if found.len() != expected.len() {
            let kind = match expected.len() {
                0 => Problem::LEAK,
                count if count < found.len() => Problem::DUPLICATE,
                _ => Problem::MISSING,
            };
            let counts = format!(
                "{} here, and {} after a clean run",
                found.len(),
                expected.len()
            );
            return problem(kind, vec![counts]);
        }
        let mut unmatched = Vec::from_iter(expected);
        let mut wrong = Vec::new();
        for object in found {
            match unmatched
                .iter()
                .position(|clean| self.differences(key, clean, object).is_empty())
            {
                Some(position) => {
                    unmatched.remove(position);
                }
                None => wrong.push(object),
            }
        }
        let differences = self.differences(key, unmatched.first()?, wrong.first()?);
        problem(Problem::WRONG_FIELD, describe(&key.resource, &differences))
    }

    fn differences(&self, key: &ObjectKey, clean: &Value, found: &Value) -> Vec<Difference> {
        let is_within = |path: &str, outer: &String| {
            let rest = path.strip_prefix(outer.as_str());
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        let mut differences = difference::between(clean, found);
        differences.retain(|field| {
            // A field whose value varies must still be there.
            let is_there = field.old.is_some() && field.new.is_some();
            let varying = self
                .varying
                .get(key)
                .filter(|_| is_there)
                .into_iter()
                .flatten();
            !varying
                .chain(&self.ignored)
                .any(|outer| is_within(&field.path, outer))
        });
        differences
    }
}

fn is_terminating(object: &Value) -> bool {
    object.has("metadata.deletionTimestamp")
}

fn held_by(object: &Value) -> String {
    match Vec::from_iter(object.texts("metadata.finalizers")).join(", ") {
        none if none.is_empty() => "it is still terminating".to_owned(),
        finalizers => format!("it still waits for {finalizers}"),
    }
}

/// The objects that only a finalizer keeps. A clean run has nothing to be compared with, but should have none.
pub(super) fn stuck_deletions(objects: &Objects) -> Result<Vec<Problem>, Error> {
    let mut problems = Vec::new();
    for (key, stored) in objects {
        let metadata = stored.document.metadata().map_err(Error::database)?;
        let is_due =
            metadata.is_terminating() && metadata.deletion_grace_period_seconds.unwrap_or(0) == 0;
        if is_due && !metadata.finalizers.is_empty() {
            let object = stored.document.to_value().map_err(Error::database)?;
            let name = Name::from(key).to_string();
            problems.push(Problem::new(
                Problem::STUCK_DELETION,
                name,
                vec![held_by(&object)],
            ));
        }
    }
    Ok(problems)
}
