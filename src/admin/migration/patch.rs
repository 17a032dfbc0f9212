//! The patch of a migration: what it reads and writes, and whether the storage schema has room for that.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value};

use crate::codec;
use crate::meta::Lookup;
use crate::patch::managed::Move;
use crate::patch::{Patch, PatchType};
use crate::schema::conversion::Assignments;
use crate::schema::conversion::path::Part;
use crate::schema::{Additional, Schema};

/// The tokens of a JSON pointer.
type Pointer = Vec<String>;

pub(super) struct MigrationPatch {
    /// A merge patch is one operation, and so are all expressions together.
    operations: Vec<Operation>,
    options: PatchOptions,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct PatchOptions {
    pub skips_missing: bool,
    pub overwrites: bool,
}

enum Action {
    Patch(Patch),
    Set(Box<Assignments>),
}

struct Operation {
    action: Action,
    /// As a failure names it, such as `move /spec/a`.
    name: String,
    is_test: bool,
    /// The field that has to exist.
    reads: Option<Pointer>,
    writes: Vec<Pointer>,
    removes: Vec<Pointer>,
    /// Whether what it reads is what it writes.
    carries: bool,
}

impl MigrationPatch {
    /// A list is a JSON patch and an object a merge patch.
    pub(super) fn parse(text: &str, options: PatchOptions) -> Result<Self, String> {
        let decoded = codec::json(text.as_bytes()).or_else(|_| codec::yaml(text.as_bytes()))?;
        if let Some(path) = decoded.duplicates.first() {
            return Err(format!("duplicate field {path:?}"));
        }
        let operations = match &decoded.value {
            Value::Object(fields) => vec![Operation::merge(fields)?],
            Value::Array(list) => {
                let parse = |(index, item)| {
                    Operation::json(item).map_err(|why| format!("operation {index}: {why}"))
                };
                list.iter()
                    .enumerate()
                    .map(parse)
                    .collect::<Result<_, _>>()?
            }
            _ => {
                return Err(
                    "it is neither a JSON patch (a list) nor a merge patch (an object)".to_owned(),
                );
            }
        };
        Ok(Self {
            operations,
            options,
        })
    }

    /// Adds a map from paths to CEL expressions, which see the object as the patch has left it.
    pub(super) fn add_expressions(
        &mut self,
        text: &str,
        schema: &Arc<Schema>,
    ) -> Result<(), String> {
        let decoded = codec::json(text.as_bytes()).or_else(|_| codec::yaml(text.as_bytes()))?;
        if let Some(path) = decoded.duplicates.first() {
            return Err(format!("duplicate field {path:?}"));
        }
        let expressions: BTreeMap<String, String> = serde_json::from_value(decoded.value)
            .map_err(|why| format!("it must map paths to expressions: {why}"))?;
        let assignments = Assignments::compile(&expressions, schema)?;
        let (mut writes, mut removes) = (Vec::new(), Vec::new());
        for (path, expression) in assignments.paths().iter().zip(expressions.values()) {
            // The first item of a list stands for all.
            let token = |part: &Part| match part {
                Part::Field(name) => name.clone(),
                Part::EachItem => "0".to_owned(),
            };
            let list = if expression.trim() == "null" {
                &mut removes
            } else {
                &mut writes
            };
            list.push(path.iter().map(token).collect());
        }
        self.operations.push(Operation {
            action: Action::Set(Box::new(assignments)),
            name: "set".to_owned(),
            is_test: false,
            reads: None,
            writes,
            removes,
            carries: false,
        });
        Ok(())
    }

    pub(super) fn check(&self, schema: &Schema, version: &str) -> Result<(), String> {
        // A field that the patch itself has made never passes through storage.
        let mut made: Vec<&Pointer> = Vec::new();
        for (index, operation) in self.operations.iter().enumerate() {
            let mut changed = operation.writes.iter().chain(&operation.removes);
            if let Some(pointer) = changed.find(|pointer| !may_change(pointer)) {
                return Err(format!(
                    "it changes {:?}; of an object's type and metadata, only labels and annotations may change",
                    spell(pointer)
                ));
            }
            let is_stored = |pointer: &&Pointer| !made.iter().any(|made| pointer.starts_with(made));
            if let Some(pointer) = operation
                .reads
                .as_ref()
                .filter(is_stored)
                .filter(|pointer| !keeps(schema, pointer))
            {
                return Err(format!(
                    "it reads {}, which the storage version {version} does not keep, so any other write would prune \
                     it first; keep the field in the schema until the migration is done",
                    spell(pointer)
                ));
            }
            let mut lasting = self.lasting_writes_of(index);
            if let Some(pointer) = lasting.find(|pointer| !keeps(schema, pointer)) {
                return Err(format!(
                    "it writes {}, which the storage version {version} does not keep; add the field to the schema first",
                    spell(pointer)
                ));
            }
            made.extend(&operation.writes);
        }
        Ok(())
    }

