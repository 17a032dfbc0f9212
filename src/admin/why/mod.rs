//! Why an object is still there: a tree from it down to the root causes.
//!
//! Like objects are explained together, so the tree stays small however many there are.

mod causes;
mod holds;
pub(crate) mod remedies;
mod tree;
mod untouched;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use futures_util::future::BoxFuture;

#[cfg(feature = "cli")]
pub(crate) use self::causes::Causes;
pub(crate) use self::causes::causes;
use self::tree::Line;
pub(crate) use self::tree::{Explanation, Fact};
use super::blockers::{self, Blockers};
use super::source::Source;
use super::text::{counted, duration};
use super::{Caller, Name};
use crate::lifecycle::{Container, Emptying, Hold, MOST_OBJECTS, Propagation};
use crate::meta::{ApiError, ObjectKey, Uid};
use crate::registry::Registry;
use crate::store::Terminating;

/// More like objects than this share one line.
const LISTED_SINGLY: usize = 3;
/// The most lines for the objects under one cause, and in the whole tree.
const MOST_SIBLINGS: usize = 20;
const MOST_GROUPS: usize = 200;
/// From this depth on, objects that only wait for their dependents are skipped.
const SKIP_DEPTH: usize = 5;
const MOST_DEPTH: usize = 12;

/// The tree of one object as text, with nothing hidden.
pub(crate) async fn why_text(
    registry: &Arc<Registry>,
    key: &ObjectKey,
) -> Result<String, ApiError> {
    let caller = Caller::internal(registry).await?;
    Ok(why(&mut caller.source(), key).await?.to_text(&[]))
}

pub(crate) async fn why(
    source: &mut impl Source,
    key: &ObjectKey,
) -> Result<Explanation, ApiError> {
    let keys = std::slice::from_ref(key);
    let root = source.terminating_among(keys).await?.pop();
    let asked = source.who_asked(key).await?;
    let mut inquiry = Inquiry::new(source);
    let tree = match root {
        Some(root) => {
            inquiry.explained.insert(root.uid.clone());
            inquiry.terminating(vec![root], &Scope::EVERYWHERE).await?
        }
        None => {
            let within = inquiry.stuck_within(key).await?;
            let mut line = inquiry.untouched(keys, false).await?;
            if let (Some(line), Some(within)) = (&mut line, within) {
                line.causes.insert(0, within);
            }
            line
        }
    };
    let tree = tree.ok_or_else(|| ApiError::NotFound(key.clone()))?;
    Ok(Explanation {
        tree,
        remedies: inquiry.remedies,
        asked,
    })
}

/// A root cause that only the source can know of.
pub(crate) struct Obstacle {
    pub fact: Fact,
    pub message: String,
    pub remedy: Option<Vec<String>>,
}

struct Inquiry<'a, S> {
    source: &'a mut S,
    /// By uid. It keeps diamonds from being explained twice, and rings for ever.
    explained: HashSet<Uid>,
    groups: usize,
    remedies: Vec<Vec<String>>,
}

/// Where in the tree a group is.
struct Scope {
    /// The nearest single object above it, and the flag with which `release` gets from there to the group.
    holder: Option<Name>,
    flag: &'static str,
    depth: usize,
}

impl Scope {
    /// The top of a tree.
    const EVERYWHERE: Self = Self {
        holder: None,
        flag: "--blockers",
        depth: 0,
    };
}

impl<'a, S: Source> Inquiry<'a, S> {
    fn new(source: &'a mut S) -> Self {
        Self {
            source,
            explained: HashSet::new(),
            groups: 0,
            remedies: Vec::new(),
        }
    }

    fn obstacle(&mut self, obstacle: Obstacle) -> Line {
        if let Some(remedy) = obstacle.remedy {
            self.propose(remedy);
        }
        Line::new(obstacle.fact, obstacle.message)
    }

