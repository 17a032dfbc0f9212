//! Objects as the bytes that are stored and served.
//!
//! Invariant: a document is one line of JSON that opens with
//! `{"apiVersion":"…","kind":"…","metadata":{"resourceVersion":"…"`. The writer can therefore fill in the
//! revision, and readers find the metadata, without parsing the rest.

use std::borrow::Cow;
use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Revision, StoreError};
use crate::lifecycle::{PROTECT, Propagation, Protection, awaited_dependents};
use crate::meta::{Metadata, Object, ObjectKey, OwnerReference, Uid};

const API_VERSION: &[u8] = br#"{"apiVersion":""#;
const METADATA: &[u8] = br#","metadata":"#;
const REVISION: &[u8] = br#"{"resourceVersion":""#;

/// Identifies the schema and version that a document was written under. A reader with the same fingerprint
/// serves the bytes as they are. Fields that hold one are named after its column in the log, `form`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SchemaFingerprint(pub(super) i64);

impl SchemaFingerprint {
    /// The parts are stored as a digest, so a change to them makes every stored object look outdated.
    pub(crate) fn of(parts: &[&str]) -> Self {
        Self(crate::meta::digest(parts.join(" ").as_bytes()))
    }
}

/// One version of one object.
#[derive(Clone, Debug)]
pub(crate) struct Stored {
    pub key: ObjectKey,
    pub revision: Revision,
    pub form: SchemaFingerprint,
    pub document: Document,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Document(pub(super) Bytes);

impl Document {
    /// Encodes an object that is served but not stored. Without a revision it has no `resourceVersion`.
    pub(crate) fn encode(object: &Value) -> Self {
        match object.meta_str("resourceVersion").parse() {
            Ok(revision) => Encoded::new(object).at(revision),
            Err(_) => Self(object.to_string().into()),
        }
    }

    pub(crate) fn bytes(&self) -> &Bytes {
        &self.0
    }

    pub(crate) fn to_value(&self) -> Result<Value, StoreError> {
        self.parse()
    }

    pub(crate) fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, StoreError> {
        serde_json::from_slice(&self.0).map_err(damaged)
    }

    pub(crate) fn metadata(&self) -> Result<Metadata, StoreError> {
        self.parse_metadata()
    }

    /// Whether it is annotated to refuse every DELETE, and is not terminating. Few documents need parsing for it.
    pub(crate) fn is_protected(&self) -> bool {
        self.as_str().is_ok_and(|text| text.contains(PROTECT))
            && self
                .parse_metadata()
                .is_ok_and(|own| Protection::is_always(&own))
    }

    pub(crate) fn raw_metadata(&self) -> Result<&RawValue, StoreError> {
        self.parse_metadata()
    }

    /// Parses nothing that comes after them.
    pub(crate) fn labels(&self) -> Result<BTreeMap<String, String>, StoreError> {
        let Some(json) = member(&self.0[self.metadata_offset()?..], "labels") else {
            return Ok(BTreeMap::new());
        };
        let labels = Option::deserialize(&mut serde_json::Deserializer::from_slice(json));
        Ok(labels.map_err(damaged)?.unwrap_or_default())
    }

    /// The text of the string, number or boolean at a path of plain names. Anything else gives the empty text.
    pub(super) fn scalar_at(&self, path: &str) -> Cow<'_, str> {
        let found = path.split('.').try_fold(&self.0[..], member);
        match found.and_then(split_value) {
            Some((json @ [b'"', ..], _)) => {
                Cow::Owned(serde_json::from_slice(json).unwrap_or_default())
            }
            Some(([b'{' | b'[' | b'n', ..], _)) | None => Cow::default(),
            Some((json, _)) => String::from_utf8_lossy(json),
        }
    }

    fn parse_metadata<'a, T: Deserialize<'a>>(&'a self) -> Result<T, StoreError> {
        let rest = &self.0[self.metadata_offset()?..];
        T::deserialize(&mut serde_json::Deserializer::from_slice(rest)).map_err(damaged)
    }

    /// A quote inside the strings before it is escaped, so the first match is the real one.
    fn metadata_offset(&self) -> Result<usize, StoreError> {
        let found = self
            .0
            .windows(METADATA.len())
            .position(|window| window == METADATA);
        found
            .map(|at| at + METADATA.len())
            .ok_or_else(|| damaged("it has no metadata"))
    }

    pub(crate) fn api_version(&self) -> &str {
        let rest = self.0.strip_prefix(API_VERSION).unwrap_or_default();
        let text = rest.split(|byte| *byte == b'"').next().unwrap_or_default();
        str::from_utf8(text).unwrap_or_default()
    }

    /// The JSON without its `apiVersion` and `kind`.
    pub(crate) fn untyped(&self) -> Result<Bytes, StoreError> {
        let members = &self.0[self.metadata_offset()? - METADATA.len() + 1..];
        Ok([b"{", members].concat().into())
    }

    /// The same state under another revision, as a DELETED event shows it.
    pub(crate) fn at(&self, revision: Revision) -> Result<Self, StoreError> {
        let (head, tail) = self.around_revision()?;
        Ok(splice(head, revision, tail))
    }

    /// The JSON before and after the digits of the revision.
    fn around_revision(&self) -> Result<(&[u8], &[u8]), StoreError> {
        let (head, rest) = self
            .0
            .split_at_checked(self.metadata_offset()? + REVISION.len())
            .ok_or_else(|| damaged("it has no resourceVersion"))?;
        let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        Ok((head, &rest[digits..]))
    }

