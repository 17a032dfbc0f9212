//! What an undelete would bring back, and what it would have to leave in the trash. It changes nothing.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::mem::discriminant;

use super::places::{Obstacle, Places, Tenancy, claim_addresses, is_service};
use super::walk::{BATCH, Walk};
use crate::lifecycle::{Hold, OwnerState, find_owners};
use crate::meta::{ApiError, GroupResource, Metadata, ObjectKey, OwnerReference};
use crate::registry::{Registry, StoreGraph};
use crate::store::{DeletionId, Members, Occupant, Stage, Trashed, UidDigest};

/// How many obstacles of each sort are kept as examples.
const MOST_EXAMPLES: usize = 64;
const MOST_FINALIZERS: usize = 64;
/// An object that stays behind keeps its dependents behind. Each pass follows that down any chain that is in
/// the order of the deletion, and one step down any other.
const MOST_PASSES: usize = 8;

#[derive(Default)]
pub(super) struct Survey {
    pub objects: BTreeMap<GroupResource, usize>,
    pub owner_references: usize,
    pub finalizers_run: BTreeMap<String, usize>,
    pub readdressed: usize,
    /// The objects that stay in the trash.
    pub skipped: HashSet<UidDigest>,
    /// How many of them stay because their name or kind is taken.
    pub conflicts: usize,
    pub obstacles: Vec<(ObjectKey, Obstacle)>,
}

struct Surveyor<'a> {
    registry: &'a Registry,
    ids: &'a [DeletionId],
    members: Members,
    survey: Survey,
    /// Whether an object was let in because one of its owners comes back.
    has_trusted_owner: bool,
}

impl Survey {
    pub(super) async fn make(registry: &Registry, ids: &[DeletionId]) -> Result<Self, ApiError> {
        let mut surveyor = Surveyor {
            registry,
            ids,
            members: registry.store.trash_members(ids).await?,
            survey: Self::default(),
            has_trusted_owner: false,
        };
        for _ in 0..MOST_PASSES {
            let skipped = surveyor.survey.skipped.len();
            surveyor.pass().await?;
            if surveyor.survey.skipped.len() == skipped || !surveyor.has_trusted_owner {
                break;
            }
        }
        surveyor.count_owner_references().await?;
        Ok(surveyor.survey)
    }

    fn skip(&mut self, trashed: &Trashed, obstacle: Obstacle) {
        self.skipped.insert((&trashed.item.uid).into());
        let is_conflict = matches!(obstacle, Obstacle::NameTaken | Obstacle::KindTaken(_));
        self.conflicts += usize::from(is_conflict);
        let known = self.obstacles.iter().map(|(_, known)| known);
        let mut alike = known.filter(|known| discriminant(*known) == discriminant(&obstacle));
        if alike.clone().count() < MOST_EXAMPLES
            && (is_conflict || !alike.any(|known| *known == obstacle))
        {
            self.obstacles.push((trashed.item.key.clone(), obstacle));
        }
    }

    fn count(&mut self, key: &ObjectKey, metadata: &Metadata, occupant: Option<&Occupant>) {
        *self.objects.entry(key.resource.clone()).or_default() += 1;
        let is_left =
            |name: &str| occupant.is_some_and(|own| own.finalizers.iter().any(|left| left == name));
        let finalizers = metadata.finalizers.iter().map(String::as_str);
        for hold in Hold::list(&key.resource, finalizers, 0) {
            if let Hold::Finalizer(name) = hold
                && !is_left(name)
                && (self.finalizers_run.len() < MOST_FINALIZERS
                    || self.finalizers_run.contains_key(name))
            {
                *self.finalizers_run.entry(name.to_owned()).or_default() += 1;
            }
        }
    }
}