    /// The line of some like objects, oldest first; none if that one has gone meanwhile.
    async fn terminating(
        &mut self,
        group: Vec<Terminating>,
        scope: &Scope,
    ) -> Result<Option<Line>, ApiError> {
        let Some(first) = group.first() else {
            return Ok(None);
        };
        let Some((node, example)) = self.source.describe(&first.key).await? else {
            return Ok(None);
        };
        let mut causes = self.own_holds(&group, &example, &node, scope).await?;
        let below = |flag| Scope {
            holder: if group.len() == 1 {
                Some(Name::from(&first.key))
            } else {
                scope.holder.clone()
            },
            flag,
            depth: scope.depth + 1,
        };
        if let Some(emptying) = Emptying::under(self.source.rules(), &node)
            && group.len() == 1
        {
            let flag = match emptying.container {
                Container::Definition => "--instances",
                Container::Namespace => "--blockers",
            };
            causes.extend(self.contents(&emptying, &first.key, &below(flag)).await?);
        }
        let is_orphaning = node
            .holds()
            .contains(&Hold::Dependents(Propagation::Orphan));
        if is_orphaning && self.source.has_collector() {
            causes.push(Line::new(
                Fact::Orphaning,
                "waits while its dependents are orphaned",
            ));
        }
        let dependents = blockers::dependents(self.source, &group).await?;
        if let count @ 1.. = dependents.total {
            let bound = if dependents.is_cut { "at least " } else { "" };
            let message = format!("waits for {bound}{}", counted(count, "blocking dependent"));
            let scope = below("--blockers");
            let lines = if scope.depth < SKIP_DEPTH {
                self.blockers(dependents, &scope).await?
            } else {
                self.chain(dependents, &scope).await?
            };
            causes.push(Line::new(Fact::Dependents { count }, message).because(lines));
        }
        let seconds = self.source.seconds_since(first.since);
        let count = group.len();
        let bound = if count > 1 { "up to " } else { "" };
        let subject = subject(&first.key, group.iter().map(|object| &object.key));
        let message = format!("{subject}: terminating for {bound}{}", duration(seconds));
        let object = Name::from(&first.key);
        Ok(Some(
            Line::new(
                Fact::Terminating {
                    object,
                    count,
                    seconds,
                },
                message,
            )
            .because(causes),
        ))
    }

    /// The line of what a container waits for; none if it is empty.
    async fn contents(
        &mut self,
        emptying: &Emptying,
        key: &ObjectKey,
        scope: &Scope,
    ) -> Result<Option<Line>, ApiError> {
        let room = MOST_OBJECTS.saturating_sub(self.explained.len());
        let mut found = blockers::contents(self.source, emptying.container, key, room).await?;
        let count = found.total;
        if count == 0 {
            return Ok(None);
        }
        let first = emptying.first_of(self.source.contents(key).await?);
        let is_first = |object: &Terminating| {
            first
                .iter()
                .any(|(resource, _)| *resource == object.key.resource)
        };
        let marked_early = found
            .terminating
            .iter()
            .filter(|object| !is_first(object))
            .count();
        let reached = first
            .iter()
            .map(|(_, count)| *count as usize)
            .sum::<usize>()
            + marked_early;
        found.total = reached.min(count);
        let mut lines = self.blockers(found, scope).await?;
        if let count @ 1.. = count.saturating_sub(reached) {
            let message = format!(
                "{} that cleanup leaves until the Pods are gone",
                counted(count, "object")
            );
            lines.push(Line::new(Fact::Pending { count }, message));
        }
        let noun = match emptying.container {
            Container::Definition => "instance",
            Container::Namespace => "object",
        };
        let message = format!("waits for {}", counted(count, noun));
        Ok(Some(
            Line::new(Fact::Contents { count }, message).because(lines),
        ))
    }

