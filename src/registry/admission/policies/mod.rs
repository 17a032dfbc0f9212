//! Admission policies: the policies and bindings in force, and what their failures do to a request.
//!
//! Invariant: a write meets every policy, binding and parameter that was acknowledged before its request began.

mod binding;
mod mutating;

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use self::binding::{Binding, Parameters};
pub(super) use self::mutating::SecondRound;
use super::matching::{Matcher, as_requested, in_version};
use super::{Converter, Outcome, Phase, Plugin, Reinvocation, Review};
use crate::access::Authorizer;
use crate::cel::{self, Environment};
use crate::load;
use crate::meta::{ApiError, Cause, Details, Lookup, Object, ObjectKey, Reason, Status};
use crate::registry::{Endpoint, ResourceType};
use crate::schema::{PolicyExpressions, PolicyFailure, PolicyInputs};
use crate::store::Store;
use crate::store::derived::Derived;

const GROUP: &str = "admissionregistration.k8s.io";
/// The bindings and the policies of each phase.
const MUTATING: [&str; 2] = [
    "mutatingadmissionpolicybindings",
    "mutatingadmissionpolicies",
];
const VALIDATING: [&str; 2] = [
    "validatingadmissionpolicybindings",
    "validatingadmissionpolicies",
];

struct Policy {
    name: String,
    spec: Value,
    constraints: Matcher,
    expressions: PolicyExpressions,
    asks_authorizer: bool,
}

impl Policy {
    fn compile(name: String, spec: Value) -> Self {
        let expressions = PolicyExpressions::compile(&spec, Environment::default());
        Self {
            name,
            constraints: Matcher::read(&spec["matchConstraints"], "resourceRules"),
            asks_authorizer: expressions.asks_authorizer(),
            expressions,
            spec,
        }
    }

    fn ignores_errors(&self) -> bool {
        self.spec["failurePolicy"] == "Ignore"
    }
}

/// The policies that have bindings, by name.
type InForce = Vec<(Arc<Policy>, Vec<Binding>)>;

pub(super) struct Policies {
    phase: Phase,
    in_force: Derived<InForce>,
    /// What the last reading compiled, so that a change to one policy compiles no other.
    compiled: Mutex<HashMap<String, Arc<Policy>>>,
    parameters: Parameters,
    store: Store,
    authorizer: Arc<Authorizer>,
}

/// One run of a policy that a request has matched.
struct Invocation<'a> {
    policy: &'a Arc<Policy>,
    binding: &'a Binding,
    /// The version in which the policy asked for the request.
    version: &'a ResourceType,
    params: Arc<Value>,
}

/// The first refusal of a request.
struct Denial {
    message: String,
    reason: Reason,
}

/// One request, while the policies judge it.
struct Case<'a> {
    phase: Phase,
    review: &'a Review<'a>,
    key: ObjectKey,
    /// The new and the old one.
    objects: [Value; 2],
    converter: &'a dyn Converter,
    /// The `AdmissionRequest` in each version that a policy has asked for.
    described: HashMap<String, Arc<Value>>,
    namespace: Option<Arc<Value>>,
    denial: Option<Denial>,
}

impl Plugin for Policies {
    fn name(&self) -> &'static str {
        match self.phase {
            Phase::Mutate => "MutatingAdmissionPolicy",
            _ => "ValidatingAdmissionPolicy",
        }
    }

    fn handles(&self, phase: Phase, review: &Review) -> bool {
        let any_matches = |in_force: Arc<InForce>| {
            let mut policies = in_force.iter();
            policies.any(|(policy, _)| policy.constraints.version_for(review, None).is_some())
        };
        phase == self.phase
            && (phase == Phase::Validate || review.deletion.is_none())
            && !is_exempt(review.endpoint)
            && self.in_force.current(&self.store).is_none_or(any_matches)
    }

    fn load(&self) -> Outcome<'_> {
        Box::pin(async { self.in_force().await.map(drop) })
    }

    fn mutate<'a>(
        &'a self,
        review: &'a Review,
        object: &'a mut Value,
        reinvocation: &'a mut Reinvocation,
        converter: &'a dyn Converter,
    ) -> Outcome<'a> {
        let case = Case::new(self.phase, review, object, converter);
        Box::pin(self.mutate_object(case, object, reinvocation))
    }

    fn validate<'a>(
        &'a self,
        review: &'a Review,
        object: &'a Value,
        converter: &'a dyn Converter,
    ) -> Outcome<'a> {
        Box::pin(async move {
            let mut case = Case::new(self.phase, review, object, converter);
            // All run even after a denial, because their warnings are still sent.
            let in_force = self.in_force().await?;
            for (policy, bindings) in in_force.iter() {
                for invocation in self.invocations(policy, bindings, &mut case).await? {
                    let failures =
                        self.run(&invocation, &mut case, |expressions, inputs, authorizer| {
                            expressions.evaluate(inputs, authorizer)
                        });
                    for failure in failures.await? {
                        case.act_on(failure, policy, invocation.binding);
                    }
                }
            }
            match case.denial {
                Some(denial) => Err(denial.into_error(case.key)),
                None => Ok(()),
            }
        })
    }
}

