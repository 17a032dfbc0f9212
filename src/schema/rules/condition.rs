//! The match conditions of admission webhooks: expressions over a request and its untyped objects.

use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use serde_json::Value;

use crate::cel::{
    self, Authorizer, CompileError, Declared, Environment, Machine, Program, Question, Type, Val,
};
use crate::schema::{Additional, Schema, SchemaType};

/// What all the conditions of one webhook may cost together.
pub(super) const BUDGET: u64 = 2_500_000;
pub(super) const OUT_OF_BUDGET: &str =
    "validation failed due to running out of cost budget, no further validation rules will be run";
/// Their positions among the variables.
const AUTHORIZERS: [usize; 2] = [4, 5];

/// The fields of an `AdmissionRequest` that a condition may read.
pub(super) static REQUEST: LazyLock<Schema> = LazyLock::new(|| {
    let of = |kind| Schema {
        kind,
        ..Schema::default()
    };
    let text = Arc::new(of(SchemaType::String));
    let object = |texts: &[&str], others: Vec<(&str, Schema)>| {
        let texts = texts.iter().map(|name| ((*name).to_owned(), text.clone()));
        let others = others
            .into_iter()
            .map(|(name, schema)| (name.to_owned(), Arc::new(schema)));
        Schema {
            properties: texts.chain(others).collect(),
            ..of(SchemaType::Object)
        }
    };
    let texts = Schema {
        items: Some(text.clone()),
        ..of(SchemaType::Array)
    };
    let extra = Schema {
        additional_properties: Some(Additional::Schema(Arc::new(texts.clone()))),
        ..of(SchemaType::Object)
    };
    let versioned = |last| object(&["group", "version", last], Vec::new());
    object(
        &[
            "name",
            "namespace",
            "operation",
            "subResource",
            "requestSubResource",
        ],
        vec![
            ("kind", versioned("kind")),
            ("requestKind", versioned("kind")),
            ("resource", versioned("resource")),
            ("requestResource", versioned("resource")),
            (
                "userInfo",
                object(
                    &["username", "uid"],
                    vec![("groups", texts), ("extra", extra)],
                ),
            ),
            ("dryRun", of(SchemaType::Boolean)),
            // The one way for a schema to say `dyn`.
            (
                "options",
                Schema {
                    int_or_string: true,
                    ..Schema::default()
                },
            ),
        ],
    )
});

#[derive(Debug)]
pub(crate) struct Condition {
    source: String,
    program: Result<Program, CompileError>,
}

impl Condition {
    pub(crate) fn compile(source: &str) -> Self {
        Self::compile_in(Environment::default(), source)
    }

    pub(crate) fn compile_in(environment: Environment, source: &str) -> Self {
        let request = Declared::new(&REQUEST, false).to_type("kubernetes.AdmissionRequest");
        let variables = [
            ("object", Type::Dyn),
            ("oldObject", Type::Dyn),
            ("namespaceObject", Type::Dyn),
            ("request", request.unwrap_or(Type::Dyn)),
            ("authorizer", Type::Opaque(cel::AUTHORIZER)),
            (
                "authorizer.requestResource",
                Type::Opaque(cel::RESOURCE_CHECK),
            ),
        ];
        Self {
            source: source.to_owned(),
            program: environment.compile(source, &variables, &Type::Bool),
        }
    }

    /// Why it cannot be used, in Kubernetes' words.
    pub(crate) fn fault(&self) -> Option<String> {
        self.program.as_ref().err().map(|error| match error {
            CompileError::Source(why) => format!("compilation failed: {why}"),
            CompileError::ResultType(ty) => format!("must evaluate to bool but got {ty}"),
            CompileError::Constant(why) => format!("program instantiation failed: {why}"),
        })
    }

    pub(crate) fn asks_authorizer(&self) -> bool {
        let program = self.program.as_ref();
        program.is_ok_and(|program| {
            AUTHORIZERS
                .into_iter()
                .any(|position| program.uses_variable(position))
        })
    }

    /// Whether all hold of an `AdmissionRequest`. One that is false outweighs the errors of the others.
    pub(crate) fn all_hold(
        conditions: &[Self],
        request: &Value,
        authorizer: Option<Authorizer>,
    ) -> Result<bool, String> {
        let variables = [
            Val::of(&request["object"], None),
            Val::of(&request["oldObject"], None),
            // Kubernetes declares it for webhooks too, but fills it in only for policies.
            Val::Null,
            Val::of(request, None),
            Val::Question(Rc::default()),
            Val::Question(Rc::new(requested_resource(request))),
        ];
        let mut machine = Machine::with_authorizer(authorizer);
        let (mut errors, mut spent) = (Vec::new(), 0);
        for condition in conditions {
            let Ok(program) = &condition.program else {
                errors.extend(condition.fault());
                continue;
            };
            match machine.run(program, &variables) {
                Ok(Val::Bool(false)) => return Ok(false),
                Ok(_) => {}
                Err(why) => errors.push(format!(
                    "expression '{}' resulted in error: {why}",
                    condition.source
                )),
            }
            spent += machine.spent();
            if spent > BUDGET {
                return Err(OUT_OF_BUDGET.to_owned());
            }
        }
        match errors.as_slice() {
            [] => Ok(true),
            [only] => Err(only.clone()),
            several => Err(format!("[{}]", several.join(", "))),
        }
    }
}

/// The variable `authorizer.requestResource`.
pub(super) fn requested_resource(request: &Value) -> Question {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    Question {
        group: text(&request["requestResource"]["group"]),
        resource: text(&request["requestResource"]["resource"]),
        subresource: text(&request["requestSubResource"]),
        namespace: text(&request["namespace"]),
        name: text(&request["name"]),
        ..Question::default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn conditions_see_the_request_the_objects_and_the_authorizer() {
        let request = json!({
            "name": "a", "requestResource": {"group": "g", "resource": "widgets"},
            "userInfo": {"groups": ["dev"]}, "object": {"spec": {"size": 2}}, "oldObject": null,
        });
        let authorizer: Authorizer = Rc::new(|asked| {
            let is_account = asked.service_account.is_some();
            (
                asked.verb == "get" && !is_account,
                format!("{}/{}/{}", asked.group, asked.resource, asked.name),
            )
        });
        let missing = "expression 'object.x == 1' resulted in error: no such key: x";
        let cases = [
            (
                &[
                    "object.spec.size > 1.5",
                    "oldObject == null",
                    "'dev' in request.userInfo.groups",
                ][..],
                Ok(true),
            ),
            (&["object.x == 1", "request.name == 'b'"], Ok(false)),
            (&["object.x == 1", "true"], Err(missing)),
            (&["object.x"], Err("must evaluate to bool but got dyn")),
            (
                &["authorizer.requestResource.check('get').reason() == 'g/widgets/a'"],
                Ok(true),
            ),
            (
                &["authorizer.group('').resource('pods').check('get').allowed()"],
                Ok(true),
            ),
            (
                &["authorizer.serviceAccount('n', 'a').path('/').check('get').allowed()"],
                Ok(false),
            ),
        ];
        for (sources, want) in cases {
            let conditions: Vec<_> = sources
                .iter()
                .map(|source| Condition::compile(source))
                .collect();
            let got = Condition::all_hold(&conditions, &request, Some(authorizer.clone()));
            assert_eq!(got, want.map_err(str::to_owned), "{sources:?}");
        }
    }
}
