//! Objects that a terminating namespace took along a moment ago.
//!
//! Kubernetes waits five seconds before it empties a namespace, and `kubectl delete -f` relies on that: it
//! deletes the namespace first and its contents next. Cleanup here does not wait, so a DELETE of what it has
//! just removed succeeds instead.
//!
//! The log says what was removed, on any replica, but not when. Cleanup updates a namespace as it empties
//! it, so each server notes the time whenever a namespace changes, and dates a revision by the next note.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;

use crate::meta::{ApiError, Clock, GroupResource, Moment, ObjectKey};
use crate::store::{Revision, Store, Stored};

const WINDOW: Duration = Duration::from_secs(5);
const MAX_NOTES: usize = 4096;
/// More changes than a server commits within the window.
const MAX_SEARCHED_REVISIONS: i64 = 500_000;

pub(crate) struct RecentRemovals {
    clock: Clock,
    /// Revisions up to this one are older than the process, so no note dates them.
    opened_at: Revision,
    /// Each revision had been committed by its moment. Oldest first; only the first can be out of the window.
    notes: Mutex<VecDeque<(Moment, Revision)>>,
}

impl RecentRemovals {
    pub(crate) fn new(clock: &Clock, revision: Revision) -> Self {
        Self {
            clock: clock.clone(),
            opened_at: revision,
            notes: Mutex::new([(clock.moment(), revision)].into()),
        }
    }

    /// Notes that a revision has been committed by now. Gives the latest one that is known to be too old.
    pub(crate) fn note(&self, revision: Revision) -> Revision {
        let mut notes = self.notes.lock();
        let now = self.clock.moment();
        let is_old = |(moment, _): &(Moment, Revision)| now.saturating_sub(*moment) > WINDOW;
        while notes.get(1).is_some_and(is_old) {
            notes.pop_front();
        }
        if notes.back().is_none_or(|(_, latest)| *latest < revision) {
            notes.truncate(MAX_NOTES - 1);
            notes.push_back((now, revision));
        }
        notes
            .front()
            .filter(|note| is_old(note))
            .map_or(Revision::ZERO, |(_, revision)| *revision)
    }

    /// The last version of an object that was removed within the window, from a terminating namespace.
    pub(crate) async fn find(
        &self,
        store: &Store,
        key: &ObjectKey,
    ) -> Result<Option<Stored>, ApiError> {
        if key.namespace.is_empty() {
            return Ok(None);
        }
        let namespace = GroupResource::namespaces().key("", &key.namespace);
        if let Some(current) = store.get(&namespace).await?
            && !current.document.metadata()?.is_terminating()
        {
            return Ok(None);
        }
        let latest = store.revision();
        let after = self.note(latest).max(latest - MAX_SEARCHED_REVISIONS);
        let Some(removal) = store.last_removal(key, after).await? else {
            return Ok(None);
        };
        let Some(namespace) = store.get_at(&namespace, removal - 1).await? else {
            return Ok(None);
        };
        let Some(marked) = namespace.document.metadata()?.deletion_timestamp else {
            return Ok(None);
        };
        // All that is known of a removal before the start is that it followed the namespace's DELETE.
        if removal <= self.opened_at
            && self.clock.now().duration_since(marked).unsigned_abs() > WINDOW
        {
            return Ok(None);
        }
        Ok(store.get_at(key, removal - 1).await?)
    }
}