    /// Refuses the patch if a write through another served version would prune what it writes.
    pub(super) fn check_served(&self, schema: &Schema, version: &str) -> Result<(), String> {
        match self
            .lasting_writes()
            .find(|pointer| !keeps(schema, pointer))
        {
            Some(pointer) => Err(erased_by(version, pointer)),
            None => Ok(()),
        }
    }

    /// As `check_served`, for one patched object and what a trip through that version has left of it.
    pub(super) fn check_round_trip(
        &self,
        patched: &Value,
        returned: &Value,
        version: &str,
    ) -> Result<(), String> {
        for pointer in self.lasting_writes() {
            // `-` is the end of a list.
            let pointer = pointer.strip_suffix(&["-".to_owned()]).unwrap_or(pointer);
            let path = spell(pointer);
            if let Some(written) = patched.pointer(&path)
                && !is_within(written, returned.pointer(&path).unwrap_or(&Value::Null))
            {
                return Err(erased_by(version, pointer));
            }
        }
        Ok(())
    }

    /// Fails if the target of a `move` or a `copy` had a value of its own, which is gone now. Clients that
    /// write the new field put it there, so it is the newer one. `is_stored` says whether the stored object
    /// has a field.
    pub(super) fn check_nothing_overwritten(
        &self,
        before: &Value,
        after: &Value,
        schema: &Schema,
        is_stored: impl Fn(&str) -> bool,
    ) -> Result<(), String> {
        if self.options.overwrites {
            return Ok(());
        }
        // The fields that the patch has removed or saved elsewhere so far.
        let mut vacated: Vec<&Pointer> = Vec::new();
        for operation in &self.operations {
            vacated.extend(&operation.removes);
            let Some((source, target)) = operation.route() else {
                continue;
            };
            let path = spell(target);
            let is_inserted = target
                .split_last()
                .and_then(|(_, parent)| before.pointer(&spell(parent)))
                .is_some_and(Value::is_array);
            let is_free = is_inserted
                || source.starts_with(target)
                || vacated.iter().any(|gone| target.starts_with(gone));
            if let Some(old) = before
                .pointer(&path)
                .filter(|old| !is_free && !old.is_null())
                && !is_within(old, after.pointer(&path).unwrap_or(&Value::Null))
                && (!has_default(schema, target) || is_stored(&path))
            {
                return Err(format!(
                    "{path} has a value already, which is kept; remove {} from the object, or replace the value with --overwrite",
                    spell(source)
                ));
            }
            vacated.extend(&operation.reads);
        }
        Ok(())
    }

    pub(super) fn changes_status(&self) -> bool {
        let mut changed = self
            .operations
            .iter()
            .flat_map(|operation| operation.writes.iter().chain(&operation.removes));
        changed.any(|pointer| pointer.first().is_some_and(|field| field == "status"))
    }

    /// What the patch writes and does not remove again.
    fn lasting_writes(&self) -> impl Iterator<Item = &Pointer> {
        (0..self.operations.len()).flat_map(|index| self.lasting_writes_of(index))
    }

    fn lasting_writes_of(&self, index: usize) -> impl Iterator<Item = &Pointer> {
        self.operations[index].writes.iter().filter(move |pointer| {
            let mut removed_later = self.operations[index + 1..]
                .iter()
                .flat_map(|later| &later.removes);
            !removed_later.any(|gone| pointer.starts_with(gone))
        })
    }

    pub(super) fn apply(&self, mut object: Value, schema: &Schema) -> Result<Value, String> {
        for operation in &self.operations {
            let reads = operation.reads.as_ref().filter(|_| !operation.is_test);
            match reads.filter(|pointer| object.pointer(&spell(pointer)).is_none()) {
                Some(_) if self.options.skips_missing => continue,
                Some(pointer) => {
                    return Err(format!(
                        "the patch needs {}, which is absent",
                        spell(pointer)
                    ));
                }
                None => {}
            }
            let patch = match &operation.action {
                Action::Patch(patch) => patch,
                Action::Set(assignments) => {
                    assignments.apply(&mut object)?;
                    continue;
                }
            };
            object = patch.apply(object, schema).map_err(|error| {
                match error.to_status().code {
                    // A JSON patch's refusal has Kubernetes' words, which say nothing.
                    422 if operation.is_test => {
                        format!("the patch's {} does not hold", operation.name)
                    }
                    422 => format!("the patch's {} has no place to write to", operation.name),
                    _ => error.to_string(),
                }
            })?;
        }
        Ok(object)
    }

    pub(super) fn moves(&self) -> impl Iterator<Item = Move<'_>> {
        self.operations.iter().filter_map(Operation::route)
    }
}

