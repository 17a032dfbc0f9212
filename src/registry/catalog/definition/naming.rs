//! Giving CRDs their names and establishing them. Within a group, a name belongs to whoever got it first.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::json;

use super::{Definition, Names};
use crate::meta::{ApiError, Condition, GroupResource, Object};
use crate::registry::{Editor, Retries};
use crate::schema::definition::{Approval, bundle_fault};
use crate::store::{Actor, Guard, KnownKind, Transaction};

const APPROVAL: &str = "KubernetesAPIApprovalPolicyConformant";

/// The status that a CRD should have.
struct Grant {
    definition: Arc<Definition>,
    accepted: Names,
    conditions: Vec<Condition>,
}

/// Hands out names to CRDs.
pub(crate) struct Naming {
    editor: Editor,
    /// One decision at a time, since the commit of one would void the others.
    turn: tokio::sync::Mutex<()>,
}

impl Naming {
    pub(crate) fn new(editor: Editor) -> Self {
        let turn = tokio::sync::Mutex::default();
        Self { editor, turn }
    }

    /// Brings the names and conditions of every CRD up to date. It runs before a CRD write is answered, so
    /// the next request can use the type.
    pub(crate) async fn establish_definitions(&self) -> Result<(), ApiError> {
        let _alone = self.turn.lock().await;
        let Editor {
            store,
            catalog,
            clock,
        } = &self.editor;
        let mut retries = Retries::default();
        'decide: loop {
            retries.begin_round()?;
            let seen = catalog.refresh().await?;
            let grants = decide(catalog.definitions());
            if grants.is_empty() {
                return Ok(());
            }
            let mut transaction =
                Transaction::default().guard([Guard::Quiet(GroupResource::definitions(), seen)]);
            for Grant {
                definition,
                accepted,
                conditions,
            } in grants
            {
                let Some(stored) = store.get(&definition.key).await? else {
                    continue 'decide;
                };
                let now = clock.now();
                let write = self.editor.revision_of(&stored, |crd| {
                    crd.child_mut("status")
                        .insert("acceptedNames".to_owned(), json!(accepted));
                    conditions
                        .iter()
                        .for_each(|condition| condition.set_on(crd, now));
                })?;
                transaction = transaction.write(write);
                if conditions
                    .iter()
                    .any(|condition| condition.kind == "Established" && condition.holds())
                {
                    let known = KnownKind {
                        resource: definition.resource.clone(),
                        namespaced: definition.namespaced,
                    };
                    transaction = transaction.remember_kind(&accepted.kind, &known);
                }
            }
            // Refused or not, decide again: a name that one CRD gave up may be what another waits for.
            let _ = store
                .commit(Actor::Controller("naming"), transaction)
                .await?;
        }
    }
}

fn decide(all: Vec<Arc<Definition>>) -> Vec<Grant> {
    let mut waiting: Vec<_> = all
        .iter()
        .filter(|definition| !definition.is_settled())
        .collect();
    waiting.sort_by_key(|definition| definition.revision);
    let mut groups: HashMap<&str, Taken> = HashMap::new();
    let mut grants = Vec::new();
    for definition in waiting {
        let group = definition.resource.group();
        let taken = groups.entry(group).or_insert_with(|| {
            let mut taken = Taken::default();
            all.iter()
                .filter(|other| other.resource.group() == group)
                .for_each(|other| taken.add(&other.accepted));
            taken
        });
        let (accepted, names_accepted) = taken.claim(&definition.requested, &definition.accepted);
        let established = match (definition.condition("Established"), names_accepted.holds()) {
            (Some(established), _) if established.holds() => established.clone(),
            (_, true)
                if bundle_fault(&definition.conversion["webhook"]["clientConfig"]).is_some() =>
            {
                Condition::new(
                    "Established",
                    false,
                    "InvalidCABundle",
                    "The conversion webhook CABundle is invalid",
                )
            }
            (_, true) => Condition::new(
                "Established",
                true,
                "InitialNamesAccepted",
                "the initial names have been accepted",
            ),
            (_, false) => Condition::new(
                "Established",
                false,
                "NotAccepted",
                "not all names are accepted",
            ),
        };
        let conditions: Vec<_> = [names_accepted, established]
            .into_iter()
            .chain(definition.approval_condition())
            .collect();
        let is_written =
            |condition: &Condition| definition.condition(&condition.kind) == Some(condition);
        if accepted != definition.accepted || !conditions.iter().all(is_written) {
            grants.push(Grant {
                definition: definition.clone(),
                accepted,
                conditions,
            });
        }
    }
    grants
}

