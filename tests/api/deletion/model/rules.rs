//! What must hold once the server has settled, and of the way there. Each check says what is wrong, if anything.

use std::collections::BTreeSet;

use serde_json::Value;

use super::world::*;
use crate::deletion::{HOLD, deadline, grace, list_of};

pub type Verdict = Result<(), String>;

pub fn ensure(holds: bool, otherwise: &str) -> Verdict {
    if holds {
        Ok(())
    } else {
        Err(otherwise.to_owned())
    }
}

/// The requests between two settled states.
#[derive(Default)]
pub struct Burst {
    /// The settled state that it began with.
    pub start: World,
    pub steps: usize,
    /// The uids that a client's DELETE may have reached.
    pub deleted: BTreeSet<String>,
    /// Whether a DELETE asked to orphan an instance's dependents.
    pub orphans: bool,
    /// What the preview said before the first step, if that was a DELETE.
    pub preview: Option<Value>,
}

impl Burst {
    fn has_deleted(&self, object: &Value) -> bool {
        self.deleted.contains(text(object, "uid"))
    }

    /// `old` is the latest version that the client has seen, so the rest is the server's doing.
    pub fn check_change(&self, old: &Value, after: &World, now: i64) -> Verdict {
        let new = same(after, old);
        ensure(
            new.is_some() || !has(old, HOLD),
            "went in spite of its finalizer",
        )?;
        if has(old, CLAIM_PROTECTION) {
            let mut users = users_of(&self.start, old).filter_map(|pod| same(after, pod));
            let is_kept = new.is_some_and(|new| has(new, CLAIM_PROTECTION));
            ensure(
                is_kept || !users.any(is_running),
                "lost its protection while a Pod used it",
            )?;
        }
        if let Some(ends) = deadline(old) {
            let is_no_later = |new: &Value| deadline(new).is_some_and(|moved| moved <= ends);
            ensure(new.is_none_or(is_no_later), "has a later deadline")?;
            let is_in_grace = grace(old) > Some(0) && now < ends && !self.has_deleted(old);
            return ensure(
                !is_in_grace || new.and_then(grace) == grace(old),
                "lost its grace period",
            );
        }
        if new.is_some_and(|new| !is_terminating(new)) {
            return Ok(());
        }
        // A protected CRD is only deleted when it is empty, and takes no new instances then.
        ensure(
            !is_protected(after, old),
            "was deleted in spite of its protection",
        )?;
        let is_closed = |container: String| after.get(&container).is_none_or(is_terminating);
        let is_swept = definition_of(old).is_some_and(is_closed)
            || namespace_of(old).is_some_and(is_closed) && is_due_in_its_namespace(after, old);
        if self.has_deleted(old) || is_swept {
            return Ok(());
        }
        ensure(
            !references(old).is_empty(),
            "was collected although it had no owner",
        )?;
        let is_kept = references(old)
            .iter()
            .any(|reference| self.keeps(old, reference, after));
        ensure(!is_kept, "was collected in spite of a living owner")
    }

    /// Whether an owner has certainly kept its dependent all through the burst.
    fn keeps(&self, dependent: &Value, reference: &Value, after: &World) -> bool {
        let survivor = match owner(after, dependent, reference) {
            Owner::Unresolvable => return true,
            Owner::Found(found) if !is_terminating(found) => return true,
            Owner::Found(found) => Some(found),
            Owner::Gone => None,
        };
        // An owner that is terminating now may have waited in the foreground on the way.
        match owner(&self.start, dependent, reference) {
            Owner::Found(_) if self.steps > 1 => false,
            Owner::Found(before) if self.has_deleted(before) => self.orphans,
            Owner::Found(before) => {
                survivor.is_some() && is_terminating(before) && !waits_in_foreground(before)
            }
            Owner::Gone | Owner::Unresolvable => false,
        }
    }
}

/// Nothing is left that the server could do now.
pub fn check_state(object: &Value, world: &World, now: i64) -> Verdict {
    let containers = [
        (definition_of(object), true),
        (namespace_of(object), is_due_in_its_namespace(world, object)),
    ];
    for (path, is_due) in containers {
        if let Some(path) = path {
            let container = world.get(&path).ok_or("outlives its type or namespace")?;
            ensure(
                is_terminating(object) || !(is_terminating(container) && is_due),
                "was missed by cleanup",
            )?;
        }
    }
    if !is_terminating(object) {
        let keeps = |reference: &Value| match owner(world, object, reference) {
            Owner::Found(found) => !waits_in_foreground(found),
            Owner::Gone => false,
            Owner::Unresolvable => true,
        };
        let is_kept = references(object).is_empty() || references(object).iter().any(keeps);
        return ensure(
            is_kept || is_protected(world, object),
            "has no owner left, and was not collected",
        );
    }
    ensure(
        grace(object) <= Some(0) || deadline(object) > Some(now),
        "is past its deadline",
    )?;
    ensure(
        !has(object, "orphan"),
        "still waits to orphan its dependents",
    )?;
    ensure(
        !has(object, FOREGROUND) || blockers(world, object).next().is_some(),
        "waits for no dependent",
    )?;
    ensure(
        !has(object, CLAIM_PROTECTION) || users_of(world, object).next().is_some(),
        "is protected although no Pod uses it",
    )
}

/// Whatever holds an object, `why` names it.
pub fn check_explanation(object: &Value, world: &World, why: &Value) -> Verdict {
    let said = why.to_string();
    let mut holds: Vec<_> = [HOLD, CLAIM_PROTECTION]
        .into_iter()
        .filter(|name| has(object, name))
        .collect();
    if has(object, FOREGROUND) {
        holds.extend(
            blockers(world, object)
                .take(1)
                .map(|blocker| text(blocker, "name")),
        );
    }
    match holds.into_iter().find(|hold| !said.contains(hold)) {
        Some(hold) => Err(format!(
            "is held by {hold}, which `why` does not name: {said}"
        )),
        None => Ok(()),
    }
}

/// Compares what a DELETE did to one object with what its preview said.
pub fn check_preview(preview: &Value, old: &Value, after: &World) -> Verdict {
    let is_it = |named: &Value| {
        let field = |name: &str| named[name].as_str().unwrap_or_default();
        field("resource").split('.').next() == Some(&Kind::of(old).plural())
            && (field("namespace"), field("name")) == (text(old, "namespace"), text(old, "name"))
    };
    let effects = list_of(&preview["effects"]).iter();
    let effects: Vec<_> = effects
        .filter(|effect| list_of(&effect["objects"]).iter().any(is_it))
        .collect();
    let at_once = |outcome: &str| {
        effects
            .iter()
            .any(|effect| effect["outcome"] == outcome && effect["later"] == false)
    };
    // An object that loses an owner now, and goes later, is listed with what comes later.
    let is_later = effects.iter().any(|effect| effect["later"] == true);
    let matches = match same(after, old) {
        None => at_once("Removed"),
        Some(_) if at_once("Removed") => false,
        Some(new) if is_terminating(new) => at_once("Waiting") || is_terminating(old),
        Some(_) if at_once("Waiting") => false,
        Some(new) if references(new).len() == references(old).len() => {
            !at_once("Orphaned") && !at_once("Kept")
        }
        Some(new) if references(new).is_empty() => at_once("Orphaned") || is_later,
        Some(_) => at_once("Kept") || at_once("Protected") || is_later,
    };
    ensure(
        matches,
        &format!("did not fare as the preview said: {preview}"),
    )
}
