//! A document as a row of the database holds it: with a checksum, and compressed if it is small.
//!
//! | Bytes | Content |
//! |---|---|
//! | 1 | `PLAIN` or `COMPRESSED` |
//! | 4 | The CRC-32 of the JSON, little-endian |
//! | the rest | The JSON; or its length in two bytes, little-endian, and an LZ4 block that uses `DICTIONARY` |
//!
//! A body is whole in itself, so a statement may copy it from one table to another.

use lz4_flex::block;

use super::{Document, StoreError};

const PLAIN: u8 = 1;
const COMPRESSED: u8 = 2;

/// Up to this length a document is compressed, and is fetched along with its neighbours. A larger one is
/// left plain, so that the one writer spends no long time on it, and is fetched on its own.
pub(super) const SMALL_BYTES: usize = 16 << 10;

/// Text that most objects hold once, and that is much of a small one. It is part of the format: never change it.
const DICTIONARY: &[u8] = concat!(
    r#""finalizers":["ownerReferences":[{"apiVersion":"v1","blockOwnerDeletion":true,"controller":true,"#,
    r#""kind":"app.kubernetes.io/name":"status":{"conditions":[{"lastTransitionTime":"message":"#,
    r#""observedGeneration":1,"reason":"status":"True","type":"Ready"}]},"subresource":"status","#,
    r#""f:status":{".":{},"f:conditions":{"f:name":{},"f:annotations":{"#,
    r#"{"apiVersion":"","kind":"","metadata":{"resourceVersion":"","annotations":{"","#,
    r#""creationTimestamp":"20","generation":1,"labels":{""},"managedFields":[{"apiVersion":"","#,
    r#""fieldsType":"FieldsV1","fieldsV1":{"f:metadata":{"f:labels":{".":{},"f:"f:spec":{".":{},"f:{}}},"#,
    r#""manager":"kubectl-","operation":"Update","time":"20"}],"name":"","namespace":"default","uid":""},"#,
    r#""spec":{""#,
)
.as_bytes();

impl Document {
    /// The value of a `body` column.
    pub(super) fn to_body(&self) -> Vec<u8> {
        let json = &self.0[..];
        let checksum = crc32fast::hash(json).to_le_bytes();
        if json.len() <= SMALL_BYTES {
            let length = (json.len() as u16).to_le_bytes();
            let block = block::compress_with_dict(json, DICTIONARY);
            if length.len() + block.len() < json.len() {
                return [&[COMPRESSED][..], &checksum, &length, &block].concat();
            }
        }
        [&[PLAIN][..], &checksum, json].concat()
    }

    /// Reads and verifies the value of a `body` column. `subject` names the object if it is damaged.
    pub(super) fn from_body(
        body: &[u8],
        subject: impl std::fmt::Display,
    ) -> Result<Self, StoreError> {
        let damaged = || StoreError::Damaged(format!("{subject} does not match its checksum"));
        let json = verified_json(body).ok_or_else(damaged)?;
        Ok(Self(json.into()))
    }
}

fn verified_json(body: &[u8]) -> Option<Vec<u8>> {
    let (layout, rest) = body.split_first()?;
    let (checksum, rest) = rest.split_first_chunk()?;
    let json = match *layout {
        PLAIN => rest.to_vec(),
        COMPRESSED => {
            let (length, block) = rest.split_first_chunk()?;
            let length = usize::from(u16::from_le_bytes(*length));
            let json = block::decompress_with_dict(block, length, DICTIONARY).ok();
            json.filter(|json| json.len() == length)?
        }
        _ => return None,
    };
    (crc32fast::hash(&json) == u32::from_le_bytes(*checksum)).then_some(json)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_damaged_body_never_gives_another_document() {
        for (repeats, layout) in [(40, COMPRESSED), (SMALL_BYTES / 4, PLAIN)] {
            let object =
                json!({"metadata": {"resourceVersion": "7"}, "spec": "text".repeat(repeats)});
            let document = Document::encode(&object);
            let body = document.to_body();
            assert_eq!(body[0], layout);
            assert_eq!(Document::from_body(&body, "it").unwrap(), document);
            for at in 0..body.len().min(200) {
                assert!(
                    Document::from_body(&body[..at], "it").is_err(),
                    "cut at {at}"
                );
                for bit in 0..8 {
                    let mut damaged = body.clone();
                    damaged[at] ^= 1 << bit;
                    // Another offset in the block may name the same text.
                    let read = Document::from_body(&damaged, "it").ok();
                    assert!(read.is_none_or(|read| read == document), "byte {at}");
                }
            }
        }
    }
}
