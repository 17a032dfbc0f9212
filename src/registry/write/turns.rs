//! Lets the patches of one object take turns.
//!
//! Patches that start from the same version all do their work, and all but one then start again. In turns, each
//! starts from the result of the one before. A turn only saves work: the commit still checks the version.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::meta::ObjectKey;

/// When no turn has ended for so long, a patch goes ahead out of turn. The one before it may wait for a slow
/// webhook, and that webhook may be the sender of this one.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(crate) struct Turns {
    /// Only an object that is being patched has a queue.
    queues: Mutex<HashMap<ObjectKey, Queue>>,
}

struct Queue {
    turn: Arc<Semaphore>,
    /// How many patches are under way.
    length: usize,
    ended_turns: u64,
}

/// Dropping it lets the next patch begin.
pub(super) struct Turn<'a> {
    turns: &'a Turns,
    key: &'a ObjectKey,
    permit: Option<OwnedSemaphorePermit>,
}

impl Turns {
    pub(super) async fn wait<'a>(&'a self, key: &'a ObjectKey) -> Turn<'a> {
        let (semaphore, mut ended_turns) = {
            let mut queues = self.queues.lock();
            let queue = queues.entry(key.clone()).or_insert_with(|| Queue {
                turn: Arc::new(Semaphore::new(1)),
                length: 0,
                ended_turns: 0,
            });
            queue.length += 1;
            (queue.turn.clone(), queue.ended_turns)
        };
        // Made before the wait, so that a cancelled request is counted off too.
        let mut turn = Turn {
            turns: self,
            key,
            permit: None,
        };
        let mut acquiring = pin!(semaphore.acquire_owned());
        loop {
            if let Ok(permit) = tokio::time::timeout(PATIENCE, &mut acquiring).await {
                turn.permit = permit.ok();
                return turn;
            }
            match self.queues.lock().get(key) {
                Some(queue) if queue.ended_turns > ended_turns => ended_turns = queue.ended_turns,
                _ => break,
            }
        }
        turn
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut queues = self.turns.queues.lock();
        if let Some(queue) = queues.get_mut(self.key) {
            queue.length -= 1;
            queue.ended_turns += u64::from(self.permit.is_some());
            if queue.length == 0 {
                queues.remove(self.key);
            }
        }
    }
}
