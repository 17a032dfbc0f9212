//! An OpenAPI v2 document in the protobuf form that Go clients ask for (gnostic's `openapi.v2`).
//!
//! Only the keywords that crdlite publishes are encoded. Protobuf merges messages that follow one
//! another, so documents can be encoded apart and sent as one.

use prost::encoding::{WireType, encode_key, encode_varint};
use serde_json::Value;

pub(super) fn encode(document: &Value) -> Vec<u8> {
    let mut out = Message::default();
    out.text(1, &document["swagger"]);
    if let Some(info) = document.get("info") {
        out.nested(2, |out| {
            out.text(1, &info["title"]);
            out.text(2, &info["version"]);
        });
    }
    out.nested(8, |out| out.named(2, &document["paths"], path_item));
    out.nested(9, |out| out.named(1, &document["definitions"], schema));
    out.0
}

fn path_item(out: &mut Message, item: &Value) {
    for (number, method) in [
        (2, "get"),
        (3, "put"),
        (4, "post"),
        (5, "delete"),
        (8, "patch"),
    ] {
        out.object(number, &item[method], operation);
    }
    out.each(9, &item["parameters"], parameter);
}

fn operation(out: &mut Message, operation: &Value) {
    out.text(5, &operation["operationId"]);
    out.texts(6, &operation["produces"]);
    out.texts(7, &operation["consumes"]);
    out.each(8, &operation["parameters"], parameter);
    out.nested(9, |out| out.named(1, &operation["responses"], response));
    out.extensions(13, operation);
}

fn response(out: &mut Message, response: &Value) {
    out.nested(1, |out| {
        out.text(1, &response["description"]);
        out.nested(2, |out| out.object(1, &response["schema"], schema));
    });
}

fn parameter(out: &mut Message, parameter: &Value) {
    let place = &parameter["in"];
    out.nested(1, |out| {
        if place == "body" {
            return out.nested(1, |out| {
                out.text(2, &parameter["name"]);
                out.text(3, place);
                out.integer(4, &parameter["required"]);
                out.object(5, &parameter["schema"], schema);
            });
        }
        let (member, type_number) = if place == "path" { (4, 5) } else { (3, 6) };
        out.nested(2, |out| {
            out.nested(member, |out| {
                out.integer(1, &parameter["required"]);
                out.text(2, place);
                out.text(4, &parameter["name"]);
                out.text(type_number, &parameter["type"]);
            });
        });
    });
}

fn schema(out: &mut Message, node: &Value) {
    for (keyword, value) in node.as_object().into_iter().flatten() {
        match keyword.as_str() {
            "$ref" => out.text(1, value),
            "format" => out.text(2, value),
            "title" => out.text(3, value),
            "description" => out.text(4, value),
            "multipleOf" => out.double(6, value),
            "maximum" => out.double(7, value),
            "exclusiveMaximum" => out.integer(8, value),
            "minimum" => out.double(9, value),
            "exclusiveMinimum" => out.integer(10, value),
            "maxLength" => out.integer(11, value),
            "minLength" => out.integer(12, value),
            "pattern" => out.text(13, value),
            "maxItems" => out.integer(14, value),
            "minItems" => out.integer(15, value),
            "uniqueItems" => out.integer(16, value),
            "maxProperties" => out.integer(17, value),
            "minProperties" => out.integer(18, value),
            "required" => out.texts(19, value),
            "enum" => out.each(20, value, any),
            "additionalProperties" => out.nested(21, |out| {
                out.object(1, value, schema);
                out.integer(2, value);
            }),
            "type" => out.nested(22, |out| out.text(1, value)),
            "items" => out.nested(23, |out| out.object(1, value, schema)),
            "properties" => out.nested(25, |out| out.named(1, value, schema)),
            _ => {}
        }
    }
    out.extensions(31, node);
}

/// Free-form values travel as YAML.
fn any(out: &mut Message, value: &Value) {
    out.bytes(2, crate::codec::to_yaml(value).as_bytes());
}

/// A message being written. A method writes nothing for a value of another JSON type than its own.
#[derive(Default)]
struct Message(Vec<u8>);

type Encoder = fn(&mut Message, &Value);

impl Message {
    fn bytes(&mut self, number: u32, bytes: &[u8]) {
        encode_key(number, WireType::LengthDelimited, &mut self.0);
        encode_varint(bytes.len() as u64, &mut self.0);
        self.0.extend_from_slice(bytes);
    }

    fn text(&mut self, number: u32, value: &Value) {
        if let Some(text) = value.as_str() {
            self.bytes(number, text.as_bytes());
        }
    }

    fn texts(&mut self, number: u32, values: &Value) {
        for value in values.as_array().into_iter().flatten() {
            self.text(number, value);
        }
    }

    /// An integer or a boolean.
    fn integer(&mut self, number: u32, value: &Value) {
        if let Some(integer) = value.as_i64().or(value.as_bool().map(i64::from)) {
            encode_key(number, WireType::Varint, &mut self.0);
            encode_varint(integer.cast_unsigned(), &mut self.0);
        }
    }

    fn double(&mut self, number: u32, value: &Value) {
        if let Some(double) = value.as_f64() {
            encode_key(number, WireType::SixtyFourBit, &mut self.0);
            self.0.extend(double.to_le_bytes());
        }
    }

    fn nested(&mut self, number: u32, write: impl FnOnce(&mut Self)) {
        let mut inner = Self::default();
        write(&mut inner);
        self.bytes(number, &inner.0);
    }

    fn object(&mut self, number: u32, value: &Value, encode: Encoder) {
        if value.is_object() {
            self.nested(number, |out| encode(out, value));
        }
    }

    fn each(&mut self, number: u32, values: &Value, encode: Encoder) {
        for value in values.as_array().into_iter().flatten() {
            self.nested(number, |out| encode(out, value));
        }
    }

    /// A JSON object, as a list of names with values.
    fn named(&mut self, number: u32, entries: &Value, encode: Encoder) {
        for (name, value) in entries.as_object().into_iter().flatten() {
            self.entry(number, name, value, encode);
        }
    }

    fn extensions(&mut self, number: u32, node: &Value) {
        let entries = node.as_object().into_iter().flatten();
        for (name, value) in entries.filter(|(name, _)| name.starts_with("x-")) {
            self.entry(number, name, value, any);
        }
    }

    fn entry(&mut self, number: u32, name: &str, value: &Value, encode: Encoder) {
        self.nested(number, |out| {
            out.bytes(1, name.as_bytes());
            out.nested(2, |out| encode(out, value));
        });
    }
}
