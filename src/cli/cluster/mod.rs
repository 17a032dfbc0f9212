//! Any Kubernetes cluster, read through the plain API into the deletion engine's graph.
//!
//! Invariant: only `release.rs` changes the cluster. The other files read, or send dry runs.
//!
//! | File | Job |
//! |---|---|
//! | `api.rs`, `discovery.rs` | Requests, back-off and paging; the types that are served |
//! | `reading.rs` | Reads each list and object once, when a question first needs it |
//! | `source.rs` | Answers the engine and the tools from what has been read |
//! | `obstacles.rs` | Finds what blocks a deletion only on Kubernetes |
//! | `release.rs`, `export.rs`, `check.rs`, `page.rs` | `release`, `export`, `migrate check` and `ui` there |

mod api;
mod check;
mod discovery;
mod export;
mod obstacles;
#[cfg(feature = "ui")]
pub(super) mod page;
mod reading;
mod release;
mod source;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;

use self::api::{Api, Freshness};
use self::obstacles::DryRuns;
use super::client::Client;
use crate::admin::source::Unread;
use crate::admin::text::printable;
use crate::lifecycle::Node;
use crate::meta::{ApiError, ObjectKey, Status, Uid};

/// How many types the text names for one reason.
const NAMED_TYPES: usize = 20;

/// What has been read of a cluster. It never reads a list again, so it serves one command or a few seconds.
pub(super) struct Cluster {
    api: Arc<Api>,
    freshness: Freshness,
    shows_progress: bool,
    nodes: BTreeMap<ObjectKey, Arc<Node>>,
    /// The objects that need no further read: they are missing, cannot be read, or have come with their bodies.
    settled: HashSet<ObjectKey>,
    /// The objects that were read one by one for an explanation.
    described: HashMap<ObjectKey, Value>,
    /// The outcome of each list, by a key without a name. Without a namespace it stands for all.
    listed: HashMap<ObjectKey, Result<(), Box<Status>>>,
    /// By the owner's uid: each dependent, and whether it blocks.
    dependents: HashMap<Uid, BTreeMap<ObjectKey, bool>>,
    /// What the current question could not read, by the reason.
    unread: BTreeMap<String, BTreeSet<String>>,
    dry_runs: DryRuns,
}

impl Cluster {
    /// Reads discovery, and no object yet.
    pub(super) async fn open(client: Arc<Client>) -> Result<Self, ApiError> {
        Ok(Self {
            api: Arc::new(Api::discover(client).await?),
            freshness: Freshness::Cached,
            shows_progress: true,
            nodes: BTreeMap::new(),
            settled: HashSet::new(),
            described: HashMap::new(),
            listed: HashMap::new(),
            dependents: HashMap::new(),
            unread: BTreeMap::new(),
            dry_runs: DryRuns::default(),
        })
    }

    fn note_unavailable_apis(&mut self) {
        for api in &self.api.clone().discovery.unavailable {
            let name = format!("{}/{}", api.group, api.version);
            self.note_unread("the API is unavailable", name);
        }
    }

    fn note_unread(&mut self, why: impl Into<String>, what: impl ToString) {
        let resources = self.unread.entry(why.into()).or_default();
        resources.insert(what.to_string());
    }
}

/// What follows the text of an answer. It is empty if everything could be read.
pub(super) fn unread_text(unread: &[Unread]) -> String {
    let mut text = String::new();
    if !unread.is_empty() {
        text += "\n\nThis may be incomplete:";
    }
    for Unread { why, resources } in unread {
        let (named, rest) = resources.split_at(resources.len().min(NAMED_TYPES));
        let more = match rest.len() {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        text.extend([
            "\n  ",
            &printable(&format!("{}{more}: {why}", named.join(", "))),
        ]);
    }
    text
}
