//! The files are sound: what would otherwise fail at the first write, or pass every object in silence.

use std::collections::HashSet;

use serde_json::json;

use super::expression::Expression;
use super::path::Step;
use super::rule::Shown;
use super::*;
use crate::schema::builtin::{Record, Type, kinds};

fn sections_of_rules() -> impl Iterator<Item = (&'static String, Vec<Rule>)> {
    let sections = SECTIONS.iter().filter(|(name, _)| !name.starts_with('@'));
    sections.map(|(name, section)| (name, section.parse().unwrap()))
}

fn expressions(rule: &Rule) -> impl Iterator<Item = &Expression> {
    let messages = rule
        .checks
        .iter()
        .filter_map(|(_, message)| message.as_ref());
    let gaps = messages
        .flat_map(|message| &message.gaps)
        .map(|(gap, _)| gap);
    let shown = match &rule.shown {
        Shown::Computed(shown) => Some(shown),
        _ => None,
    };
    [&rule.when, &rule.unless, &rule.of]
        .into_iter()
        .flatten()
        .chain(shown)
        .chain(gaps)
}

fn leads_somewhere(holds: &Type, path: &[Step]) -> bool {
    match (holds, path) {
        (_, []) => true,
        (Type::Record(record), [Step::Field(name), rest @ ..]) => {
            let field = record.fields().get(name.as_str());
            field.is_some_and(|field| leads_somewhere(&field.holds, rest))
        }
        (Type::List(item), [Step::Each, rest @ ..])
        | (Type::Map(item), [Step::Each | Step::Keys | Step::Entry(_), rest @ ..]) => {
            leads_somewhere(item, rest)
        }
        _ => false,
    }
}

#[test]
fn every_expression_compiles() {
    let mut faults = Vec::new();
    for (name, rules) in sections_of_rules() {
        let compiled = rules.iter().flat_map(expressions).map(Expression::compile);
        faults.extend(
            compiled
                .filter_map(Result::err)
                .map(|why| format!("{name}: {why}")),
        );
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn every_heading_names_a_type_and_every_path_a_field_of_it() {
    let mut faults = Vec::new();
    for (name, rules) in sections_of_rules().filter(|(name, _)| name.contains('.')) {
        let record = Record::find(name.split('/').next().unwrap()).expect(name);
        let paths = rules.iter().flat_map(|rule| &rule.paths);
        let lost = paths.filter(|path| !leads_somewhere(&Type::Record(record), path));
        faults.extend(lost.map(|path| format!("{name}: {path:?}")));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

/// An expression that reads a misspelt field fails, which counts as false.
#[test]
fn every_field_in_an_expression_is_one_of_some_type() {
    fn collect(record: &'static Record, names: &mut HashSet<&str>) {
        for (name, field) in record.fields() {
            names.insert(name);
            if let Some(inner) = field.holds.constrained_record() {
                collect(inner, names);
            }
        }
    }
    let mut names = HashSet::new();
    let roots = kinds()
        .iter()
        .filter(|kind| kind.group != "apiextensions.k8s.io");
    roots.for_each(|kind| collect(kind.record(), &mut names));
    collect(Record::known("meta.v1.ObjectMeta"), &mut names);
    names.extend(["target", "storage"]);
    let selection = regex::Regex::new(
        r"\b(?:self|old|value|was|item|outer|root|oldRoot|[a-z])((?:\.\??\w+)+)(\(?)",
    )
    .unwrap();
    let quoted = regex::Regex::new(r"(?m)'[^'\n]*'|^ *#.*").unwrap();
    for (package, file) in FILES {
        for found in selection.captures_iter(&quoted.replace_all(file, "")) {
            let mut fields: Vec<_> = found[1]
                .split(['.', '?'])
                .filter(|name| !name.is_empty())
                .collect();
            fields.truncate(fields.len() - found[2].len());
            let is_prose = fields == ["g"] || fields == ["e"];
            assert!(
                is_prose || fields.iter().all(|name| names.contains(name)),
                "{package}: {}",
                &found[0]
            );
        }
    }
}

#[test]
fn a_flood_of_faults_is_cut_short() {
    let pod = json!({"spec": {"tolerations": vec![json!({"key": "?"}); 5000]}});
    let causes = validate(
        Record::known("core.v1.Pod"),
        "",
        &pod,
        None,
        Default::default(),
    );
    assert_eq!(causes.len(), crate::meta::MAX_CAUSES + 1);
}
