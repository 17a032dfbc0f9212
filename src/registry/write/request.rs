//! Who asks for a write, and how.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use crate::access::User;
use crate::meta::{ApiError, GroupResource, ObjectKey};
use crate::store::{Actor, Outcome, Release, Store, StoreError, Transaction};

/// What happens to unknown and duplicate fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum FieldValidation {
    Ignore,
    #[default]
    Warn,
    Strict,
}

/// Clones share their warnings.
#[derive(Clone, Debug, Default)]
pub(crate) struct Request {
    pub user: Arc<User>,
    /// Who comes to own the fields that the write sets.
    pub manager: String,
    /// Whether the client named the manager. Otherwise it is taken from the user agent.
    pub names_manager: bool,
    pub dry_run: bool,
    pub validation: FieldValidation,
    /// Stored in the commit of an update that leaves the object without this finalizer.
    pub release: Option<Arc<Release>>,
    /// The namespaces and roles that an undelete brings back with the object. Admission takes them to exist.
    pub companions: Option<Arc<HashMap<ObjectKey, Value>>>,
    warnings: Arc<Mutex<Vec<String>>>,
}

/// An answer carries no more warnings than this.
const MAX_WARNINGS: usize = 64;
/// Room for the 4,096 characters that a `Warning` header shows.
const MAX_WARNING_BYTES: usize = 16 << 10;

impl Request {
    pub(crate) fn by(user: Arc<User>) -> Self {
        Self {
            user,
            manager: String::new(),
            names_manager: false,
            dry_run: false,
            validation: FieldValidation::Warn,
            release: None,
            companions: None,
            warnings: Arc::default(),
        }
    }

    /// A write of the server's own, which no access rule restricts.
    pub(crate) fn internal(manager: &str) -> Self {
        let user = User {
            name: "system:apiserver".to_owned(),
            groups: vec![
                "system:masters".to_owned(),
                "system:authenticated".to_owned(),
            ],
            ..User::default()
        };
        Self {
            manager: manager.to_owned(),
            ..Self::by(Arc::new(user))
        }
    }

    pub(crate) fn companion(&self, key: &ObjectKey) -> Option<&Value> {
        self.companions.as_ref()?.get(key)
    }

    /// The namespace of the request's object.
    pub(crate) async fn namespace(&self, store: &Store, name: &str) -> Result<Value, ApiError> {
        let key = GroupResource::namespaces().key("", name);
        match self.companion(&key) {
            Some(namespace) => Ok(namespace.clone()),
            None => store.value_at(&key).await,
        }
    }

    pub(crate) fn actor(&self) -> Actor {
        Actor::User(self.user.name.clone())
    }

    /// The one place where a dry run parts from the real write.
    pub(crate) async fn commit(
        &self,
        store: &Store,
        transaction: Transaction,
    ) -> Result<Outcome, StoreError> {
        store
            .commit(self.actor(), transaction.dry_run(self.dry_run))
            .await
    }

    /// Repeats are dropped, so a write that is tried again warns once.
    pub(crate) fn warn(&self, new: impl IntoIterator<Item = String>) {
        for warning in new {
            let warning = crate::meta::shortened(warning, MAX_WARNING_BYTES);
            let mut warnings = self.warnings.lock();
            if warnings.len() < MAX_WARNINGS && !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
    }

    pub(crate) fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.warnings.lock())
    }
}
