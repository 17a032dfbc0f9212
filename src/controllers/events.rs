//! Deletes Events an hour after their last write.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::runner::{Controller, Next};
use crate::lifecycle::DeleteOptions;
use crate::meta::{ApiError, GroupResource, Lookup, Moment};
use crate::registry::Registry;
use crate::store::{Cursor, Range, Subscription};

const LIFETIME: Duration = Duration::from_secs(3600);

/// A sweep reads every Event, so sweeps are at least this far apart.
const SHORTEST_PAUSE: Duration = Duration::from_secs(60);

pub(super) struct EventExpiry {
    registry: Arc<Registry>,
    events: Range,
    changes: Subscription,
    /// How far the sweep under way has come.
    sweep: Option<Cursor>,
    /// When the first of the Events that the sweep has kept expires. A later write can only put that off.
    due: Option<Moment>,
}

impl EventExpiry {
    pub(super) fn new(registry: &Arc<Registry>) -> Self {
        let (store, events) = (&registry.store, GroupResource::from("events"));
        Self {
            registry: registry.clone(),
            events: Range::all(&events),
            changes: store.subscribe(&events, store.revision()),
            sweep: None,
            due: None,
        }
    }
}

impl Controller for EventExpiry {
    const NAME: &'static str = "event expiry";

    async fn step(&mut self) -> Result<Next, ApiError> {
        let store = &self.registry.store;
        let now = self.registry.clock.now();
        let moment = self.registry.clock.moment();
        let mut cursor = match (self.sweep.take(), self.due.take()) {
            (None, Some(due)) if moment < due => return Ok(Next::At(*self.due.insert(due))),
            (None, _) => Cursor::new(self.events.clone(), store.revision()),
            (Some(cursor), due) => {
                self.due = due;
                cursor
            }
        };
        // A step that fails starts the sweep anew.
        let mut due = self.due.take();
        cursor.revision = store.revision();
        let page = store.page(&mut cursor, usize::MAX).await?;
        if page.is_empty() {
            self.due = due;
            return Ok(due.map_or(Next::WhenWoken, Next::At));
        }
        let mut deletions = Vec::new();
        for stored in page
            .into_iter()
            .filter(|event| !event.document.is_protected())
        {
            let left = LIFETIME.saturating_sub(age(&stored.document.to_value()?, now));
            if left.is_zero() {
                let (metadata, options) = (stored.document.metadata()?, DeleteOptions::default());
                let decision = self
                    .registry
                    .editor
                    .decide_deletion(&stored, &metadata, &options)
                    .await?;
                deletions.push(self.registry.editor.carry_out(&stored, &decision).await?);
            } else {
                let expiry = moment + left.max(SHORTEST_PAUSE);
                due = Some(due.map_or(expiry, |due| due.min(expiry)));
            }
        }
        // The DELETE of an Event that was written meanwhile fails its version check, so that Event stays.
        if !deletions.is_empty() {
            store.commit_each(Self::ACTOR, deletions).await?;
        }
        (self.sweep, self.due) = (Some(cursor), due);
        Ok(Next::Now)
    }

    async fn woken(&mut self) {
        match self.due {
            Some(_) => std::future::pending().await,
            None => self.changes.changed().await,
        }
    }
}

/// The time since the last write, which `managedFields` records. A time in the future is not believed.
fn age(event: &Value, now: Timestamp) -> Duration {
    let writes = event
        .list("metadata.managedFields")
        .iter()
        .filter_map(|entry| entry.time("time"));
    let last = writes
        .filter(|time| *time <= now)
        .chain(event.time("metadata.creationTimestamp"))
        .max();
    last.and_then(|last| now.duration_since(last).try_into().ok())
        .unwrap_or_default()
}
