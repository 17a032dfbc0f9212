//! Why an evaluation fails, and the budget that ends one that runs away.

use std::rc::Rc;

use super::library::{Authorizer, Pattern};

/// Kubernetes' unit is one step of an expression, or ten characters. Ticks are tenths of it.
const TICKS_PER_UNIT: u64 = 10;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Error {
    #[error("no such overload")]
    NoOverload,
    #[error("operation cancelled: actual cost limit exceeded")]
    OverBudget,
    #[error("no such key: {0}")]
    NoSuchKey(Box<str>),
    #[error("{0}")]
    Failed(Box<str>),
}

pub(super) type Result<T> = std::result::Result<T, Error>;

pub(super) fn failure(why: impl Into<Box<str>>) -> Error {
    Error::Failed(why.into())
}

/// Invariant: time and memory grow no faster than the ticks that are charged for them.
#[derive(Default)]
pub(super) struct Meter {
    ticks: u64,
    limit: u64,
    /// A loop that matches against a pattern from the object compiles it once.
    pub last_pattern: Option<Rc<Pattern>>,
    pub authorizer: Option<Authorizer>,
}

impl Meter {
    pub(super) fn restart(&mut self, units: u64) {
        (self.ticks, self.limit) = (0, units * TICKS_PER_UNIT);
    }

    pub(super) fn spent(&self) -> u64 {
        self.ticks.min(self.limit) / TICKS_PER_UNIT
    }

    pub(super) fn charge(&mut self, units: u64) -> Result<()> {
        self.tick(units.saturating_mul(TICKS_PER_UNIT) as usize)
    }

    pub(super) fn tick(&mut self, ticks: usize) -> Result<()> {
        self.ticks = self.ticks.saturating_add(ticks as u64);
        if self.ticks > self.limit {
            return Err(Error::OverBudget);
        }
        Ok(())
    }

    /// Reading text is far cheaper than making it, which takes a tick a byte.
    pub(super) fn read(&mut self, bytes: usize) -> Result<()> {
        self.tick(bytes / 8)
    }
}