impl Surveyor<'_> {
    async fn pass(&mut self) -> Result<(), ApiError> {
        let store = &self.registry.store;
        self.survey.objects.clear();
        self.survey.finalizers_run.clear();
        self.survey.readdressed = 0;
        let mut places = Places::new(self.registry);
        let mut walk = Walk::new(self.ids, &Stage::DELETED);
        while let batch @ [_, ..] = &walk.next(store, BATCH).await?[..] {
            let keys: Vec<_> = batch.iter().map(|one| &one.item.key).collect();
            let occupants = store.occupants(&keys).await?;
            let metadata = batch.iter().map(|one| one.stored.document.metadata());
            let metadata = metadata.collect::<Result<Vec<_>, _>>()?;
            let outsiders = self.lost_outsiders(&keys, &metadata).await?;
            for (trashed, metadata) in batch.iter().zip(&metadata) {
                let Trashed { item, stored } = trashed;
                if self.survey.skipped.contains(&(&item.uid).into()) {
                    continue;
                }
                let occupant = occupants.get(&item.key);
                let obstacle = match Tenancy::of(item, occupant, self.ids) {
                    Tenancy::Back => continue,
                    Tenancy::Taken => Some(Obstacle::NameTaken),
                    Tenancy::Free | Tenancy::Terminating => places.obstacle(stored).await?,
                };
                if let Some(obstacle) = obstacle.or_else(|| self.lost_owner(metadata, &outsiders)) {
                    self.survey.skip(trashed, obstacle);
                    continue;
                }
                places.admit(stored)?;
                self.survey.count(&item.key, metadata, occupant);
                if is_service(&item.key) {
                    let claimed = claim_addresses(self.registry, stored).await?;
                    self.survey.readdressed += usize::from(claimed.object.is_some());
                }
            }
        }
        Ok(())
    }

    /// The owners outside the deletions for which the collector would take a dependent, each with the deletion
    /// that it is terminating under.
    async fn lost_outsiders<'b>(
        &self,
        keys: &[&'b ObjectKey],
        metadata: &'b [Metadata],
    ) -> Result<HashMap<&'b OwnerReference, Option<DeletionId>>, ApiError> {
        let mut references = Vec::new();
        for (key, metadata) in keys.iter().zip(metadata) {
            let owners = metadata.owner_references.iter();
            let outsiders = owners.filter(|owner| !self.members.contains(&owner.uid));
            references.extend(outsiders.map(|owner| (*key, owner)));
        }
        let mut graph = StoreGraph::new(&self.registry.editor);
        let found = find_owners(&mut graph, &references).await?;
        let mut lost = HashMap::new();
        for ((_, reference), owner) in references.into_iter().zip(found) {
            match (owner.state, owner.key) {
                _ if lost.contains_key(reference) => {}
                (OwnerState::Gone, _) => drop(lost.insert(reference, None)),
                (OwnerState::Waiting, Some(key)) => {
                    let waiting = self.registry.store.terminating(&key).await?;
                    lost.insert(reference, waiting.map(|owner| owner.deletion));
                }
                _ => {}
            }
        }
        Ok(lost)
    }

    /// None unless the collector would take the object again.
    fn lost_owner(
        &mut self,
        metadata: &Metadata,
        outsiders: &HashMap<&OwnerReference, Option<DeletionId>>,
    ) -> Option<Obstacle> {
        if !self.registry.garbage_collector {
            return None;
        }
        let mut obstacle = None;
        for owner in &metadata.owner_references {
            if !self.members.contains(&owner.uid) {
                obstacle = Some(Obstacle::Owner(owner.clone(), *outsiders.get(owner)?));
            } else if self.survey.skipped.contains(&(&owner.uid).into()) {
                obstacle.get_or_insert_with(|| Obstacle::Owner(owner.clone(), None));
            } else {
                self.has_trusted_owner = true;
                return None;
            }
        }
        obstacle
    }

    async fn count_owner_references(&mut self) -> Result<(), ApiError> {
        let store = &self.registry.store;
        let mut walk = Walk::new(self.ids, &[Stage::LostOwner]);
        while let batch @ [_, ..] = &walk.next(store, BATCH).await?[..] {
            let keys: Vec<_> = batch.iter().map(|one| &one.item.key).collect();
            let occupants = store.occupants(&keys).await?;
            for Trashed { item, .. } in batch {
                if occupants
                    .get(&item.key)
                    .is_some_and(|own| own.uid == item.uid)
                {
                    let owners = item.lost_owners.iter().map(UidDigest::from);
                    let coming = owners.filter(|owner| !self.survey.skipped.contains(owner));
                    self.survey.owner_references += coming.count();
                }
            }
        }
        Ok(())
    }
}
