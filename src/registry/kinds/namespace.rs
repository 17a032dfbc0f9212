//! The rules for writing a namespace, and the namespaces that always exist.

use serde_json::{Value, json};

use super::kind::{BuiltinStrategy, PLAIN};
use crate::lifecycle::{NAMESPACE_FINALIZER, PERMANENT_NAMESPACES};
use crate::meta::{ApiError, Clock, FieldError, GroupResource, NameRule, Object};
use crate::registry::catalog::resource::builtin_form;
use crate::registry::write::create::stamp_new;
use crate::registry::write::strategy::{Change, Part, Strategy};
use crate::schema::builtin::Record;
use crate::store::{Actor, Draft, Store, Write};

const NAME_LABEL: &str = "kubernetes.io/metadata.name";

pub(crate) fn system_namespaces() -> impl Iterator<Item = &'static str> {
    PERMANENT_NAMESPACES.into_iter().chain(["kube-node-lease"])
}

pub(crate) struct NamespaceStrategy;

impl Strategy for NamespaceStrategy {
    fn name_rule(&self) -> NameRule {
        NameRule::Label
    }

    fn returns_deleted_object(&self) -> bool {
        true
    }

    fn apply_defaults(&self, namespace: &mut Value) {
        label_with_name(namespace);
        namespace.child_mut("spec");
        namespace
            .child_mut("status")
            .entry("phase")
            .or_insert("Active".into());
    }

    fn prepare(&self, namespace: &mut Value, change: Change<'_>) {
        match change.old {
            None => {
                // A generated name is only known by now.
                label_with_name(namespace);
                namespace["status"] = json!({"phase": "Active"});
                let mut finalizers = namespace["spec"]["finalizers"]
                    .as_array()
                    .cloned()
                    .unwrap_or_default();
                if !finalizers.contains(&NAMESPACE_FINALIZER.into()) {
                    finalizers.push(NAMESPACE_FINALIZER.into());
                }
                namespace["spec"] = json!({"finalizers": finalizers});
            }
            Some(_) if change.part == Part::Finalize => {}
            Some(old) => namespace["spec"] = old["spec"].clone(),
        }
    }

    fn validate(&self, namespace: &Value, change: Change<'_>) -> Vec<FieldError> {
        let record = Record::known("core.v1.Namespace");
        BuiltinStrategy {
            // No rule of a namespace has a gate.
            features: Default::default(),
            kind: PLAIN,
            record,
        }
        .validate(namespace, change)
    }

    fn is_selectable(&self, field: &str) -> bool {
        field == "status.phase"
    }
}

fn label_with_name(namespace: &mut Value) {
    let name = namespace.meta_str("name").to_owned();
    if !name.is_empty() {
        namespace["metadata"]
            .child_mut("labels")
            .insert(NAME_LABEL.to_owned(), name.into());
    }
}

/// They skip the pipeline, so that start-up loads no schema.
pub(crate) async fn create_system_namespaces(store: &Store, clock: &Clock) -> Result<(), ApiError> {
    let now = clock.now();
    let create = |name: &str| {
        let mut namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        stamp_new(&mut namespace, now);
        NamespaceStrategy.prepare(
            &mut namespace,
            Change {
                old: None,
                part: Part::Whole,
                now,
            },
        );
        Ok(Write::Create(
            GroupResource::namespaces().key("", name),
            Draft::new(&namespace, builtin_form("v1"))?,
        )
        .into())
    };
    // The store refuses those that exist.
    store
        .commit_each(
            Actor::Server,
            system_namespaces()
                .map(create)
                .collect::<Result<_, ApiError>>()?,
        )
        .await?;
    Ok(())
}
