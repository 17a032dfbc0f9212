//! The deadlines of grace periods on the monotonic clock, in bounded memory.
//!
//! Only the nearest deadlines have a timer. For the others it is enough to know when the first of them is
//! due: the index is read again then, and their timestamps say what is left.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use crate::meta::{Moment, ObjectKey, Uid};
use crate::store::DeletionId;

pub(super) struct Timers {
    capacity: usize,
    by_uid: HashMap<Uid, Timer>,
    deadlines: BTreeSet<(Moment, Uid)>,
    /// The earliest deadline that had to give up its timer.
    first_dropped: Option<Moment>,
}

pub(super) struct Timer {
    pub key: ObjectKey,
    /// After an undelete the same object can be deleted again, with a new period.
    pub deletion: DeletionId,
    /// In seconds.
    pub period: i64,
    pub deadline: Moment,
    pub is_hook_called: bool,
}

impl Timer {
    /// Brings the deadline forward by the difference.
    pub(super) fn shorten(&mut self, period: i64) {
        self.deadline = self.deadline.saturating_sub(seconds(self.period - period));
        self.period = period;
    }
}

impl Timers {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            capacity,
            by_uid: HashMap::new(),
            deadlines: BTreeSet::new(),
            first_dropped: None,
        }
    }

    /// The uid must have no timer. If there is no room, the latest deadline is dropped.
    pub(super) fn insert(&mut self, uid: Uid, timer: Timer) {
        self.deadlines.insert((timer.deadline, uid.clone()));
        self.by_uid.insert(uid, timer);
        if self.by_uid.len() > self.capacity
            && let Some((deadline, uid)) = self.deadlines.pop_last()
        {
            self.by_uid.remove(&uid);
            self.first_dropped = Some(
                self.first_dropped
                    .map_or(deadline, |first| first.min(deadline)),
            );
        }
    }

    pub(super) fn remove(&mut self, uid: &Uid) -> Option<Timer> {
        let (uid, timer) = self.by_uid.remove_entry(uid)?;
        self.deadlines.remove(&(timer.deadline, uid));
        Some(timer)
    }

    /// The uids and timers of the periods that have run out, earliest first.
    pub(super) fn due(&self, now: Moment) -> impl Iterator<Item = (&Uid, &Timer)> {
        let due = self
            .deadlines
            .iter()
            .take_while(move |(deadline, _)| *deadline <= now);
        due.filter_map(|(_, uid)| Some((uid, self.by_uid.get(uid)?)))
    }

    /// The first deadline, with a timer or without.
    pub(super) fn next_deadline(&self) -> Option<Moment> {
        let first = self.deadlines.first().map(|(deadline, _)| *deadline);
        first.into_iter().chain(self.first_dropped).min()
    }

    pub(super) fn has_dropped_any(&self) -> bool {
        self.first_dropped.is_some()
    }

    /// Whether a period without a timer is due. If so, the caller has to insert all of those again.
    pub(super) fn take_dropped_if_due(&mut self, now: Moment) -> bool {
        self.first_dropped.take_if(|first| *first <= now).is_some()
    }

    #[cfg(test)]
    pub(super) fn len(&self) -> usize {
        self.by_uid.len().max(self.deadlines.len())
    }
}

/// A negative count is zero.
pub(super) fn seconds(count: i64) -> Duration {
    Duration::from_secs(count.try_into().unwrap_or(0))
}
