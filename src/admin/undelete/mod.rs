//! Bringing a deletion back.
//!
//! A request surveys the whole deletion and checks the caller's rights, and changes nothing if either fails.
//! It then only marks the deletion as being undeleted. A controller does the rest in bounded commits, so the
//! work outlives the request and the server.
//!
//! | File | Job |
//! |---|---|
//! | `walk.rs` | Reading the deleted objects in order |
//! | `places.rs` | Whether an object's name, CRD and namespace allow it back |
//! | `survey.rs` | What would come back, and what would not |
//! | `rights.rs` | Whether the caller could have written all that |
//! | `refusal.rs` | Saying what is in the way |
//! | `restoration.rs` | The commits that bring objects back |
//! | `survivors.rs` | The commits that give survivors their owners back |

mod places;
mod refusal;
mod restoration;
mod rights;
mod survey;
mod survivors;
mod walk;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::restoration::{Restoration, Step};
use self::survey::Survey;
use super::trash::Entry;
use super::{Caller, Name};
use crate::meta::{ApiError, Reason, Status};
use crate::store::{Actor, DeletionId, EntryKind, EntryState, TrashEntry};

const MOST_DELETIONS: usize = 64;
/// The answer waits this long for the end, so that a small undelete is over when its caller hears of it.
const PATIENCE: Duration = Duration::from_secs(2);
/// How often it asks the database meanwhile, since another server may be doing the work.
const POLL: Duration = Duration::from_millis(50);

/// It names an object or ids, not both.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct UndeleteRequest {
    /// Any object that went with the deletion.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<Name>,
    /// Deletions that need each other are undone together.
    pub ids: Vec<DeletionId>,
    pub dry_run: bool,
    pub skip_existing: bool,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Undeleted {
    /// As they were before.
    pub deletions: Vec<Entry>,
    pub dry_run: bool,
    /// Otherwise it goes on in the background, for as long as an entry says `undeleting`.
    pub finished: bool,
    /// How many objects come back, by type.
    pub objects: BTreeMap<String, usize>,
    /// How many owner references go back to objects that survived.
    pub owner_references: usize,
    /// From how many objects each finalizer had been removed. What its controller did is not undone.
    pub finalizers_run: BTreeMap<String, usize>,
    /// How many Services get new addresses, because theirs have been given away.
    pub readdressed: usize,
    /// How many objects stay in the trash, and some of the reasons.
    pub skipped: usize,
    pub reasons: Vec<String>,
}

impl Caller {
    pub(crate) async fn undelete(&self, request: &UndeleteRequest) -> Result<Undeleted, ApiError> {
        let entries = self.entries_for(request).await?;
        let ids: Vec<_> = entries.iter().map(|entry| entry.id).collect();
        let survey = Survey::make(&self.registry, &ids).await?;
        self.require_rights(&ids, &survey).await?;
        let reasons = self.judge(&ids, &survey, request.skip_existing).await?;
        let mut finished = false;
        if !request.dry_run {
            let state = if survey.skipped.is_empty() {
                EntryState::Undeleting
            } else {
                EntryState::UndeletingSome
            };
            let actor = Actor::User(self.user.name.clone());
            let store = &self.registry.store;
            store.begin_undelete(actor, &ids, state).await?;
            for entry in &entries {
                tracing::info!(object = %entry.target, by = self.user.name, deletion = entry.id.0, "undeleting");
            }
            let end = tokio::time::timeout(PATIENCE, self.end_of_undelete(&ids)).await;
            finished = end.ok().transpose()?.is_some();
        }
        let types = survey.objects.iter();
        Ok(Undeleted {
            deletions: entries.iter().map(Entry::from).collect(),
            dry_run: request.dry_run,
            finished,
            objects: types.map(|(of, count)| (of.to_string(), *count)).collect(),
            owner_references: survey.owner_references,
            finalizers_run: survey.finalizers_run,
            readdressed: survey.readdressed,
            skipped: survey.skipped.len(),
            reasons,
        })
    }

    async fn end_of_undelete(&self, ids: &[DeletionId]) -> Result<(), ApiError> {
        let store = &self.registry.store;
        let mut changed = store.undeletes_changed();
        let is_own = |entry: &TrashEntry| ids.contains(&entry.id);
        while store.undeletes().await?.iter().any(is_own) {
            let _ = tokio::time::timeout(POLL, changed.changed()).await;
        }
        Ok(())
    }

    /// Oldest first.
    async fn entries_for(&self, request: &UndeleteRequest) -> Result<Vec<TrashEntry>, ApiError> {
        let mut ids = match (&request.object, &request.ids[..]) {
            (Some(object), []) => vec![self.deletion_of(object).await?],
            (None, ids @ [_, ..]) if ids.len() <= MOST_DELETIONS => ids.to_vec(),
            _ => {
                let why =
                    format!("give either object, or ids with 1 to {MOST_DELETIONS} deletions");
                return Err(ApiError::BadRequest(why));
            }
        };
        ids.sort_unstable();
        ids.dedup();
        let mut entries = Vec::new();
        for id in ids {
            let entry = self.visible_entry(id).await?;
            if entry.kind == EntryKind::Migration {
                let why = format!("{id} is a migration; `crdlite migrate undo` takes it back");
                return Err(ApiError::BadRequest(why));
            }
            if entry.is_undeleting() {
                let message = format!("deletion {id} is being undeleted already");
                return Err(Status::failure(Reason::Conflict, message, None).into());
            }
            entries.push(entry);
        }
        Ok(entries)
    }

    /// The latest deletion that took an object.
    async fn deletion_of(&self, object: &Name) -> Result<DeletionId, ApiError> {
        let store = &self.registry.store;
        let key = self.resolve_even_if_undefined(object).await?;
        let id = store.deletion_of(&key).await?;
        let id = id.ok_or_else(|| self.not_in_trash(Name::from(&key)))?;
        let entry = store.trash_entry(id).await?;
        if entry.is_some_and(|entry| !self.may_find(&entry.target)) {
            let user = &self.user.name;
            let why = format!("User {user:?} cannot get and list what its deletion was asked for");
            return Err(ApiError::Forbidden { key, why });
        }
        Ok(id)
    }
}
