//! The administrator's tools: explaining, previewing and releasing deletions.

pub(crate) mod blockers;
mod caller;
pub(crate) mod content;
pub(crate) mod export;
pub(crate) mod history;
pub(crate) mod import;
pub(crate) mod migration;
pub(crate) mod names;
pub(crate) mod overview;
pub(crate) mod preview;
pub(crate) mod relatives;
pub(crate) mod release;
pub(crate) mod source;
mod store_source;
pub(crate) mod text;
pub(crate) mod trash;
pub(crate) mod undelete;
pub(crate) mod why;

pub(crate) use self::caller::Caller;
pub(crate) use self::names::Name;
pub(crate) use self::why::why_text;
#[cfg(feature = "cli")]
pub(crate) use self::{
    overview::{Page, Stuck},
    why::Explanation,
};
