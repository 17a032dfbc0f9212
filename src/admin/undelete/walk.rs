//! Reading the objects of some deletions: containers first, and otherwise in the order in which they went.

use crate::store::{DeletionId, Revision, Stage, Store, StoreError, Trashed};

pub(super) const BATCH: usize = 512;
/// No more objects join a batch of this size.
const BATCH_BYTES: i64 = 1 << 20;

/// Each batch asks every stage again, so the walk also meets what a deletion under way adds.
#[derive(Clone)]
pub(super) struct Walk(Vec<(DeletionId, Stage, Revision)>);

impl Walk {
    pub(super) fn new(ids: &[DeletionId], stages: &[Stage]) -> Self {
        let starts = |stage: &Stage| {
            let stage = *stage;
            ids.iter().map(move |id| (*id, stage, Revision::ZERO))
        };
        Self(stages.iter().flat_map(starts).collect())
    }

    /// Empty at the end.
    pub(super) async fn next(
        &mut self,
        store: &Store,
        limit: usize,
    ) -> Result<Vec<Trashed>, StoreError> {
        let mut batch = Vec::new();
        let mut bytes = 0;
        for (id, stage, after) in &mut self.0 {
            while batch.len() < limit && bytes < BATCH_BYTES {
                let room = limit - batch.len();
                let page = store.trashed(*id, *stage, *after, room).await?;
                let Some(last) = page.last() else {
                    break;
                };
                *after = last.item.replaced_at;
                bytes += page.iter().map(|one| one.item.bytes).sum::<i64>();
                batch.extend(page);
            }
        }
        crate::load::spend(bytes as usize).await;
        Ok(batch)
    }
}
