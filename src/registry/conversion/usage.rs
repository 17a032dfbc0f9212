//! Who has used each version of each CRD, and when last.
//!
//! Requests note their use in memory. The first use by a client, and then one a minute, is saved in the
//! database, where it outlasts restarts and other replicas see it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::BuildHasher;

use jiff::{SignedDuration, Timestamp};
use lru::{DefaultHasher, LruCache};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::meta::{Uid, digest, shortened};
use crate::registry::{Catalog, Definition, Endpoint};
use crate::store::{Store, StoreError};

/// A setting is named `usage/CRD-UID/VERSION/CLIENT-DIGEST`.
const PREFIX: &str = "usage/";
const SAVE_INTERVAL: SignedDuration = SignedDuration::from_secs(60);
const REMEMBERED: usize = 4096;
/// How many clients of one version are kept and shown: those that used it last.
const MAX_CLIENTS: usize = 100;
const MAX_TEXT_BYTES: usize = 256;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Use {
    pub user: String,
    /// The program, as its `User-Agent` begins.
    pub agent: String,
    pub last_used: Timestamp,
}

impl Use {
    pub(crate) fn name(&self) -> String {
        match self.agent.as_str() {
            "" => self.user.clone(),
            agent => format!("{} ({agent})", self.user),
        }
    }
}

struct Noted {
    setting: String,
    latest: Use,
    saved_at: Option<Timestamp>,
}

impl Noted {
    fn is_due(&self) -> bool {
        let since = |saved_at| self.latest.last_used.duration_since(saved_at).abs();
        (self.saved_at).is_none_or(|saved_at| since(saved_at) >= SAVE_INTERVAL)
    }
}

pub(crate) struct VersionUsage {
    store: Store,
    hasher: DefaultHasher,
    noted: Mutex<LruCache<u64, Noted>>,
    due: Notify,
}

impl VersionUsage {
    pub(crate) fn new(store: Store) -> Self {
        Self {
            store,
            hasher: DefaultHasher::default(),
            noted: Mutex::new(LruCache::unbounded()),
            due: Notify::new(),
        }
    }

    pub(crate) fn note(&self, endpoint: &Endpoint, user: &str, user_agent: &str, now: Timestamp) {
        let Some(definition) = &endpoint.definition else {
            return;
        };
        let agent = user_agent.split(['/', ' ']).next().unwrap_or_default();
        let (uid, version) = (&definition.uid, &endpoint.version);
        let key = self.hasher.hash_one((uid.as_str(), version, user, agent));
        let mut all = self.noted.lock();
        let noted = all.get_or_insert_mut(key, || {
            let client = digest(format!("{agent} {user}").as_bytes());
            let latest = Use {
                user: shortened(user.to_owned(), MAX_TEXT_BYTES),
                agent: shortened(agent.to_owned(), MAX_TEXT_BYTES),
                last_used: now,
            };
            Noted {
                setting: format!("{}{version}/{client:016x}", prefix_of(uid)),
                latest,
                saved_at: None,
            }
        });
        noted.latest.last_used = Timestamp::from_second(now.as_second()).unwrap_or(now);
        if noted.is_due() {
            self.due.notify_one();
        }
        if all.len() > REMEMBERED {
            all.pop_lru();
        }
    }

    /// Waits until there may be something to save.
    pub(crate) async fn changed(&self) {
        self.due.notified().await;
    }

    /// Gives how many uses it saved. One that a failure loses is saved with that client's next request, a minute on.
    pub(crate) async fn save(&self) -> Result<usize, StoreError> {
        let mut settings = Vec::new();
        for (_, noted) in self.noted.lock().iter_mut().filter(|(_, own)| own.is_due()) {
            noted.saved_at = Some(noted.latest.last_used);
            let text = serde_json::to_string(&noted.latest).ok();
            settings.push((noted.setting.clone(), text));
        }
        let count = settings.len();
        self.store.change_settings(settings).await?;
        Ok(count)
    }

    /// Forgets the versions that are gone, and the clients beyond the limit.
    pub(crate) async fn prune(&self, catalog: &Catalog) -> Result<(), StoreError> {
        let saved = self.store.settings_under(PREFIX).await?;
        catalog.refresh().await?;
        let mut defined = HashSet::new();
        for definition in catalog.definitions() {
            let prefix = prefix_of(&definition.uid);
            defined.extend((definition.versions.iter()).map(|own| format!("{prefix}{}", own.name)));
        }
        let mut stale = Vec::new();
        for (version, uses) in by_version(parse(saved)) {
            let wanted = if defined.contains(&version) {
                MAX_CLIENTS
            } else {
                0
            };
            stale.extend(
                uses.into_iter()
                    .skip(wanted)
                    .map(|(setting, _)| (setting, None)),
            );
        }
        self.store.change_settings(stale).await
    }

    /// The clients of each version of a CRD, the latest first.
    pub(crate) async fn of(
        &self,
        definition: &Definition,
    ) -> Result<HashMap<String, Vec<Use>>, StoreError> {
        let prefix = prefix_of(&definition.uid);
        let mut uses = parse(self.store.settings_under(&prefix).await?);
        for (_, noted) in self.noted.lock().iter() {
            let is_newer = |saved: &Use| noted.latest.last_used >= saved.last_used;
            if noted.setting.starts_with(&prefix) && uses.get(&noted.setting).is_none_or(is_newer) {
                uses.insert(noted.setting.clone(), noted.latest.clone());
            }
        }
        let named = by_version(uses).into_iter().map(|(version, uses)| {
            let name = version.strip_prefix(&prefix).unwrap_or_default().to_owned();
            let latest = uses.into_iter().take(MAX_CLIENTS);
            (name, latest.map(|(_, own)| own).collect())
        });
        Ok(named.collect())
    }
}

fn prefix_of(definition: &Uid) -> String {
    format!("{PREFIX}{definition}/")
}

fn parse(settings: Vec<(String, String)>) -> BTreeMap<String, Use> {
    let read = |(name, text): (String, String)| Some((name, serde_json::from_str(&text).ok()?));
    settings.into_iter().filter_map(read).collect()
}

/// Groups settings by their name up to the client, the latest use first.
fn by_version(uses: BTreeMap<String, Use>) -> HashMap<String, Vec<(String, Use)>> {
    let mut groups: HashMap<String, Vec<(String, Use)>> = HashMap::new();
    for (setting, own) in uses {
        let version = setting.rsplit_once('/').unwrap_or_default().0.to_owned();
        groups.entry(version).or_default().push((setting, own));
    }
    for group in groups.values_mut() {
        group.sort_by_key(|(_, own)| std::cmp::Reverse(own.last_used));
    }
    groups
}
