//! Which rules a definition may hold: well-formed, well-typed, affordable, and true of its defaults.

use std::cmp::Reverse;
use std::sync::Arc;

use serde_json::Value;

use super::run::{Leniency, run};
use super::{Compiled, Rules, field_path};
use crate::cel::{Declared, Environment, Program};
use crate::meta::{Fault, FieldError, FieldPath, KubernetesVersion, show_json};
use crate::schema::trail::Trail;
use crate::schema::{ListType, Rule, Schema};

const RULES: &str = "x-kubernetes-validations";
const RULE_COST_LIMIT: u64 = 10_000_000;
const SCHEMA_COST_LIMIT: u64 = 100_000_000;
/// This many of the costliest rules are named when the schema costs too much.
const BLAMED: usize = 4;
const REASONS: [&str; 4] = [
    "FieldValueDuplicate",
    "FieldValueForbidden",
    "FieldValueInvalid",
    "FieldValueRequired",
];

/// The faults of the rules in a schema that has no others. `at` is the place of the schema.
pub(crate) fn check(
    schema: &Arc<Schema>,
    at: &FieldPath,
    version: KubernetesVersion,
) -> Vec<FieldError> {
    let mut admission = Admission::default();
    let root = Context {
        at: Trail::Root(at),
        is_root: true,
        occurrences: Some(1),
        uncorrelatable: None,
    };
    let rules = Rules::below(schema, true, Environment::of(version));
    admission.visit(schema, rules.as_ref(), &root);
    admission.finish(at)
}

#[derive(Clone, Copy)]
struct Context<'a> {
    at: Trail<'a>,
    is_root: bool,
    /// How often a value can occur in one object, if the lists and maps above it have limits.
    occurrences: Option<u64>,
    /// The outermost list above whose items cannot be paired with stored ones.
    uncorrelatable: Option<&'a Trail<'a>>,
}

#[derive(Default)]
struct Admission {
    malformed: Vec<FieldError>,
    broken_defaults: Vec<FieldError>,
    refused: Vec<FieldError>,
    costs: Vec<(u64, FieldPath)>,
}

impl Admission {
    fn visit(&mut self, schema: &Schema, rules: Option<&Rules>, context: &Context) {
        let malformed_before = self.malformed.len();
        let below = |at| Context {
            at,
            is_root: false,
            ..*context
        };
        let properties = Trail::Field(&context.at, "properties");
        for (name, field) in &schema.properties {
            let rules = rules.and_then(|rules| rules.property(name));
            self.visit(field, rules, &below(Trail::Key(&properties, name)));
        }
        let elements = rules.and_then(|rules| rules.elements.as_deref());
        let times =
            |limit: Option<i64>| Some(context.occurrences?.saturating_mul(limit?.max(0) as u64));
        if let Some(items) = &schema.items {
            let pairs_items = schema.list_type == Some(ListType::Map);
            let context = Context {
                occurrences: times(schema.max_items),
                uncorrelatable: context
                    .uncorrelatable
                    .or((!pairs_items).then_some(&context.at)),
                ..below(Trail::Field(&context.at, "items"))
            };
            self.visit(items, elements, &context);
        } else if let Some(values) = schema.map_values() {
            let context = Context {
                occurrences: times(schema.max_properties),
                ..below(Trail::Field(&context.at, "additionalProperties"))
            };
            self.visit(values, elements, &context);
        }
        if let Some((rules, default)) = rules.zip(schema.default.as_ref()) {
            self.check_default(rules, default, &context.at.child("default"));
        }
        if !schema.rules.is_empty() {
            let at = context.at.child(RULES);
            for (index, rule) in schema.rules.iter().enumerate() {
                self.malformed
                    .extend(malformations(rule, schema, &at.index(index)));
            }
            if self.malformed.len() == malformed_before {
                self.check_programs(schema, rules.map_or(&[], |rules| &rules.own), context, &at);
            }
        }
    }

    /// A default must pass both as a value that stays and as a new one.
    fn check_default(&mut self, rules: &Rules, default: &Value, at: &FieldPath) {
        let mut verdicts = [Some(default), None]
            .into_iter()
            .map(|old| run(rules, default, old, at, Leniency::None).errors);
        self.broken_defaults.extend(
            verdicts
                .find(|errors| !errors.is_empty())
                .unwrap_or_default(),
        );
    }

    fn check_programs(
        &mut self,
        schema: &Schema,
        compiled: &[Compiled],
        context: &Context,
        at: &FieldPath,
    ) {
        if compiled.is_empty() {
            let detail = format!(
                "internal error: failed to construct type information for {RULES} rules: unable to convert structural schema to CEL declarations"
            );
            return self.refused.push(at.error(Fault::Internal, None, detail));
        }
        let subject = Declared::new(schema, context.is_root);
        let occurrences = context
            .occurrences
            .unwrap_or_else(|| subject.max_occurrences());
        for (index, (rule, compiled)) in schema.rules.iter().zip(compiled).enumerate() {
            let at = at.index(index);
            self.check_program(rule, &compiled.test, "rule", &at, |test| {
                test.estimate(subject).saturating_mul(occurrences)
            });
            if let Some(message) = &compiled.message {
                self.check_program(rule, message, "messageExpression", &at, |message| {
                    message.estimate(subject)
                });
            }
            match (
                compiled.is_transition(),
                context.uncorrelatable,
                rule.optional_old_self,
            ) {
                (true, Some(list), _) => {
                    let detail = format!(
                        "oldSelf cannot be used on the uncorrelatable portion of the schema within {}",
                        list.path()
                    );
                    self.refused
                        .push(at.child("rule").invalid(rule.rule.as_str(), detail));
                }
                (false, _, Some(flag)) => {
                    self.refused.push(
                        at.child("optionalOldSelf")
                            .invalid(flag, "may not be set if oldSelf is not used in rule"),
                    );
                }
                _ => {}
            }
        }
    }

