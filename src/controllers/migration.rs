//! Carries out StorageVersionMigrations, a batch at a time, and one at a time for each type.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::runner::{Backoff, Controller, Next};
use crate::admin::migration::{BATCH_OBJECTS, Migration, Migrator, Progress, Step, WAITING_REASON};
use crate::meta::{ApiError, Condition, GroupResource, Lookup, Moment, Object, Uid};
use crate::registry::Registry;
use crate::store::{Cursor, Range, Stored, Subscription, Transaction};

pub(super) struct Migrations {
    registry: Arc<Registry>,
    changes: Subscription,
    /// By the migration's uid. They only set the speed; the progress is in each migration's status.
    paces: HashMap<Uid, Pace>,
}

/// How much one migration may do in its next step, and when.
struct Pace {
    /// Halved when a concurrent write refuses a batch, so that a busy type is migrated too.
    limit: usize,
    paused_until: Moment,
    backoff: Backoff,
}

impl Migrations {
    pub(super) fn new(registry: &Arc<Registry>) -> Self {
        let store = &registry.store;
        Self {
            changes: store.subscribe(&GroupResource::migrations(), store.revision()),
            registry: registry.clone(),
            paces: HashMap::new(),
        }
    }

    /// The oldest unfinished migration of each type, with its uid.
    async fn due(&self) -> Result<Vec<(Uid, Stored, Migration)>, ApiError> {
        let store = &self.registry.store;
        let mut cursor = Cursor::new(
            Range::all(&GroupResource::migrations()),
            store.sync().await?,
        );
        let mut due = Vec::new();
        while let page @ [_, ..] = &store.page(&mut cursor, usize::MAX).await?[..] {
            for stored in page {
                let object = stored.document.to_value()?;
                let (metadata, migration) = (stored.document.metadata()?, Migration::read(&object));
                if migration.is_unfinished() && !metadata.is_terminating() {
                    // One that is under way goes on, even if an older one is tried again.
                    let rank = (!migration.has_begun(), metadata.creation_timestamp);
                    due.push((rank, (metadata.uid, stored.clone(), migration)));
                }
            }
        }
        due.sort_by_key(|(rank, _)| *rank);
        let mut types = HashSet::new();
        let ranked = due.into_iter().map(|(_, due)| due);
        Ok(ranked
            .filter(|(_, _, migration)| types.insert(migration.resource.clone()))
            .collect())
    }
}

impl Controller for Migrations {
    const NAME: &'static str = "migration";

    async fn step(&mut self) -> Result<Next, ApiError> {
        let due = self.due().await?;
        self.paces
            .retain(|uid, _| due.iter().any(|(due, ..)| due == uid));
        let mut next = Next::WhenWoken;
        for (uid, stored, migration) in due {
            let now = self.registry.clock.moment();
            let pace = self.paces.entry(uid).or_insert_with(|| Pace {
                limit: BATCH_OBJECTS,
                paused_until: now,
                backoff: Backoff::default(),
            });
            if migration.has_begun() && now < pace.paused_until {
                next = next.min(Next::At(pace.paused_until));
            } else {
                pace.advance(&self.registry, &stored, migration).await?;
                next = Next::Now;
            }
        }
        Ok(next)
    }

    async fn woken(&mut self) {
        self.changes.changed().await;
    }
}

impl Pace {
    /// Takes one step, and commits its writes together with the new status.
    async fn advance(
        &mut self,
        registry: &Registry,
        stored: &Stored,
        mut migration: Migration,
    ) -> Result<(), ApiError> {
        let step =
            Box::pin(Migrator::new(registry).migration_step(&mut migration, self.limit)).await?;
        let is_waiting = matches!(step, Step::Wait(_));
        let (progress, now) = (&migration.progress, registry.clock.now());
        let running =
            |reason: &str, message: String| vec![Condition::new("Running", true, reason, message)];
        let (conditions, mut transaction) = match step {
            Step::Advance(transaction) => {
                let message = format!("{} of {} objects", progress.seen, progress.total);
                (
                    running("StorageVersionMigrationInProgress", message),
                    transaction,
                )
            }
            Step::Wait(why) => (running(WAITING_REASON, why), Transaction::default()),
            Step::End(ending, write) => {
                let kind = if ending.succeeded {
                    "Succeeded"
                } else {
                    "Failed"
                };
                let conditions = vec![
                    Condition::new("Running", false, ending.reason, ""),
                    Condition::new(kind, true, ending.reason, ending.message),
                ];
                (conditions, write.map(Transaction::from).unwrap_or_default())
            }
        };
        let record = registry
            .editor
            .revise(stored, |object| {
                set_status(object, progress, &conditions, now)
            })
            .await?;
        transaction.guards.extend(record.guards);
        transaction.writes.splice(..0, record.writes);
        let is_committed = registry
            .store
            .commit(Migrations::ACTOR, transaction)
            .await?
            .is_ok();
        // A hook may also time out because it is sent too much at once.
        self.limit = if is_committed && !is_waiting {
            BATCH_OBJECTS.min(self.limit * 2)
        } else {
            self.limit.div_ceil(2)
        };
        if is_committed && is_waiting {
            self.paused_until = self.backoff.fail(registry.clock.moment());
        } else if is_committed {
            self.paused_until = Moment::ZERO;
            self.backoff = Backoff::default();
        }
        Ok(())
    }
}

fn set_status(object: &mut Value, progress: &Progress, conditions: &[Condition], now: Timestamp) {
    if !object.has("status.resourceVersion") {
        let start = object.meta_str("resourceVersion").to_owned();
        object.put("status.resourceVersion", start);
    }
    object.put("status.progress", json!(progress));
    if let Some(Value::Array(old)) = object.at_mut("status.conditions") {
        old.retain(|condition| condition["type"] == "Running");
    }
    conditions
        .iter()
        .for_each(|condition| condition.set_on(object, now));
    // v1alpha1 calls this field `lastUpdateTime`.
    for condition in object.list_mut("status.conditions") {
        condition["lastUpdateTime"] = condition["lastTransitionTime"].clone();
    }
}