    /// As the dry run of a create shows it.
    pub(crate) fn without_revision(&self) -> Result<Self, StoreError> {
        let mut object = self.to_value()?;
        object.set_meta("resourceVersion", Value::Null);
        Ok(Self::encode(&object))
    }

    pub(super) fn as_str(&self) -> Result<&str, StoreError> {
        str::from_utf8(&self.0).map_err(damaged)
    }
}

/// Given compact JSON that starts with an object, the JSON from the value of one of its members on.
fn member<'a>(json: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let mut rest = json.strip_prefix(b"{")?;
    loop {
        let (key, after_key) = split_value(rest)?;
        let value = after_key.strip_prefix(b":")?;
        if key.get(1..key.len() - 1) == Some(name.as_bytes()) {
            return Some(value);
        }
        rest = split_value(value)?.1.strip_prefix(b",")?;
    }
}

/// The first value of some JSON, and the rest.
fn split_value(json: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut values = serde_json::Deserializer::from_slice(json).into_iter::<IgnoredAny>();
    values.next()?.ok()?;
    json.split_at_checked(values.byte_offset())
}

fn damaged(cause: impl std::fmt::Display) -> StoreError {
    StoreError::Damaged(format!("a stored object cannot be read: {cause}"))
}

fn splice(head: &[u8], revision: Revision, tail: &[u8]) -> Document {
    Document(
        [head, revision.to_string().as_bytes(), tail]
            .concat()
            .into(),
    )
}

/// A document with a gap where its revision goes.
#[derive(Clone, Debug)]
struct Encoded {
    bytes: Vec<u8>,
    gap: usize,
}

impl Encoded {
    fn new(object: &Value) -> Self {
        let mut bytes = Vec::with_capacity(2048);
        bytes.extend(br#"{"apiVersion":"#);
        write_json(
            &mut bytes,
            object["apiVersion"].as_str().unwrap_or_default(),
        );
        bytes.extend(br#","kind":"#);
        write_json(&mut bytes, object["kind"].as_str().unwrap_or_default());
        bytes.extend(METADATA);
        bytes.extend(REVISION);
        let gap = bytes.len();
        bytes.push(b'"');
        write_members(&mut bytes, &object["metadata"], &["resourceVersion"]);
        write_members(&mut bytes, object, &["apiVersion", "kind", "metadata"]);
        Self { bytes, gap }
    }

    fn at(&self, revision: Revision) -> Document {
        let (head, tail) = self.bytes.split_at(self.gap);
        splice(head, revision, tail)
    }
}

/// Writes the members of an open object but for those already `written`, and closes it.
fn write_members(bytes: &mut Vec<u8>, object: &Value, written: &[&str]) {
    for (name, value) in object.as_object().into_iter().flatten() {
        if !written.contains(&name.as_str()) {
            bytes.push(b',');
            write_json(bytes, name);
            bytes.push(b':');
            write_json(bytes, value);
        }
    }
    bytes.push(b'}');
}

fn write_json(bytes: &mut Vec<u8>, value: &(impl serde::Serialize + ?Sized)) {
    // Neither a vector nor a JSON value can fail here.
    let _ = serde_json::to_writer(bytes, value);
}

/// An object on its way into the store, with what the indexes need to know of it.
#[derive(Clone, Debug)]
pub(crate) struct Draft {
    encoded: Encoded,
    pub(super) form: SchemaFingerprint,
    pub(super) uid: Uid,
    pub(super) owners: Vec<OwnerReference>,
    pub(super) termination: Option<Termination>,
    pub(super) is_protected: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Termination {
    pub finalizers: String,
    pub since: i64,
    pub grace: i64,
    pub awaits: Option<Propagation>,
}

impl Draft {
    pub(crate) fn new(object: &Value, form: SchemaFingerprint) -> Result<Self, StoreError> {
        let is_indexed = |field: &str| !object["metadata"][field].is_null();
        let metadata = if is_indexed("ownerReferences") || is_indexed("deletionTimestamp") {
            object.metadata().map_err(damaged)?
        } else {
            Metadata::default()
        };
        let grace = metadata.deletion_grace_period_seconds.unwrap_or(0);
        let termination = metadata.deletion_timestamp.map(|deadline| Termination {
            since: deadline.as_second().saturating_sub(grace),
            grace,
            finalizers: metadata.finalizers.join(" "),
            awaits: awaited_dependents(&metadata),
        });
        Ok(Self {
            encoded: Encoded::new(object),
            form,
            uid: object.meta_str("uid").into(),
            owners: metadata.owner_references,
            termination,
            is_protected: Protection::is_always(&object["metadata"]),
        })
    }

    /// A version that was not terminating, to be stored again as it was. `metadata` is its own.
    pub(crate) fn of_live(stored: &Stored, metadata: Metadata) -> Result<Self, StoreError> {
        let (head, tail) = stored.document.around_revision()?;
        Ok(Self {
            encoded: Encoded {
                bytes: [head, tail].concat(),
                gap: head.len(),
            },
            form: stored.form,
            uid: metadata.uid,
            owners: metadata.owner_references,
            termination: None,
            is_protected: stored.document.is_protected(),
        })
    }

    pub(crate) fn form(&self) -> SchemaFingerprint {
        self.form
    }

    pub(super) fn waits_in_foreground(&self) -> bool {
        let awaits = self
            .termination
            .as_ref()
            .and_then(|termination| termination.awaits);
        awaits == Some(Propagation::Foreground)
    }

    pub(crate) fn size(&self) -> usize {
        self.encoded.bytes.len()
    }

    /// The document that this draft is at a revision.
    pub(crate) fn at(&self, revision: Revision) -> Document {
        self.encoded.at(revision)
    }
}
