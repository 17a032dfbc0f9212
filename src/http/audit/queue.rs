//! Carries lines to the audit log, many for each write.
//!
//! No line is dropped for want of room. Instead, a request waits for room before it begins, so the queue holds
//! at most `MAX_QUEUED_BYTES` and the lines of the requests under way.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{Notify, mpsc, oneshot};
use tokio_util::task::TaskTracker;

use super::file::LogFile;

const MAX_QUEUED_BYTES: usize = 4 << 20;
/// No further line joins a write of this size.
const BATCH_BYTES: usize = 64 << 10;

struct Line {
    text: Vec<u8>,
    /// Dropped once the line has been written, or has failed to be.
    _pending: Option<oneshot::Sender<()>>,
}

#[derive(Default)]
struct Backlog {
    bytes: AtomicUsize,
    shrunk: Notify,
}

/// Its task ends when this has been dropped and every line is written.
pub(super) struct Queue {
    lines: mpsc::UnboundedSender<Line>,
    backlog: Arc<Backlog>,
}

impl Queue {
    pub(super) fn start(file: LogFile, tasks: &TaskTracker) -> Self {
        let (lines, waiting) = mpsc::unbounded_channel();
        let backlog = Arc::<Backlog>::default();
        let shared = backlog.clone();
        tasks.spawn(async move { write_all(waiting, file, &shared).await });
        Self { lines, backlog }
    }

    pub(super) fn is_full(&self) -> bool {
        self.backlog.bytes.load(Ordering::Acquire) > MAX_QUEUED_BYTES
    }

    pub(super) async fn wait_for_room(&self) {
        while self.is_full() {
            let shrunk = self.backlog.shrunk.notified();
            if self.is_full() {
                shrunk.await;
            }
        }
    }

    /// `pending` is dropped once the line has been written.
    pub(super) fn push(&self, text: Vec<u8>, pending: Option<oneshot::Sender<()>>) {
        self.backlog.bytes.fetch_add(text.len(), Ordering::AcqRel);
        let line = Line {
            text,
            _pending: pending,
        };
        // This fails only while the runtime is going down.
        let _ = self.lines.send(line);
    }
}

async fn write_all(
    mut waiting: mpsc::UnboundedReceiver<Line>,
    mut file: LogFile,
    backlog: &Backlog,
) {
    let mut lost = 0;
    while let Some(first) = waiting.recv().await {
        // A commit answers many requests at once. Waking a thread for each would cost more than all else here.
        tokio::task::yield_now().await;
        let mut text = first.text.clone();
        let mut batch = vec![first];
        while text.len() < BATCH_BYTES
            && let Ok(line) = waiting.try_recv()
        {
            text.extend_from_slice(&line.text);
            batch.push(line);
        }
        let length = text.len();
        let append = move || (file.append(&text), file);
        let Ok((outcome, returned)) = tokio::task::spawn_blocking(append).await else {
            return;
        };
        file = returned;
        // As in Kubernetes, a log that cannot be written fails no request.
        match outcome {
            Ok(()) if lost > 0 => {
                tracing::warn!(
                    lost,
                    "the audit log is written again, and lacks some events"
                );
                lost = 0;
            }
            Ok(()) => {}
            Err(cause) => {
                if lost == 0 {
                    tracing::error!(%cause, "the audit log cannot be written");
                }
                lost += batch.len();
            }
        }
        backlog.bytes.fetch_sub(length, Ordering::AcqRel);
        backlog.shrunk.notify_waiters();
    }
}
