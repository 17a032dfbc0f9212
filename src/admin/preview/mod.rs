//! What a DELETE would remove, orphan and wait on.

mod rehearsal;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use self::rehearsal::{Forecast, Rehearsal};
use super::Name;
use super::source::Source;
use crate::lifecycle::{DeleteOptions, Propagation};
use crate::meta::{ApiError, ObjectKey};

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Preview {
    pub object: Name,
    pub effects: Vec<Effect>,
    /// How many of the affected objects the caller may not read.
    pub hidden: usize,
    /// The deletion reaches more objects than were looked at.
    pub incomplete: bool,
    /// It is too large for the trash, so it could not be undone whole.
    #[serde(
        rename = "exceedsTrash",
        default,
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub exceeds_trash: bool,
}

/// Objects of one type that fare alike.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Effect {
    #[serde(flatten)]
    pub fate: Fate,
    pub resource: String,
    pub count: usize,
    /// The first of them.
    pub objects: Vec<Name>,
}

#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Fate {
    /// It only happens once finalizers have been removed and grace periods have run out.
    pub later: bool,
    pub outcome: Outcome,
    /// What the object is held by on the way.
    pub finalizers: Vec<String>,
    pub grace_period_seconds: i64,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Outcome {
    Removed,
    /// It stays, terminating.
    Waiting,
    /// It stays, without an owner.
    Orphaned,
    /// It loses an owner, and another keeps it.
    Kept,
    /// It has no owner left, but may not be deleted.
    Protected,
}

/// It refuses what the DELETE would refuse. Each effect names at most `named` objects.
pub(crate) async fn preview(
    source: &mut impl Source,
    key: &ObjectKey,
    propagation: Option<Propagation>,
    named: usize,
) -> Result<Preview, ApiError> {
    let options = DeleteOptions {
        propagation,
        by_client: true,
        ..DeleteOptions::default()
    };
    let now = source.now();
    let has_collector = source.has_collector();
    let rehearsal = Rehearsal::new(&mut *source, now, has_collector);
    let Forecast {
        mut fates,
        incomplete,
    } = rehearsal.run(key, &options).await?;
    let kept = fates
        .iter()
        .filter(|(_, fate)| fate.outcome != Outcome::Protected);
    let exceeds_trash = source
        .exceeds_trash(key, kept.map(|(key, _)| key).collect())
        .await?;
    let all = fates.len();
    fates.retain(|key, _| source.may_read(key));
    let hidden = all - fates.len();
    let mut alike: BTreeMap<_, Vec<ObjectKey>> = BTreeMap::new();
    for (key, fate) in fates {
        alike
            .entry((fate, key.resource.clone()))
            .or_default()
            .push(key);
    }
    let effects = alike.into_iter().map(|((fate, resource), mut keys)| {
        keys.sort_unstable();
        let objects = keys.iter().take(named).map(Name::from).collect();
        Effect {
            fate,
            resource: resource.to_string(),
            count: keys.len(),
            objects,
        }
    });
    Ok(Preview {
        object: key.into(),
        effects: effects.collect(),
        hidden,
        incomplete,
        exceeds_trash,
    })
}
