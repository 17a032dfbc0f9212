//! This server's store, as the tools read it for one caller.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::Caller;
use super::names::Type;
use super::source::{Count, Search, Source};
use super::trash::Asked;
use super::why::{Fact, Obstacle};
use crate::lifecycle::{Contents, Graph, Hold, Identity, KnownKind, Links, MOST_OBJECTS, Node};
use crate::meta::{ApiError, GroupResource, ObjectKey};
use crate::registry::StoreGraph;
use crate::store::{Cursor, Range, Revision, Store, Terminating};

/// How far back an object's history is searched for the write that added a finalizer.
const MOST_VERSIONS: usize = 100;

/// It serves one question.
pub(crate) struct StoreSource<'a> {
    caller: &'a Caller,
    store: &'a Store,
    graph: StoreGraph<'a>,
    /// A type's hook is asked once, however many of its objects are explained.
    conversion_faults: HashMap<GroupResource, Option<String>>,
}

impl Caller {
    pub(crate) fn source(&self) -> StoreSource<'_> {
        StoreSource {
            caller: self,
            store: &self.registry.store,
            graph: StoreGraph::new(&self.registry.editor),
            conversion_faults: HashMap::new(),
        }
    }
}

impl StoreSource<'_> {
    fn may_list(&self, resource: &GroupResource, namespace: &str) -> bool {
        self.caller.may("list", &resource.key(namespace, ""))
    }

    /// The parts of a type, in order, that the caller may list. `bound` has the namespaces of its RoleBindings.
    fn listable(&self, range: Range, bound: &[String]) -> Vec<Range> {
        let resource = &range.resource;
        if self.may_list(resource, range.namespace.as_deref().unwrap_or_default()) {
            return vec![range];
        }
        let namespaces = bound.iter().filter(|_| range.namespace.is_none());
        namespaces
            .filter(|namespace| self.may_list(resource, namespace))
            .map(|namespace| Range::within(resource, Some(namespace)))
            .collect()
    }

    async fn conversion_fault(&mut self, key: &ObjectKey) -> Result<Option<String>, ApiError> {
        if let Some(known) = self.conversion_faults.get(&key.resource) {
            return Ok(known.clone());
        }
        let Some(example) = self.store.get(key).await? else {
            return Ok(None);
        };
        let converter = &self.caller.registry.converter;
        let fault = converter.conversion_fault(&example).await;
        self.conversion_faults
            .insert(key.resource.clone(), fault.clone());
        Ok(fault)
    }
}

impl Graph for StoreSource<'_> {
    async fn kind(&mut self, group: &str, spelling: &str) -> Result<Option<KnownKind>, ApiError> {
        self.graph.kind(group, spelling).await
    }

    async fn objects(&mut self, keys: &[ObjectKey]) -> Result<Vec<Arc<Node>>, ApiError> {
        self.graph.objects(keys).await
    }

    async fn candidates(
        &mut self,
        owners: &[Identity],
        links: Links,
        limit: usize,
    ) -> Result<Vec<Vec<ObjectKey>>, ApiError> {
        self.graph.candidates(owners, links, limit).await
    }

    async fn contents(&mut self, key: &ObjectKey) -> Result<Contents, ApiError> {
        self.graph.contents(key).await
    }

    async fn protected_within(
        &mut self,
        container: &ObjectKey,
    ) -> Result<Option<ObjectKey>, ApiError> {
        self.graph.protected_within(container).await
    }

    async fn page(
        &mut self,
        resource: &GroupResource,
        namespace: Option<&str>,
        after: Option<&ObjectKey>,
    ) -> Result<Vec<Arc<Node>>, ApiError> {
        self.graph.page(resource, namespace, after).await
    }
}

