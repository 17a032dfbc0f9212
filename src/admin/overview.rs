//! What the server holds, and what of it is terminating.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::source::{Search, Source};
use super::{Name, blockers};
use crate::lifecycle::{Hold, MOST_OBJECTS};
use crate::meta::{ApiError, GroupResource, ObjectKey};
use crate::store::Terminating;

/// How many terminating objects are read at a time, once some have had to be passed over.
const SCAN_STEP: usize = 5000;

/// Some of a long list.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Page<T> {
    pub items: Vec<T>,
    /// Asks for the rest.
    #[serde(rename = "continue", default, skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

/// Which part of a list is wanted.
pub(crate) struct Wanted<'a> {
    pub namespace: Option<&'a str>,
    /// Text that each item must have in it, in lower case.
    pub text: String,
    pub token: Option<&'a str>,
    pub limit: usize,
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
    /// It has no hold of its own in its metadata, and waits for its dependents or its contents.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub waits_for_others: bool,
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

impl Stuck {
    fn of(source: &impl Source, object: &Terminating) -> Self {
        let left = object.deadline().saturating_sub(source.now().as_second());
        Self {
            object: Name::from(&object.key),
            seconds: source.seconds_since(object.since),
            finalizers: object.finalizers().into_iter().map(str::to_owned).collect(),
            grace_seconds_left: (object.grace > 0).then(|| left.clamp(0, object.grace)),
            waits_for_others: !object.holds().into_iter().any(Hold::is_own),
        }
    }
}

impl Wanted<'_> {
    /// By its type, its namespace, its name or a finalizer.
    fn matches(&self, object: &Terminating) -> bool {
        let key = &object.key;
        let texts = [key.resource.as_str(), &key.namespace, &key.name];
        let mut texts = texts.into_iter().chain(object.finalizers());
        texts.any(|text| text.to_lowercase().contains(&self.text))
    }

    /// The token of a list that is ordered by key.
    fn after_key(&self) -> Result<Option<ObjectKey>, ApiError> {
        let parse = |token: &str| {
            let (resource, rest) = token.split_once('/')?;
            let (namespace, name) = rest.split_once('/')?;
            Some(GroupResource::from(resource).key(namespace, name))
        };
        let token = self.token.map(|token| parse(token).ok_or_else(bad_token));
        token.transpose()
    }
}

impl<T> Page<T> {
    /// `found` has one more than `limit` if the list goes on.
    fn by_key<F>(
        found: &[F],
        limit: usize,
        key: impl Fn(&F) -> &ObjectKey,
        item: impl Fn(&F) -> T,
    ) -> Self {
        let shown = &found[..found.len().min(limit)];
        let last = shown.last().filter(|_| found.len() > limit).map(key);
        Self {
            items: shown.iter().map(item).collect(),
            next: last.map(|key| format!("{}/{}/{}", key.resource, key.namespace, key.name)),
        }
    }
}

/// Everything that is terminating, oldest first. A page is short only if very many objects had to be passed over.
pub(crate) async fn terminating(
    source: &mut impl Source,
    wanted: &Wanted<'_>,
) -> Result<Page<Stuck>, ApiError> {
    let parse = |token: &str| {
        let (since, uid) = token.split_once('.')?;
        Some((since.parse().ok()?, uid.to_owned()))
    };
    let start = Some((i64::MIN, String::new()));
    let mut after = wanted.token.map_or(start, parse).ok_or_else(bad_token)?;
    let mut items = Vec::new();
    let mut step = wanted.limit + 1;
    let mut scanned = 0;
    'scan: while scanned < MOST_OBJECTS {
        let found = source
            .oldest_terminating(wanted.namespace, (after.0, &after.1), step)
            .await?;
        for object in &found {
            if source.may_find(&object.key) && wanted.matches(object) {
                if items.len() == wanted.limit {
                    break 'scan;
                }
                items.push(Stuck::of(source, object));
            }
            after = (object.since, object.uid.to_string());
        }
        if found.len() < step {
            return Ok(Page { items, next: None });
        }
        scanned += step;
        step = SCAN_STEP;
    }
    let next = Some(format!("{}.{}", after.0, after.1));
    Ok(Page { items, next })
}

/// The objects that one waits for, however indirectly, and that have holds of their own.
pub(crate) async fn root_blockers(
    source: &mut impl Source,
    key: &ObjectKey,
    wanted: &Wanted<'_>,
) -> Result<Page<Stuck>, ApiError> {
    let after = wanted.after_key()?;
    let root = source.terminating_among(std::slice::from_ref(key)).await?;
    let mut found = Vec::new();
    if let Some(root) = root.into_iter().next() {
        (found, _) = blockers::all(source, root).await?;
    }
    found.retain(|object| {
        after.as_ref().is_none_or(|after| object.key > *after)
            && object.holds().into_iter().any(Hold::is_own)
            && source.may_read(&object.key)
            && wanted.matches(object)
    });
    found.sort_unstable_by(|a, b| a.key.cmp(&b.key));
    let item = |object: &Terminating| Stuck::of(source, object);
    Ok(Page::by_key(&found, wanted.limit, |o| &o.key, item))
}

/// The names of the objects of one type, or of all.
pub(crate) async fn objects(
    source: &mut impl Source,
    resource: Option<&GroupResource>,
    wanted: &Wanted<'_>,
) -> Result<Page<Name>, ApiError> {
    let after = wanted.after_key()?;
    let search = Search {
        resource,
        namespace: wanted.namespace,
        text: &wanted.text,
        after: after.as_ref(),
        limit: wanted.limit + 1,
    };
    let keys = source.search(&search).await?;
    let item = |key: &ObjectKey| Name::from(key);
    Ok(Page::by_key(&keys, wanted.limit, |key| key, item))
}

/// The types that the user may list, with the objects in the namespaces where that is so.
pub(crate) async fn type_counts(source: &mut impl Source) -> Result<Vec<TypeCount>, ApiError> {
    let counts = source.counts().await?;
    let counts: HashMap<_, _> = counts.iter().map(|each| (&each.resource, each)).collect();
    let mut types = source.types();
    types.sort_by(|a, b| (!a.is_custom, &a.resource).cmp(&(!b.is_custom, &b.resource)));
    let counted = types.into_iter().filter_map(|known| {
        let count = counts.get(&known.resource)?;
        Some(TypeCount {
            objects: count.objects,
            terminating: count.terminating,
            resource: known.resource.to_string(),
            kind: known.kind,
            namespaced: known.namespaced,
            custom: known.is_custom,
        })
    });
    Ok(counted.collect())
}
