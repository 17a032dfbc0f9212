//! The verbs: one write pipeline for every kind, and a small strategy per kind.
//!
//! A write goes one way: decode, patch, prune and default, mutate, validate, decide, commit, publish.

pub(crate) mod admission;
pub(crate) mod catalog;
pub(crate) mod conversion;
pub(crate) mod deletion;
pub(crate) mod kinds;
pub(crate) mod read;
mod reviews;
pub(crate) mod write;

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

pub(crate) use self::catalog::Catalog;
pub(crate) use self::catalog::definition::Definition;
pub(crate) use self::catalog::resource::{Endpoint, ResourceType};
pub(crate) use self::deletion::delete::Deleted;
pub(crate) use self::deletion::graph::StoreGraph;
use self::deletion::recent::RecentRemovals;
pub(crate) use self::read::filter::Selectors;
pub(crate) use self::read::list::{ListOptions, Listing, Snapshot};
pub(crate) use self::write::request::{FieldValidation, Request};
pub(crate) use crate::access::{Attributes, User};
pub(crate) use crate::admin::import::ImportOptions;
#[cfg(feature = "cli")]
pub(crate) use crate::admin::import::{ImportReport, Remark};

pub(crate) use self::read::watch::{Watch, WatchEvent, WatchOptions, WatchStart};
pub(crate) use self::write::Written;
use self::write::seed::Seeder;
pub(crate) use self::write::strategy::Part;
pub(crate) use self::write::update::Input;
use crate::access::Authorizer;
use crate::access::tokens::TokenIssuer;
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
    pub webhooks: Arc<crate::webhook::Client>,
    pub recent_removals: RecentRemovals,
    /// Held while names are handed out to CRDs.
    naming: tokio::sync::Mutex<()>,
    pub authorizer: Arc<Authorizer>,
    pub tokens: Arc<TokenIssuer>,
    pub seeder: Arc<Seeder>,
    admission: admission::Chain,
}

impl Deref for Registry {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Registry {
    pub(crate) async fn open(store: Store, options: RegistryOptions) -> Result<Self, ApiError> {
        let seeder = Arc::new(Seeder::new(store.clone(), options.clock.clone()));
        let authorizer = Arc::new(Authorizer::new(store.clone(), seeder.clone()));
        let webhooks = Arc::new(crate::webhook::Client::new(options.webhook_services));
        let registry = Self(Arc::new(Parts {
            admission: admission::Chain::new(&store, &seeder, &authorizer, &webhooks),
            tokens: Arc::new(TokenIssuer::new(store.clone(), options.clock.clone())),
            catalog: Catalog::load(&store).await?,
            recent_removals: RecentRemovals::new(&options.clock, store.revision()),
            store,
            clock: options.clock,
            metrics: options.metrics,
            garbage_collector: options.garbage_collector,
            webhooks,
            naming: tokio::sync::Mutex::default(),
            authorizer,
            seeder,
        }));
        registry.create_system_namespaces().await?;
        Ok(registry)
    }

    pub(crate) async fn authorize(
        &self,
        user: &User,
        asked: &Attributes<'_>,
    ) -> Result<(), ApiError> {
        self.authorizer.authorize(user, asked).await
    }

    pub(crate) async fn rights(&self, user: &Arc<User>) -> Result<crate::access::Rights, ApiError> {
        self.authorizer.rights(user).await
    }

    pub(crate) async fn scan(
        &self,
        resource: &crate::meta::GroupResource,
        namespace: Option<&str>,
        revision: crate::store::Revision,
        visit: impl FnMut(&crate::store::Stored, serde_json::Value),
    ) -> Result<(), ApiError> {
        self.store.scan(resource, namespace, revision, visit).await
    }
}
