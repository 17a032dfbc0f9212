//! Compiling a policy's expressions, each with the variables and the type of result that its place gives it.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use super::{Expression, PolicyExpressions, Validation, Variable};
use crate::cel::{self, CompileError, Declared, Environment, Type};
use crate::meta::{FieldPath, Lookup};
use crate::schema::rules::condition::REQUEST;
use crate::schema::{Schema, SchemaType};

/// How deeply a chain of variables may wrap a value in lists and maps.
pub(super) const MAX_NESTING: usize = 128;

/// The fields of `namespaceObject`.
static NAMESPACE: LazyLock<Schema> = LazyLock::new(|| {
    let text = json!({"type": "string"});
    let number = json!({"type": "integer"});
    let time = json!({"type": "string", "format": "date-time"});
    let map = json!({"type": "object", "additionalProperties": text});
    let list = |item: &Value| json!({"type": "array", "items": item});
    let object = |fields: Value| json!({"type": "object", "properties": fields});
    let condition = object(json!({
        "type": text, "status": text, "reason": text, "message": text, "lastTransitionTime": time,
    }));
    let metadata = object(json!({
        "name": text, "generateName": text, "namespace": text, "UID": text, "resourceVersion": text,
        "labels": map, "annotations": map, "finalizers": list(&text), "generation": number,
        "creationTimestamp": time, "deletionTimestamp": time, "deletionGracePeriodSeconds": number,
    }));
    let namespace = object(json!({
        "metadata": metadata,
        "spec": object(json!({"finalizers": list(&text)})),
        "status": object(json!({"phase": text, "conditions": list(&condition)})),
    }));
    serde_json::from_value(namespace).unwrap_or_default()
});

impl PolicyExpressions {
    /// An expression that does not compile is one of the `faults`, and an error whenever it is run.
    pub(crate) fn compile(spec: &Value, environment: Environment) -> Self {
        let items = |list: &'static str| {
            let at = FieldPath::from("spec").child(list);
            let items = spec.list(list).iter().enumerate();
            items.map(move |(index, item)| (item, at.index(index)))
        };
        let mut compiler = Compiler {
            environment,
            has_params: spec.has("paramKind"),
            ..Compiler::default()
        };
        let conditions = items("matchConditions")
            .map(|(item, at)| compiler.expression(item, &at, "expression", Role::Test))
            .collect();
        for (item, at) in items("variables") {
            let mut variable = compiler.compile(
                item.text("expression"),
                at.child("expression"),
                Role::Variable,
            );
            variable.name = item.text("name").to_owned();
            compiler
                .positions
                .insert(variable.name.clone(), compiler.variables.len());
            compiler.variables.push(variable);
        }
        let validation = |(item, at): (&Value, FieldPath)| {
            let rule = compiler.expression(item, &at, "expression", Role::Test);
            let has_message_expression = !item.text("messageExpression").is_empty();
            Validation {
                message: match item.text("message").trim() {
                    "" => format!("failed expression: {}", rule.source),
                    message => message.to_owned(),
                },
                message_expression: has_message_expression
                    .then(|| compiler.expression(item, &at, "messageExpression", Role::Message)),
                reason: item.text("reason").to_owned(),
                rule,
            }
        };
        let validations = items("validations").map(validation).collect();
        let annotations = items("auditAnnotations")
            .map(|(item, at)| compiler.expression(item, &at, "valueExpression", Role::Annotation))
            .collect();
        let mutation = |(item, at): (&Value, FieldPath)| {
            let (field, role) = match item.text("patchType") {
                "JSONPatch" => ("jsonPatch", Role::JsonPatch),
                _ => ("applyConfiguration", Role::ApplyConfiguration),
            };
            compiler.expression(&item[field], &at.child(field), "expression", role)
        };
        Self {
            mutations: items("mutations").map(mutation).collect(),
            conditions,
            variables: compiler.variables,
            validations,
            annotations,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Test,
    Variable,
    Message,
    Annotation,
    ApplyConfiguration,
    JsonPatch,
}

impl Role {
    fn check_result(self, ty: &Type) -> Result<(), String> {
        let wanted = match (self, ty) {
            (Self::Variable, _)
            | (Self::Test, Type::Bool)
            | (Self::Message | Self::Annotation, Type::String)
            | (Self::Annotation, Type::Null) => return Ok(()),
            (Self::ApplyConfiguration, Type::Opaque(cel::OBJECT)) => return Ok(()),
            (Self::JsonPatch, Type::List(item))
                if matches!(**item, Type::Opaque(cel::JSON_PATCH)) =>
            {
                return Ok(());
            }
            (Self::ApplyConfiguration, _) => "Object",
            (Self::JsonPatch, _) => "list(JSONPatch)",
            (Self::Test, _) => "bool",
            (Self::Message, _) => "string",
            (Self::Annotation, _) => "one of [string null_type]",
        };
        Err(format!("must evaluate to {wanted} but got {ty}"))
    }
}

/// Each expression sees the variables that were compiled before it.
#[derive(Default)]
struct Compiler {
    environment: Environment,
    has_params: bool,
    variables: Vec<Variable>,
    positions: HashMap<String, usize>,
}

impl Compiler {
    fn expression(&self, item: &Value, at: &FieldPath, field: &str, role: Role) -> Expression {
        self.compile(item.text(field), at.child(field), role)
            .expression
    }

