//! The position of a change in the log.

use std::fmt;
use std::num::ParseIntError;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::sync::atomic::{AtomicI64, Ordering};

use serde::{Deserialize, Serialize};

/// The `resourceVersion` of a change. Adding a number of changes gives a revision, and the difference of two
/// revisions is a number of changes.
#[derive(
    Clone, Copy, Debug, Default, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord, Hash,
)]
pub(crate) struct Revision(pub i64);

impl Revision {
    /// Before the first change.
    pub(crate) const ZERO: Self = Self(0);
    pub(crate) const MAX: Self = Self(i64::MAX);
}

impl Add<i64> for Revision {
    type Output = Self;

    fn add(self, changes: i64) -> Self {
        Self(self.0.saturating_add(changes))
    }
}

impl Sub<i64> for Revision {
    type Output = Self;

    fn sub(self, changes: i64) -> Self {
        Self(self.0.saturating_sub(changes))
    }
}

impl Sub for Revision {
    type Output = i64;

    fn sub(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl FromStr for Revision {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        text.parse().map(Self)
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A revision that threads share.
#[derive(Debug, Default)]
pub(crate) struct AtomicRevision(AtomicI64);

impl AtomicRevision {
    pub(crate) fn new(revision: Revision) -> Self {
        Self(AtomicI64::new(revision.0))
    }

    pub(crate) fn get(&self) -> Revision {
        Revision(self.0.load(Ordering::SeqCst))
    }

    /// It never goes back.
    pub(crate) fn raise_to(&self, revision: Revision) {
        self.0.fetch_max(revision.0, Ordering::SeqCst);
    }
}
