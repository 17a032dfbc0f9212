//! Which objects a list or a watch selects.

use serde_json::Value;

use crate::meta::{ApiError, FieldSelector, LabelSelector};
use crate::registry::{Endpoint, ResourceType};
use crate::store::{Document, Range, Stored};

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
        let namespace = match endpoint.namespaced {
            true => namespace.or(selectors.fields.required(NAMESPACE)),
            false => Some(""),
        };
        let range = Range {
            name: selectors.fields.required(NAME).map(Into::into),
            ..Range::within(&endpoint.storage().resource, namespace)
        };
        Ok(Self {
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
        let is_parsed =
            self.reads_content || !self.selectors.labels.is_empty() || stored.form != served.form;
        if is_parsed && self.is_in_namespace(stored) {
            stored.document.bytes().len()
        } else {
            0
        }
    }

    fn is_in_namespace(&self, stored: &Stored) -> bool {
        let namespace = self.range.namespace.as_ref();
        namespace.is_none_or(|namespace| *namespace == stored.key.namespace)
    }

    /// The first check, which needs no conversion.
    pub(crate) fn may_match(&self, stored: &Stored) -> Result<bool, ApiError> {
        let (key, Selectors { labels, fields }) = (&stored.key, &self.selectors);
        let by_key = |field: &str| {
            if field == NAME {
                key.name.to_string()
            } else {
                key.namespace.to_string()
            }
        };
        Ok(self.is_in_namespace(stored)
            && (self.reads_content || fields.matches(by_key))
            && (labels.is_empty() || labels.matches(&stored.document.metadata()?.labels)))
    }

    /// The second check, on the served form of an object that passed the first.
    pub(crate) fn matches(
        &self,
        served: &ResourceType,
        document: &Document,
    ) -> Result<bool, ApiError> {
        if !self.reads_content {
            return Ok(true);
        }
        let object: Value = document.to_value()?;
        Ok(self
            .selectors
            .fields
            .matches(|field| match field.strip_prefix("metadata.") {
                Some(name @ ("name" | "namespace")) => object["metadata"][name]
                    .as_str()
                    .unwrap_or_default()
                    .to_owned(),
                _ => served.strategy.selected_value(&object, field),
            }))
    }
}
