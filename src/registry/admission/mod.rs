//! Admission webhooks: the mutating ones in turn, then the validating ones together.
//!
//! Invariant: a write meets every configuration that was acknowledged before its request began.

mod call;
mod hook;
pub(crate) mod provision;
mod review;

use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::Value;

use self::hook::Hook;
pub(crate) use self::review::Review;
use super::write::strategy::Part;
use super::{Endpoint, Registry, Request};
use crate::lifecycle::DeleteOptions;
use crate::meta::{ApiError, Lookup, Object};
use crate::store::derived::Derived;
use crate::store::{Revision, Stored};

const GROUP: &str = "admissionregistration.k8s.io";

/// A create, which has no `old`, or an update. Objects are in the endpoint's version.
#[derive(Clone, Copy)]
pub(crate) struct Attempt<'a> {
    pub endpoint: &'a Endpoint,
    pub part: Part,
    pub old: Option<&'a Value>,
    pub request: &'a Request,
}

/// Each in the order of their configurations' names, then as listed.
pub(crate) struct Hooks {
    mutating: Vec<Arc<Hook>>,
    validating: Vec<Arc<Hook>>,
}

impl Hooks {
    pub(crate) fn unread() -> Derived<Self> {
        let plurals = [
            "mutatingwebhookconfigurations",
            "validatingwebhookconfigurations",
        ];
        Derived::new(GROUP, &plurals)
    }
}

impl Registry {
    pub(crate) async fn mutate(
        &self,
        attempt: Attempt<'_>,
        object: &mut Value,
    ) -> Result<(), ApiError> {
        match self.hooks_for(attempt.endpoint).await? {
            Some(hooks) => {
                Box::pin(self.run_mutating(&hooks, &Review::of_write(attempt), object)).await
            }
            None => Ok(()),
        }
    }

    pub(crate) async fn admit(&self, attempt: Attempt<'_>, object: &Value) -> Result<(), ApiError> {
        match self.hooks_for(attempt.endpoint).await? {
            Some(hooks) => {
                Box::pin(self.run_validating(&hooks, &Review::of_write(attempt), object)).await
            }
            None => Ok(()),
        }
    }

    pub(crate) async fn admit_deletion(
        &self,
        endpoint: &Endpoint,
        stored: &Stored,
        options: &DeleteOptions,
        request: &Request,
    ) -> Result<(), ApiError> {
        let Some(hooks) = self.hooks_for(endpoint).await? else {
            return Ok(());
        };
        let review = Review::of_deletion(endpoint, options, request);
        // Reading the object may take a conversion, which a DELETE does not otherwise depend on.
        let mut all = hooks.mutating.iter().chain(&hooks.validating);
        if all.all(|hook| hook.version_for(&review).is_none()) {
            return Ok(());
        }
        let old = self.read_value(endpoint, stored).await?;
        let review = Review {
            old: Some(&old),
            ..review
        };
        Box::pin(self.admit_wholly(&review, &mut Value::Null)).await
    }

    /// Both phases at once, for a request with no step between them.
    pub(crate) async fn admit_wholly(
        &self,
        review: &Review<'_>,
        object: &mut Value,
    ) -> Result<(), ApiError> {
        let Some(hooks) = self.hooks_for(review.endpoint).await? else {
            return Ok(());
        };
        self.run_mutating(&hooks, review, object).await?;
        self.run_validating(&hooks, review, object).await
    }

    /// None if there are no hooks. No hook sees the configurations, so a broken one can always be removed.
    async fn hooks_for(&self, endpoint: &Endpoint) -> Result<Option<Arc<Hooks>>, ApiError> {
        let hooks = match self.hooks.current(&self.store) {
            Some(hooks) => hooks,
            None => Box::pin(self.hooks.reload(&self.store, |at| self.read_hooks(at))).await?,
        };
        let is_empty = hooks.mutating.is_empty() && hooks.validating.is_empty();
        Ok((!is_empty && (endpoint.is_custom() || endpoint.group() != GROUP)).then_some(hooks))
    }

    async fn read_hooks(&self, revision: Revision) -> Result<Hooks, ApiError> {
        let mut phases = [Vec::new(), Vec::new()];
        for (source, hooks) in self.hooks.sources.iter().zip(&mut phases) {
            let add = |_: &Stored, configuration: Value| {
                let is_mutating = configuration["kind"] == "MutatingWebhookConfiguration";
                let listed = configuration.list("webhooks").iter();
                hooks.extend(listed.map(|hook| Arc::new(Hook::read(hook, is_mutating))));
            };
            self.scan(source, None, revision, add).await?;
        }
        let [mutating, validating] = phases;
        Ok(Hooks {
            mutating,
            validating,
        })
    }

    /// A hook that asks for it runs once more if the object changed after its turn.
    async fn run_mutating(
        &self,
        hooks: &Hooks,
        review: &Review<'_>,
        object: &mut Value,
    ) -> Result<(), ApiError> {
        let (mut is_due, mut satisfied) = (vec![true; hooks.mutating.len()], Vec::new());
        let namespace = object.meta_str("namespace").to_owned();
        for (index, hook) in [(); 2]
            .iter()
            .flat_map(|()| hooks.mutating.iter().enumerate())
            .collect::<Vec<_>>()
        {
            if !std::mem::take(&mut is_due[index]) {
                continue;
            }
            let Some(allowed) = self.consult(hook, review, object).await? else {
                continue;
            };
            if let Some(patched) = self
                .patched(hook, review, object, allowed)
                .await?
                .filter(|patched| patched != object)
            {
                *object = patched;
                satisfied
                    .drain(..)
                    .for_each(|earlier: usize| is_due[earlier] = true);
            }
            satisfied.extend(hook.wants_reinvocation.then_some(index));
        }
        // The caller was authorized for this namespace, and for no other.
        match namespace.is_empty() && review.endpoint.namespaced || object.is_null() {
            true => Ok(()),
            false => review.endpoint.place(object, &namespace),
        }
    }

    async fn run_validating(
        &self,
        hooks: &Hooks,
        review: &Review<'_>,
        object: &Value,
    ) -> Result<(), ApiError> {
        let calls: Vec<_> = hooks
            .validating
            .iter()
            .map(|hook| self.consult(hook, review, object))
            .collect();
        join_all(calls)
            .await
            .into_iter()
            .try_for_each(|verdict| verdict.map(drop))
    }
}