    fn blockers<'s>(
        &'s mut self,
        mut found: Blockers,
        scope: &'s Scope,
    ) -> BoxFuture<'s, Result<Vec<Line>, ApiError>> {
        Box::pin(async move {
            let read = found.terminating.len() + found.untouched.len();
            found
                .terminating
                .retain(|object| self.source.may_read(&object.key));
            found.untouched.retain(|key| self.source.may_read(key));
            let hidden = read - found.terminating.len() - found.untouched.len();
            let visible = found.terminating.len();
            found
                .terminating
                .retain(|object| self.explained.insert(object.uid.clone()));
            let repeated = visible - found.terminating.len();
            let unread = found.total.saturating_sub(read);
            let (mut omitted, pending) = if found.is_cut {
                (unread, 0)
            } else {
                (0, unread)
            };

            let mut lines = Vec::new();
            for group in group(found.terminating) {
                self.groups += 1;
                if lines.len() >= MOST_SIBLINGS
                    || self.groups > MOST_GROUPS
                    || scope.depth > MOST_DEPTH
                {
                    omitted += group.len();
                } else {
                    lines.extend(self.terminating(group, scope).await?);
                }
            }
            found.untouched.sort();
            for keys in found.untouched.chunk_by(|a, b| a.resource == b.resource) {
                lines.extend(self.untouched(keys, true).await?);
            }
            let mut rest = |count, fact, what: &str| {
                if count > 0 {
                    lines.push(Line::new(
                        fact,
                        format!("{} {what}", counted(count, "object")),
                    ));
                }
            };
            rest(
                pending,
                Fact::Pending { count: pending },
                "that cleanup has yet to reach",
            );
            rest(
                hidden,
                Fact::Hidden { count: hidden },
                "that you may not read",
            );
            rest(
                repeated,
                Fact::Omitted { count: repeated },
                "explained on another line",
            );
            rest(
                omitted,
                Fact::Omitted { count: omitted },
                "left out for brevity",
            );
            Ok(lines)
        })
    }

    /// Goes down a long chain of dependents in a loop, and explains what is at its ends.
    async fn chain(&mut self, mut level: Blockers, scope: &Scope) -> Result<Vec<Line>, ApiError> {
        let mut ends = Blockers::default();
        let mut count = 0;
        while level.total > 0 {
            let (links, other): (Vec<_>, Vec<_>) =
                level.terminating.into_iter().partition(|object| {
                    object.holds() == [Hold::Dependents(Propagation::Foreground)]
                        && Container::of(&object.key.resource).is_none()
                        && self.source.may_read(&object.key)
                        && self.explained.len() < MOST_OBJECTS
                        && self.explained.insert(object.uid.clone())
                });
            count += links.len();
            ends.total += level.total - links.len();
            ends.terminating.extend(other);
            ends.untouched.extend(level.untouched);
            level = blockers::dependents(self.source, &links).await?;
        }
        let lines = self.blockers(ends, scope).await?;
        let message = format!(
            "through {} waiting only for their own dependents",
            counted(count, "object")
        );
        Ok(match count {
            0 => lines,
            _ => vec![Line::new(Fact::Chain { count }, message).because(lines)],
        })
    }
}

/// Objects of one type that the same things hold. The groups and their members are oldest first.
fn alike(mut objects: Vec<Terminating>, containers_apart: bool) -> Vec<Vec<Terminating>> {
    objects.sort_by(|a, b| (a.since, &a.key).cmp(&(b.since, &b.key)));
    let mut alike: BTreeMap<_, Vec<Terminating>> = BTreeMap::new();
    for object in objects {
        let resource = object.key.resource.clone();
        let finalizers = Vec::from_iter(object.finalizers()).join(" ");
        let hook_fails = object.hook_failure().is_some();
        let is_apart = containers_apart && Container::of(&resource).is_some();
        let own = is_apart.then(|| object.key.name.clone());
        alike
            .entry((resource, finalizers, object.grace > 0, hook_fails, own))
            .or_default()
            .push(object);
    }
    let mut groups = Vec::from_iter(alike.into_values());
    groups.sort_by_key(|group| group.first().map(|oldest| oldest.since));
    groups
}

/// The objects that share a line below another. Each container has contents of its own, and so has its own line.
fn group(objects: Vec<Terminating>) -> Vec<Vec<Terminating>> {
    let mut groups = Vec::new();
    for group in alike(objects, true) {
        if group.len() > LISTED_SINGLY {
            groups.push(group);
        } else {
            groups.extend(group.into_iter().map(|object| vec![object]));
        }
    }
    groups.sort_by_key(|group| group.first().map(|oldest| oldest.since));
    groups
}

/// One object by name, or several of one type by their number and the `first`.
fn subject<'a>(first: &ObjectKey, all: impl ExactSizeIterator<Item = &'a ObjectKey>) -> String {
    let count = all.len();
    if count == 1 {
        return Name::from(first).to_string();
    }
    let place = match all.map(|key| &*key.namespace).collect::<HashSet<_>>().len() {
        _ if first.namespace.is_empty() => String::new(),
        1 => format!(" in {}", first.namespace),
        namespaces => format!(" in {namespaces} namespaces"),
    };
    format!("{count} {}{place}, such as {}", first.resource, first.name)
}
