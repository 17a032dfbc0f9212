//! Conversion between the versions of a custom resource, by the rules in its CRD's annotation.
//!
//! Invariant: converting an object and converting it back gives the same object. What the other version
//! cannot hold travels in an annotation meanwhile; `kept` says how.

mod annotation;
mod build;
mod digest;
mod edits;
mod items;
mod kept;
pub(crate) mod path;
mod place;
#[cfg(feature = "cli")]
mod review;
mod rule;
mod scope;
mod source;
mod tree;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use serde_json::Value;

pub(crate) use self::annotation::Kept;
use self::build::Built;
pub(crate) use self::edits::{Assignments, Predicate};
#[cfg(feature = "cli")]
pub(crate) use self::review::Converters;
pub(crate) use self::source::{validate, warnings};
use self::tree::Node;
use super::{Schema, apply_defaults, prune};
use crate::codec;
use crate::meta::{Lookup, Object, split_api_version};

pub(crate) const RULES_ANNOTATION: &str = "lifecycle.crdlite/conversion";

/// The rules of one CRD.
#[derive(Default)]
pub(crate) struct Rules {
    versions: Vec<Version>,
    steps: Vec<Step>,
    /// For a version and a goal, the first step of the shortest way.
    first_steps: HashMap<(usize, usize), usize>,
    weight: usize,
}

struct Version {
    name: String,
    api_version: String,
    schema: Arc<Schema>,
}

struct Step {
    from: usize,
    to: usize,
    node: Node,
}

/// What a rule that fails does to its conversion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OnFailure {
    /// The conversion fails, unless the object is being deleted: its finalizers must stay within reach.
    Refuse,
    /// The rule sets nothing. The round trip still loses nothing.
    Skip,
}

impl Rules {
    fn position(&self, name: &str) -> Option<usize> {
        self.versions.iter().position(|own| own.name == name)
    }

    /// Finds the ways between versions, once all steps are known.
    fn finish(&mut self) {
        let mut arriving: HashMap<usize, Vec<usize>> = HashMap::new();
        for (index, step) in self.steps.iter().enumerate() {
            arriving.entry(step.to).or_default().push(index);
        }
        for &goal in arriving.keys() {
            let mut reached = VecDeque::from([goal]);
            while let Some(version) = reached.pop_front() {
                for &index in arriving.get(&version).into_iter().flatten() {
                    let from = self.steps[index].from;
                    if from != goal && !self.first_steps.contains_key(&(from, goal)) {
                        self.first_steps.insert((from, goal), index);
                        reached.push_back(from);
                    }
                }
            }
        }
        let estimates = self.steps.iter().map(|step| step.node.estimate());
        let estimate = estimates.fold(0, u64::saturating_add);
        self.weight = (estimate / 1000).clamp(4, 256) as usize;
    }

    /// Whether steps lead from one version to the other, by their names.
    pub(crate) fn connects(&self, from: &str, to: &str) -> bool {
        let ends = self.position(from).zip(self.position(to));
        from == to || ends.is_some_and(|ends| self.first_steps.contains_key(&ends))
    }

    /// About how many times longer it takes to convert an object than to parse it.
    pub(crate) fn weight(&self) -> usize {
        self.weight
    }

    fn first_step(&self, from: usize, goal: usize) -> Option<&Step> {
        Some(&self.steps[*self.first_steps.get(&(from, goal))?])
    }

    /// The object in the version named `to`, with only the fields that its schema has. The error names the
    /// object, and the path of the rule that failed.
    pub(crate) fn convert(
        &self,
        mut object: Value,
        to: &str,
        mut on_failure: OnFailure,
    ) -> Result<Value, String> {
        let from = split_api_version(object.text("apiVersion")).1;
        let (Some(mut at), Some(goal)) = (self.position(from), self.position(to)) else {
            return Err(self.no_way(&object, to));
        };
        // The partial objects by which a cluster tracks ownership may lack it.
        if object["metadata"].is_null() {
            object.child_mut("metadata");
        } else if !object["metadata"].is_object() {
            return Err(format!(
                "the metadata of a {} is no object",
                object.text("kind")
            ));
        }
        if object.has("metadata.deletionTimestamp") {
            on_failure = OnFailure::Skip;
        }
        let mut kept = Kept::take(&mut object);
        kept.retain(|version| self.position(version).is_some());
        while at != goal {
            let step = self.first_step(at, goal);
            let step = step.ok_or_else(|| self.no_way(&object, to))?;
            object = self.take_step(step, object, &mut kept, on_failure)?;
            at = step.to;
        }
        kept.write(&mut object);
        Ok(object)
    }

