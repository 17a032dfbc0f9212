//! What the tools read: this server's store, or another cluster.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::names::Type;
use super::trash::Asked;
use super::why::Obstacle;
use crate::lifecycle::{Graph, Node};
use crate::meta::{ApiError, GroupResource, ObjectKey};
use crate::store::Terminating;

/// A [`Graph`] as one user sees it, with what the tools need beyond the engine. It finds, and decides nothing.
pub(crate) trait Source: Graph + Sync {
    fn now(&self) -> Timestamp;

    fn has_collector(&self) -> bool;

    fn types(&self) -> Vec<Type>;

    /// Whether an answer may name an object that was found through another.
    fn may_read(&self, key: &ObjectKey) -> bool;

    /// Whether an answer may list an object.
    fn may_find(&self, key: &ObjectKey) -> bool;

    /// Refuses a question about an object that the user may not read.
    fn require_readable(
        &mut self,
        key: &ObjectKey,
    ) -> impl Future<Output = Result<(), ApiError>> + Send;

    /// An object's node, and at least its metadata. A CRD, a namespace and a Pod come whole.
    fn describe(
        &mut self,
        key: &ObjectKey,
    ) -> impl Future<Output = Result<Option<(Arc<Node>, Value)>, ApiError>> + Send;

    fn whole(
        &mut self,
        key: &ObjectKey,
    ) -> impl Future<Output = Result<Option<Value>, ApiError>> + Send;

    /// Those of some objects that are terminating, in no order.
    fn terminating_among(
        &mut self,
        keys: &[ObjectKey],
    ) -> impl Future<Output = Result<Vec<Terminating>, ApiError>> + Send;

    /// The first terminating objects of a type, in one namespace or in all.
    fn terminating_in(
        &mut self,
        resource: &GroupResource,
        namespace: Option<&str>,
        limit: usize,
    ) -> impl Future<Output = Result<Vec<Terminating>, ApiError>> + Send;

    /// Terminating objects in the order in which their deletion was asked for, from after a time and a uid.
    fn oldest_terminating(
        &mut self,
        namespace: Option<&str>,
        after: (i64, &str),
        limit: usize,
    ) -> impl Future<Output = Result<Vec<Terminating>, ApiError>> + Send;

    /// The next keys that match, in order, among the objects that the user may list.
    fn search(
        &mut self,
        search: &Search<'_>,
    ) -> impl Future<Output = Result<Vec<ObjectKey>, ApiError>> + Send;

    /// For each type that the user may list somewhere, the objects there.
    fn counts(&mut self) -> impl Future<Output = Result<Vec<Count>, ApiError>> + Send;

    /// What keeps a terminating object on this server, beside its holds. `object` is what `describe` gave.
    fn obstacles(
        &mut self,
        node: &Arc<Node>,
        object: &Value,
    ) -> impl Future<Output = Result<Vec<Obstacle>, ApiError>> + Send;

    /// What keeps the server's controllers from deleting an object that is due.
    fn obstacle_to_delete(
        &mut self,
        _key: &ObjectKey,
    ) -> impl Future<Output = Result<Option<Obstacle>, ApiError>> + Send {
        async { Ok(None) }
    }

    /// The user who put a finalizer on an object, if the server still knows.
    fn user_behind(
        &mut self,
        _node: &Node,
        _finalizer: &str,
    ) -> impl Future<Output = Result<Option<String>, ApiError>> + Send {
        async { Ok(None) }
    }

    /// Without its query, which may hold a secret.
    fn pre_stop_url(&self, _resource: &GroupResource) -> Option<String> {
        None
    }

    /// Who asked for the deletion of a terminating object. Only crdlite knows.
    fn who_asked(
        &self,
        _key: &ObjectKey,
    ) -> impl Future<Output = Result<Option<Asked>, ApiError>> + Send {
        async { Ok(None) }
    }

    /// Whether there is a trash, and it is too small for a deletion of `target` that takes these objects.
    fn exceeds_trash(
        &self,
        _target: &ObjectKey,
        _taken: Vec<&ObjectKey>,
    ) -> impl Future<Output = Result<bool, ApiError>> + Send {
        async { Ok(false) }
    }

    /// What could not be read since the last call. An answer that rests on it may be incomplete.
    fn take_unread(&mut self) -> Vec<Unread> {
        Vec::new()
    }

    /// The seconds from a Unix time until now.
    fn seconds_since(&self, time: i64) -> i64 {
        self.now().as_second().saturating_sub(time).max(0)
    }
}

pub(crate) struct Search<'a> {
    /// Without one, every type but Events.
    pub resource: Option<&'a GroupResource>,
    pub namespace: Option<&'a str>,
    /// A part of the name, in lower case.
    pub text: &'a str,
    pub after: Option<&'a ObjectKey>,
    pub limit: usize,
}

pub(crate) struct Count {
    pub resource: GroupResource,
    pub objects: i64,
    pub terminating: i64,
}

/// Types or API groups that could not be read for one reason.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Unread {
    pub why: String,
    pub resources: Vec<String>,
}
