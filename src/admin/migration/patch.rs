//! The patch of a migration: what it reads and writes, and whether the storage schema has room for that.

use serde_json::{Map, Value};

use crate::codec;
use crate::meta::Lookup;
use crate::patch::managed::Move;
use crate::patch::{Patch, PatchType};
use crate::schema::{Additional, Schema};

/// The tokens of a JSON pointer.
type Pointer = Vec<String>;

pub(super) struct MigrationPatch {
    /// A merge patch is one operation.
    operations: Vec<Operation>,
    skips_missing: bool,
}

struct Operation {
    patch: Patch,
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
    pub(super) fn parse(text: &str, skips_missing: bool) -> Result<Self, String> {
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
            skips_missing,
        })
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
            let removed_later = || {
                self.operations[index + 1..]
                    .iter()
                    .flat_map(|later| &later.removes)
            };
            let mut lasting = operation
                .writes
                .iter()
                .filter(|pointer| !removed_later().any(|gone| pointer.starts_with(gone)));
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

    pub(super) fn apply(&self, mut object: Value, schema: &Schema) -> Result<Value, String> {
        for operation in &self.operations {
            let reads = operation.reads.as_ref().filter(|_| !operation.is_test);
            match reads.filter(|pointer| object.pointer(&spell(pointer)).is_none()) {
                Some(_) if self.skips_missing => continue,
                Some(pointer) => {
                    return Err(format!(
                        "the patch needs {}, which is absent",
                        spell(pointer)
                    ));
                }
                None => {}
            }
            object = operation.patch.apply(object, schema).map_err(|error| {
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
        let carrying = self.operations.iter().filter(|operation| operation.carries);
        carrying.filter_map(|operation| {
            Some((
                operation.reads.as_deref()?,
                operation.writes.first()?.as_slice(),
            ))
        })
    }
}

impl Operation {
    fn merge(fields: &Map<String, Value>) -> Result<Self, String> {
        let text = Value::from(fields.clone()).to_string();
        let mut operation = Self {
            patch: Patch::parse(PatchType::Merge, text.as_bytes())
                .map_err(|error| error.to_string())?,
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
            patch: Patch::parse(PatchType::Json, text.as_bytes())
                .map_err(|error| error.to_string())?,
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
            let checked = MigrationPatch::parse(&case[0].to_string(), false)
                .and_then(|patch| patch.check(&schema, "v1"));
            match (checked, case[1].text("")) {
                (Ok(()), "") => {}
                (Err(why), start) if !start.is_empty() && why.starts_with(start) => {}
                (checked, _) => panic!("{case}: {checked:?}"),
            }
        }
    }
}