/// No policy sees policies and bindings, so a broken one can always be removed. Nor does any see reviews.
fn is_exempt(endpoint: &Endpoint) -> bool {
    let plural = endpoint.resource.plural();
    !endpoint.is_custom()
        && match endpoint.group() {
            GROUP => MUTATING.contains(&plural) || VALIDATING.contains(&plural),
            group => matches!(group, "authentication.k8s.io" | "authorization.k8s.io"),
        }
}

impl Policies {
    pub(super) fn new(phase: Phase, parts: &super::Parts) -> Self {
        let plurals = if phase == Phase::Mutate {
            MUTATING
        } else {
            VALIDATING
        };
        Self {
            phase,
            in_force: Derived::new(GROUP, &plurals),
            compiled: Mutex::default(),
            parameters: Parameters::new(parts),
            store: parts.store.clone(),
            authorizer: parts.authorizer.clone(),
        }
    }

    async fn in_force(&self) -> Result<Arc<InForce>, ApiError> {
        if let Some(in_force) = self.in_force.current(&self.store) {
            return Ok(in_force);
        }
        let read = |revision| async move {
            let mut bindings: HashMap<String, Vec<Binding>> = HashMap::new();
            let add = |_: &_, binding: Value| {
                let policy = binding.text("spec.policyName").to_owned();
                bindings
                    .entry(policy)
                    .or_default()
                    .push(Binding::read(&binding));
            };
            self.store
                .scan(&self.in_force.sources[0], None, revision, add)
                .await?;
            let mut bound = Vec::new();
            if !bindings.is_empty() {
                let add = |_: &_, policy: Value| {
                    bound.extend(
                        bindings
                            .remove(policy.meta_str("name"))
                            .map(|own| (policy, own)),
                    );
                };
                self.store
                    .scan(&self.in_force.sources[1], None, revision, add)
                    .await?;
            }
            let mut in_force = InForce::new();
            for (policy, bindings) in bound {
                in_force.push((self.compile(policy).await?, bindings));
            }
            let by_name = in_force
                .iter()
                .map(|(policy, _)| (policy.name.clone(), policy.clone()));
            *self.compiled.lock() = by_name.collect();
            Ok(in_force)
        };
        self.in_force.reload(&self.store, read).await
    }

    async fn compile(&self, mut policy: Value) -> Result<Arc<Policy>, ApiError> {
        let name = policy.meta_str("name").to_owned();
        let spec = policy["spec"].take();
        let known = self.compiled.lock().get(&name).cloned();
        match known.filter(|known| known.spec == spec) {
            Some(known) => Ok(known),
            None => {
                load::compute(load::COSTLY, move || Arc::new(Policy::compile(name, spec))).await
            }
        }
    }

    /// One for each binding that matches and each of its parameters. A fault in their set-up is noted in the case.
    async fn invocations<'a, 'c: 'a>(
        &self,
        policy: &'a Arc<Policy>,
        bindings: &'a [Binding],
        case: &mut Case<'c>,
    ) -> Result<Vec<Invocation<'a>>, ApiError> {
        let mut invocations = Vec::new();
        let Some(version) = policy
            .constraints
            .version_for(case.review, Some(&*case.key.name))
        else {
            return Ok(invocations);
        };
        if !self.selects(&policy.constraints, case).await? {
            return Ok(invocations);
        }
        let kind = &policy.spec["paramKind"];
        let endpoint = self.parameters.endpoint(kind).await?;
        if !kind.is_null() && endpoint.is_none() {
            let (api_version, kind) = (kind.text("apiVersion"), kind.text("kind"));
            let why = format!(
                "failed to configure policy: failed to find resource referenced by paramKind: '{api_version}, Kind={kind}'"
            );
            case.deny_for_error(policy, None, &why);
            return Ok(invocations);
        }
        for binding in bindings {
            let resources = &binding.resources;
            let is_listed = !resources.has_rules()
                || resources
                    .version_for(case.review, Some(&*case.key.name))
                    .is_some();
            if !is_listed || !self.selects(resources, case).await? {
                continue;
            }
            match self
                .parameters
                .find(endpoint.as_ref(), binding, &case.key.namespace)
                .await?
            {
                Ok(found) => invocations.extend(found.into_iter().map(|params| Invocation {
                    policy,
                    binding,
                    version,
                    params: Arc::new(params),
                })),
                Err(why) => {
                    let why = format!("failed to configure binding: {why}");
                    case.deny_for_error(policy, Some(binding), &why);
                }
            }
        }
        Ok(invocations)
    }

    async fn selects(&self, matcher: &Matcher, case: &Case<'_>) -> Result<bool, ApiError> {
        Ok(!matcher.excludes(case.review, &case.key.name)
            && matcher
                .selects(&self.store, case.review, &case.key, case.objects.each_ref())
                .await?)
    }

    /// Expressions may run long, so `work` moves to another thread.
    async fn run<T: Send + 'static>(
        &self,
        invocation: &Invocation<'_>,
        case: &mut Case<'_>,
        work: impl FnOnce(&PolicyExpressions, &PolicyInputs, Option<cel::Authorizer>) -> T
        + Send
        + 'static,
    ) -> Result<T, ApiError> {
        let policy = invocation.policy.clone();
        let params = invocation.params.clone();
        let request = case.describe(invocation.version).await?;
        let namespace = case.namespace(&self.store).await?;
        let mut authorizer = None;
        if policy.asks_authorizer {
            authorizer = Some(
                self.authorizer
                    .for_cel(case.review.request.user.clone())
                    .await?,
            );
        }
        let evaluate = move || {
            let inputs = PolicyInputs {
                request: &request,
                namespace: &namespace,
                params: &params,
            };
            let authorizer = authorizer.map(|answer| Rc::new(answer) as cel::Authorizer);
            work(&policy.expressions, &inputs, authorizer)
        };
        load::compute(load::COSTLY, evaluate).await
    }
}

