//! The kept versions of one object, each with its time, its author and what it changed.

pub(crate) mod past;
pub(crate) mod revert;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::past::Reach;
use super::overview::bad_token;
use super::{Caller, Name};
use crate::codec::approximate_size;
use crate::load;
use crate::meta::{ApiError, ObjectKey, Reason, Status, format_time};
use crate::patch::difference::{self, Difference};
use crate::store::{LoggedChange, Revision};

const MAX_VERSIONS: usize = 1000;
const MAX_DIFFERENCES: usize = 500;
/// No further version joins a page whose differences are this large.
const PAGE_BYTES: usize = 1 << 20;
const HIDDEN: &str = "(hidden)";

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct History {
    pub object: Name,
    pub reach: Reach,
    /// The newest first.
    pub items: Vec<Version>,
    #[serde(rename = "continue", default, skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Version {
    pub resource_version: String,
    pub change: Change,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    pub differences: Vec<Difference>,
    /// How many further differences there are.
    pub omitted: usize,
    /// History no longer has the version before this one, so there is nothing to compare with.
    pub is_oldest: bool,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Change {
    Created,
    Updated,
    Removed,
}

impl Caller {
    /// As `resolve`, but the type may also be one whose CRD has been deleted.
    pub(crate) async fn resolve_even_if_undefined(
        &self,
        name: &Name,
    ) -> Result<ObjectKey, ApiError> {
        if name.name.is_empty() || self.resolve_type(&name.resource).is_ok() {
            return self.resolve(name);
        }
        let store = &self.registry.store;
        let spelling = name.resource.to_ascii_lowercase();
        let (word, group) = spelling.split_once('.').unwrap_or((&spelling, ""));
        let mut former = store.kinds_ever_served().await?;
        former.retain(|(kind, resource)| {
            (kind.eq_ignore_ascii_case(word) || resource.plural() == word)
                && (group.is_empty() || resource.group() == group)
        });
        let [(kind, resource)] = &former[..] else {
            return self.resolve(name);
        };
        let kinds = store.known_kinds(resource.group()).await?;
        let is_namespaced = kinds
            .iter()
            .any(|(known, found)| known == kind && found.namespaced);
        let namespace = match name.namespace.as_str() {
            _ if !is_namespaced => "",
            "" => "default",
            namespace => namespace,
        };
        let key = resource.key(namespace, &name.name);
        self.require("get", &key)?;
        if namespace.contains('\0') || name.name.contains('\0') {
            return Err(ApiError::NotFound(key));
        }
        Ok(key)
    }

    /// It goes on through earlier objects of the same name.
    pub(crate) async fn history(
        &self,
        key: &ObjectKey,
        token: Option<&str>,
        limit: usize,
    ) -> Result<History, ApiError> {
        let store = &self.registry.store;
        let mut next = match token {
            Some(token) => Some(token.parse().map_err(|_| bad_token())?),
            None => Some(self.latest_change(key).await?),
        };
        let mut items = Vec::new();
        let mut bytes = 0;
        while let Some(revision) = next
            && items.len() < limit.min(MAX_VERSIONS)
            && bytes < PAGE_BYTES
        {
            let Some(change) = store.logged_change(key, revision).await? else {
                next = None;
                break;
            };
            let version = self.describe(key, &change).await?;
            let sides = version
                .differences
                .iter()
                .flat_map(|found| [&found.old, &found.new]);
            bytes += sides.flatten().map(approximate_size).sum::<usize>();
            next = match change.previous {
                None => store.removal_before(key, revision).await?,
                previous => previous.filter(|_| !version.is_oldest),
            };
            items.push(version);
        }
        Ok(History {
            object: Name::from(key),
            reach: store.history_start().await?.into(),
            items,
            next: next.map(|revision| revision.to_string()),
        })
    }

    async fn latest_change(&self, key: &ObjectKey) -> Result<Revision, ApiError> {
        let store = &self.registry.store;
        if let Some(current) = store.get(key).await? {
            return Ok(current.revision);
        }
        if let Some(removal) = store.removal_before(key, store.revision() + 1).await? {
            return Ok(removal);
        }
        let reach = Reach::from(store.history_start().await?);
        let message = format!(
            "{} does not exist, and has no history: {reach}",
            Name::from(key)
        );
        Err(Status::failure(Reason::NotFound, message, None).into())
    }

    async fn describe(&self, key: &ObjectKey, logged: &LoggedChange) -> Result<Version, ApiError> {
        let (change, old) = match logged.previous {
            _ if logged.is_removal => (Change::Removed, None),
            Some(previous) => (Change::Updated, self.kept_value(key, previous).await?),
            None => (Change::Created, Some(json!({}))),
        };
        let mut differences = Vec::new();
        if let Some(old) = &old
            && let Some(new) = self.kept_value(key, logged.revision).await?
        {
            differences = shown_differences(key, old, &new);
        }
        let omitted = differences.len().saturating_sub(MAX_DIFFERENCES);
        differences.truncate(MAX_DIFFERENCES);
        Ok(Version {
            resource_version: logged.revision.to_string(),
            change,
            time: logged.time.map(format_time),
            user: logged.author.name(),
            differences,
            omitted,
            is_oldest: old.is_none() && !logged.is_removal,
        })
    }

    async fn kept_value(
        &self,
        key: &ObjectKey,
        revision: Revision,
    ) -> Result<Option<Value>, ApiError> {
        let Some(stored) = self.registry.store.kept_version(key, revision).await? else {
            return Ok(None);
        };
        // Twice, for the comparison that follows.
        load::spend(2 * stored.document.bytes().len()).await;
        Ok(Some(stored.document.to_value()?))
    }
}

/// For a Secret it shows which values changed, and not the values. kubectl copies those into an annotation.
fn shown_differences(key: &ObjectKey, old: &Value, new: &Value) -> Vec<Difference> {
    let mut differences = difference::between(old, new);
    if key.resource.as_str() == "secrets" {
        let holds_values = |found: &&mut Difference| {
            found.path.starts_with("data") || found.path.starts_with("metadata.annotations")
        };
        for found in differences.iter_mut().filter(holds_values) {
            for value in found.old.iter_mut().chain(&mut found.new) {
                *value = HIDDEN.into();
            }
        }
    }
    differences
}