impl Operation {
    /// The source and the target of a `move` or a `copy`.
    fn route(&self) -> Option<Move<'_>> {
        let source = self.reads.as_deref().filter(|_| self.carries)?;
        Some((source, self.writes.first()?.as_slice()))
    }

    fn merge(fields: &Map<String, Value>) -> Result<Self, String> {
        let text = Value::from(fields.clone()).to_string();
        let mut operation = Self {
            action: Action::Patch(
                Patch::parse(PatchType::Merge, text.as_bytes())
                    .map_err(|error| error.to_string())?,
            ),
            name: "merge".to_owned(),
            is_test: false,
            reads: None,
            writes: Vec::new(),
            removes: Vec::new(),
            carries: false,
        };
        operation.note_leaves(fields, &[]);
        Ok(operation)
    }

    fn note_leaves(&mut self, fields: &Map<String, Value>, parent: &[String]) {
        for (name, value) in fields {
            let pointer = [parent, std::slice::from_ref(name)].concat();
            match value {
                Value::Null => self.removes.push(pointer),
                Value::Object(below) if !below.is_empty() => self.note_leaves(below, &pointer),
                _ => self.writes.push(pointer),
            }
        }
    }

    fn json(item: &Value) -> Result<Self, String> {
        let pointer = |field: &str| {
            let tokens = item[field].as_str().and_then(tokens);
            tokens.ok_or_else(|| format!("{field:?} must be a JSON pointer, such as /spec/size"))
        };
        let (op, path) = (item.text("op"), pointer("path")?);
        let (reads, writes, removes) = match op {
            "add" | "replace" | "test" if item.get("value").is_none() => {
                return Err(format!("{op} needs a value"));
            }
            "add" => (None, vec![path], vec![]),
            "replace" => (Some(path.clone()), vec![path], vec![]),
            "test" => (Some(path), vec![], vec![]),
            "remove" => (Some(path.clone()), vec![], vec![path]),
            "copy" => (Some(pointer("from")?), vec![path], vec![]),
            "move" => (Some(pointer("from")?), vec![path], vec![pointer("from")?]),
            _ => return Err(format!("{op:?} is no operation of a JSON patch")),
        };
        let text = format!("[{item}]");
        Ok(Self {
            action: Action::Patch(
                Patch::parse(PatchType::Json, text.as_bytes())
                    .map_err(|error| error.to_string())?,
            ),
            name: format!("{op} {}", item.text("path")),
            is_test: op == "test",
            reads,
            writes,
            removes,
            carries: matches!(op, "copy" | "move"),
        })
    }
}

fn tokens(pointer: &str) -> Option<Pointer> {
    let parsed = json_patch::jsonptr::Pointer::parse(pointer).ok()?;
    Some(
        parsed
            .tokens()
            .map(|token| token.decoded().into_owned())
            .collect(),
    )
}

fn spell(pointer: &[String]) -> String {
    json_patch::jsonptr::PointerBuf::from_tokens(pointer.iter().map(String::as_str)).to_string()
}

fn erased_by(version: &str, pointer: &[String]) -> String {
    format!(
        "any write through the served version {version} would erase {}; add the field to the schema of {version}, \
         set `served: false` on {version}, or convert with rules or a webhook that keeps the field",
        spell(pointer)
    )
}

/// Whether `whole` has all that `part` has.
fn is_within(part: &Value, whole: &Value) -> bool {
    match (part, whole) {
        (Value::Object(fields), Value::Object(_)) => fields
            .iter()
            .all(|(name, value)| is_within(value, &whole[name])),
        (Value::Array(items), Value::Array(others)) => {
            items.len() == others.len()
                && items
                    .iter()
                    .zip(others)
                    .all(|(item, other)| is_within(item, other))
        }
        _ => part == whole,
    }
}

/// Whether the field at a pointer, or one around it, has a default.
fn has_default(schema: &Schema, pointer: &[String]) -> bool {
    let Some((token, rest)) = pointer.split_first() else {
        return false;
    };
    let below = schema
        .items
        .as_deref()
        .or(schema.field(token).map(AsRef::as_ref));
    below.is_some_and(|below| below.default.is_some() || has_default(below, rest))
}

fn may_change(pointer: &[String]) -> bool {
    match pointer.first().map(String::as_str) {
        None | Some("apiVersion" | "kind") => false,
        Some("metadata") => pointer
            .get(1)
            .is_some_and(|field| field == "labels" || field == "annotations"),
        Some(_) => true,
    }
}

