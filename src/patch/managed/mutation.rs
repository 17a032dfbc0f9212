//! The apply configuration of an admission policy: merged as an apply is, but owned by nobody.

use serde_json::Value;

use super::merge::merge;
use super::shape::Shape;
use crate::schema::Schema;

/// Refuses to touch a value that is owned whole, because a merge would drop what its owner put there.
pub(crate) fn merge_configuration(
    schema: &Schema,
    object: &mut Value,
    configuration: &Value,
) -> Result<(), String> {
    let shape = Shape::root(schema);
    if let Some(path) = first_atomic(configuration, shape) {
        return Err(format!(
            "invalid ApplyConfiguration: may not mutate atomic arrays, maps or structs: {path}"
        ));
    }
    merge(object, configuration, shape);
    Ok(())
}

fn first_atomic(value: &Value, shape: Shape<'_>) -> Option<String> {
    match value {
        Value::Object(_) | Value::Array(_) if shape.is_atomic() => Some(String::new()),
        Value::Object(fields) => fields.iter().find_map(|(name, field)| {
            let below = first_atomic(field, shape.field(name)).filter(|_| shape.declares(name))?;
            Some(format!(".{name}{below}"))
        }),
        Value::Array(items) => items.iter().enumerate().find_map(|(index, item)| {
            Some(format!("[{index}]{}", first_atomic(item, shape.item())?))
        }),
        _ => None,
    }
}
