//! Listing, showing and purging the trash.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::overview::bad_token;
use super::text::duration;
use super::{Caller, Name};
use crate::lifecycle::{Container, Graph};
use crate::meta::{ApiError, ObjectKey, Reason, Status, format_time};
use crate::registry::StoreGraph;
use crate::store::{DeletionId, EntryKind, Occupant, Revision, Stage, TrashEntry, TrashItem};

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Entries {
    pub keeps: Keeps,
    pub items: Vec<Entry>,
    #[serde(rename = "continue", default, skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

/// The limits of the trash. Both are 0 if it is off.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Keeps {
    pub seconds: i64,
    pub bytes: i64,
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Entry {
    pub id: DeletionId,
    pub kind: EntryKind,
    pub time: String,
    pub user: String,
    pub request: String,
    /// A collection has no name.
    pub target: Name,
    /// How many objects went with it, how many of those can be brought back, and how many are not gone yet.
    pub objects: i64,
    pub kept: i64,
    pub terminating: i64,
    pub bytes: i64,
    pub incomplete: bool,
    pub undeleting: bool,
}

impl From<&TrashEntry> for Entry {
    fn from(entry: &TrashEntry) -> Self {
        Self {
            id: entry.id,
            kind: entry.kind,
            time: format_time(Timestamp::from_second(entry.asked_at).unwrap_or_default()),
            user: entry.asked_by.name().unwrap_or_default(),
            request: entry.request.clone(),
            target: Name::from(&entry.target),
            objects: entry.objects,
            kept: entry.kept,
            terminating: entry.terminating,
            bytes: entry.bytes,
            incomplete: entry.is_incomplete,
            undeleting: entry.is_undeleting(),
        }
    }
}

impl Entry {
    /// What was asked, such as `delete widgets.example.com/a in default`.
    pub(crate) fn words(&self) -> String {
        let target = &self.target;
        let what = match (target.name.as_str(), target.namespace.as_str()) {
            ("", "") => target.resource.clone(),
            ("", namespace) => format!("{} in {namespace}", target.resource),
            _ => target.to_string(),
        };
        format!("{} {what}", self.request)
    }
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Contents {
    pub entry: Entry,
    pub items: Vec<Item>,
    /// How many objects of this page the caller may not read.
    pub hidden: usize,
    #[serde(rename = "continue", default, skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Item {
    pub object: Name,
    pub uid: String,
    pub change: Change,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) enum Change {
    Removed,
    Terminating,
    LostOwner,
    Replaced,
}

impl Item {
    fn new(item: &TrashItem, occupants: &HashMap<ObjectKey, Occupant>) -> Self {
        let is_there = |occupant: &Occupant| occupant.uid == item.uid;
        let change = match item.stage {
            Stage::LostOwner => Change::LostOwner,
            Stage::Replaced => Change::Replaced,
            _ if occupants.get(&item.key).is_some_and(is_there) => Change::Terminating,
            Stage::Container | Stage::Object => Change::Removed,
        };
        Self {
            object: Name::from(&item.key),
            uid: item.uid.to_string(),
            change,
        }
    }
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Purged {
    pub deletions: i64,
    pub objects: i64,
}

/// Who asked for the deletion that holds a terminating object.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Asked {
    pub user: String,
    /// Present if the trash has the deletion, and the caller may see it there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deletion: Option<Entry>,
}

impl Asked {
    pub(super) fn sentence(&self) -> String {
        let user = &self.user;
        match &self.deletion {
            None => format!("Asked for by {user}."),
            Some(entry) => format!(
                "Asked for by {user}: {}. It is in the trash as deletion {}.",
                entry.words(),
                entry.id
            ),
        }
    }
}

impl Caller {
    /// Newest first. With a namespace, those of objects in it and of the namespace itself. Entries that are
    /// left out count against `limit`.
    pub(crate) async fn trash(
        &self,
        namespace: Option<&str>,
        token: Option<&str>,
        limit: usize,
    ) -> Result<Entries, ApiError> {
        let before = token.map_or(Ok(i64::MAX), str::parse);
        let before = DeletionId(before.map_err(|_| bad_token())?);
        let store = &self.registry.store;
        let found = store.trash_entries(before, limit).await?;
        let is_listed = |entry: &&TrashEntry| {
            let target = &entry.target;
            let own = if target.resource.is_namespaces() {
                &target.name
            } else {
                &target.namespace
            };
            namespace.is_none_or(|only| only == &**own) && self.may_find(target)
        };
        let last = found.last().filter(|_| found.len() == limit);
        Ok(Entries {
            keeps: self.keeps(),
            items: found.iter().filter(is_listed).map(Entry::from).collect(),
            next: last.map(|last| last.id.to_string()),
        })
    }

    fn keeps(&self) -> Keeps {
        let limits = self.registry.store.trash_limits();
        let bytes = limits.capacity();
        let seconds = i64::try_from(limits.age.as_secs()).unwrap_or(i64::MAX);
        Keeps {
            seconds: if bytes == 0 { 0 } else { seconds },
            bytes,
        }
    }

    /// The refusal for something that the trash does not have. It says how far back the trash reaches.
    pub(super) fn not_in_trash(&self, what: impl std::fmt::Display) -> ApiError {
        let reach = match self.keeps().seconds {
            0 => "which is turned off on this server".to_owned(),
            seconds => format!("which keeps a deletion for {}", duration(seconds)),
        };
        let message = format!("{what} is not in the trash, {reach}");
        Status::failure(Reason::NotFound, message, None).into()
    }

    /// An entry that the caller may not see is not found.
    pub(super) async fn visible_entry(&self, id: DeletionId) -> Result<TrashEntry, ApiError> {
        let entry = self.registry.store.trash_entry(id).await?;
        let entry = entry.filter(|entry| self.may_find(&entry.target));
        entry.ok_or_else(|| self.not_in_trash(format_args!("deletion {id}")))
    }

    /// The objects of an entry, containers first. Hidden objects count against `limit`.
    pub(crate) async fn trash_contents(
        &self,
        id: DeletionId,
        token: Option<&str>,
        limit: usize,
    ) -> Result<Contents, ApiError> {
        let parse = |token: &str| {
            let (stage, after) = token.split_once('.')?;
            let stage = *Stage::ALL.get(stage.parse::<usize>().ok()?)?;
            Some((stage, after.parse().ok()?))
        };
        let start = token.map_or(Some((Stage::Container, Revision::ZERO)), parse);
        let (first, mut after) = start.ok_or_else(bad_token)?;
        let entry = self.visible_entry(id).await?;
        let store = &self.registry.store;
        let mut found = Vec::new();
        for stage in Stage::ALL.into_iter().filter(|stage| *stage >= first) {
            let room = limit - found.len();
            found.extend(store.trash_items(id, stage, after, room).await?);
            after = Revision::ZERO;
        }
        let read = found.len();
        let last = found.last().filter(|_| read == limit);
        let next = last.map(|last| format!("{}.{}", last.stage as usize, last.replaced_at));
        found.retain(|item| self.may_find(&item.key));
        let occupants = store
            .occupants(&Vec::from_iter(found.iter().map(|item| &item.key)))
            .await?;
        Ok(Contents {
            entry: Entry::from(&entry),
            items: found
                .iter()
                .map(|item| Item::new(item, &occupants))
                .collect(),
            hidden: read - found.len(),
            next,
        })
    }

    /// Erases one entry, or all. The route has checked that the caller is an administrator.
    pub(crate) async fn purge(&self, id: Option<DeletionId>) -> Result<Purged, ApiError> {
        let store = &self.registry.store;
        let undeletes = store.undeletes().await?;
        let is_meant = |entry: &&TrashEntry| id.is_none_or(|id| id == entry.id);
        if let Some(busy) = undeletes.iter().find(is_meant) {
            let message = format!("deletion {} is being undeleted", busy.id);
            return Err(Status::failure(Reason::Conflict, message, None).into());
        }
        let (deletions, objects) = match id {
            Some(id) => {
                let entry = self.visible_entry(id).await?;
                store.purge(&entry).await?;
                (1, entry.kept)
            }
            None => {
                let totals = store.trash_totals().await?;
                store.purge_all().await?;
                totals
            }
        };
        tracing::info!(by = self.user.name, deletions, objects, "purged");
        Ok(Purged { deletions, objects })
    }

    /// None if the object is not terminating, or if it is not known who asked.
    pub(crate) async fn who_asked(&self, key: &ObjectKey) -> Result<Option<Asked>, ApiError> {
        let store = &self.registry.store;
        let Some(object) = store.terminating(key).await? else {
            return Ok(None);
        };
        let entry = store.trash_entry(object.deletion).await?;
        let entry = entry.filter(|entry| self.may_find(&entry.target));
        Ok(object.asked_by.name().map(|user| Asked {
            user,
            deletion: entry.as_ref().map(Entry::from),
        }))
    }

    /// Whether the trash is on, and too small for a deletion of `target` that takes these objects. If a
    /// container holds more than those, the rest are taken to be of the same size.
    pub(super) async fn exceeds_trash(
        &self,
        target: &ObjectKey,
        mut taken: Vec<&ObjectKey>,
    ) -> Result<bool, ApiError> {
        let editor = &self.registry.editor;
        let capacity = self.keeps().bytes;
        taken.retain(|key| editor.is_kept_in_trash(&key.resource));
        if capacity == 0 || taken.is_empty() {
            return Ok(false);
        }
        let mut count = taken.len() as i64;
        if Container::of(&target.resource).is_some() {
            let mut contents = StoreGraph::new(editor).contents(target).await?;
            contents.retain(|(resource, _)| editor.is_kept_in_trash(resource));
            count = count.max(contents.iter().map(|(_, count)| count).sum());
        }
        let measured = self.registry.store.size_in_trash(&taken).await?;
        Ok(measured.saturating_mul(count) / taken.len() as i64 > capacity)
    }
}