impl<'a> Case<'a> {
    fn new(phase: Phase, review: &'a Review, object: &Value, converter: &'a dyn Converter) -> Self {
        Self {
            phase,
            review,
            key: review.key(object),
            objects: as_requested(review, object),
            converter,
            described: HashMap::new(),
            namespace: None,
            denial: None,
        }
    }

    async fn describe(&mut self, version: &ResourceType) -> Result<Arc<Value>, ApiError> {
        if let Some(described) = self.described.get(&version.api_version) {
            return Ok(described.clone());
        }
        let [new, old] = self.objects.clone();
        let shown = [
            in_version(version, self.review, new, self.converter).await?,
            in_version(version, self.review, old, self.converter).await?,
        ];
        let described = Arc::new(self.review.describe(&self.key, version, shown));
        self.described
            .insert(version.api_version.clone(), described.clone());
        Ok(described)
    }

    /// Null for a cluster-scoped object.
    async fn namespace(&mut self, store: &Store) -> Result<Arc<Value>, ApiError> {
        if self.namespace.is_none() && !self.key.namespace.is_empty() {
            let namespace = self.review.request.namespace(store, &self.key.namespace);
            self.namespace = Some(Arc::new(namespace.await?));
        }
        Ok(self.namespace.clone().unwrap_or_default())
    }

    fn act_on(&mut self, failure: PolicyFailure, policy: &Policy, binding: &Binding) {
        let (message, reason) = match failure {
            PolicyFailure::AnnotationError(why) => {
                return self.deny_for_error(policy, Some(binding), &why);
            }
            PolicyFailure::Error(_) if policy.ignores_errors() => return,
            PolicyFailure::Error(why) => (why, Reason::Invalid),
            PolicyFailure::Violation { message, reason } => match reason.as_str() {
                "Forbidden" => (message, Reason::Forbidden),
                "Unauthorized" => (message, Reason::Unauthorized),
                "RequestEntityTooLarge" => (message, Reason::RequestEntityTooLarge),
                _ => (message, Reason::Invalid),
            },
        };
        for action in &binding.actions {
            match action.as_str() {
                "Deny" => self.deny(policy, Some(binding), &message, reason),
                "Warn" => {
                    let subject = subject(self.phase, policy, Some(binding));
                    self.review
                        .request
                        .warn([format!("Validation failed for {subject}: {message}")]);
                }
                // The message may quote the object, which may be a Secret.
                _ => tracing::info!(
                    policy = policy.name,
                    binding = binding.name,
                    object = ?self.key.to_string(),
                    "a request failed an audited policy"
                ),
            }
        }
    }

    /// An error outside the validations denies whatever the binding's actions are.
    fn deny_for_error(&mut self, policy: &Policy, binding: Option<&Binding>, why: &str) {
        if !policy.ignores_errors() {
            self.deny(policy, binding, why, Reason::Invalid);
        }
    }

    fn deny(&mut self, policy: &Policy, binding: Option<&Binding>, why: &str, reason: Reason) {
        let subject = subject(self.phase, policy, binding);
        self.denial.get_or_insert_with(|| Denial {
            message: format!("{subject} denied request: {why}"),
            reason,
        });
    }
}

fn subject(phase: Phase, policy: &Policy, binding: Option<&Binding>) -> String {
    let name = &policy.name;
    match (phase, binding.map(|binding| &binding.name)) {
        (Phase::Mutate, None) => format!("policy {name:?}"),
        (Phase::Mutate, Some(binding)) => format!("policy '{name}' with binding '{binding}'"),
        (_, None) => format!("ValidatingAdmissionPolicy '{name}'"),
        (_, Some(binding)) => {
            format!("ValidatingAdmissionPolicy '{name}' with binding '{binding}'")
        }
    }
}

impl Denial {
    /// It reads like a 403, whatever its reason.
    fn into_error(self, key: ObjectKey) -> ApiError {
        let details = Details {
            causes: vec![Cause {
                message: self.message.clone(),
                ..Cause::default()
            }],
            ..Details::of(&key.resource, &key.name)
        };
        let message = ApiError::Forbidden {
            key,
            why: self.message,
        }
        .to_string();
        Status::failure(self.reason, message, Some(details)).into()
    }
}