impl Source for StoreSource<'_> {
    fn now(&self) -> Timestamp {
        self.caller.registry.clock.now()
    }

    fn has_collector(&self) -> bool {
        self.caller.registry.garbage_collector
    }

    fn types(&self) -> Vec<Type> {
        self.caller.types()
    }

    fn may_read(&self, key: &ObjectKey) -> bool {
        self.caller.may_read(key)
    }

    fn may_find(&self, key: &ObjectKey) -> bool {
        self.caller.may_find(key)
    }

    async fn require_readable(&mut self, key: &ObjectKey) -> Result<(), ApiError> {
        self.caller.require_readable(key)
    }

    async fn describe(&mut self, key: &ObjectKey) -> Result<Option<(Arc<Node>, Value)>, ApiError> {
        let Some(stored) = self.store.get(key).await? else {
            return Ok(None);
        };
        Ok(Some((
            self.graph.node(&stored)?,
            stored.document.to_value()?,
        )))
    }

    async fn whole(&mut self, key: &ObjectKey) -> Result<Option<Value>, ApiError> {
        Ok(self.describe(key).await?.map(|(_, object)| object))
    }

    async fn terminating_among(
        &mut self,
        keys: &[ObjectKey],
    ) -> Result<Vec<Terminating>, ApiError> {
        Ok(self.store.terminating_among(keys).await?)
    }

    async fn terminating_in(
        &mut self,
        resource: &GroupResource,
        namespace: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Terminating>, ApiError> {
        let mut cursor = Cursor::new(Range::within(resource, namespace), Revision::ZERO);
        Ok(self.store.terminating_page(&mut cursor, limit).await?)
    }

    async fn oldest_terminating(
        &mut self,
        namespace: Option<&str>,
        after: (i64, &str),
        limit: usize,
    ) -> Result<Vec<Terminating>, ApiError> {
        Ok(self
            .store
            .oldest_terminating(namespace, after, limit)
            .await?)
    }

    async fn search(&mut self, search: &Search<'_>) -> Result<Vec<ObjectKey>, ApiError> {
        let bound = self.caller.bound_namespaces();
        let listable = |resource| self.listable(Range::within(resource, search.namespace), &bound);
        let mut ranges = Vec::new();
        if let Some(resource) = search.resource {
            ranges = listable(resource);
            if ranges.is_empty() {
                let namespace = search.namespace.unwrap_or_default();
                self.caller.require("list", &resource.key(namespace, ""))?;
            }
        } else {
            let mut used = self.store.counts(search.namespace).await?;
            used.retain(|(resource, _)| resource.as_str() != "events");
            used.sort();
            for (resource, _) in &used {
                ranges.extend(self.listable(Range::within(resource, search.namespace), &bound));
            }
        }
        let mut keys = Vec::new();
        for range in ranges {
            let mut cursor = Cursor::new(range, Revision::ZERO);
            if let Some(after) = search.after {
                let range = &cursor.range;
                let namespace = range.namespace.as_ref().unwrap_or(&after.namespace);
                match (&range.resource, namespace).cmp(&(&after.resource, &after.namespace)) {
                    std::cmp::Ordering::Less => continue,
                    std::cmp::Ordering::Equal => cursor.pass(after),
                    std::cmp::Ordering::Greater => {}
                }
            }
            let room = search.limit - keys.len();
            keys.extend(self.store.keys_with(&cursor, search.text, room).await?);
            if keys.len() == search.limit {
                break;
            }
        }
        Ok(keys)
    }

    async fn counts(&mut self) -> Result<Vec<Count>, ApiError> {
        let types = self.types();
        let mut counts: BTreeMap<&GroupResource, (i64, i64)> = BTreeMap::new();
        let bound = self.caller.bound_namespaces();
        let namespaces = bound.iter().map(|namespace| Some(namespace.as_str()));
        let places: Vec<_> = [None].into_iter().chain(namespaces).collect();
        for place in places {
            let objects: HashMap<_, _> = self.store.counts(place).await?.into_iter().collect();
            let mut terminating: HashMap<GroupResource, i64> = HashMap::new();
            if place.is_none() {
                for (resource, count, _) in self.store.terminating_summary().await? {
                    terminating.insert(resource, count);
                }
            } else {
                let all = self.oldest_terminating(place, (i64::MIN, ""), MOST_OBJECTS);
                for object in all.await? {
                    *terminating.entry(object.key.resource).or_default() += 1;
                }
            }
            for known in &types {
                let resource = &known.resource;
                let is_counted_here = match place {
                    None => self.may_list(resource, ""),
                    Some(namespace) => {
                        known.namespaced
                            && self.may_list(resource, namespace)
                            && !self.may_list(resource, "")
                    }
                };
                if is_counted_here {
                    let sums = counts.entry(resource).or_default();
                    sums.0 += objects.get(resource).unwrap_or(&0);
                    sums.1 += terminating.get(resource).unwrap_or(&0);
                }
            }
        }
        let counts = counts.into_iter();
        let counts = counts.map(|(resource, (objects, terminating))| Count {
            resource: resource.clone(),
            objects,
            terminating,
        });
        Ok(counts.collect())
    }

    async fn obstacles(&mut self, node: &Arc<Node>, _: &Value) -> Result<Vec<Obstacle>, ApiError> {
        let holds = node.holds();
        if !holds.iter().any(|hold| matches!(hold, Hold::Finalizer(_))) {
            return Ok(Vec::new());
        }
        let fault = self.conversion_fault(&node.key).await?;
        Ok(Vec::from_iter(fault.map(|fault| Obstacle {
            fact: Fact::ConversionHookFailed,
            message: format!(
                "a controller that needs a conversion cannot read or write it: {fault}"
            ),
            remedy: None,
        })))
    }

    async fn user_behind(
        &mut self,
        node: &Node,
        finalizer: &str,
    ) -> Result<Option<String>, ApiError> {
        let key = &node.key;
        let mut revision = node.revision;
        for _ in 0..MOST_VERSIONS {
            let Some(change) = self.store.logged_change(key, revision).await? else {
                break;
            };
            let Some(previous) = change.previous else {
                return Ok(change.author.name());
            };
            let Some(before) = self.store.kept_version(key, previous).await? else {
                break;
            };
            let before = self.graph.node(&before)?;
            let had = [&before.metadata.finalizers, &before.spec_finalizers];
            if !had.into_iter().flatten().any(|name| name == finalizer) {
                return Ok(change.author.name());
            }
            revision = previous;
        }
        Ok(None)
    }

    async fn who_asked(&self, key: &ObjectKey) -> Result<Option<Asked>, ApiError> {
        self.caller.who_asked(key).await
    }

    async fn exceeds_trash(
        &self,
        target: &ObjectKey,
        taken: Vec<&ObjectKey>,
    ) -> Result<bool, ApiError> {
        self.caller.exceeds_trash(target, taken).await
    }

    fn pre_stop_url(&self, resource: &GroupResource) -> Option<String> {
        let definition = self.caller.registry.catalog.definition(resource)?;
        let url = &definition.policy.pre_stop.as_ref()?.url;
        url.split('?').next().map(str::to_owned)
    }
}