impl Definition {
    fn is_settled(&self) -> bool {
        self.accepted == self.requested
            && self.is_established()
            && self
                .condition("NamesAccepted")
                .is_some_and(Condition::holds)
            && self
                .approval_condition()
                .is_none_or(|wanted| self.condition(APPROVAL) == Some(&wanted))
    }

    /// Only Kubernetes' own groups need an approval.
    fn approval_condition(&self) -> Option<Condition> {
        let annotation = self.approval.as_deref()?;
        let (holds, reason, message) = match Approval::new(self.resource.group(), annotation)? {
            Approval::Approved => (
                true,
                "ApprovedAnnotation",
                format!("approved in {annotation}"),
            ),
            Approval::Bypassed => (
                false,
                "UnapprovedAnnotation",
                format!("not approved: {annotation:?}"),
            ),
            // Validation refuses these.
            Approval::Missing | Approval::Invalid => return None,
        };
        Some(Condition::new(APPROVAL, holds, reason, message))
    }
}

/// The names in use in one group.
#[derive(Default)]
struct Taken {
    resources: HashSet<String>,
    kinds: HashSet<String>,
}

impl Taken {
    fn add(&mut self, names: &Names) {
        self.resources.extend(
            [&names.plural, &names.singular]
                .into_iter()
                .chain(&names.short_names)
                .cloned(),
        );
        self.kinds
            .extend([names.kind.clone(), names.list_kind.clone()]);
    }

    /// Accepts each requested name that is free or held already. The condition names the last conflict.
    fn claim(&mut self, requested: &Names, held: &Names) -> (Names, Condition) {
        let mut accepted = requested.clone();
        let mut condition =
            Condition::new("NamesAccepted", true, "NoConflicts", "no conflicts found");
        let mut is_refused =
            |reason: &str, wanted: &[String], held: &[String], taken: &HashSet<String>| {
                let clashes = wanted
                    .iter()
                    .filter(|name| !held.contains(name) && taken.contains(*name));
                let message = match &clashes
                    .map(|name| format!("{name:?} is already in use"))
                    .collect::<Vec<_>>()[..]
                {
                    [] => return false,
                    [only] => only.clone(),
                    several => format!("[{}]", several.join(", ")),
                };
                condition = Condition::new("NamesAccepted", false, reason, message);
                true
            };
        let one = std::slice::from_ref;
        if is_refused(
            "PluralConflict",
            one(&requested.plural),
            one(&held.plural),
            &self.resources,
        ) {
            accepted.plural = held.plural.clone();
        }
        if is_refused(
            "SingularConflict",
            one(&requested.singular),
            one(&held.singular),
            &self.resources,
        ) {
            accepted.singular = held.singular.clone();
        }
        if is_refused(
            "ShortNamesConflict",
            &requested.short_names,
            &held.short_names,
            &self.resources,
        ) {
            accepted.short_names = held.short_names.clone();
        }
        if is_refused(
            "KindConflict",
            one(&requested.kind),
            one(&held.kind),
            &self.kinds,
        ) {
            accepted.kind = held.kind.clone();
        }
        if is_refused(
            "ListKindConflict",
            one(&requested.list_kind),
            one(&held.list_kind),
            &self.kinds,
        ) {
            accepted.list_kind = held.list_kind.clone();
        }
        self.add(&accepted);
        (accepted, condition)
    }
}
