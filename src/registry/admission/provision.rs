//! The step of a write that depends on other objects, for the few built-in kinds that have one.

use serde_json::Value;
use tokio::sync::OwnedMutexGuard;

use super::Attempt;
use crate::meta::{ApiError, GroupResource, Lookup, Object, ObjectKey};
use crate::registry::Registry;
use crate::registry::write::strategy::Part;
use crate::store::Guard;

/// It is kept until the write has been committed or refused.
#[derive(Default)]
pub(crate) struct Provision {
    /// The object to store instead. A write that is tried again starts from its own.
    pub object: Option<Value>,
    pub guard: Option<Guard>,
    pub _turn: Option<OwnedMutexGuard<()>>,
}

impl Registry {
    /// Follows validation.
    pub(crate) async fn provide(
        &self,
        attempt: Attempt<'_>,
        object: &Value,
    ) -> Result<Provision, ApiError> {
        let Attempt {
            endpoint,
            part,
            old,
            request,
        } = attempt;
        if part != Part::Whole || endpoint.is_custom() {
            return Ok(Provision::default());
        }
        let key = || endpoint.key(object.meta_str("namespace"), object.meta_str("name"));
        match endpoint.kind.as_str() {
            "Service" => Box::pin(self.allocate(endpoint, object, old)).await,
            "Pod" if old.is_none() => {
                let object = Some(Box::pin(self.prioritize(&key(), object.clone())).await?);
                Ok(Provision {
                    object,
                    ..Provision::default()
                })
            }
            "Role" | "ClusterRole" | "RoleBinding" | "ClusterRoleBinding" => {
                Box::pin(self.check_escalation(&request.user, &key(), object, old)).await?;
                Ok(Provision::default())
            }
            _ => Ok(Provision::default()),
        }
    }

    /// Gives a Pod the priority of its PriorityClass, or of the default one.
    async fn prioritize(&self, key: &ObjectKey, mut pod: Value) -> Result<Value, ApiError> {
        let forbid = |why: String| ApiError::Forbidden {
            key: key.clone(),
            why,
        };
        let classes = GroupResource::new("scheduling.k8s.io", "priorityclasses");
        let mut class = Value::Null;
        match pod.text("spec.priorityClassName") {
            "" => {
                let keep_lowest_default = |_: &_, other: Value| {
                    if other.flag("globalDefault")
                        && (class.is_null() || other.int("value") < class.int("value"))
                    {
                        class = other;
                    }
                };
                self.scan(&classes, None, self.store.revision(), keep_lowest_default)
                    .await?;
            }
            name => {
                self.seed(&classes).await?;
                let stored = self.store.get(&classes.key("", name)).await?;
                class = stored
                    .ok_or_else(|| forbid(format!("no PriorityClass with name {name} was found")))?
                    .document
                    .to_value()?;
            }
        }
        let priority = class.int("value");
        if let Some(given) = pod["spec"]["priority"]
            .as_i64()
            .filter(|given| *given != priority)
        {
            return Err(forbid(format!(
                "the integer value of priority ({given}) must not be provided in pod spec; priority admission controller computed {priority} from the given PriorityClass name"
            )));
        }
        pod.put("spec.priority", priority);
        pod.put(
            "spec.preemptionPolicy",
            class["preemptionPolicy"]
                .as_str()
                .unwrap_or("PreemptLowerPriority"),
        );
        if !class.is_null() {
            pod.put("spec.priorityClassName", class.meta_str("name"));
        }
        Ok(pod)
    }
}
