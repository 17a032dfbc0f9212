//! How long an operator has rested within a step, and whether it ever will.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::Problem;
use crate::admin::Name;
use crate::meta::ObjectKey;
use crate::testing::waiting::TICK;

/// An operator that changes one object more often than this in one step, and for longer than the patience, is
/// taken never to stop. So is one that makes this many changes in all, however fast.
pub(super) const MAX_CHANGES_OF_ONE: usize = 20;
const MAX_CHANGES: usize = 50_000;

/// The progress of one step. Time in which the operator computes counts for little.
pub(super) struct Pace {
    pub began: Instant,
    last_look: Instant,
    /// Since the last request, watch event or change.
    pub rested: Duration,
    pub unchanged: Duration,
    pub longest_pause: Duration,
    changes: HashMap<ObjectKey, usize>,
    /// What is wrong with the present state, once that has been worked out.
    pub problems: Option<Vec<Problem>>,
}

impl Pace {
    pub(super) fn new() -> Self {
        Self {
            began: Instant::now(),
            last_look: Instant::now(),
            rested: Duration::ZERO,
            unchanged: Duration::ZERO,
            longest_pause: Duration::ZERO,
            changes: HashMap::new(),
            problems: None,
        }
    }

    pub(super) fn start_over(&mut self) {
        self.rested = Duration::ZERO;
        self.unchanged = Duration::ZERO;
        self.problems = None;
    }

    pub(super) fn note(
        &mut self,
        changed: Vec<ObjectKey>,
        quiet_for: Duration,
        is_computing: bool,
    ) {
        // If this task was kept waiting, so may the operator have been.
        let passed = std::mem::replace(&mut self.last_look, Instant::now())
            .elapsed()
            .min(3 * TICK);
        let passed = if is_computing { passed / 10 } else { passed };
        if quiet_for < self.rested || !changed.is_empty() {
            self.longest_pause = self.longest_pause.max(self.rested);
        }
        self.rested = (self.rested + passed).min(quiet_for);
        self.unchanged += passed;
        for key in changed {
            *self.changes.entry(key).or_default() += 1;
            self.start_over();
        }
    }

    pub(super) fn total_changes(&self) -> usize {
        self.changes.values().sum()
    }

    /// `usual` is the number of changes in a clean run.
    pub(super) fn endless_writing(&self, patience: Duration, usual: usize) -> Option<Problem> {
        let (key, count) = self.changes.iter().max_by_key(|(_, count)| **count)?;
        let elapsed = self.began.elapsed();
        let is_endless = elapsed > patience && *count > MAX_CHANGES_OF_ONE + usual
            || elapsed > patience.saturating_mul(10) && self.total_changes() > 2 * usual
            || self.total_changes() > MAX_CHANGES + usual;
        let details = vec!["it has not come to rest; the timeline shows what changes".to_owned()];
        (is_endless && self.unchanged < patience / 2).then(|| {
            Problem::new(
                Problem::ENDLESS_WRITING,
                Name::from(key).to_string(),
                details,
            )
        })
    }
}
