//! The names of types and objects as tests write them, and the mistakes in them.
//!
//! A test may name a type before its operator defines it. So an unknown type is refused at once only if it
//! is plainly a slip, and otherwise when the test ends.

use std::sync::Arc;

use super::request::names_type;
use super::{Fault, Harness};
use crate::Error;
use crate::admin::{Caller, Name};
use crate::meta::{GroupResource, ObjectKey};
use crate::registry::Registry;
use crate::schema::builtin;

/// Shorter plurals, such as `roles` and `rules`, can differ by one letter and both be meant.
const SHORTEST_FOR_SLIPS: usize = 6;

/// Kubernetes has these too, so an operator may ask for them.
const UNSERVED_SUBRESOURCES: [&str; 5] = ["log", "exec", "attach", "portforward", "proxy"];

pub(super) fn parse_target(target: &str, namespace: &str) -> Result<Name, Error> {
    match target.split_once('/') {
        Some((resource, name)) if !resource.is_empty() && !name.is_empty() => Ok(Name {
            resource: resource.to_owned(),
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }),
        _ => Err(Error::Settings(format!(
            "expected TYPE/NAME, as in widgets/gear, not {target:?}"
        ))),
    }
}

/// Takes any spelling that kubectl would.
pub(super) async fn resolve(registry: &Arc<Registry>, wanted: &Name) -> Result<ObjectKey, Error> {
    let caller = Caller::internal(registry).await.map_err(Error::database)?;
    let key = caller.resolve(wanted);
    key.map_err(|refusal| Error::Settings(refusal.to_string()))
}

impl Harness {
    pub(super) fn inject(&self, fault: Fault) -> Result<(), Error> {
        fault.check()?;
        if let Some(resource) = &fault.resource {
            self.check_spelling(resource)?;
        }
        self.interceptor.inject(fault);
        Ok(())
    }

    pub(super) fn hold_watches(&self, user: &str, resource: Option<&str>) -> Result<(), Error> {
        resource.map_or(Ok(()), |resource| self.check_spelling(resource))?;
        self.interceptor.watches.hold(user, resource);
        Ok(())
    }

    fn check_spelling(&self, resource: &str) -> Result<(), Error> {
        let refuse = |why| Err(Error::Settings(format!("{resource:?} {why}")));
        let (wanted, part) = resource.split_once('/').unwrap_or((resource, ""));
        let served = builtin::kinds().iter().flat_map(|kind| &kind.subresources);
        let mut parts = served.map(String::as_str).chain(UNSERVED_SUBRESOURCES);
        if !part.is_empty() && !parts.any(|known| known == part) {
            return refuse("names no subresource; the name of an object is given apart".to_owned());
        }
        let Some(registry) = self.registry_now() else {
            return Ok(());
        };
        let types = served_types(&registry);
        if types.iter().any(|(known, _)| names_type(wanted, known)) {
            return Ok(());
        }
        let lower = wanted.to_ascii_lowercase();
        let (word, group) = lower.split_once('.').unwrap_or((&lower, ""));
        let meant = types.iter().find(|(known, other_names)| {
            let is_close = word == known.plural()
                || other_names
                    .iter()
                    .any(|name| name.eq_ignore_ascii_case(word))
                || is_one_slip_apart(word, known.plural());
            is_close && (group.is_empty() || group == known.group())
        });
        match meant {
            Some((meant, _)) => refuse(format!(
                "is not the plural of a served type; did you mean {:?}?",
                meant.as_str()
            )),
            None => Ok(()),
        }
    }

    /// For the end of a test: fails if a fault still waits for a type that was never served.
    pub(super) async fn check_faults(&self) -> Result<(), Error> {
        let mut faults = self.interceptor.unfired_faults();
        faults.retain(|fault| fault.resource.is_some());
        if faults.is_empty() {
            return Ok(());
        }
        let registry = self.registry().await?;
        registry.catalog.refresh().await.map_err(Error::database)?;
        // With no type of its own and no request, the test has not tried what the faults are for.
        if registry.catalog.definitions().is_empty() && self.interceptor.requests().is_empty() {
            return Ok(());
        }
        let former = registry.store.kinds_ever_served().await;
        let former = former.map_err(Error::database)?.into_iter();
        let served = served_types(&registry).into_iter().map(|(known, _)| known);
        let all: Vec<_> = served.chain(former.map(|(_, known)| known)).collect();
        for fault in &faults {
            let resource = fault.resource.as_deref().unwrap_or_default();
            let wanted = resource.split('/').next().unwrap_or_default();
            if !all.iter().any(|known| names_type(wanted, known)) {
                return Err(Error::Settings(format!(
                    "a fault never fired, because no type {wanted:?} was ever served: {fault}"
                )));
            }
        }
        Ok(())
    }
}

/// Each type, with its kind, its singular and its short names.
fn served_types(registry: &Registry) -> Vec<(GroupResource, Vec<String>)> {
    let names = |kind: &String, singular: &String, short: &[String]| {
        [&[kind.clone(), singular.clone()], short].concat()
    };
    let mut types = Vec::new();
    for kind in builtin::kinds().iter().chain(builtin::reviews()) {
        let resource = GroupResource::new(&kind.group, &kind.plural);
        types.push((
            resource,
            names(&kind.kind, &kind.singular, &kind.short_names),
        ));
    }
    for definition in registry.catalog.definitions() {
        let accepted = &definition.accepted;
        let others = names(&accepted.kind, &accepted.singular, &accepted.short_names);
        types.push((definition.resource.clone(), others));
    }
    types
}

/// Whether one letter is wrong, missing or extra, or two neighbours are swapped.
fn is_one_slip_apart(typed: &str, known: &str) -> bool {
    known.len() >= SHORTEST_FOR_SLIPS && strsim::osa_distance(typed, known) <= 1
}
