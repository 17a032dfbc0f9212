//! The lines for the holds that end with the object itself: finalizers and a grace period.

use std::sync::Arc;

use serde_json::Value;

use super::tree::{Fact, Line};
use super::{Inquiry, Scope};
use crate::admin::Name;
use crate::admin::source::Source;
use crate::admin::text::duration;
use crate::lifecycle::{self, Container, Hold, Node, Rules};
use crate::meta::{ApiError, Lookup};
use crate::store::Terminating;

impl<S: Source> Inquiry<'_, S> {
    /// `object` and `node` are the first of `group`, whose members have the same holds.
    pub(super) async fn own_holds(
        &mut self,
        group: &[Terminating],
        object: &Value,
        node: &Arc<Node>,
        scope: &Scope,
    ) -> Result<Vec<Line>, ApiError> {
        // Their remedies come first, because a release may fail until they are out of the way.
        let obstacles = self.source.obstacles(node, object).await?.into_iter();
        let obstacles: Vec<_> = obstacles.map(|each| self.obstacle(each)).collect();
        let holds = node.holds();
        let mut causes = Vec::new();
        for &hold in &holds {
            let Some(finalizer) = hold.finalizer() else {
                continue;
            };
            causes.push(match hold {
                Hold::Finalizer(_) => self.finalizer_line(node, object, finalizer).await?,
                Hold::InUse(_) => self.in_use(node, finalizer).await?,
                Hold::Dependents(_) if !self.source.has_collector() => Line::new(
                    Fact::CollectorOff,
                    format!(
                        "finalizer {finalizer} is the garbage collector's, and that is turned off"
                    ),
                ),
                Hold::Dependents(_) | Hold::Contents(_) | Hold::GracePeriod => continue,
            });
            self.propose_release(group, finalizer, scope);
        }
        causes.extend(obstacles);
        if holds.contains(&Hold::GracePeriod) {
            causes.extend(self.grace_period(group));
        }
        causes.extend(Container::of(&node.key.resource).and_then(|_| cleanup_failure(object)));
        Ok(causes)
    }

    async fn finalizer_line(
        &mut self,
        node: &Node,
        object: &Value,
        finalizer: &str,
    ) -> Result<Line, ApiError> {
        let manager = manager_of(object, finalizer);
        let mut user = None;
        if manager.is_none() {
            user = self.source.user_behind(node, finalizer).await?;
        }
        let message = match (&manager, &user) {
            (Some(manager), _) => format!("finalizer {finalizer}, added by {manager}"),
            (_, Some(user)) => format!("finalizer {finalizer}, added by the user {user}"),
            (None, None) => format!("finalizer {finalizer}"),
        };
        let finalizer = finalizer.to_owned();
        Ok(Line::new(
            Fact::Finalizer {
                finalizer,
                manager,
                user,
            },
            message,
        ))
    }

    async fn in_use(&mut self, node: &Node, finalizer: &str) -> Result<Line, ApiError> {
        let users = lifecycle::users(self.source, std::slice::from_ref(&node.key)).await?;
        let user = match users.get(&node.key) {
            Some(user) if self.source.may_read(user) => Name::from(user).to_string(),
            Some(_) => "an object that you may not read".to_owned(),
            None if self.source.rules() == Rules::Kubernetes => {
                "nothing that was found, but Kubernetes' controller has not removed it".to_owned()
            }
            None => "nothing any more".to_owned(),
        };
        let message = format!("finalizer {finalizer}: it is used by {user}");
        let finalizer = finalizer.to_owned();
        Ok(Line::new(Fact::InUse { finalizer }, message))
    }

    fn grace_period(&mut self, group: &[Terminating]) -> Option<Line> {
        let last = group
            .iter()
            .filter(|object| object.grace > 0)
            .max_by_key(|object| object.deadline())?;
        let seconds_left = last
            .deadline()
            .saturating_sub(self.source.now().as_second())
            .clamp(0, last.grace);
        let bound = if group.len() > 1 { "up to " } else { "" };
        let message = format!(
            "grace period: {bound}{} left of {}",
            duration(seconds_left),
            duration(last.grace)
        );
        let mut line = Line::new(Fact::GracePeriod { seconds_left }, message);
        if let Some(why) = last.hook_failure() {
            let url = self
                .source
                .pre_stop_url(&last.key.resource)
                .unwrap_or_default();
            line.causes.push(Line::new(
                Fact::PreStopHookFailed,
                format!("the pre-stop hook {url} failed: {why}"),
            ));
        }
        let keys = group.iter().map(|object| &object.key).collect();
        self.propose_delete(keys, &["--grace-period=0", "--force"]);
        Some(line)
    }
}

/// A client that gives no name for itself is recorded as `unknown`, which names nobody.
fn manager_of(object: &Value, finalizer: &str) -> Option<String> {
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
    let name = manager?.text("manager");
    (!matches!(name, "" | "unknown")).then(|| name.to_owned())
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
