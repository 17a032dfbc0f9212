//! JSON patch (RFC 6902), with the liberties that Kubernetes allows and limits on what a patch may cost.

use json_patch::jsonptr::PointerBuf;
use json_patch::{
    AddOperation, MoveOperation, PatchOperation, RemoveOperation, ReplaceOperation, TestOperation,
};
use serde_json::Value;

use super::mistyped;
use crate::codec::{MAX_DEPTH, MAX_OBJECT_BYTES, copy_cost, json_type, nests_within};
use crate::meta::{ApiError, Details, Reason, Status};

const MAX_OPERATIONS: usize = 10_000;
/// How many list items the insertions and removals of one patch may shift.
const MAX_SHIFTS: usize = 50_000_000;

/// An operation as it was sent. Its faults show when it is applied.
#[derive(Clone, Debug)]
pub(super) struct Operation {
    op: Option<String>,
    path: Option<String>,
    from: Option<String>,
    value: Value,
}

pub(super) fn parse(list: Value) -> Result<Vec<Operation>, String> {
    let parse_one = |item| {
        let Value::Object(mut fields) = item else {
            return Err(mistyped(&item, "handlers.jsonPatchOp"));
        };
        let value = fields.remove("value").unwrap_or_default();
        let mut text = |name| match fields.remove(name) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(text)) => Ok(Some(text)),
            Some(other) => Err(format!(
                "json: cannot unmarshal {} into Go struct field jsonPatchOp.{name} of type string",
                json_type(&other)
            )),
        };
        Ok(Operation {
            op: text("op")?,
            path: text("path")?,
            from: text("from")?,
            value,
        })
    };
    match list {
        Value::Null => Ok(Vec::new()),
        Value::Array(items) => items.into_iter().map(parse_one).collect(),
        other => Err(mistyped(&other, "[]handlers.jsonPatchOp")),
    }
}

pub(super) fn apply(target: &mut Value, operations: &[Operation]) -> Result<(), ApiError> {
    apply_until_failure(target, operations)?.map_or(Ok(()), |_| Err(rejection()))
}

/// As `apply`, but a `test` that finds another value, or none in an object that is there, gives false.
pub(super) fn apply_if_tests_pass(
    target: &mut Value,
    operations: &[Operation],
) -> Result<bool, ApiError> {
    match apply_until_failure(target, operations)? {
        None => Ok(true),
        Some(failed) => {
            let [op, path] =
                [&failed.op, &failed.path].map(|text| text.as_deref().unwrap_or_default());
            let has_parent = |place: Place| place.value.is_some() || place.is_absent_field;
            if op == "test" && Place::find(target, path, false).is_some_and(has_parent) {
                return Ok(false);
            }
            Err(ApiError::BadRequest(format!(
                "the operation {op:?} does not apply at {path:?}"
            )))
        }
    }
}

/// Gives the first operation that cannot be applied.
fn apply_until_failure<'a>(
    target: &mut Value,
    operations: &'a [Operation],
) -> Result<Option<&'a Operation>, ApiError> {
    if operations.len() > MAX_OPERATIONS {
        return Err(ApiError::TooLarge(format!(
            "The allowed maximum operations in a JSON patch is {MAX_OPERATIONS}, got {}",
            operations.len()
        )));
    }
    let mut budget = Budget {
        bytes: MAX_OBJECT_BYTES,
        shifts: MAX_SHIFTS,
    };
    Ok(operations.iter().find(|operation| {
        let standard = operation.standardize(target, &mut budget);
        standard.is_none_or(|standard| json_patch::patch_unsafe(target, &[standard]).is_err())
    }))
}

fn rejection() -> ApiError {
    // Clients know this text, and Kubernetes says no more.
    let message = "the server rejected our request due to an error in our request";
    Status::failure(
        Reason::Invalid,
        message.to_owned(),
        Some(Details::default()),
    )
    .into()
}

/// Each operation may shift a whole list, and each copy may double the object.
pub(super) fn cost(operations: &[Operation], target_bytes: usize) -> usize {
    let is_copy = |operation: &&Operation| operation.op.as_deref() == Some("copy");
    let copies = operations.iter().filter(is_copy).count() as u32;
    let copied = target_bytes.saturating_mul(2_usize.saturating_pow(copies) - 1);
    let shifted = operations.len().saturating_mul(target_bytes / 64);
    copied.min(MAX_OBJECT_BYTES) + shifted.min(MAX_SHIFTS)
}

/// What a patch may still copy and shift.
struct Budget {
    bytes: usize,
    shifts: usize,
}

impl Operation {
    /// The operation of the RFC that has this one's effect on `target`; none if it is refused.
    fn standardize(&self, target: &Value, budget: &mut Budget) -> Option<PatchOperation> {
        let op = self.op.as_deref()?;
        let inserts = matches!(op, "add" | "copy" | "move");
        let place = Place::find(target, self.path.as_deref()?, inserts)?;
        if inserts || op == "remove" {
            budget.shifts = budget.shifts.checked_sub(place.followers)?;
        }
        let (path, depth) = (place.pointer, place.depth);
        // A little slack lets a patch reach into `managedFields`. The result is checked exactly.
        let fits = |value: &Value| nests_within(value, (MAX_DEPTH + 10).saturating_sub(depth));
        let given = || fits(&self.value).then(|| self.value.clone());
        let mut measure = |value: &Value| {
            budget.bytes = budget.bytes.checked_sub(copy_cost(value))?;
            fits(value).then_some(())
        };
        Some(match op {
            "remove" => PatchOperation::Remove(RemoveOperation { path }),
            "add" if depth > 0 => PatchOperation::Add(AddOperation {
                path,
                value: given()?,
            }),
            "replace" if place.is_absent_field => PatchOperation::Add(AddOperation {
                path,
                value: given()?,
            }),
            "replace" => PatchOperation::Replace(ReplaceOperation {
                path,
                value: given()?,
            }),
            // An absent field counts as null, so there is nothing left to test.
            "test" if place.is_absent_field && self.value.is_null() => {
                let path = path.parent()?.to_buf();
                PatchOperation::Move(MoveOperation {
                    from: path.clone(),
                    path,
                })
            }
            "test" => PatchOperation::Test(TestOperation {
                path,
                value: given()?,
            }),
            "copy" => {
                let source = Place::find(target, self.from.as_deref()?, false)?;
                let value = source
                    .value
                    .or(source.is_absent_field.then_some(&Value::Null))?;
                measure(value)?;
                PatchOperation::Add(AddOperation {
                    path,
                    value: value.clone(),
                })
            }
            "move" => {
                let source = Place::find(target, self.from.as_deref()?, false)?;
                if depth > source.depth {
                    measure(source.value?)?;
                }
                budget.shifts = budget.shifts.checked_sub(source.followers)?;
                PatchOperation::Move(MoveOperation {
                    from: source.pointer,
                    path,
                })
            }
            _ => return None,
        })
    }
}