    fn no_way(&self, object: &Value, to: &str) -> String {
        let from = split_api_version(object.text("apiVersion")).1;
        let name = describe(object);
        format!("{name} cannot be converted: no rules lead from {from} to {to}")
    }

    fn take_step(
        &self,
        step: &Step,
        mut object: Value,
        kept: &mut Kept,
        on_failure: OnFailure,
    ) -> Result<Value, String> {
        let source = &self.versions[step.from];
        let target = &self.versions[step.to];
        let refusal = |object: &Value, detail: String| {
            let name = describe(object);
            format!(
                "conversion of {name} from {} to {} failed{detail}",
                source.name, target.name
            )
        };
        let built = self.arrive(step, &object, kept);
        if let (Some(failure), OnFailure::Refuse) = (built.failures.first(), on_failure) {
            let path = path::show(&failure.path);
            return Err(refusal(&object, format!(" at {path}: {}", failure.cause)));
        }
        let mut converted = built.content;
        match (codec::check_depth(&converted), on_failure) {
            (Ok(()), _) => {}
            (Err(why), OnFailure::Refuse) => return Err(refusal(&object, format!(": {why}"))),
            // All of the content is kept instead.
            (Err(_), OnFailure::Skip) => converted = Value::Object(Default::default()),
        }
        converted["apiVersion"] = target.api_version.as_str().into();
        for field in ["kind", "metadata"] {
            converted[field] = object[field].take();
        }
        kept.set(&target.name, Vec::new());
        let records = self.losses(step, &object, &converted, kept);
        kept.set(&source.name, records);
        Ok(converted)
    }

    /// Runs a step, and brings back what was kept for its target.
    fn arrive(&self, step: &Step, object: &Value, kept: &Kept) -> Built {
        let target = &self.versions[step.to];
        let records = kept.records(&target.name);
        let mut built = build::build(&step.node, object, &target.schema, !records.is_empty());
        if !records.is_empty() {
            let via = &self.versions[step.from].name;
            kept::restore(records, &mut built, &target.schema, via);
            // The schema may have changed since. A malformed embedded resource is for validation to refuse.
            let _ = prune(&target.schema, &mut built.content);
        }
        built
    }

    /// The records of what `converted` would not give back of `original`.
    fn losses(&self, step: &Step, original: &Value, converted: &Value, kept: &Kept) -> Vec<Value> {
        let source = &self.versions[step.from].schema;
        let target = &self.versions[step.to].schema;
        let record = |converted: &Value, is_defaulted| {
            let (back, via) = self.try_way_back(converted, step.to, step.from, kept)?;
            kept::record(original, &back, source, via, is_defaulted)
        };
        let mut records = Vec::from_iter(record(converted, false));
        // Whoever stores the object fills in its defaults, which must not look like a client's edit.
        if place::lacks_default(target, converted) {
            let mut defaulted = converted.clone();
            apply_defaults(target, &mut defaulted);
            records.extend(record(&defaulted, true));
            records.dedup();
        }
        records
    }

    /// Takes a step without noting what it loses, or what fails.
    fn pass_through(&self, step: &Step, object: &Value, kept: &Kept) -> Value {
        let mut next = self.arrive(step, object, kept).content;
        next["apiVersion"] = self.versions[step.to].api_version.as_str().into();
        for field in ["kind", "metadata"] {
            next[field] = object[field].clone();
        }
        next
    }

    /// What the object's own fields become in the version named `to`. Nothing is kept, and nothing brought back.
    pub(crate) fn project(&self, mut object: Value, to: &str) -> Option<Value> {
        let mut at = self.position(split_api_version(object.text("apiVersion")).1)?;
        let goal = self.position(to)?;
        while at != goal {
            let step = self.first_step(at, goal)?;
            object = self.pass_through(step, &object, &Kept::default());
            at = step.to;
        }
        Some(object)
    }

    /// What the way to `goal` gives with nothing kept for it, and the last version on that way.
    fn try_way_back(
        &self,
        object: &Value,
        from: usize,
        goal: usize,
        kept: &Kept,
    ) -> Option<(Built, &str)> {
        let mut step = self.first_step(from, goal)?;
        let mut between = None;
        while step.to != goal {
            between = Some(self.pass_through(step, between.as_ref().unwrap_or(object), kept));
            step = self.first_step(step.to, goal)?;
        }
        let last = between.as_ref().unwrap_or(object);
        let back = build::build(&step.node, last, &self.versions[goal].schema, true);
        Some((back, &self.versions[step.from].name))
    }
}

fn describe(object: &Value) -> String {
    let kind = object.text("kind");
    match (object.meta_str("namespace"), object.meta_str("name")) {
        ("", name) => format!("{kind} {name}"),
        (namespace, name) => format!("{kind} {namespace}/{name}"),
    }
}
