//! The verbs: one write pipeline for every kind, and a small strategy per kind.
//!
//! A write goes one way: decode, patch, prune and default, mutate, validate, decide, commit, publish.

pub(crate) mod admission;
pub(crate) mod catalog;
pub(crate) mod conversion;
pub(crate) mod deletion;
pub(crate) mod kinds;
pub(crate) mod read;
pub(crate) mod write;

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

pub(crate) use self::catalog::Catalog;
pub(crate) use self::catalog::definition::Definition;
pub(crate) use self::catalog::resource::{Endpoint, ResourceType};
pub(crate) use self::deletion::delete::Deleted;
pub(crate) use self::deletion::owners::OwnerLookup;
pub(crate) use self::read::filter::Selectors;
pub(crate) use self::read::list::{ListOptions, Listing, Snapshot};
pub(crate) use self::write::request::{FieldValidation, Request, User};
pub(crate) use crate::access::{Attributes, Rights};
pub(crate) use crate::admin::import::ImportOptions;
#[cfg(feature = "cli")]
pub(crate) use crate::admin::import::{ImportReport, Remark};

pub(crate) use self::read::watch::{Watch, WatchEvent, WatchOptions, WatchStart};
pub(crate) use self::write::Written;
pub(crate) use self::write::strategy::Part;
pub(crate) use self::write::update::Input;
use crate::meta::{ApiError, Clock, Metrics};
use crate::store::Store;

#[derive(Clone, Debug)]
pub(crate) struct RegistryOptions {
    pub clock: Clock,
    pub metrics: Metrics,
    pub garbage_collector: bool,
    /// Where the webhooks that name a Service really listen: `NAMESPACE/NAME` to `HOST:PORT`.
    pub webhook_services: HashMap<String, String>,
}

#[derive(Clone)]
pub(crate) struct Registry(Arc<Parts>);

pub(crate) struct Parts {
    pub store: Store,
    pub catalog: Catalog,
    pub clock: Clock,
    pub metrics: Metrics,
    /// Whether objects whose owners are gone are deleted.
    pub garbage_collector: bool,
    pub webhooks: crate::webhook::Client,
    /// Held while names are handed out to CRDs.
    naming: tokio::sync::Mutex<()>,
    /// Held while addresses are handed out to a Service.
    allocation_turn: Arc<tokio::sync::Mutex<()>>,
    pub access: crate::access::Access,
    hooks: crate::store::derived::Derived<admission::Hooks>,
    seeded: write::seed::Seeded,
}

impl Deref for Registry {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Registry {
    pub(crate) async fn open(store: Store, options: RegistryOptions) -> Result<Self, ApiError> {
        let registry = Self(Arc::new(Parts {
            catalog: Catalog::load(&store).await?,
            store,
            clock: options.clock,
            metrics: options.metrics,
            garbage_collector: options.garbage_collector,
            webhooks: crate::webhook::Client::new(options.webhook_services),
            naming: tokio::sync::Mutex::default(),
            allocation_turn: Arc::default(),
            access: crate::access::Access::default(),
            hooks: admission::Hooks::unread(),
            seeded: write::seed::Seeded::default(),
        }));
        registry.create_system_namespaces().await?;
        Ok(registry)
    }
}
