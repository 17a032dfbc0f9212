//! Deciding whether a survey's obstacles refuse the undelete, and saying what they are.

use std::collections::BTreeSet;

use super::places::Obstacle;
use super::survey::Survey;
use crate::admin::text::counted;
use crate::admin::{Caller, Name};
use crate::meta::{ApiError, Cause, Details, ObjectKey, Reason, Status};
use crate::store::DeletionId;

/// The message of a refusal has this many lines of obstacles. Its causes have all that the survey kept.
const MOST_LINES: usize = 20;
/// Each search for a container reads the whole trash.
const MOST_SEARCHES: usize = 8;

impl Caller {
    /// Refuses if a name is taken, if another deletion must be undone first, or if nothing could come back.
    /// Otherwise gives the reasons for what stays in the trash.
    pub(super) async fn judge(
        &self,
        ids: &[DeletionId],
        survey: &Survey,
        skip_existing: bool,
    ) -> Result<Vec<String>, ApiError> {
        let mut all = Vec::new();
        let mut refusing = Vec::new();
        let mut first = BTreeSet::new();
        let culprits = self.culprits(survey).await?;
        for ((key, obstacle), culprit) in survey.obstacles.iter().zip(culprits) {
            let culprit = culprit.filter(|id| !ids.contains(id));
            let cause = self.describe_obstacle(key, obstacle, culprit);
            let is_conflict = matches!(obstacle, Obstacle::NameTaken | Obstacle::KindTaken(_));
            if culprit.is_some() || is_conflict && !skip_existing {
                refusing.push(cause.clone());
            }
            first.extend(culprit);
            all.push(cause);
        }
        let mut advice = Vec::new();
        if !first.is_empty() {
            let flags =
                |ids: &BTreeSet<_>| String::from_iter(ids.iter().map(|id| format!(" --id {id}")));
            let together = first.iter().chain(ids).copied().collect();
            advice.push(format!(
                "Undo the other deletion first: crdlite undelete{}",
                flags(&first)
            ));
            advice.push(format!(
                "Or undo them together: crdlite undelete{}",
                flags(&together)
            ));
        }
        if survey.conflicts > 0 && !skip_existing {
            advice.push(format!(
                "--skip-existing leaves {} whose name is taken in the trash, and brings the rest back.",
                counted(survey.conflicts, "object")
            ));
        }
        let is_futile = survey.objects.is_empty() && !all.is_empty() && !skip_existing;
        if refusing.is_empty() && !is_futile {
            return Ok(all.into_iter().map(|cause| cause.message).collect());
        }
        Err(refusal(
            if refusing.is_empty() { all } else { refusing },
            advice,
        ))
    }

    /// For each obstacle, the deletion in the trash that took the container or the owner.
    async fn culprits(&self, survey: &Survey) -> Result<Vec<Option<DeletionId>>, ApiError> {
        let store = &self.registry.store;
        let obstacles = || survey.obstacles.iter().map(|(_, obstacle)| obstacle);
        let gone_owners = obstacles().filter_map(|obstacle| match obstacle {
            Obstacle::Owner(owner, None) => Some(&owner.uid),
            _ => None,
        });
        let owners = store.deletions_of(&Vec::from_iter(gone_owners)).await?;
        let mut searches = 0;
        let mut culprits = Vec::new();
        for (_, obstacle) in &survey.obstacles {
            culprits.push(match obstacle {
                Obstacle::Owner(owner, None) => owners.get(&owner.uid).copied(),
                Obstacle::Container(key, None) if searches < MOST_SEARCHES => {
                    searches += 1;
                    store.deletion_of(key).await?
                }
                Obstacle::Container(_, Some(id)) | Obstacle::Owner(_, Some(id)) => {
                    store.trash_entry(*id).await?.map(|entry| entry.id)
                }
                _ => None,
            });
        }
        Ok(culprits)
    }

    fn describe_obstacle(
        &self,
        key: &ObjectKey,
        obstacle: &Obstacle,
        culprit: Option<DeletionId>,
    ) -> Cause {
        let fate = |waiting: &Option<DeletionId>| match (culprit, waiting) {
            (Some(id), Some(_)) => format!("is being deleted by deletion {id}"),
            (Some(id), None) => format!("went with deletion {id}"),
            (None, Some(_)) => "is being deleted".to_owned(),
            (None, None) => "does not come back".to_owned(),
        };
        let is_visible = self.may_find(key);
        let (reason, why) = match obstacle {
            Obstacle::NameTaken => ("NameTaken", "another object has this name now".to_owned()),
            Obstacle::KindTaken(rival) => (
                "NameTaken",
                format!("{} has its kind or one of its names now", Name::from(rival)),
            ),
            Obstacle::Container(container, waiting) => (
                "ContainerGone",
                format!(
                    "it needs {}, which {}",
                    Name::from(container),
                    fate(waiting)
                ),
            ),
            Obstacle::Version(version) => (
                "VersionGone",
                format!("its CRD no longer has the version {version}, or has another scope"),
            ),
            Obstacle::Owner(owner, waiting) if is_visible => (
                "OwnerGone",
                format!("its owner {} {} {}", owner.kind, owner.name, fate(waiting)),
            ),
            Obstacle::Owner(_, waiting) => ("OwnerGone", format!("its owner {}", fate(waiting))),
        };
        let subject = if is_visible {
            Name::from(key).to_string()
        } else {
            "an object that you may not read".to_owned()
        };
        Cause {
            reason: reason.to_owned(),
            message: format!("{subject}: {why}"),
            field: String::new(),
        }
    }
}

fn refusal(causes: Vec<Cause>, advice: Vec<String>) -> ApiError {
    let mut lines = vec!["nothing was undeleted:".to_owned()];
    let shown = causes.iter().take(MOST_LINES);
    lines.extend(shown.map(|cause| format!("  {}", cause.message)));
    if causes.len() > MOST_LINES {
        lines.push("  and more".to_owned());
    }
    lines.extend(advice);
    let printable = lines.iter().map(|line| crate::admin::text::printable(line));
    let message = Vec::from_iter(printable).join("\n");
    let details = Details {
        causes,
        ..Details::default()
    };
    Status::failure(Reason::Conflict, message, Some(details)).into()
}
