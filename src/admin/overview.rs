//! What the server holds, and what of it is terminating.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{Caller, Name};
use crate::meta::ApiError;
use crate::store::{Cursor, Range};

/// Some of a long list.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Page<T> {
    pub items: Vec<T>,
    /// Asks for the rest.
    #[serde(rename = "continue", default, skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Stuck {
    pub object: Name,
    /// Since the deletion was asked for.
    pub seconds: i64,
    pub finalizers: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grace_seconds_left: Option<i64>,
}

#[derive(Debug, Serialize)]
pub(crate) struct TypeCount {
    resource: String,
    kind: String,
    namespaced: bool,
    custom: bool,
    objects: i64,
    terminating: i64,
}

pub(super) fn bad_token() -> ApiError {
    ApiError::BadRequest("continue is not a token that this route gave".to_owned())
}

impl Caller {
    /// Everything that is terminating, oldest first. Hidden objects count against `limit`.
    pub(crate) async fn terminating(
        &self,
        namespace: Option<&str>,
        token: Option<&str>,
        limit: usize,
    ) -> Result<Page<Stuck>, ApiError> {
        let parse = |token| {
            let (since, uid) = str::split_once(token, '.').filter(|_| !token.contains('\0'))?;
            Some((since.parse().ok()?, uid))
        };
        let after = token
            .map_or(Some((i64::MIN, "")), parse)
            .ok_or_else(bad_token)?;
        let found = self
            .registry
            .store
            .oldest_terminating(namespace, after, limit)
            .await?;
        let now = self.registry.clock.now().as_second();
        let last = found.last().filter(|_| found.len() == limit);
        let visible = found.iter().filter(|object| self.may_find(&object.key));
        let items = visible.map(|object| Stuck {
            object: Name::from(&object.key),
            seconds: self.seconds_since(object.since),
            finalizers: object.finalizers().into_iter().map(str::to_owned).collect(),
            grace_seconds_left: (object.grace > 0)
                .then(|| object.deadline().saturating_sub(now).clamp(0, object.grace)),
        });
        Ok(Page {
            items: items.collect(),
            next: last.map(|last| format!("{}.{}", last.since, last.uid)),
        })
    }

    /// The names of a type's objects, in every namespace.
    pub(crate) async fn objects(
        &self,
        spelling: &str,
        token: Option<&str>,
        limit: usize,
    ) -> Result<Page<Name>, ApiError> {
        let (store, resource) = (&self.registry.store, self.resolve_type(spelling)?.resource);
        self.require("list", &resource.key("", ""))?;
        let mut cursor = Cursor::new(Range::all(&resource), store.revision());
        if let Some(token) = token {
            let (namespace, name) = token
                .split_once('/')
                .filter(|_| !token.contains('\0'))
                .ok_or_else(bad_token)?;
            cursor.pass(&resource.key(namespace, name));
        }
        let items = store
            .page(&mut cursor, limit)
            .await?
            .iter()
            .map(|stored| Name::from(&stored.key))
            .collect();
        let token = format!("{}/{}", cursor.after.0, cursor.after.1);
        let next = store.page(&mut cursor, 1).await?.first().map(|_| token);
        Ok(Page { items, next })
    }

    /// The types that the caller may list in every namespace.
    pub(crate) async fn type_counts(&self) -> Result<Vec<TypeCount>, ApiError> {
        let store = &self.registry.store;
        let objects: HashMap<_, _> = store.counts(None).await?.into_iter().collect();
        let summary = store.terminating_summary().await?;
        let mut types = self.types();
        types.retain(|known| self.may("list", &known.resource.key("", "")));
        types.sort_by(|a, b| (!a.is_custom, &a.resource).cmp(&(!b.is_custom, &b.resource)));
        let count = |known: super::names::Type| TypeCount {
            objects: objects.get(&known.resource).copied().unwrap_or(0),
            terminating: summary
                .iter()
                .find(|row| row.0 == known.resource)
                .map_or(0, |row| row.1),
            resource: known.resource.to_string(),
            kind: known.kind,
            namespaced: known.namespaced,
            custom: known.is_custom,
        };
        Ok(types.into_iter().map(count).collect())
    }
}
