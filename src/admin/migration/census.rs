//! How many objects are stored in each version of each CRD, and who uses it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::Migrator;
use super::Observer;
use crate::meta::{ApiError, GroupResource, Lookup, split_api_version};
use crate::registry::{Attributes, User};
use crate::store::{Cursor, Range, Revision};

impl Migrator<'_> {
    /// One entry for each CRD, or for the named one. A type that the user may not list is not there for them.
    pub(crate) async fn census(
        &self,
        user: &Arc<User>,
        only: Option<&GroupResource>,
        observer: Observer<'_>,
    ) -> Result<Vec<Value>, ApiError> {
        self.catalog.refresh().await?;
        let mut definitions = self.catalog.definitions();
        let rights = self.authorizer.rights(user).await?;
        definitions.retain(|definition| {
            rights.allow(&Attributes::on("list", &definition.resource.key("", "")))
        });
        if let Some(only) = only {
            definitions.retain(|definition| definition.resource == *only);
            if definitions.is_empty() {
                return Err(ApiError::NotFound(
                    GroupResource::definitions().key("", only.as_str()),
                ));
            }
        }
        let sizes = BTreeMap::from_iter(self.store.counts(None).await?);
        let total = definitions
            .iter()
            .filter_map(|definition| sizes.get(&definition.resource))
            .sum();
        let (mut done, mut entries) = (0, Vec::new());
        for definition in definitions {
            let Some(crd) = self.store.get(&definition.key).await? else {
                continue;
            };
            let mut counts = self
                .count_by_version(&definition.resource, &|seen, _| {
                    observer(done + seen, total)
                })
                .await?;
            let objects: i64 = counts.values().sum();
            done += objects;
            let crd = crd.document.to_value()?;
            let stored_versions = crd.list("status.storedVersions");
            let mut uses = self.converter.usage.of(&definition).await?;
            // The names of users are for those who could drop a version.
            let may_see_users = rights.allow(&Attributes::on("update", &definition.key));
            let mut versions = Vec::new();
            for version in &definition.versions {
                let objects = counts.remove(&version.name).unwrap_or(0);
                let mut entry = json!({"name": version.name, "objects": objects, "defined": true, "served": version.served});
                let clients = uses.remove(&version.name).unwrap_or_default();
                if let Some(latest) = clients.first() {
                    entry["lastUsed"] = json!(latest.last_used);
                }
                if may_see_users {
                    entry["clients"] = json!(clients);
                }
                versions.push(entry);
            }
            // Someone trimmed `storedVersions` by hand, and then dropped a version that objects are stored in.
            versions.extend(counts.iter().map(|(name, objects)| json!({"name": name, "objects": objects, "defined": false, "served": false})));
            entries.push(json!({
                "crd": definition.resource.as_str(),
                "objects": objects,
                "storageVersion": definition.storage_version(),
                "storedVersions": stored_versions,
                "versions": versions,
            }));
        }
        Ok(entries)
    }

    pub(super) async fn count_by_version(
        &self,
        resource: &GroupResource,
        observer: Observer<'_>,
    ) -> Result<BTreeMap<String, i64>, ApiError> {
        let total = self.count_objects(resource).await?;
        let (mut cursor, mut counts) = (
            Cursor::new(Range::all(resource), Revision::ZERO),
            BTreeMap::new(),
        );
        while let page @ [_, ..] = &self.walk(&mut cursor, usize::MAX).await?[..] {
            for stored in page {
                let (_, version) = split_api_version(stored.document.api_version());
                *counts.entry(version.to_owned()).or_default() += 1;
            }
            observer(counts.values().sum(), total);
        }
        Ok(counts)
    }
}
