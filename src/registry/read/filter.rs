//! Which objects a list or a watch selects.

use super::narrowing;
use super::shared::{Labels, Served};
use crate::meta::{ApiError, FieldSelector, LabelSelector};
use crate::registry::{Endpoint, ResourceType};
use crate::store::{Range, Stored};

const NAME: &str = "metadata.name";
const NAMESPACE: &str = "metadata.namespace";

#[derive(Clone, Debug, Default)]
pub(crate) struct Selectors {
    pub labels: LabelSelector,
    pub fields: FieldSelector,
}

#[derive(Clone)]
pub(crate) struct Filter {
    /// The narrowest range that holds every match.
    pub range: Range,
    selectors: Selectors,
    /// Whether a field outside the metadata is selected, which can only be read in the served version.
    reads_content: bool,
    /// The served `apiVersion`, if labels are selected and a webhook may change them on the way to it.
    relabelled_for: Option<String>,
}

impl Filter {
    pub(crate) fn new(
        endpoint: &Endpoint,
        namespace: Option<&str>,
        selectors: Selectors,
    ) -> Result<Self, ApiError> {
        let mut reads_content = false;
        for field in selectors
            .fields
            .fields()
            .filter(|field| ![NAME, NAMESPACE].contains(field))
        {
            if !endpoint.strategy.is_selectable(field) {
                return Err(ApiError::BadRequest(format!(
                    "field label not supported: {field}"
                )));
            }
            reads_content = true;
        }
        let namespace = if endpoint.namespaced {
            namespace.or(selectors.fields.required(NAMESPACE))
        } else {
            Some("")
        };
        let range = Range {
            name: selectors.fields.required(NAME).map(Into::into),
            clauses: narrowing::clauses(endpoint, &selectors).into(),
            ..Range::within(&endpoint.storage().resource, namespace)
        };
        let may_be_relabelled =
            !selectors.labels.is_empty() && endpoint.conversion_hook().is_some();
        Ok(Self {
            relabelled_for: may_be_relabelled.then(|| endpoint.api_version.clone()),
            range,
            selectors,
            reads_content,
        })
    }

    pub(crate) fn selects_all(&self) -> bool {
        self.selectors.labels.is_empty() && self.selectors.fields.is_empty()
    }

    /// What it costs to check and convert an object: its size if it has to be parsed, for `load::spend`.
    pub(crate) fn cost(&self, served: &ResourceType, stored: &Stored) -> usize {
        if self.parses() || stored.form != served.form {
            stored.document.bytes().len()
        } else {
            0
        }
    }

    /// Whether it looks at more than an object's key.
    pub(super) fn parses(&self) -> bool {
        self.reads_content || !self.selectors.labels.is_empty()
    }

    fn may_be_relabelled(&self, stored: &Stored) -> bool {
        let served = self.relabelled_for.as_deref();
        served.is_some_and(|served| served != stored.document.api_version())
    }

    /// Whether an object that passed the first check can still fail the second.
    pub(super) fn is_undecided(&self, stored: &Stored) -> bool {
        self.reads_content || self.may_be_relabelled(stored)
    }

    /// The first check, which needs no conversion. `parsed` is for the labels of this stored object.
    pub(super) fn may_match(&self, stored: &Stored, parsed: &Labels) -> Result<bool, ApiError> {
        let Selectors { labels, fields } = &self.selectors;
        let key = &stored.key;
        let by_key = |field: &str| match field {
            NAME => Some(&*key.name),
            NAMESPACE => Some(&*key.namespace),
            _ => None,
        };
        let namespace = self.range.namespace.as_ref();
        Ok(
            namespace.is_none_or(|namespace| *namespace == key.namespace)
                && fields.matches(by_key)
                && (labels.is_empty()
                    || self.may_be_relabelled(stored)
                    || labels.matches(parsed.of(&stored.document)?)),
        )
    }

    /// The object, if there is one and it passes the first check.
    pub(super) fn candidate<'a>(
        &self,
        stored: Option<&'a Stored>,
        parsed: &Labels,
    ) -> Result<Option<&'a Stored>, ApiError> {
        match stored {
            Some(stored) if self.may_match(stored, parsed)? => Ok(Some(stored)),
            _ => Ok(None),
        }
    }

    /// The second check, on the served form of an object that passed the first.
    pub(super) fn matches(
        &self,
        version: &ResourceType,
        stored: &Stored,
        served: &Served,
    ) -> Result<bool, ApiError> {
        let Selectors { labels, fields } = &self.selectors;
        if self.may_be_relabelled(stored) && !labels.matches(served.labels.of(&served.document)?) {
            return Ok(false);
        }
        if !self.reads_content {
            return Ok(true);
        }
        let mut known = served.fields.lock();
        let content = || {
            fields
                .fields()
                .filter(|field| ![NAME, NAMESPACE].contains(field))
        };
        if content().any(|field| !known.contains_key(field)) {
            let object = served.document.to_value()?;
            let value_of = |field| version.strategy.selected_value(&object, field);
            known.extend(content().map(|field| (field.to_owned(), value_of(field))));
        }
        Ok(fields.matches(|field| known.get(field).map(String::as_str)))
    }
}