/// Where a pointer leads.
struct Place<'a> {
    /// In the strict form of the RFC.
    pointer: PointerBuf,
    depth: usize,
    value: Option<&'a Value>,
    is_absent_field: bool,
    /// How many items of a list stand at or behind the place.
    followers: usize,
}

impl<'a> Place<'a> {
    /// Kubernetes also takes a stray `~`, and a negative index, which counts from the end.
    fn find(root: &'a Value, pointer: &str, inserts: bool) -> Option<Self> {
        let mut place = Self {
            pointer: PointerBuf::new(),
            depth: 0,
            value: Some(root),
            is_absent_field: false,
            followers: 0,
        };
        if pointer.is_empty() {
            return Some(place);
        }
        let mut tokens = pointer.split_once('/')?.1.split('/').peekable();
        while let Some(token) = tokens.next() {
            let mut token = token.replace("~1", "/").replace("~0", "~");
            place.followers = 0;
            match place.value {
                Some(Value::Object(map)) => {
                    place.value = map.get(&token);
                    place.is_absent_field = place.value.is_none();
                }
                Some(Value::Array(items)) if token != "-" => {
                    let length = items.len() + usize::from(inserts && tokens.peek().is_none());
                    let index: isize = token.parse().ok()?;
                    let index = usize::try_from(index)
                        .ok()
                        .or(length.checked_add_signed(index))?;
                    place.value = items.get(index);
                    place.followers = items.len().saturating_sub(index);
                    token = index.to_string();
                }
                // A move may find its destination only once its source is gone.
                _ => (place.value, place.is_absent_field) = (None, false),
            }
            place.pointer.push_back(token);
            place.depth += 1;
        }
        Some(place)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn patched(operations: Value) -> Result<Value, u16> {
        let mut target = json!({"l": [1, 2], "m": {}});
        let outcome = apply(&mut target, &parse(operations).unwrap());
        outcome
            .map(|()| target)
            .map_err(|error| error.to_status().code)
    }

    #[test]
    fn operations_work_as_in_kubernetes() {
        let with = |l: Value, m: Value| Ok(json!({"l": l, "m": m}));
        let cases = [
            (
                json!({"op": "add", "path": "/l/-", "value": 3}),
                with(json!([1, 2, 3]), json!({})),
            ),
            (
                json!({"op": "add", "path": "/l/-1", "value": 3}),
                with(json!([1, 2, 3]), json!({})),
            ),
            (
                json!({"op": "remove", "path": "/l/-1"}),
                with(json!([1]), json!({})),
            ),
            (
                json!({"op": "replace", "path": "/m/a~1b~", "value": 1}),
                with(json!([1, 2]), json!({"a/b~": 1})),
            ),
            (
                json!({"op": "test", "path": "/m/a", "value": null}),
                with(json!([1, 2]), json!({})),
            ),
            (
                json!({"op": "move", "from": "/l/0", "path": "/m/a"}),
                with(json!([2]), json!({"a": 1})),
            ),
            (
                json!({"op": "copy", "from": "/l/1", "path": "/m/a"}),
                with(json!([1, 2]), json!({"a": 2})),
            ),
            (
                json!({"op": "test", "path": "/m/a/b", "value": null}),
                Err(422),
            ),
            (json!({"op": "test", "path": "/l/0", "value": 2}), Err(422)),
            (json!({"op": "add", "path": "/l/3", "value": 3}), Err(422)),
            (json!({"op": "remove", "path": "/l/-3"}), Err(422)),
            (json!({"op": "remove", "path": "/m/a"}), Err(422)),
            (json!({"op": "remove", "path": "m"}), Err(422)),
            (json!({"op": "increment", "path": "/m"}), Err(422)),
        ];
        for (operation, want) in cases {
            assert_eq!(patched(json!([operation])), want, "{operation}");
        }
    }

    #[test]
    fn a_patch_cannot_blow_an_object_up() {
        let doubling = (0..40).map(
            |n| json!({"op": "copy", "from": "/m", "path": format!("/m/{}{n}", "k".repeat(999))}),
        );
        assert_eq!(patched(doubling.collect()), Err(422));
        let bury = [
            json!({"op": "add", "path": "/n", "value": {}}),
            json!({"op": "move", "from": "/m", "path": "/n/a"}),
            json!({"op": "move", "from": "/n", "path": "/m"}),
        ];
        assert_eq!(
            patched(bury.iter().cycle().take(900).cloned().collect()),
            Err(422)
        );
        assert_eq!(
            patched(vec![json!({}); MAX_OPERATIONS + 1].into()),
            Err(413)
        );
    }
}