    fn check_program(
        &mut self,
        rule: &Rule,
        program: &Result<Program, String>,
        field: &str,
        at: &FieldPath,
        cost: impl Fn(&Program) -> u64,
    ) {
        let at = at.child(field);
        match program.as_ref().map(cost) {
            Ok(cost) => {
                self.refused.extend(excess(
                    &format!("estimated {field} cost"),
                    cost,
                    RULE_COST_LIMIT,
                    &at,
                ));
                self.costs.push((cost, at));
            }
            Err(why) => self.refused.push(FieldError {
                value: Some(shown(rule)),
                ..at.error(Fault::Invalid, None, why)
            }),
        }
    }

    fn finish(mut self, at: &FieldPath) -> Vec<FieldError> {
        if !self.broken_defaults.is_empty() {
            self.broken_defaults.extend(self.malformed);
            return self.broken_defaults;
        }
        let mut errors = self.malformed;
        errors.extend(self.refused);
        let total = self
            .costs
            .iter()
            .fold(0, |total: u64, (cost, _)| total.saturating_add(*cost));
        let what = format!("{RULES} estimated rule cost total for entire OpenAPIv3 schema");
        if let Some(error) = excess(&what, total, SCHEMA_COST_LIMIT, at) {
            self.costs.sort_by_key(|(cost, _)| Reverse(*cost));
            let blamed = self
                .costs
                .iter()
                .take(BLAMED)
                .filter(|(cost, _)| *cost >= SCHEMA_COST_LIMIT / 100);
            let blame = "contributed to estimated rule cost total exceeding cost limit for entire OpenAPIv3 schema";
            errors.extend(blamed.map(|(_, at)| at.forbidden(blame)).chain([error]));
        }
        errors
    }
}

fn excess(what: &str, cost: u64, limit: u64, at: &FieldPath) -> Option<FieldError> {
    let factor = match cost as f64 / limit as f64 {
        ..=1.0 => return None,
        factor @ ..1.5 => format!("{factor:.6}"),
        factor @ ..=100.0 => format!("{factor:.1}"),
        _ => "more than 100".to_owned(),
    };
    Some(at.forbidden(format!(
        "{what} exceeds budget by factor of {factor}x (try simplifying the rule, or adding maxItems, maxProperties, \
         and maxLength where arrays, maps, and strings are declared)"
    )))
}

/// What is wrong with a rule's fields, before any of them is compiled.
fn malformations(rule: &Rule, schema: &Schema, at: &FieldPath) -> Vec<FieldError> {
    const BLANK: &str = "must be non-empty if specified";
    const BROKEN: &str = "must not contain line breaks";
    let is_blank = |text: &str| !text.is_empty() && text.trim().is_empty();
    let has_break = |text: &str| text.contains(['\n', '\r']);
    let invalid = |field: &str, text: &str, why: &str| at.child(field).invalid(text, why);
    let (message, path) = (rule.message.as_str(), rule.field_path.as_str());
    let texts = match rule.rule.trim() {
        "" => Some(at.child("rule").required("rule is not specified")),
        _ if is_blank(message) => Some(invalid("message", message, BLANK)),
        _ if has_break(message.trim()) => Some(invalid("message", message, BROKEN)),
        source if has_break(source) && message.is_empty() => Some(
            at.child("message")
                .required("message must be specified if rule contains line breaks"),
        ),
        _ => None,
    };
    let unknown_reason = rule
        .reason
        .as_deref()
        .filter(|reason| !REASONS.contains(reason));
    let leads_nowhere =
        !path.is_empty() && field_path::follow(schema, path, FieldPath::default()).is_none();
    let faults = [
        texts,
        is_blank(&rule.message_expression).then(|| {
            at.child("messageExpression")
                .required(format!("messageExpression {BLANK}"))
        }),
        unknown_reason.map(|reason| at.child("reason").not_supported(reason, &REASONS)),
        is_blank(path).then(|| invalid("fieldPath", path, BLANK)),
        has_break(path).then(|| invalid("fieldPath", path, BROKEN)),
        leads_nowhere.then(|| invalid("fieldPath", path, "must be a valid path")),
    ];
    faults.into_iter().flatten().collect()
}

/// The rule as Kubernetes prints it in a cause.
fn shown(rule: &Rule) -> String {
    let fields: [(&str, Value); 6] = [
        ("Rule", rule.rule.as_str().into()),
        ("Message", rule.message.as_str().into()),
        ("MessageExpression", rule.message_expression.as_str().into()),
        ("Reason", rule.reason.as_deref().into()),
        ("FieldPath", rule.field_path.as_str().into()),
        ("OptionalOldSelf", rule.optional_old_self.into()),
    ];
    format!(
        "{{{}}}",
        fields
            .map(|(name, value)| format!("\"{name}\":{}", show_json(&value)))
            .join(",")
    )
}