    /// The result has no name yet.
    fn compile(&self, source: &str, at: FieldPath, role: Role) -> Variable {
        let source = source.trim();
        let words = source.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let named = words.filter_map(|word| self.positions.get(word).copied());
        let named = Vec::from_iter(BTreeSet::from_iter(named));
        let variables = || named.iter().map(|position| &self.variables[*position]);

        let untyped = Arc::new(Schema {
            int_or_string: true,
            ..Schema::default()
        });
        let fields = variables().map(|variable| (variable.name.clone(), untyped.clone()));
        let all_variables = Schema {
            kind: SchemaType::Object,
            properties: fields.collect(),
            ..Schema::default()
        };
        let declared = |schema, name| {
            Declared::new(schema, false)
                .to_type(name)
                .unwrap_or(Type::Dyn)
        };
        // No expression can spell the empty name, so what it may not read still keeps its position.
        let visible = |name, is_visible: bool| if is_visible { name } else { "" };
        let may_ask = role != Role::Message;
        let paths: Vec<_> = variables()
            .map(|variable| format!("variables.{}", variable.name))
            .collect();
        let mut scope = vec![
            ("object", Type::Dyn),
            ("oldObject", Type::Dyn),
            (
                "namespaceObject",
                declared(&*NAMESPACE, "kubernetes.Namespace"),
            ),
            (
                "request",
                declared(&*REQUEST, "kubernetes.AdmissionRequest"),
            ),
            (visible("params", self.has_params), Type::Dyn),
            (
                visible("authorizer", may_ask),
                Type::Opaque(cel::AUTHORIZER),
            ),
            (
                visible("authorizer.requestResource", may_ask),
                Type::Opaque(cel::RESOURCE_CHECK),
            ),
            (
                "variables",
                declared(&all_variables, "kubernetes.variables"),
            ),
        ];
        for (path, variable) in paths.iter().zip(variables()) {
            scope.push((path.as_str(), variable.ty.clone()));
        }

        let mut ty = Type::Dyn;
        let mut nesting = variables()
            .map(|variable| variable.nesting)
            .max()
            .unwrap_or(0);
        let environment = Environment {
            has_patch_types: matches!(role, Role::ApplyConfiguration | Role::JsonPatch),
            ..self.environment
        };
        let program = match environment.compile_any(source, &scope) {
            Ok(compiled) => {
                ty = without_schemas(&compiled.result);
                nesting += compiled.nesting;
                if nesting > MAX_NESTING {
                    Err("compilation failed: max recursion depth exceeded".to_owned())
                } else {
                    role.check_result(&compiled.result)
                        .map(|()| compiled.program)
                }
            }
            Err(CompileError::Constant(why)) => Err(format!("program instantiation failed: {why}")),
            Err(CompileError::Source(why) | CompileError::ResultType(why)) => {
                Err(format!("compilation failed: {why}"))
            }
        };
        let source = source.to_owned();
        Variable {
            name: String::new(),
            expression: Expression {
                source,
                at,
                program,
                named,
            },
            ty,
            nesting,
        }
    }
}

/// A variable keeps its type only as far as that is made of CEL's own.
fn without_schemas(ty: &Type) -> Type<'static> {
    let inner = |ty: &Type| Arc::new(without_schemas(ty));
    match ty {
        Type::Bool => Type::Bool,
        Type::Int => Type::Int,
        Type::Uint => Type::Uint,
        Type::Double => Type::Double,
        Type::String => Type::String,
        Type::Bytes => Type::Bytes,
        Type::Duration => Type::Duration,
        Type::Timestamp => Type::Timestamp,
        Type::List(item) => Type::List(inner(item)),
        Type::Map(key, value) => Type::Map(inner(key), inner(value)),
        _ => Type::Dyn,
    }
}
