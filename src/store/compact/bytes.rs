//! How many bytes of objects were written since which revision, so that history can be bounded by bytes.
//!
//! What is written after the oldest revision in history is all that the database holds beyond the objects
//! of that revision. Bounding the former therefore bounds its growth under churn. A removal counts nothing.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::store::db::sql::params;
use crate::store::{Event, Revision, Shared, StoreError, read};

/// History is dropped in about this many parts of its limit.
const MARKS_PER_LIMIT: i64 = 64;
/// How many revisions one query measures.
const MEASURED_AT_ONCE: i64 = 8192;

pub(crate) struct HistoryBytes {
    limit: i64,
    state: Mutex<State>,
    /// Notified when more of history has fallen outside the limit.
    pub exceeded: Notify,
}

struct State {
    /// Bytes written since the store was opened.
    written: i64,
    /// Oldest first, and never empty.
    marks: VecDeque<Mark>,
}

#[derive(Clone, Copy)]
struct Mark {
    revision: Revision,
    /// `State::written` as of the revision. Negative before the store was opened.
    written: i64,
}

impl State {
    /// The latest marked revision after which at least `bytes` were written; 0 if there is none.
    fn revision_before(&self, bytes: i64) -> Revision {
        let is_old = |mark: &&Mark| self.written - mark.written >= bytes;
        let last = self.marks.iter().take_while(is_old).last();
        last.map_or(Revision::ZERO, |mark| mark.revision)
    }
}

impl HistoryBytes {
    pub(crate) fn new(limit: u64, head: Revision) -> Self {
        let first = Mark {
            revision: head,
            written: 0,
        };
        Self {
            limit: limit.clamp(1, i64::MAX as u64 / 2) as i64,
            state: Mutex::new(State {
                written: 0,
                marks: [first].into(),
            }),
            exceeded: Notify::new(),
        }
    }

    /// History up to this revision is outside the limit.
    pub(crate) fn expired(&self) -> Revision {
        self.state.lock().revision_before(self.limit)
    }

    /// History up to this revision is outside the limit by half, and must go before more is written.
    pub(crate) fn overdue(&self) -> Revision {
        self.state.lock().revision_before(self.overdue_bytes())
    }

    /// It may count as much more as lies between two marks.
    pub(crate) fn written_after(&self, revision: Revision) -> i64 {
        let state = self.state.lock();
        let earlier = state.marks.iter().rfind(|mark| mark.revision <= revision);
        state.written - earlier.unwrap_or(&state.marks[0]).written
    }

    fn overdue_bytes(&self) -> i64 {
        self.limit + self.limit / 2
    }

    pub(crate) fn record(&self, events: &[Event]) {
        let mut state = self.state.lock();
        for new in events.iter().filter_map(|event| event.new.as_ref()) {
            state.written += new.document.bytes().len() as i64;
            let (revision, written) = (new.revision, state.written);
            let marked = state.marks.back().map_or(0, |mark| mark.written);
            if written - marked <= self.limit / MARKS_PER_LIMIT {
                continue;
            }
            state.marks.push_back(Mark { revision, written });
            let overdue = state.revision_before(self.overdue_bytes());
            state.marks.retain(|mark| mark.revision >= overdue);
            if state.revision_before(self.limit) > Revision::ZERO {
                self.exceeded.notify_one();
            }
        }
    }
}

impl Shared {
    /// Adds the history from before the store was opened, newest first and only as far as it matters.
    pub(crate) async fn measure_earlier_history(&self) -> Result<(), StoreError> {
        let sql = "SELECT min(revision) - 1, CAST(sum(size) AS BIGINT) FROM log
            WHERE revision > ? AND revision <= ? GROUP BY revision / 16 ORDER BY 1 DESC";
        let history = &self.history_bytes;
        let (_, horizon) = read::history_span(&mut self.pools.reader().await?).await?;
        let mut oldest = history.state.lock().marks[0];
        while oldest.revision > horizon && history.overdue() == Revision::ZERO {
            let after = horizon.max(oldest.revision - MEASURED_AT_ONCE);
            let span = params![after, oldest.revision];
            let rows = self.pools.reader().await?.rows(sql, &span).await?;
            let mut state = history.state.lock();
            for row in rows {
                oldest.revision = row.revision(0)?;
                oldest.written -= row.int(1)?;
                if state.marks[0].written - oldest.written > history.limit / MARKS_PER_LIMIT {
                    state.marks.push_front(oldest);
                }
            }
            oldest.revision = after;
        }
        Ok(())
    }
}
