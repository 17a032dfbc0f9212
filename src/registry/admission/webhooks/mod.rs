//! The two plugins that call admission webhooks: the mutating ones in turn, the validating ones together.
//!
//! Invariant: a write meets every configuration that was acknowledged before its request began.

mod call;
mod hook;

use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::Value;

use self::hook::Hook;
use super::chain::Reinvocation;
use super::{Converter, Outcome, Phase, Plugin, Review};
use crate::access::Authorizer;
use crate::meta::{ApiError, Lookup};
use crate::store::derived::Derived;
use crate::store::{Store, Stored};
use crate::webhook::Client;

const GROUP: &str = "admissionregistration.k8s.io";

/// In the order of their configurations' names, then as listed.
type Hooks = Vec<Arc<Hook>>;

pub(super) struct Webhooks {
    phase: Phase,
    hooks: Derived<Hooks>,
    store: Store,
    authorizer: Arc<Authorizer>,
    client: Arc<Client>,
}

/// Which mutating hooks a request has yet to meet.
pub(super) struct HookProgress {
    hooks: Arc<Hooks>,
    is_due: Vec<bool>,
    /// The hooks that have run, and want to run again if the object changes.
    watching: Vec<usize>,
    /// The object after the last round, if any hook is watching.
    last_seen: Option<Value>,
}

impl HookProgress {
    fn note_change(&mut self) {
        for index in self.watching.drain(..) {
            self.is_due[index] = true;
        }
    }
}

impl Webhooks {
    pub(super) fn new(
        phase: Phase,
        store: &Store,
        authorizer: &Arc<Authorizer>,
        client: &Arc<Client>,
    ) -> Self {
        let plural = match phase {
            Phase::Mutate => "mutatingwebhookconfigurations",
            _ => "validatingwebhookconfigurations",
        };
        Self {
            phase,
            hooks: Derived::new(GROUP, &[plural]),
            store: store.clone(),
            authorizer: authorizer.clone(),
            client: client.clone(),
        }
    }

    async fn hooks(&self) -> Result<Arc<Hooks>, ApiError> {
        if let Some(hooks) = self.hooks.current(&self.store) {
            return Ok(hooks);
        }
        let read = |revision| async move {
            let mut hooks = Vec::new();
            let is_mutating = self.phase == Phase::Mutate;
            let add = |_: &Stored, configuration: Value| {
                let listed = configuration.list("webhooks").iter();
                hooks.extend(listed.map(|hook| Arc::new(Hook::read(hook, is_mutating))));
            };
            self.store
                .scan(&self.hooks.sources[0], None, revision, add)
                .await?;
            Ok(hooks)
        };
        self.hooks.reload(&self.store, read).await
    }
}

impl Plugin for Webhooks {
    fn name(&self) -> &'static str {
        match self.phase {
            Phase::Mutate => "MutatingAdmissionWebhook",
            _ => "ValidatingAdmissionWebhook",
        }
    }

    /// No hook sees the configurations, so a broken one can always be removed.
    fn handles(&self, phase: Phase, review: &Review) -> bool {
        let any_matches = |hooks: Arc<Hooks>| {
            hooks
                .iter()
                .any(|hook| hook.matcher.version_for(review, None).is_some())
        };
        phase == self.phase
            && (review.endpoint.is_custom() || review.endpoint.group() != GROUP)
            && self.hooks.current(&self.store).is_none_or(any_matches)
    }

    fn load(&self) -> Outcome<'_> {
        Box::pin(async { self.hooks().await.map(drop) })
    }

    fn mutate<'a>(
        &'a self,
        review: &'a Review,
        object: &'a mut Value,
        reinvocation: &'a mut Reinvocation,
        converter: &'a dyn Converter,
    ) -> Outcome<'a> {
        Box::pin(async move {
            let mut progress = match reinvocation.webhooks.take() {
                Some(progress) => progress,
                None => {
                    let hooks = self.hooks().await?;
                    HookProgress {
                        is_due: vec![true; hooks.len()],
                        hooks,
                        watching: Vec::new(),
                        last_seen: None,
                    }
                }
            };
            if progress
                .last_seen
                .take()
                .is_some_and(|seen| seen != *object)
            {
                progress.note_change();
            }
            for (index, hook) in progress.hooks.clone().iter().enumerate() {
                if !std::mem::take(&mut progress.is_due[index]) {
                    continue;
                }
                let Some(allowed) = self.consult(hook, review, object, converter).await? else {
                    continue;
                };
                let patched = allowed.apply_patch(hook, review, object, converter).await?;
                if let Some(patched) = patched.filter(|patched| patched != object) {
                    *object = patched;
                    progress.note_change();
                    reinvocation.is_wanted = true;
                }
                progress
                    .watching
                    .extend(hook.wants_reinvocation.then_some(index));
            }
            progress.last_seen = (!progress.watching.is_empty()).then(|| object.clone());
            reinvocation.webhooks = Some(progress);
            Ok(())
        })
    }

    fn validate<'a>(
        &'a self,
        review: &'a Review,
        object: &'a Value,
        converter: &'a dyn Converter,
    ) -> Outcome<'a> {
        Box::pin(async move {
            let hooks = self.hooks().await?;
            let consult = |hook| self.consult(hook, review, object, converter);
            let calls: Vec<_> = hooks.iter().map(consult).collect();
            let verdicts = join_all(calls).await;
            verdicts
                .into_iter()
                .try_for_each(|verdict| verdict.map(drop))
        })
    }
}
