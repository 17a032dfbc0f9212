//! The administrator's tools: explaining, previewing and releasing deletions.

mod blockers;
mod caller;
pub(crate) mod export;
pub(crate) mod history;
pub(crate) mod import;
pub(crate) mod migration;
mod names;
mod overview;
pub(crate) mod preview;
mod relatives;
pub(crate) mod release;
pub(crate) mod text;
pub(crate) mod trash;
pub(crate) mod undelete;
mod why;

pub(crate) use self::caller::Caller;
pub(crate) use self::names::Name;
pub(crate) use self::why::why_text;
#[cfg(feature = "cli")]
pub(crate) use self::{
    overview::{Page, Stuck},
    why::Explanation,
};
