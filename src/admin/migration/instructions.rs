//! What a migration is told to do beside converting: how to edit objects, and which.

use serde_json::Value;

use super::{
    NAMESPACE_ANNOTATION, PATCH_ANNOTATION, SELECTOR_ANNOTATION, SET_ANNOTATION, UNDO_ANNOTATION,
    WHERE_ANNOTATION,
};
use crate::meta::{GroupResource, LabelSelector};
use crate::registry::Endpoint;
use crate::schema::conversion::Predicate;
use crate::store::{Range, Stored};

/// They never change, or an object that has had its turn could have had other ones.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Instructions {
    pub patch: Option<String>,
    pub set: Option<String>,
    condition: Option<String>,
    selector: Option<String>,
    pub namespace: Option<String>,
    pub undo: Option<String>,
}

/// Which objects of its range a migration rewrites. It leaves the others exactly as they are.
pub(super) struct Scope {
    labels: LabelSelector,
    condition: Option<Predicate>,
}

impl Instructions {
    pub(super) fn read(migration: &Value) -> Self {
        let annotations = &migration["metadata"]["annotations"];
        let read = |name: &str| annotations[name].as_str().map(str::to_owned);
        Self {
            patch: read(PATCH_ANNOTATION),
            set: read(SET_ANNOTATION),
            condition: read(WHERE_ANNOTATION),
            selector: read(SELECTOR_ANNOTATION),
            namespace: read(NAMESPACE_ANNOTATION),
            undo: read(UNDO_ANNOTATION),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn has_patch(&self) -> bool {
        self.patch.is_some() || self.set.is_some()
    }

    /// Whether objects may be left out.
    pub(super) fn is_partial(&self) -> bool {
        self.condition.is_some() || self.selector.is_some() || self.namespace.is_some()
    }

    /// For an undo, whose objects the trash names, whether or not they still match.
    pub(super) fn forget_scope(&mut self) {
        self.condition = None;
        self.selector = None;
    }

    pub(super) fn range(&self, resource: &GroupResource) -> Range {
        Range::within(resource, self.namespace.as_deref())
    }

    pub(super) fn scope(&self, storage: &Endpoint) -> Result<Scope, String> {
        match self.namespace.as_deref() {
            Some("") => return Err("the namespace is empty".to_owned()),
            Some(_) if !storage.namespaced => {
                return Err(format!("{} has no namespaces", storage.resource));
            }
            _ => {}
        }
        let labels = LabelSelector::parse(self.selector.as_deref().unwrap_or_default());
        let compile = |text: &String| Predicate::compile(text, &storage.schema);
        let condition = self.condition.as_ref().map(compile).transpose();
        Ok(Scope {
            labels: labels.map_err(|why| format!("the label selector is refused: {why}"))?,
            condition: condition.map_err(|why| format!("--where is refused: {why}"))?,
        })
    }
}

impl Scope {
    /// The first check, which needs no conversion. An object that cannot be read is kept, to fail by name.
    pub(super) fn may_include(&self, stored: &Stored) -> bool {
        let metadata = || stored.document.metadata().ok();
        self.labels.is_empty() || metadata().is_none_or(|own| self.labels.matches(&own.labels))
    }

    /// The second check, in the storage version.
    pub(super) fn includes(&self, object: &Value) -> Result<bool, String> {
        let holds = self
            .condition
            .as_ref()
            .map(|condition| condition.holds(object));
        holds
            .unwrap_or(Ok(true))
            .map_err(|why| format!("--where failed: {why}"))
    }
}
