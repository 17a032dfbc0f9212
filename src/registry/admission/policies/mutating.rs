//! MutatingAdmissionPolicy: each policy's mutations, applied in turn.

use std::collections::HashSet;

use serde_json::Value;

use super::{Case, Invocation, Policies};
use crate::meta::{ApiError, Cause, Details, Lookup, Object, Reason, Status, split_api_version};
use crate::patch::managed::merge_configuration;
use crate::patch::{Patch, PatchType};
use crate::registry::FieldValidation;
use crate::registry::admission::Reinvocation;
use crate::registry::admission::matching::{adopt_patched, as_requested};
use crate::schema::Schema;
use crate::schema::builtin::Record;

/// The names of a policy and its binding, and the uid of its parameter.
type InvocationKey = [String; 3];

/// The invocations that the first round leaves for the second.
pub(in crate::registry::admission) struct SecondRound(HashSet<InvocationKey>);

impl Policies {
    /// As in Kubernetes, which policies match is settled before the first of them runs.
    pub(super) async fn mutate_object(
        &self,
        mut case: Case<'_>,
        object: &mut Value,
        reinvocation: &mut Reinvocation,
    ) -> Result<(), ApiError> {
        let in_force = self.in_force().await?;
        let mut invocations = Vec::new();
        for (policy, bindings) in in_force.iter() {
            invocations.extend(self.invocations(policy, bindings, &mut case).await?);
        }
        let due = reinvocation.policies.take();
        let mut again = HashSet::new();
        for invocation in &invocations {
            let Invocation {
                policy, binding, ..
            } = *invocation;
            let uid = invocation.params.meta_str("uid");
            let key = [&policy.name, &binding.name, uid].map(str::to_owned);
            if due.as_ref().is_some_and(|due| !due.0.contains(&key)) {
                continue;
            }
            let matches = self.run(invocation, &mut case, |expressions, inputs, authorizer| {
                expressions.conditions_hold(inputs, authorizer)
            });
            match matches.await? {
                Ok(true) => {}
                Ok(false) => continue,
                Err(why) => {
                    case.deny_for_error(policy, Some(binding), &why);
                    continue;
                }
            }
            for index in 0..policy.spec.list("mutations").len() {
                match self.mutated(invocation, index, object, &mut case).await? {
                    Ok(mutated) => {
                        *object = mutated;
                        case.objects = as_requested(case.review, object);
                        case.described.clear();
                        reinvocation.is_wanted = true;
                    }
                    Err(why) => case.deny_for_error(policy, Some(binding), &why),
                }
            }
            if policy.spec["reinvocationPolicy"] == "IfNeeded" {
                again.insert(key);
            }
        }
        reinvocation.policies = Some(SecondRound(again));
        let Some(denial) = case.denial else {
            return Ok(());
        };
        let details = Details {
            causes: vec![Cause {
                message: denial.message.clone(),
                ..Cause::default()
            }],
            ..Details::of(&case.key.resource, &case.key.name)
        };
        let status = Status::failure(Reason::Invalid, denial.message, Some(details));
        Err(Status {
            code: 403,
            ..status
        }
        .into())
    }

    /// The object after one mutation. The inner error is the policy's fault, which its `failurePolicy` may ignore.
    async fn mutated(
        &self,
        invocation: &Invocation<'_>,
        index: usize,
        object: &Value,
        case: &mut Case<'_>,
    ) -> Result<Result<Value, String>, ApiError> {
        let (review, version) = (case.review, invocation.version);
        let schema = if review.shows_own_kind() {
            Some(version.schema.clone())
        } else {
            let payload = &case.objects[0];
            let (group, version) = split_api_version(payload.text("apiVersion"));
            Record::of_kind(group, version, payload.text("kind")).map(Record::schema)
        };
        let schema = schema.unwrap_or_default();
        let patched = self.run(invocation, case, move |expressions, inputs, authorizer| {
            let change = expressions.mutation(index, inputs, authorizer)?;
            apply(&schema, inputs.request["object"].clone(), &change)
        });
        let patched = match patched.await? {
            Ok(patched) => patched,
            fault => return Ok(fault),
        };
        let validation = FieldValidation::Strict;
        let adopted = adopt_patched(version, review, object, patched, validation, case.converter);
        Ok(adopted.await?.map_err(|error| error.to_string()))
    }
}

/// `change` is the list of a JSON patch's operations, or else an apply configuration.
fn apply(schema: &Schema, mut object: Value, change: &Value) -> Result<Value, String> {
    if !change.is_array() {
        merge_configuration(schema, &mut object, change)
            .map_err(|why| format!("error applying patch: {why}"))?;
        return Ok(object);
    }
    let patched = Patch::parse(PatchType::Json, change.to_string().as_bytes())
        .and_then(|patch| patch.apply_if_tests_pass(object.clone()));
    let patched = patched.map_err(|error| format!("JSON Patch: {error}"))?;
    Ok(patched.unwrap_or(object))
}
