//! The admission plugins, in order. To add one, implement `Plugin` and list it in `Chain::new`.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio::sync::OwnedMutexGuard;

use super::escalation::Escalation;
use super::priority::Priority;
use super::webhooks::{HookProgress, Webhooks};
use super::{Converter, Review};
use crate::access::Authorizer;
use crate::meta::{ApiError, Object};
use crate::registry::kinds::addresses::ServiceAllocator;
use crate::registry::kinds::certificate::Requester;
use crate::registry::write::seed::Seeder;
use crate::store::{Guard, Store};
use crate::webhook::Client;

pub(crate) type Outcome<'a, T = ()> = BoxFuture<'a, Result<T, ApiError>>;

/// A write passes them in this order. Its kind's own validation comes after the first.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    Mutate,
    Provision,
    Validate,
}

/// A plugin implements the phases that it handles. The object of a DELETE is null.
pub(crate) trait Plugin: Send + Sync {
    /// Kubernetes' name for the plugin, where it has one.
    fn name(&self) -> &'static str;

    /// Asked on every write, so it must be cheap. A plugin that has to `load` before it can tell says yes.
    fn handles(&self, phase: Phase, review: &Review) -> bool;

    /// Brings up to date the configuration that `handles` goes by.
    fn load(&self) -> Outcome<'_> {
        Box::pin(async { Ok(()) })
    }

    /// May be called a second time, and must then leave its own changes as they are.
    fn mutate<'a>(
        &'a self,
        _: &'a Review,
        _object: &'a mut Value,
        _: &'a mut Reinvocation,
        _: &'a dyn Converter,
    ) -> Outcome<'a> {
        Box::pin(async { Ok(()) })
    }

    /// Fills in what depends on other objects. Unlike `mutate`, it is given a valid object.
    fn provision<'a>(&'a self, _: &'a Review, _object: &'a Value) -> Outcome<'a, Provision> {
        Box::pin(async { Ok(Provision::default()) })
    }

    fn validate<'a>(
        &'a self,
        _: &'a Review,
        _object: &'a Value,
        _: &'a dyn Converter,
    ) -> Outcome<'a> {
        Box::pin(async { Ok(()) })
    }
}

/// What the first round of the mutating plugins leaves for the second.
#[derive(Default)]
pub(crate) struct Reinvocation {
    /// Asks for the second round. A webhook's patch sets it, since the plugins before it have not seen that.
    pub is_wanted: bool,
    pub(super) webhooks: Option<HookProgress>,
}

/// The caller keeps it until the write has been committed or refused.
#[derive(Default)]
pub(crate) struct Provision {
    /// The object to store instead. A write that is tried again starts from its own.
    pub object: Option<Value>,
    /// What must still hold in the commit.
    pub guard: Option<Guard>,
    /// Keeps out the writes that would make the guard fail.
    pub _turn: Option<OwnedMutexGuard<()>>,
}

pub(crate) struct Chain(Vec<Box<dyn Plugin>>);

impl Chain {
    pub(crate) fn new(
        store: &Store,
        seeder: &Arc<Seeder>,
        authorizer: &Arc<Authorizer>,
        client: &Arc<Client>,
    ) -> Self {
        Self(vec![
            Box::new(Priority(store.clone(), seeder.clone())),
            Box::new(ServiceAllocator::new(store.clone(), seeder.clone())),
            Box::new(Requester),
            Box::new(Escalation(authorizer.clone())),
            Box::new(Webhooks::new(Phase::Mutate, store, authorizer, client)),
            Box::new(Webhooks::new(Phase::Validate, store, authorizer, client)),
        ])
    }

    pub(crate) fn push(&mut self, plugin: Box<dyn Plugin>) {
        self.0.push(plugin);
    }

    /// Whether any plugin would mutate or validate the request.
    pub(super) async fn handles(&self, review: &Review<'_>) -> Result<bool, ApiError> {
        for plugin in &self.0 {
            let handles =
                || plugin.handles(Phase::Mutate, review) || plugin.handles(Phase::Validate, review);
            if handles() {
                plugin.load().await?;
                if handles() {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    pub(super) async fn mutate(
        &self,
        review: &Review<'_>,
        object: &mut Value,
        converter: &dyn Converter,
    ) -> Result<(), ApiError> {
        let namespace = object.meta_str("namespace").to_owned();
        let mut reinvocation = Reinvocation::default();
        let mut has_run = false;
        for _round in 0..2 {
            for plugin in &self.0 {
                if takes_part(&**plugin, Phase::Mutate, review) {
                    plugin
                        .mutate(review, object, &mut reinvocation, converter)
                        .await?;
                    has_run = true;
                }
            }
            if !reinvocation.is_wanted {
                break;
            }
        }
        if !has_run || object.is_null() || namespace.is_empty() && review.endpoint.namespaced {
            return Ok(());
        }
        // The caller was authorized for this namespace, and for no other.
        review.endpoint.check_namespace(object, &namespace)
    }

    /// No kind has more than one plugin in this phase.
    pub(super) async fn provision(
        &self,
        review: &Review<'_>,
        object: &Value,
    ) -> Result<Provision, ApiError> {
        let plugin = self
            .0
            .iter()
            .find(|plugin| takes_part(&***plugin, Phase::Provision, review));
        match plugin {
            Some(plugin) => plugin.provision(review, object).await,
            None => Ok(Provision::default()),
        }
    }

    pub(super) async fn validate(
        &self,
        review: &Review<'_>,
        object: &Value,
        converter: &dyn Converter,
    ) -> Result<(), ApiError> {
        for plugin in &self.0 {
            if takes_part(&**plugin, Phase::Validate, review) {
                plugin.validate(review, object, converter).await?;
            }
        }
        Ok(())
    }
}

fn takes_part(plugin: &dyn Plugin, phase: Phase, review: &Review) -> bool {
    let handles = plugin.handles(phase, review);
    if handles {
        tracing::trace!(plugin = plugin.name(), "admission");
    }
    handles
}
