//! Lets the patches of one object take turns.
//!
//! Patches that start from the same version all do their work, and all but one then start again. In turns, each
//! starts from the result of the one before. A turn only saves work: the commit still checks the version.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::meta::ObjectKey;

/// After so long a patch goes ahead out of turn. The one before it may wait for a slow webhook, and that
/// webhook may be the sender of this one.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(crate) struct Turns {
    /// For each object that is being patched: its queue, and how many patches are under way.
    queues: Mutex<HashMap<ObjectKey, (Arc<Semaphore>, usize)>>,
}

/// Dropping it lets the next patch begin.
pub(super) struct Turn<'a> {
    turns: &'a Turns,
    key: &'a ObjectKey,
    permit: Option<OwnedSemaphorePermit>,
}

impl Turns {
    pub(super) async fn wait<'a>(&'a self, key: &'a ObjectKey) -> Turn<'a> {
        let queue = {
            let mut queues = self.queues.lock();
            let empty = || (Arc::new(Semaphore::new(1)), 0);
            let (queue, patches) = queues.entry(key.clone()).or_insert_with(empty);
            *patches += 1;
            queue.clone()
        };
        // Made before the wait, so that a cancelled request is counted off too.
        let mut turn = Turn {
            turns: self,
            key,
            permit: None,
        };
        let permit = tokio::time::timeout(PATIENCE, queue.acquire_owned()).await;
        turn.permit = permit.ok().and_then(Result::ok);
        turn
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut queues = self.turns.queues.lock();
        if let Some((_, patches)) = queues.get_mut(self.key) {
            *patches -= 1;
            if *patches == 0 {
                queues.remove(self.key);
            }
        }
    }
}
