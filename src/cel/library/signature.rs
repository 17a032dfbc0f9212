//! Which functions of a name take arguments of given types.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use super::{Function, LIBRARIES, reshaping};
use crate::cel::Environment;
use crate::cel::types::{self, Type};
use crate::meta::KubernetesVersion;

pub(in crate::cel) struct Overload {
    function: &'static Function,
    is_method: bool,
    parameters: Vec<Type<'static>>,
    result: Type<'static>,
}

static OVERLOADS: LazyLock<HashMap<&str, Vec<Overload>>> = LazyLock::new(|| {
    let mut by_name = HashMap::<_, Vec<_>>::new();
    for function in LIBRARIES.iter().copied().flatten() {
        let parsed = signatures(function).filter_map(|signature| parse(function, &signature));
        by_name.entry(function.name).or_default().extend(parsed);
    }
    by_name
});

pub(in crate::cel) fn overloads(
    name: &str,
    environment: Environment,
) -> Option<&'static [Overload]> {
    let is_offered = if reshaping::FUNCTIONS.iter().any(|later| later.name == name) {
        environment.version >= KubernetesVersion::V1_35
    } else {
        environment.has_patch_types || !name.starts_with("jsonpatch.")
    };
    OVERLOADS
        .get(name)
        .filter(|_| is_offered)
        .map(Vec::as_slice)
}

/// The functions that may apply, and the type that they give.
pub(in crate::cel) fn resolve<'s>(
    overloads: &[Overload],
    is_method: bool,
    arguments: &[&Type<'s>],
) -> Option<(Vec<&'static Function>, Type<'s>)> {
    let mut functions = Vec::<&Function>::new();
    let mut result = None::<Type>;
    for overload in overloads {
        let mut bindings = [Type::Free, Type::Free];
        let parameters: &[Type<'s>] = &overload.parameters;
        let applies = overload.is_method == is_method
            && parameters.len() == arguments.len()
            && (parameters.iter().zip(arguments))
                .all(|(parameter, argument)| parameter.accepts(argument, &mut bindings));
        if !applies {
            continue;
        }
        let gives = Type::substitute(&overload.result, &bindings);
        result = Some(if result.is_none_or(|earlier| earlier.is(&gives)) {
            gives
        } else {
            Type::Dyn
        });
        if !functions
            .last()
            .is_some_and(|last| std::ptr::eq(*last, overload.function))
        {
            functions.push(overload.function);
        }
    }
    Some((functions, result?))
}

/// `T` in a signature stands for each type of the list that follows ` for `.
fn signatures(function: &Function) -> impl Iterator<Item = String> {
    function.signatures.split(';').flat_map(|signature| {
        let (signature, choices) = signature.split_once(" for ").unwrap_or((signature, ""));
        choices
            .split(' ')
            .map(move |choice| signature.replace('T', choice))
    })
}

fn parse(function: &'static Function, signature: &str) -> Option<Overload> {
    let mut words = signature
        .split(|c: char| !c.is_alphabetic())
        .filter(|word| !word.is_empty())
        .peekable();
    let mut parameters = Vec::new();
    while words.peek().is_some() {
        parameters.push(parse_type(&mut words)?);
    }
    Some(Overload {
        function,
        is_method: signature.contains(".("),
        result: parameters.pop()?,
        parameters,
    })
}

fn parse_type<'w>(words: &mut impl Iterator<Item = &'w str>) -> Option<Type<'static>> {
    Some(match words.next()? {
        "A" => Type::Parameter(0),
        "B" => Type::Parameter(1),
        "dyn" => Type::Dyn,
        "duration" => Type::Duration,
        "timestamp" => Type::Timestamp,
        "url" => Type::Opaque(types::URL),
        "ip" => Type::Opaque(types::IP),
        "cidr" => Type::Opaque(types::CIDR),
        "quantity" => Type::Opaque(types::QUANTITY),
        "semver" => Type::Opaque(types::SEMVER),
        "format" => Type::Opaque(types::FORMAT),
        "authorizer" => Type::Opaque(types::AUTHORIZER),
        "pathCheck" => Type::Opaque(types::PATH_CHECK),
        "groupCheck" => Type::Opaque(types::GROUP_CHECK),
        "resourceCheck" => Type::Opaque(types::RESOURCE_CHECK),
        "decision" => Type::Opaque(types::DECISION),
        "list" => Type::list(parse_type(words)?),
        "optional" => Type::optional(parse_type(words)?),
        "map" => Type::map(parse_type(words)?, parse_type(words)?),
        "type" => Type::Of(Arc::new(parse_type(words)?)),
        primitive => Type::named(primitive)?.1,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_signature_parses() {
        for function in LIBRARIES.iter().copied().flatten() {
            for signature in signatures(function) {
                assert!(
                    parse(function, &signature).is_some(),
                    "{function:?} {signature}"
                );
            }
        }
    }
}
