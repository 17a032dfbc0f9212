//! The admission plugins, in order. To add one, implement `Plugin` and list it in `Chain::new`.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio::sync::OwnedMutexGuard;

use super::certificates::{SignerPermission, SubjectRestriction};
use super::classes::{ClaimResize, DefaultClass};
use super::escalation::Escalation;
use super::limit_ranger::LimitRanger;
use super::no_effect::NoEffect;
use super::owner_permissions::{self, OwnerPermissions};
use super::pod_security::PodSecurity;
use super::policies::{Policies, SecondRound};
use super::priority::Priority;
use super::runtime_class::RuntimeClass;
use super::webhooks::{HookProgress, Webhooks};
use super::{Converter, Review, defaults};
use crate::access::Authorizer;
use crate::meta::{ApiError, KubernetesVersion, Object};
use crate::registry::kinds::addresses::ServiceAllocator;
use crate::registry::kinds::certificate::Requester;
use crate::registry::write::seed::Seeder;
use crate::registry::{Catalog, ControlPlane};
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
    pub(super) policies: Option<SecondRound>,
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

/// What the plugins are made from.
pub(crate) struct Parts<'a> {
    pub store: &'a Store,
    pub catalog: &'a Arc<Catalog>,
    pub converter: &'a crate::registry::Converter,
    pub seeder: &'a Arc<Seeder>,
    pub authorizer: &'a Arc<Authorizer>,
    pub client: &'a Arc<Client>,
}

pub(crate) struct Chain {
    plugins: Vec<Box<dyn Plugin>>,
    /// How many of the first plugins concern built-in kinds alone. A custom resource skips them.
    builtin_only: usize,
}

impl Chain {
    pub(crate) fn new(parts: &Parts, settings: &ControlPlane) -> Self {
        let Parts {
            store,
            seeder,
            authorizer,
            client,
            ..
        } = *parts;
        let mut plugins: Vec<Box<dyn Plugin>> = vec![
            Box::new(ServiceAllocator::new(
                store.clone(),
                seeder.clone(),
                settings.service_range,
            )),
            Box::new(Requester),
            Box::new(Escalation(authorizer.clone())),
            Box::new(LimitRanger::new(store)),
            Box::new(defaults::NODE_TAINT),
            Box::new(PodSecurity(store.clone())),
            Box::new(Priority::new(parts)),
            Box::new(defaults::TOLERATION_SECONDS),
            Box::new(DefaultClass::of_claims(store)),
            Box::new(defaults::STORAGE_PROTECTION),
            Box::new(ClaimResize(store.clone())),
            Box::new(RuntimeClass(store.clone())),
            Box::new(SignerPermission::to_approve(authorizer)),
            Box::new(SignerPermission::to_sign(authorizer)),
            Box::new(SubjectRestriction),
            Box::new(DefaultClass::of_ingresses(store)),
            Box::new(NoEffect),
        ];
        let mut for_all_types: Vec<Box<dyn Plugin>> = vec![
            Box::new(Webhooks::new(Phase::Mutate, store, authorizer, client)),
            Box::new(Policies::new(Phase::Validate, parts)),
            Box::new(Webhooks::new(Phase::Validate, store, authorizer, client)),
        ];
        if settings.features.version >= KubernetesVersion::V1_36 {
            for_all_types.insert(0, Box::new(Policies::new(Phase::Mutate, parts)));
        }
        for name in &settings.enabled_plugins {
            let is_known = plugins
                .iter()
                .chain(&for_all_types)
                .any(|plugin| plugin.name() == name);
            match name.as_str() {
                _ if is_known => {}
                // Its work is part of every create.
                "NamespaceLifecycle" => {}
                owner_permissions::NAME => {
                    for_all_types.insert(0, Box::new(OwnerPermissions::new(parts)))
                }
                _ => tracing::warn!(plugin = name, "crdlite does not have this admission plugin"),
            }
        }
        for list in [&mut plugins, &mut for_all_types] {
            list.retain(|plugin| {
                !settings
                    .disabled_plugins
                    .iter()
                    .any(|name| name == plugin.name())
            });
        }
        let builtin_only = plugins.len();
        plugins.append(&mut for_all_types);
        Self {
            plugins,
            builtin_only,
        }
    }

    pub(crate) fn push(&mut self, plugin: Box<dyn Plugin>) {
        self.plugins.push(plugin);
    }

    fn plugins_for(&self, review: &Review) -> &[Box<dyn Plugin>] {
        let first = if review.endpoint.is_custom() {
            self.builtin_only
        } else {
            0
        };
        &self.plugins[first..]
    }

    /// Whether any plugin would mutate or validate the request.
    pub(super) async fn handles(&self, review: &Review<'_>) -> Result<bool, ApiError> {
        for plugin in self.plugins_for(review) {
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
            for plugin in self.plugins_for(review) {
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
            .plugins_for(review)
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
        for plugin in self.plugins_for(review) {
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
