//! The lines for the holds that end with the object itself: finalizers and a grace period.

use serde_json::Value;

use super::tree::{Fact, Line};
use super::{Inquiry, Scope};
use crate::admin::Name;
use crate::admin::text::duration;
use crate::lifecycle::{self, Container, Hold, Node};
use crate::meta::{ApiError, Lookup};
use crate::store::{Stored, Terminating};

impl Inquiry<'_> {
    /// `example` and `node` are the first of `group`, whose members have the same holds.
    pub(super) async fn own_holds(
        &mut self,
        group: &[Terminating],
        example: &Stored,
        node: &Node,
        scope: &Scope,
    ) -> Result<Vec<Line>, ApiError> {
        let object = example.document.to_value()?;
        let holds = node.holds();
        let mut causes = Vec::new();
        for &hold in &holds {
            let Some(finalizer) = hold.finalizer() else {
                continue;
            };
            causes.push(match hold {
                Hold::Finalizer(_) => finalizer_line(&object, finalizer),
                Hold::InUse(_) => self.in_use(node, finalizer).await?,
                Hold::Dependents(_) if !self.caller.registry.garbage_collector => Line::new(
                    Fact::CollectorOff,
                    format!(
                        "finalizer {finalizer} is the garbage collector's, and that is turned off"
                    ),
                ),
                Hold::Dependents(_) | Hold::Contents(_) | Hold::GracePeriod => continue,
            });
            self.propose_release(group, finalizer, scope);
        }
        let needs_controller = holds.iter().any(|hold| matches!(hold, Hold::Finalizer(_)));
        if needs_controller && let Some(fault) = self.conversion_fault(example).await {
            let message =
                format!("a controller that needs a conversion cannot read or write it: {fault}");
            causes.push(Line::new(Fact::ConversionHookFailed, message));
        }
        if holds.contains(&Hold::GracePeriod) {
            causes.extend(self.grace_period(group));
        }
        causes.extend(Container::of(&node.key.resource).and_then(|_| cleanup_failure(&object)));
        Ok(causes)
    }

    async fn in_use(&mut self, node: &Node, finalizer: &str) -> Result<Line, ApiError> {
        let users = lifecycle::users(&mut self.graph, std::slice::from_ref(&node.key)).await?;
        let user = match users.get(&node.key) {
            Some(user) if self.caller.may_read(user) => Name::from(user).to_string(),
            Some(_) => "an object that you may not read".to_owned(),
            None => "nothing any more".to_owned(),
        };
        let message = format!("finalizer {finalizer}: it is used by {user}");
        let finalizer = finalizer.to_owned();
        Ok(Line::new(Fact::InUse { finalizer }, message))
    }

    /// A type's hook is asked once, however many lines it has.
    async fn conversion_fault(&mut self, example: &Stored) -> Option<String> {
        let resource = &example.key.resource;
        if !self.conversion_faults.contains_key(resource) {
            let fault = self
                .caller
                .registry
                .converter
                .conversion_fault(example)
                .await;
            self.conversion_faults.insert(resource.clone(), fault);
        }
        self.conversion_faults.get(resource)?.clone()
    }

    fn grace_period(&mut self, group: &[Terminating]) -> Option<Line> {
        let last = group
            .iter()
            .filter(|object| object.grace > 0)
            .max_by_key(|object| object.deadline())?;
        let registry = &self.caller.registry;
        let seconds_left = last
            .deadline()
            .saturating_sub(registry.clock.now().as_second())
            .clamp(0, last.grace);
        let bound = if group.len() > 1 { "up to " } else { "" };
        let message = format!(
            "grace period: {bound}{} left of {}",
            duration(seconds_left),
            duration(last.grace)
        );
        let mut line = Line::new(Fact::GracePeriod { seconds_left }, message);
        if let Some(why) = last.hook_failure() {
            let definition = registry.catalog.definition(&last.key.resource);
            let hook = definition
                .as_ref()
                .and_then(|definition| definition.policy.pre_stop.as_ref());
            // A query may hold a secret.
            let url = hook
                .and_then(|hook| hook.url.split('?').next())
                .unwrap_or_default();
            line.causes.push(Line::new(
                Fact::PreStopHookFailed,
                format!("the pre-stop hook {url} failed: {why}"),
            ));
        }
        if let [only] = group {
            let name = Name::from(&only.key);
            self.requested_object(
                &["kubectl", "delete"],
                &name,
                &["--grace-period=0", "--force", "--wait=false"],
            );
        }
        Some(line)
    }

    fn propose_release(&mut self, group: &[Terminating], finalizer: &str, scope: &Scope) {
        let (name, reach) = match group {
            [only] => (Name::from(&only.key), None),
            _ => (scope.holder.clone(), Some(scope.flag)),
        };
        let flags: Vec<_> = reach
            .into_iter()
            .chain(["--finalizer", finalizer, "--reason", "TEXT"])
            .collect();
        self.requested_object(&["crdlite", "release"], &name, &flags);
    }

    fn requested_object(&mut self, command: &[&str], name: &Name, flags: &[&str]) {
        let argument = name.argument();
        let namespace = ["-n", &name.namespace];
        let namespace = if name.namespace.is_empty() {
            &[][..]
        } else {
            &namespace
        };
        let words = [command, &[&argument], namespace, flags].concat();
        let remedy: Vec<_> = words.into_iter().map(str::to_owned).collect();
        if !self.remedies.contains(&remedy) {
            self.remedies.push(remedy);
        }
    }
}

fn finalizer_line(object: &Value, finalizer: &str) -> Line {
    let item = format!("v:{}", Value::from(finalizer));
    let owns = |entry: &&Value| {
        let fields = &entry["fieldsV1"];
        let in_spec = object
            .texts("spec.finalizers")
            .any(|name| name == finalizer);
        fields["f:metadata"]["f:finalizers"].get(&item).is_some()
            || (in_spec && fields["f:spec"].get("f:finalizers").is_some())
    };
    let manager = object.list("metadata.managedFields").iter().find(owns);
    let manager = manager
        .map(|entry| entry.text("manager").to_owned())
        .filter(|name| !name.is_empty());
    let message = match &manager {
        Some(manager) => format!("finalizer {finalizer}, added by {manager}"),
        None => format!("finalizer {finalizer}"),
    };
    let finalizer = finalizer.to_owned();
    Line::new(Fact::Finalizer { finalizer, manager }, message)
}

fn cleanup_failure(container: &Value) -> Option<Line> {
    let has_failed = |condition: &&Value| {
        matches!(
            condition.text("reason"),
            "InstanceDeletionFailed" | "ContentDeletionFailed"
        )
    };
    let condition = container
        .list("status.conditions")
        .iter()
        .find(has_failed)?;
    Some(Line::new(
        Fact::CleanupFailed,
        format!("cleanup fails: {}", condition.text("message")),
    ))
}
