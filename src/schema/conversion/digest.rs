//! Short digests of values, which notice an edit. They are stored in objects, so they must never change.
//!
//! They are FNV-1a, and protect against nobody: a client that can forge one can write the annotation itself.

use serde_json::Value;

#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub(super) struct Digest(u64);

impl Default for Digest {
    fn default() -> Self {
        Self(0xcbf2_9ce4_8422_2325)
    }
}

impl Digest {
    pub(super) fn of(value: &Value) -> Self {
        Self::default().with_value(Some(value))
    }

    fn with_bytes(self, bytes: &[u8]) -> Self {
        let mix = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
        Self(bytes.iter().fold(self.0, mix))
    }

    /// No UTF-8 has the byte that ends a text.
    pub(super) fn with_text(self, text: &str) -> Self {
        self.with_bytes(text.as_bytes()).with_bytes(&[0xff])
    }

    pub(super) fn with_digest(self, other: Self) -> Self {
        self.with_bytes(&other.0.to_be_bytes())
    }

    pub(super) fn with_value(self, value: Option<&Value>) -> Self {
        match value {
            None => self.with_bytes(b"-"),
            Some(Value::Null) => self.with_bytes(b"n"),
            Some(Value::Bool(flag)) => self.with_bytes(if *flag { b"t" } else { b"f" }),
            Some(Value::Number(number)) => {
                let float = || number.as_f64().unwrap_or_default().to_be_bytes();
                let bytes = number.as_i64().map_or_else(float, i64::to_be_bytes);
                self.with_bytes(b"#").with_bytes(&bytes)
            }
            Some(Value::String(text)) => self.with_bytes(b"\"").with_text(text),
            Some(Value::Array(items)) => (items.iter())
                .fold(self.with_bytes(b"["), |all, item| {
                    all.with_value(Some(item))
                })
                .with_bytes(b"]"),
            Some(Value::Object(fields)) => (fields.iter())
                .fold(self.with_bytes(b"{"), |all, (name, value)| {
                    all.with_text(name).with_value(Some(value))
                })
                .with_bytes(b"}"),
        }
    }

    pub(super) fn to_hex(self) -> String {
        format!("{:016x}", self.0)
    }

    pub(super) fn shortened(self) -> u32 {
        (self.0 >> 32) as u32 ^ self.0 as u32
    }
}