/// Whether pruning leaves the field at a pointer.
fn keeps(mut schema: &Schema, pointer: &[String]) -> bool {
    // A list that preserves unknown fields hands that on to its items.
    let (mut is_resource, mut is_open) = (true, false);
    for token in pointer {
        is_open |= schema.preserve_unknown_fields;
        if is_resource && matches!(token.as_str(), "apiVersion" | "kind" | "metadata") {
            return true;
        }
        schema = match (&schema.items, schema.field(token)) {
            (Some(items), _) => items,
            (None, Some(field)) => {
                is_open = false;
                field
            }
            (None, None) => {
                return is_open
                    || matches!(
                        schema.additional_properties,
                        Some(Additional::Allowed(true))
                    );
            }
        };
        is_resource = schema.embedded_resource;
    }
    true
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_patch_needs_room_in_the_storage_schema() {
        let spec = json!({"properties": {
            "old": {}, "new": {}, "a/b": {}, "list": {"items": {"properties": {"name": {}}}},
            "map": {"additionalProperties": {}}, "free": {"x-kubernetes-preserve-unknown-fields": true},
        }});
        let schema: Schema = serde_json::from_value(json!({"properties": {"spec": spec}})).unwrap();
        let moving = |from: &str, path: &str| json!({"op": "move", "from": from, "path": path});
        let cases = json!([
            [[moving("/spec/old", "/spec/new")], ""],
            [[moving("/spec/a~1b", "/spec/list/0/name")], ""],
            [[moving("/spec/map/key", "/spec/free/any/depth")], ""],
            [[moving("/spec/old", "/spec/spare"), moving("/spec/new", "/spec/old"), moving("/spec/spare", "/spec/new")], ""],
            [[{"op": "copy", "from": "/metadata/name", "path": "/metadata/labels/name"}], ""],
            [{"spec": {"gone": null, "new": 1}}, ""],
            [[moving("/spec/gone", "/spec/new")], "it reads /spec/gone"],
            [[{"op": "test", "path": "/spec/list/0/gone", "value": 1}], "it reads /spec/list/0/gone"],
            [[moving("/spec/old", "/spec/typo")], "it writes /spec/typo"],
            [{"spec": {"typo": 1}}, "it writes /spec/typo"],
            [{"metadata": {"finalizers": null}}, r#"it changes "/metadata/finalizers""#],
            [[moving("/metadata/name", "/spec/new")], r#"it changes "/metadata/name""#],
            [[{"op": "replace", "path": "", "value": {}}], r#"it changes """#],
            [[moving("spec.old", "/spec/new")], r#"operation 0: "from" must be"#],
            [[{"op": "rename", "path": "/spec"}], r#"operation 0: "rename" is no"#],
            [7, "it is neither"],
        ]);
        for case in cases.list("") {
            let checked = MigrationPatch::parse(&case[0].to_string(), PatchOptions::default())
                .and_then(|patch| patch.check(&schema, "v1"));
            match (checked, case[1].text("")) {
                (Ok(()), "") => {}
                (Err(why), start) if !start.is_empty() && why.starts_with(start) => {}
                (checked, _) => panic!("{case}: {checked:?}"),
            }
        }
    }

    #[test]
    fn only_a_value_that_would_be_lost_counts_as_overwritten() {
        let schema = json!({"properties": {"spec": {"properties": {"preset": {"default": 0}}}}});
        let schema: Schema = serde_json::from_value(schema).unwrap();
        let moving = |from: &str, to: &str| json!({"op": "move", "from": format!("/spec/{from}"), "path": format!("/spec/{to}")});
        let nesting = json!([{"op": "add", "path": "/spec/b", "value": {}}, moving("a", "b/c")]);
        let cases = json!([
            [[moving("a", "b")], {"a": 1}, true],
            [[moving("a", "b")], {"b": 2}, true],
            [[moving("a", "b")], {"a": 1, "b": 1}, true],
            [[moving("a", "b")], {"a": 1, "b": 2}, false],
            [[{"op": "copy", "from": "/spec/a", "path": "/spec/b"}], {"a": 1, "b": 2}, false],
            [[moving("a", "spare"), moving("b", "a"), moving("spare", "b")], {"a": 1, "b": 2}, true],
            [[moving("a", "b/0")], {"a": 1, "b": [2]}, true],
            [[moving("a/b", "a")], {"a": {"b": 1}}, true],
            [[moving("a", "preset")], {"a": 1, "preset": 0}, true],
            [nesting, {"a": 1}, true],
            [nesting, {"b": {"c": 2}}, false],
        ]);
        for case in cases.list("") {
            let options = PatchOptions {
                skips_missing: true,
                overwrites: false,
            };
            let patch = MigrationPatch::parse(&case[0].to_string(), options).unwrap();
            let before = json!({"spec": case[1]});
            let after = patch.apply(before.clone(), &schema).unwrap();
            let checked = patch.check_nothing_overwritten(&before, &after, &schema, |_| false);
            assert_eq!(case[2], checked.is_ok(), "{case}");
        }
    }
}
