//! The verbs: one write pipeline for every kind, and a small strategy per kind.
//!
//! A write goes one way: decode, patch, prune and default, mutate, validate, decide, commit, publish.

mod access;
mod addresses;
mod admission;
mod apply;
mod catalog;
mod conversion_hook;
mod convert;
mod create;
mod custom;
mod definition;
mod delete;
mod derived;
mod eviction;
mod filter;
mod import;
mod intake;
pub(crate) mod kinds;
mod list;
pub(crate) mod migration;
mod namespace;
mod owners;
mod ownership;
mod payload;
mod provision;
mod request;
mod resource;
mod revise;
mod scale;
mod scan;
mod seed;
mod storage;
mod strategy;
pub(crate) mod table;
mod update;
mod watch;
mod webhook;
mod write;

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

pub(crate) use self::access::{Attributes, Rights};
pub(crate) use self::catalog::Catalog;
pub(crate) use self::definition::Definition;
pub(crate) use self::delete::Deleted;
pub(crate) use self::filter::Selectors;
pub(crate) use self::import::ImportOptions;
#[cfg(feature = "cli")]
pub(crate) use self::import::{ImportReport, Remark};
pub(crate) use self::list::{ListOptions, Listing, Snapshot};
pub(crate) use self::owners::OwnerLookup;
pub(crate) use self::request::{FieldValidation, Request, User};
pub(crate) use self::resource::{Endpoint, ResourceType};

pub(crate) use self::strategy::Part;
pub(crate) use self::update::Input;
pub(crate) use self::watch::{Watch, WatchEvent, WatchOptions, WatchStart};
pub(crate) use self::write::Written;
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
    pub webhooks: webhook::Client,
    /// Held while names are handed out to CRDs.
    naming: tokio::sync::Mutex<()>,
    /// Held while addresses are handed out to a Service.
    allocation_turn: Arc<tokio::sync::Mutex<()>>,
    access: access::Access,
    hooks: derived::Derived<admission::Hooks>,
    seeded: seed::Seeded,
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
            webhooks: webhook::Client::new(options.webhook_services),
            naming: tokio::sync::Mutex::default(),
            allocation_turn: Arc::default(),
            access: access::Access::default(),
            hooks: admission::Hooks::unread(),
            seeded: seed::Seeded::default(),
        }));
        registry.create_system_namespaces().await?;
        Ok(registry)
    }
}
