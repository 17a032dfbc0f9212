//! All that is stuck, grouped by root cause.

use serde::{Deserialize, Serialize};

use super::{Explanation, Fact, Inquiry, Line, Scope, alike};
use crate::admin::Name;
use crate::admin::source::Source;
use crate::admin::text::counted;
use crate::lifecycle::{Container, Hold, MOST_OBJECTS};
use crate::meta::{ApiError, ObjectKey};
use crate::store::Terminating;

/// The most groups that are explained, of the objects with holds of their own and again of the others.
const MOST_CAUSES: usize = 100;

#[derive(Debug, Default, Deserialize, Serialize)]
pub(crate) struct Causes {
    pub terminating: usize,
    /// The largest first.
    pub causes: Vec<Explanation>,
    /// How many objects only wait for others, and the one that has waited longest.
    pub waiting: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub example: Option<Name>,
    /// How many objects were left out for brevity.
    pub omitted: usize,
    /// More objects are terminating than were looked at.
    pub incomplete: bool,
}

pub(crate) async fn causes(
    source: &mut impl Source,
    namespace: Option<&str>,
) -> Result<Causes, ApiError> {
    let oldest = source.oldest_terminating(namespace, (i64::MIN, ""), MOST_OBJECTS);
    let mut objects = oldest.await?;
    let incomplete = objects.len() == MOST_OBJECTS;
    objects.retain(|object| source.may_find(&object.key));
    let causes = Inquiry::new(source).causes(objects).await?;
    Ok(Causes {
        incomplete,
        ..causes
    })
}

impl<S: Source> Inquiry<'_, S> {
    /// The line of what is stuck in a CRD or a namespace that is not being deleted itself.
    pub(super) async fn stuck_within(&mut self, key: &ObjectKey) -> Result<Option<Line>, ApiError> {
        let Some(container) = Container::of(&key.resource) else {
            return Ok(None);
        };
        let mut objects = super::blockers::contents(self.source, container, key, MOST_OBJECTS)
            .await?
            .terminating;
        objects.retain(|object| self.source.may_find(&object.key));
        let found = self.causes(objects).await?;
        let count = found.terminating;
        let mut lines = Vec::new();
        for explanation in found.causes {
            lines.push(explanation.tree);
            explanation
                .remedies
                .into_iter()
                .for_each(|remedy| self.propose(remedy));
        }
        for (count, what) in [
            (found.waiting, "only waiting for others"),
            (found.omitted, "left out for brevity"),
        ] {
            let message = format!("{} {what}", counted(count, "object"));
            lines.extend((count > 0).then(|| Line::new(Fact::Omitted { count }, message)));
        }
        let noun = match container {
            Container::Definition => "terminating instance",
            Container::Namespace => "terminating object",
        };
        let message = format!("has {}", counted(count, noun));
        Ok((count > 0).then(|| Line::new(Fact::Contents { count }, message).because(lines)))
    }

    async fn causes(&mut self, objects: Vec<Terminating>) -> Result<Causes, ApiError> {
        let mut causes = Causes {
            terminating: objects.len(),
            ..Causes::default()
        };
        // Each has a group of its own here, so no tree needs to go down to another.
        self.explained
            .extend(objects.iter().map(|object| object.uid.clone()));
        let (held, waiting): (Vec<_>, Vec<_>) = objects
            .into_iter()
            .partition(|object| object.holds().into_iter().any(Hold::is_own));
        for mut groups in [alike(held, false), alike(waiting, true)] {
            groups.sort_by_key(|group| std::cmp::Reverse(group.len()));
            let rest = groups.split_off(groups.len().min(MOST_CAUSES));
            causes.omitted += rest.iter().map(Vec::len).sum::<usize>();
            for group in groups {
                self.groups = 0;
                let tree = self.terminating(group, &Scope::EVERYWHERE).await?;
                let remedies = std::mem::take(&mut self.remedies);
                if let Some(tree) = tree {
                    causes.add(Explanation {
                        tree,
                        remedies,
                        asked: None,
                    });
                }
            }
        }
        Ok(causes)
    }
}

impl Causes {
    fn add(&mut self, new: Explanation) {
        let Fact::Terminating { object, count, .. } = &new.tree.fact else {
            return;
        };
        if !new.tree.has_root_cause() {
            self.waiting += count;
            self.example.get_or_insert_with(|| object.clone());
            return;
        }
        // One unavailable API, for example, holds every terminating namespace.
        for known in &mut self.causes {
            if let Fact::Terminating {
                object: first,
                count: total,
                ..
            } = &mut known.tree.fact
                && first.resource == object.resource
                && known.remedies == new.remedies
                && !new.remedies.is_empty()
            {
                *total += count;
                known.tree.message = format!("{total} {}, such as {}", first.resource, first.name);
                return;
            }
        }
        self.causes.push(new);
    }
}
