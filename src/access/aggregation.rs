//! Writing down the rules of aggregated ClusterRoles. Decisions do not wait for it: they aggregate anew.

use serde_json::json;

use crate::meta::{ApiError, GroupResource, Lookup};
use crate::registry::Registry;

impl Registry {
    pub(crate) fn cluster_roles(&self) -> &GroupResource {
        &self.access.policy.sources[0]
    }

    /// A refused write means that a ClusterRole has changed, which calls for another round anyway.
    pub(crate) async fn aggregate_cluster_roles(&self) -> Result<(), ApiError> {
        let (resource, revision) = (self.cluster_roles(), self.store.revision());
        let policy = self
            .read_policy(std::slice::from_ref(resource), revision)
            .await?;
        for (name, rules) in policy.aggregated() {
            let rules = json!(Some(rules).filter(|rules| !rules.is_empty()));
            let Some(stored) = self.store.get(&resource.key("", name)).await? else {
                continue;
            };
            if stored.revision <= revision && stored.document.to_value()?["rules"] != rules {
                let write = self
                    .revise(&stored, |role| role.put("rules", rules))
                    .await?;
                let _refused = self.store.commit(write).await?;
            }
        }
        Ok(())
    }
}
