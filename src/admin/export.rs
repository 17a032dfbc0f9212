//! Which objects an export holds.

use super::Caller;
use super::history::past::{self, Reach};
use crate::meta::{ApiError, GroupResource, LabelSelector};
use crate::store::{Cursor, Document, Range, StoreError};

/// As the flags of `crdlite export` and the query of its route spell it. Nothing given means everything, now.
pub(crate) struct Selection {
    pub at: Option<String>,
    pub namespace: Option<String>,
    pub resources: Vec<String>,
    pub labels: String,
}

/// A selection that has been checked against one database.
pub(crate) struct Export {
    /// One for each type, in order.
    pub cursors: Vec<Cursor>,
    pub labels: LabelSelector,
    /// Present for a past state.
    pub reach: Option<Reach>,
}

impl Selection {
    /// Of the types that have objects, those that are asked for. `resolve` knows the served types' other names.
    pub(crate) fn types_among(
        &self,
        mut stored: Vec<GroupResource>,
        resolve: impl Fn(&str) -> Result<GroupResource, ApiError>,
    ) -> Result<Vec<GroupResource>, ApiError> {
        let mut wanted = Vec::new();
        for spelling in &self.resources {
            // A type whose CRD has been deleted is no longer served, and may be just what is looked for.
            let spelling = spelling.to_ascii_lowercase();
            let is_named =
                |found: &&GroupResource| found.as_str() == spelling || found.plural() == spelling;
            let named: Vec<_> = stored.iter().filter(is_named).cloned().collect();
            match resolve(&spelling) {
                Ok(served) => wanted.push(served),
                Err(_) if named.len() == 1 => wanted.extend(named),
                Err(_)
                    if let Some(exact) = named.iter().find(|found| found.as_str() == spelling) =>
                {
                    wanted.push(exact.clone());
                }
                Err(unknown) => return Err(unknown),
            }
        }
        stored.retain(|resource| self.resources.is_empty() || wanted.contains(resource));
        Ok(stored)
    }
}

/// The answer of `resolve` where no server is there to ask.
#[cfg(feature = "cli")]
pub(crate) fn unknown_without_server(spelling: &str) -> Result<GroupResource, ApiError> {
    let message = format!(
        "{spelling:?} names no one type with stored objects; with --database, write PLURAL.GROUP, as in widgets.example.com"
    );
    Err(ApiError::BadRequest(message))
}

pub(crate) fn has_labels(document: &Document, labels: &LabelSelector) -> Result<bool, StoreError> {
    Ok(labels.is_empty() || labels.matches(&document.metadata()?.labels))
}

impl Caller {
    /// The caller must be an administrator.
    pub(crate) async fn export(&self, selection: &Selection) -> Result<Export, ApiError> {
        let store = &self.registry.store;
        let labels = LabelSelector::parse(&selection.labels)?;
        let namespace = selection.namespace.as_deref();
        if namespace.is_some_and(|name| name.contains('\0')) {
            return Err(ApiError::BadRequest("namespace is not a name".to_owned()));
        }
        let mut revision = store.sync().await?;
        let mut reach = None;
        if let Some(text) = &selection.at {
            let time = past::parse_time(text, self.registry.clock.wall_time())?;
            let state = store.state_at(time).await?;
            revision = past::revision_of(&state, time)?;
            reach = Some(state.start.into());
        }
        let resolve = |spelling: &str| Ok(self.resolve_type(spelling)?.resource);
        let types = selection.types_among(store.types_at(revision).await?, resolve)?;
        let cursor = |resource| Cursor::new(Range::within(resource, namespace), revision);
        Ok(Export {
            cursors: types.iter().map(cursor).collect(),
            labels,
            reach,
        })
    }
}
