//! The verbs: one write pipeline for every kind, and a small strategy per kind.
//!
//! A write goes one way: decode, patch, prune and default, mutate, validate, decide, commit, publish.

pub(crate) mod admission;
pub(crate) mod catalog;
mod control_plane;
pub(crate) mod conversion;
pub(crate) mod deletion;
pub(crate) mod kinds;
pub(crate) mod read;
mod reviews;
pub(crate) mod write;

use std::collections::HashMap;
use std::sync::Arc;

pub(crate) use self::admission::Admission;
use self::admission::{Chain, Plugin};
pub(crate) use self::catalog::Catalog;
pub(crate) use self::catalog::definition::Definition;
use self::catalog::definition::naming::Naming;
pub(crate) use self::catalog::resource::{Endpoint, ResourceType};
pub(crate) use self::control_plane::ControlPlane;
pub(crate) use self::conversion::Converter;
pub(crate) use self::deletion::Deleter;
pub(crate) use self::deletion::delete::Deleted;
pub(crate) use self::deletion::graph::StoreGraph;
use self::deletion::recent::RecentRemovals;
use self::read::Reader;
pub(crate) use self::read::filter::Selectors;
pub(crate) use self::read::list::{ListOptions, Listing, Snapshot};
pub(crate) use self::read::watch::{Watch, WatchEvent, WatchOptions, WatchStart};
use self::reviews::Reviewer;
use self::write::Writer;
pub(crate) use self::write::Written;
use self::write::quotas::Quotas;
pub(crate) use self::write::request::{FieldValidation, Request};
pub(crate) use self::write::retries::Retries;
pub(crate) use self::write::revise::Editor;
use self::write::seed::Seeder;
pub(crate) use self::write::strategy::Part;
pub(crate) use self::write::update::Input;
use crate::access::Authorizer;
use crate::access::tokens::TokenIssuer;
pub(crate) use crate::access::{Attributes, User};
use crate::meta::{ApiError, Clock, Metrics};
use crate::store::Store;
use crate::webhook;

#[derive(Clone, Debug)]
pub(crate) struct RegistryOptions {
    pub clock: Clock,
    pub metrics: Metrics,
    pub garbage_collector: bool,
    pub control_plane: ControlPlane,
    /// Where the webhooks that name a Service really listen: `NAMESPACE/NAME` to `HOST:PORT`.
    pub webhook_services: HashMap<String, String>,
    /// Makes the admission plugin of a tool above the registry. It runs last.
    pub tool_plugin: fn(&Arc<Authorizer>, &Converter) -> Box<dyn Plugin>,
}

/// The parts of one server, wired together. It does no work of its own, and no part holds it.
pub(crate) struct Registry {
    pub reader: Reader,
    pub writer: Writer,
    pub deleter: Arc<Deleter>,
    pub reviewer: Reviewer,
    pub admission: Arc<Admission>,
    pub converter: Converter,
    pub editor: Editor,
    pub naming: Arc<Naming>,
    pub seeder: Arc<Seeder>,
    pub quotas: Arc<Quotas>,
    pub authorizer: Arc<Authorizer>,
    pub tokens: Arc<TokenIssuer>,
    pub webhooks: Arc<webhook::Client>,
    pub catalog: Arc<Catalog>,
    /// For the controllers and the tools, which ask its indexes and commit transactions of their own.
    pub store: Store,
    pub clock: Clock,
    pub metrics: Metrics,
    /// Whether objects whose owners are gone are deleted.
    pub garbage_collector: bool,
    pub control_plane: ControlPlane,
}

impl Registry {
    pub(crate) async fn open(
        store: Store,
        options: RegistryOptions,
    ) -> Result<Arc<Self>, ApiError> {
        let clock = options.clock;
        let control_plane = options.control_plane;
        let catalog = Arc::new(Catalog::load(&store, control_plane.features).await?);
        let seeder = Arc::new(Seeder::new(
            store.clone(),
            clock.clone(),
            control_plane.service_range,
        ));
        let authorizer = Arc::new(Authorizer::new(
            store.clone(),
            seeder.clone(),
            control_plane.allows_everything,
        ));
        let tokens = Arc::new(TokenIssuer::new(store.clone(), clock.clone()));
        let webhooks = Arc::new(webhook::Client::new(options.webhook_services));
        let converter = Converter::new(&store, &catalog, &webhooks);
        let editor = Editor {
            store: store.clone(),
            catalog: catalog.clone(),
            clock: clock.clone(),
        };
        let naming = Arc::new(Naming::new(editor.clone()));
        let quotas = Arc::new(Quotas::new(store.clone(), control_plane.enforces_quotas));
        let parts = admission::Parts {
            store: &store,
            catalog: &catalog,
            converter: &converter,
            seeder: &seeder,
            authorizer: &authorizer,
            client: &webhooks,
        };
        let mut chain = Chain::new(&parts, &control_plane);
        chain.push((options.tool_plugin)(&authorizer, &converter));
        let admission = Arc::new(Admission {
            chain,
            converter: converter.clone(),
        });
        let recent_removals = RecentRemovals::new(&clock, store.revision());
        kinds::namespace::create_system_namespaces(&store, &clock).await?;
        Ok(Arc::new(Self {
            reader: Reader {
                store: store.clone(),
                converter: converter.clone(),
                open_watches: options.metrics.open_watches.clone(),
            },
            writer: Writer {
                store: store.clone(),
                catalog: catalog.clone(),
                clock: clock.clone(),
                authorizer: authorizer.clone(),
                admission: admission.clone(),
                converter: converter.clone(),
                editor: editor.clone(),
                naming: naming.clone(),
                quotas: quotas.clone(),
                turns: Default::default(),
            },
            deleter: Arc::new(Deleter {
                store: store.clone(),
                catalog: catalog.clone(),
                clock: clock.clone(),
                admission: admission.clone(),
                converter: converter.clone(),
                editor: editor.clone(),
                recent_removals,
            }),
            reviewer: Reviewer {
                store: store.clone(),
                clock: clock.clone(),
                authorizer: authorizer.clone(),
                tokens: tokens.clone(),
                admission: admission.clone(),
            },
            admission,
            converter,
            editor,
            naming,
            seeder,
            quotas,
            authorizer,
            tokens,
            webhooks,
            catalog,
            store,
            clock,
            metrics: options.metrics,
            garbage_collector: options.garbage_collector,
            control_plane,
        }))
    }
}
