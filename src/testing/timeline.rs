//! Who wrote what, read from the store's log when a test has failed. A test that passes pays nothing for it.

use std::collections::VecDeque;

use serde_json::Value;

use super::Harness;
use crate::Error;
use crate::admin::Name;
use crate::admin::text::printable;
use crate::meta::{GroupResource, ObjectKey, Revision};
use crate::patch::difference::{self, Difference};
use crate::store::{Event, Store, StoreError, Stored};

/// How many changes, fields of each, and failed requests are shown.
pub(super) const SHOWN_CHANGES: usize = 40;
const SHOWN_FIELDS: usize = 8;
const SHOWN_FAILURES: usize = 10;
/// How far back a timeout looks for them.
const SEARCHED_CHANGES: i64 = 2000;

/// The user of `apply` and of the other writes that a test makes through its controls.
const CONTROLS_USER: &str = "system:apiserver";

/// Leases and Events change all the time, and say nothing about the state.
pub(super) fn is_noise(resource: &GroupResource) -> bool {
    matches!(
        resource.as_str(),
        "leases.coordination.k8s.io" | "events" | "events.events.k8s.io"
    )
}

pub(super) struct Change {
    pub revision: Revision,
    pub author: String,
    key: ObjectKey,
    verb: &'static str,
    differences: Vec<Difference>,
}

impl Change {
    async fn read(store: &Store, event: &Event) -> Result<Self, StoreError> {
        let value = |stored: &Stored| stored.document.to_value();
        let (verb, differences) = match (&event.old, &event.new) {
            (Some(old), Some(new)) => ("changed", difference::between(&value(old)?, &value(new)?)),
            (None, _) => ("created", Vec::new()),
            (_, None) => ("removed", Vec::new()),
        };
        let logged = store.logged_change(&event.key, event.revision).await?;
        let author = match logged.and_then(|logged| logged.author.name()) {
            Some(name) if name == CONTROLS_USER => "the test".to_owned(),
            name => name.unwrap_or_default(),
        };
        Ok(Self {
            revision: event.revision,
            author,
            key: event.key.clone(),
            verb,
            differences,
        })
    }

    /// An update may have moved only the ownership of fields.
    pub(super) fn is_visible(&self) -> bool {
        self.verb != "changed" || !self.differences.is_empty()
    }

    pub(super) fn lines(&self) -> Vec<String> {
        let object = Name::from(&self.key);
        let head = format!(
            "{:>5}  {} {} {object}",
            self.revision.0, self.author, self.verb
        );
        let fields = describe(&self.key.resource, &self.differences).into_iter();
        let fields = fields.map(|field| format!("         {field}"));
        [printable(&head)].into_iter().chain(fields).collect()
    }
}

/// A line for each of the first fields. A Secret's values stay out of the logs of CI.
pub(super) fn describe(resource: &GroupResource, differences: &[Difference]) -> Vec<String> {
    let mut lines = Vec::new();
    for field in differences.iter().take(SHOWN_FIELDS) {
        let mut field = field.clone();
        let is_content = ["data", "metadata.annotations"].map(|top| field.path.starts_with(top));
        if resource.as_str() == "secrets" && is_content.contains(&true) {
            for side in [&mut field.old, &mut field.new].into_iter().flatten() {
                *side = Value::from("(hidden)");
            }
        }
        lines.push(printable(&field.to_string()));
    }
    if differences.len() > SHOWN_FIELDS {
        lines.push(format!("and {} more", differences.len() - SHOWN_FIELDS));
    }
    lines
}

/// Shows `visit` each change after a revision, but for noise and touches. Gives the revision that it came to.
pub(super) async fn read_log(
    store: &Store,
    after: Revision,
    mut visit: impl FnMut(Event),
) -> Result<Revision, StoreError> {
    let head = store.revision();
    if head <= after {
        return Ok(after);
    }
    let mut reached = after.max(store.history_start().await?.revision);
    while reached < head {
        let (events, next) = store.logged_changes(None, reached, head).await?;
        for event in events {
            let is_change = match (&event.old, &event.new) {
                (Some(old), Some(new)) => old.document.at(new.revision)? != new.document,
                (old, new) => old.is_some() || new.is_some(),
            };
            if is_change && !is_noise(&event.key.resource) {
                visit(event);
            }
        }
        reached = next;
    }
    Ok(reached)
}

/// The last `limit` changes after a revision, oldest first.
pub(super) async fn last_changes(
    store: &Store,
    after: Revision,
    limit: usize,
) -> Result<Vec<Change>, Error> {
    let mut events = VecDeque::new();
    let keep = |event| {
        if events.len() == limit {
            events.pop_front();
        }
        events.push_back(event);
    };
    read_log(store, after, keep)
        .await
        .map_err(Error::database)?;
    let mut changes = Vec::new();
    for event in &events {
        changes.push(Change::read(store, event).await.map_err(Error::database)?);
    }
    Ok(changes)
}

impl Harness {
    /// The error of a wait that has run out of time, with all that may explain it.
    pub(super) async fn timeout(&self, problem: String) -> Error {
        let writes = self.last_writes().await;
        let writes = writes.unwrap_or_else(|cause| vec![format!("  unknown: {cause}")]);
        let unfired = self.interceptor.unfired_faults();
        let unfired = unfired.iter().map(|fault| format!("  {fault}")).collect();
        let sections = [
            ("The last writes", writes),
            ("The last requests that failed", self.last_failures()),
            ("Faults that never fired", unfired),
        ];
        let mut text = problem;
        for (title, lines) in sections.iter().filter(|(_, lines)| !lines.is_empty()) {
            text += &format!("\n\n{title}:\n{}", lines.join("\n"));
        }
        Error::Timeout(text)
    }

    async fn last_writes(&self) -> Result<Vec<String>, Error> {
        let store = self.registry().await?.store.clone();
        let after = store.revision() - SEARCHED_CHANGES;
        let changes = last_changes(&store, after, SHOWN_CHANGES).await?;
        // The server's own objects, such as the default roles, are the same in every test.
        let shown = changes.iter().filter(|change| change.author != "crdlite");
        Ok(shown.flat_map(Change::lines).collect())
    }

    fn last_failures(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for request in self.interceptor.requests().iter().rev() {
            let code = request.code.unwrap_or_default();
            // Asking whether an object exists is no failure.
            if code < 400 || code == 404 && request.verb == "get" {
                continue;
            }
            let line = format!(
                "  {code} {} {} {}",
                request.method, request.path, request.user
            );
            let line = printable(line.trim_end());
            if lines.len() < SHOWN_FAILURES && !lines.contains(&line) {
                lines.push(line);
            }
        }
        lines.reverse();
        lines
    }
}
