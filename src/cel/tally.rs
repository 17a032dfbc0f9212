//! What logical operators and loops gather from their terms.

use super::library;
use super::meter::{Error, Meter, Result, failure};
use super::tree::Fold;
use super::value::{Entries, Val};

/// Terms of `&&` or `||`: one that settles the result outweighs the errors of all others.
pub(super) struct Vote {
    settled_by: bool,
    first_error: Option<Error>,
}

impl Vote {
    pub(super) fn new(settled_by: bool) -> Self {
        Self {
            settled_by,
            first_error: None,
        }
    }

    pub(super) fn settles(&mut self, term: Result<bool>) -> Result<bool> {
        match term {
            Ok(truth) => Ok(truth == self.settled_by),
            Err(Error::OverBudget) => Err(Error::OverBudget),
            Err(error) => {
                self.first_error.get_or_insert(error);
                Ok(false)
            }
        }
    }

    pub(super) fn unsettled<'a>(self) -> Result<Val<'a>> {
        self.first_error
            .map_or(Ok(Val::Bool(!self.settled_by)), Err)
    }
}

/// What a loop has gathered so far.
pub(super) enum Tally<'a> {
    Vote(Vote),
    Count(u64),
    List(Vec<Val<'a>>),
    Map(Entries<'a>),
    Entries(Entries<'a>),
    /// Each item after its key.
    Keyed(Vec<(Val<'a>, Val<'a>)>),
}

impl<'a> Tally<'a> {
    pub(super) fn new(fold: Fold) -> Self {
        match fold {
            Fold::All => Self::Vote(Vote::new(false)),
            Fold::Exists => Self::Vote(Vote::new(true)),
            Fold::ExistsOne => Self::Count(0),
            Fold::List => Self::List(Vec::new()),
            Fold::Map => Self::Map(Entries::new()),
            Fold::Entries => Self::Entries(Entries::new()),
            Fold::Sorted => Self::Keyed(Vec::new()),
        }
    }

    pub(super) fn add(
        &mut self,
        key: Val<'a>,
        outcome: Result<Val<'a>>,
        meter: &mut Meter,
    ) -> Result<Option<Val<'a>>> {
        let truth = |outcome: Result<Val>| match outcome? {
            Val::Bool(truth) => Ok(truth),
            _ => Err(Error::NoOverload),
        };
        match self {
            Self::Vote(vote) => {
                return Ok(vote
                    .settles(truth(outcome))?
                    .then_some(Val::Bool(vote.settled_by)));
            }
            Self::Count(count) => *count += u64::from(truth(outcome)?),
            Self::List(items) => items.push(outcome?),
            Self::Keyed(items) => items.push((outcome?, key)),
            Self::Map(entries) => insert(entries, key, outcome?, meter)?,
            Self::Entries(entries) => {
                let Val::Map(added) = outcome? else {
                    return Err(Error::NoOverload);
                };
                for (key, value) in added.entries() {
                    meter.charge(2)?;
                    insert(entries, key, value.fit()?, meter)?;
                }
            }
        }
        Ok(None)
    }

    pub(super) fn finish(self, meter: &mut Meter) -> Result<Val<'a>> {
        match self {
            Self::Vote(vote) => vote.unsettled(),
            Self::Count(count) => Ok(Val::Bool(count == 1)),
            Self::List(items) => Ok(Val::list(items)),
            Self::Keyed(items) => library::sorted_by_key(items, meter),
            Self::Map(entries) | Self::Entries(entries) => Ok(Val::map(entries)),
        }
    }
}

fn insert<'a>(
    entries: &mut Entries<'a>,
    key: Val<'a>,
    value: Val<'a>,
    meter: &mut Meter,
) -> Result<()> {
    match entries.insert(key.key(meter)?, (key, value)) {
        None => Ok(()),
        Some((key, _)) => {
            let key = library::display(&key, meter)?;
            Err(failure(format!("insert failed: key {key} already exists")))
        }
    }
}
