//! Terms: short digests of labels and fields, by which lists find objects and events find watchers.
//!
//! A term is the digest of a type and a label's key or a field's path, followed by the digest of those and the
//! value. Digests can collide, so terms only say which objects *may* be selected. Whoever reads by them
//! applies the real selector afterwards.
//!
//! The digests are stored, so how they are made is part of the database's format.

use std::collections::BTreeSet;

use crate::meta::{GroupResource, digest};
use crate::store::Document;

const KEY_LENGTH: usize = 5;
pub(in crate::store) const TERM_LENGTH: usize = 11;
/// An object with more labels than this has one term for them all, which every label selector looks for.
const MOST_LABELS: usize = 64;
/// A selector that lists more values than this looks for the label's key instead.
const MOST_VALUES: usize = 128;

/// What a term is about.
#[derive(Clone, Copy)]
enum Subject<'a> {
    Label(&'a str),
    Field(&'a str),
    TooManyLabels,
}

impl Subject<'_> {
    /// A whole term; or without a value, the start that all terms of the subject share.
    fn term(self, resource: &GroupResource, value: Option<&str>) -> String {
        let (sort, name) = match self {
            Self::Label(key) => ("label", key),
            Self::Field(path) => ("field", path),
            Self::TooManyLabels => ("labels", ""),
        };
        let mut text = [resource.as_str(), sort, name, ""].join(" ");
        let mut term = String::with_capacity(TERM_LENGTH);
        push_digest(&mut term, &text, KEY_LENGTH);
        if let Some(value) = value {
            text.push_str(value);
            push_digest(&mut term, &text, TERM_LENGTH - KEY_LENGTH);
        }
        term
    }
}

/// In one case only, because SQLite's LIKE ignores case.
fn push_digest(term: &mut String, text: &str, length: usize) {
    const DIGITS: &[u8; 32] = b"0123456789abcdefghijklmnopqrstuv";
    let bits = digest(text.as_bytes());
    term.extend((0..length).map(|at| char::from(DIGITS[(bits >> (5 * at) & 31) as usize])));
}

/// The terms of one object, sorted and joined, as the column `objects.terms` holds them.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Terms(String);

impl Terms {
    /// Those of a document's labels, and one for each of some fields. A field without a value counts as empty.
    pub(in crate::store) fn of<'a>(
        resource: &GroupResource,
        document: &Document,
        paths: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let labels = document.labels().ok();
        let mut terms = match labels.filter(|labels| labels.len() <= MOST_LABELS) {
            Some(labels) => labels
                .iter()
                .map(|(key, value)| Subject::Label(key).term(resource, Some(value)))
                .collect(),
            None => vec![Subject::TooManyLabels.term(resource, Some(""))],
        };
        for path in paths {
            terms.push(Subject::Field(path).term(resource, Some(&document.scalar_at(path))));
        }
        terms.sort_unstable();
        terms.dedup();
        Self(terms.concat())
    }

    pub(in crate::store) fn from_column(text: &str) -> Self {
        Self(text.to_owned())
    }

    pub(in crate::store) fn as_str(&self) -> &str {
        &self.0
    }

    pub(in crate::store) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(in crate::store) fn iter(&self) -> impl Iterator<Item = &str> {
        let starts = (0..self.0.len()).step_by(TERM_LENGTH);
        starts.filter_map(|start| self.0.get(start..start + TERM_LENGTH))
    }

    /// Every pattern that one of the terms matches.
    pub(in crate::store) fn patterns(&self) -> impl Iterator<Item = &str> {
        let both = |term| [Some(term), str::get(term, ..KEY_LENGTH)];
        self.iter().flat_map(both).flatten()
    }

    pub(in crate::store) fn without<'a>(
        &'a self,
        other: &'a Self,
    ) -> impl Iterator<Item = &'a str> {
        self.iter()
            .filter(|term| !other.iter().any(|theirs| theirs == *term))
    }

    pub(in crate::store) fn union(&self, other: &Self) -> Self {
        let terms: BTreeSet<_> = self.iter().chain(other.iter()).collect();
        Self(terms.into_iter().collect())
    }
}

/// Something that holds for every selected object: it has a term that starts with one of some patterns.
#[derive(Clone, Debug)]
pub(crate) struct Clause {
    /// Each is a whole term, or the start that stands for a key with any value.
    pub(in crate::store) patterns: Vec<String>,
    /// The fields whose terms it looks for.
    pub(in crate::store) paths: Vec<String>,
}

impl Clause {
    /// The object has a label, and if any values are given, one of those.
    pub(crate) fn label(resource: &GroupResource, key: &str, values: &[&str]) -> Self {
        let pattern = |value| Subject::Label(key).term(resource, value);
        let mut patterns = match values.len() {
            1..=MOST_VALUES => values.iter().copied().map(Some).map(pattern).collect(),
            _ => vec![pattern(None)],
        };
        patterns.push(Subject::TooManyLabels.term(resource, Some("")));
        Self {
            patterns,
            paths: Vec::new(),
        }
    }

    /// The object, as it is stored, has one of these values at its path.
    pub(crate) fn fields(resource: &GroupResource, alternatives: &[(&str, &str)]) -> Self {
        let pattern =
            |(path, value): &(&str, &str)| Subject::Field(path).term(resource, Some(value));
        let paths: BTreeSet<_> = alternatives.iter().map(|(path, _)| *path).collect();
        Self {
            patterns: alternatives.iter().map(pattern).collect(),
            paths: paths.into_iter().map(str::to_owned).collect(),
        }
    }

    /// Holds where either does.
    pub(crate) fn or(mut self, other: &Self) -> Self {
        self.patterns.extend_from_slice(&other.patterns);
        self.paths.extend_from_slice(&other.paths);
        self
    }

    pub(in crate::store) fn admits(&self, terms: &Terms) -> bool {
        let is_wanted = |term: &str| self.patterns.iter().any(|start| term.starts_with(start));
        terms.iter().any(is_wanted)
    }
}

/// Whether a path is only names joined by dots, which the store can follow without a schema.
pub(crate) fn is_indexable_path(path: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    let is_name = |name: &str| !name.is_empty() && name.bytes().all(is_plain);
    path.len() <= 256 && path.split('.').all(is_name)
}
