//! Points in the past as people name them, and how far back history can see.

use std::fmt;

use jiff::{Span, SpanRelativeTo, Timestamp};
use serde::{Deserialize, Serialize};

use crate::meta::{ApiError, format_time};
use crate::store::{HistoryStart, PastState, Revision};

/// The earliest state that history has.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Reach {
    pub resource_version: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<String>,
}

impl From<HistoryStart> for Reach {
    fn from(start: HistoryStart) -> Self {
        Self {
            resource_version: start.revision.to_string(),
            time: start.time.map(format_time),
        }
    }
}

impl fmt::Display for Reach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let version = &self.resource_version;
        match &self.time {
            Some(time) => write!(
                f,
                "history reaches back to {time} (resourceVersion {version})"
            ),
            None => write!(f, "history reaches back to resourceVersion {version}"),
        }
    }
}

/// A time with its zone, or how long ago.
pub(crate) fn parse_time(text: &str, now: Timestamp) -> Result<Timestamp, ApiError> {
    let text = text.trim();
    if let Ok(time) = text.parse::<Timestamp>() {
        // History shows whole seconds, so a time that is copied from it stands for the end of that second.
        let is_whole = time.subsec_nanosecond() == 0 && !text.contains('.');
        let rest = Span::new().milliseconds(if is_whole { 999 } else { 0 });
        return Ok(time.checked_add(rest).unwrap_or(time));
    }
    let ago = text.parse::<Span>().and_then(|span| {
        now.checked_sub(
            span.abs()
                .to_duration(SpanRelativeTo::days_are_24_hours())?,
        )
    });
    ago.map_err(|_| {
        ApiError::BadRequest(format!(
            "{text:?} is neither a time with its zone, as in 2026-01-31T12:00:00Z, nor how long ago, as in 10m or 1h30m"
        ))
    })
}

/// The revision of a past state, or a refusal that says how far back history can see.
pub(crate) fn revision_of(state: &PastState, time: Timestamp) -> Result<Revision, ApiError> {
    state.revision.ok_or_else(|| {
        let reach = Reach::from(state.start);
        ApiError::Expired(format!("{} is too long ago: {reach}", format_time(time)))
    })
}
