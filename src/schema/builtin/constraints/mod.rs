//! The defaults, checks and warnings of the built-in kinds, read from `schemas/constraints/`.
//! `schemas/README.md` describes the notation.
//!
//! Invariant: nothing is parsed before an object needs it. The files are split into sections at the first
//! write, a section is parsed when a value of its type first occurs, and an expression when it first runs.

mod addresses;
mod check;
mod defaults;
mod expression;
mod formats;
mod go_struct;
mod path;
mod rule;
mod schedule;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::{LazyLock, OnceLock};

pub(crate) use check::{validate, warnings};
pub(crate) use defaults::{apply_defaults, drop_disabled_fields, initial_status};
use rule::{Purpose, Rule};

macro_rules! files {
    ($($package:literal),* $(,)?) => {
        [$(($package, include_str!(concat!("../../../../schemas/constraints/", $package, ".rules")))),*]
    };
}

/// Each file with the package of the types that it names.
const FILES: &[(&str, &str)] = &files![
    "admissionregistration.v1",
    "apiregistration.v1",
    "apps.v1",
    "autoscaling.v2",
    "batch.v1",
    "certificates.v1",
    "coordination.v1",
    "core.v1",
    "discovery.v1",
    "flowcontrol.v1",
    "meta.v1",
    "networking.v1",
    "node.v1",
    "policy.v1",
    "rbac.v1",
    "resource.v1",
    "scheduling.v1",
    "storage.v1",
    "storagemigration.v1",
];

static SECTIONS: LazyLock<HashMap<String, Section>> = LazyLock::new(|| {
    let mut sections = HashMap::<_, Section>::new();
    for &(package, file) in FILES {
        for (heading, body) in split_at_headings(file) {
            for name in heading.split(',') {
                let section = sections.entry(qualify(package, name.trim())).or_default();
                section.bodies.push((package, body));
            }
        }
    }
    sections
});

/// The rules under one name: those of a type, of a kind's subresource, or of a set that other rules apply.
#[derive(Default)]
pub(super) struct Section {
    /// A name may stand in several headings. Each text comes with the package of its file.
    bodies: Vec<(&'static str, &'static str)>,
    rules: OnceLock<Vec<Rule>>,
}

impl Section {
    pub(super) fn named(name: &str) -> Option<&'static Self> {
        SECTIONS.get(name)
    }

    fn rules(&self, purpose: Purpose) -> &[Rule] {
        let rules = self
            .rules
            .get_or_init(|| self.parse().expect("the embedded rules are well formed"));
        let start = rules.partition_point(|rule| rule.purpose < purpose);
        let end = rules.partition_point(|rule| rule.purpose <= purpose);
        &rules[start..end]
    }

    /// Sorted by purpose, and otherwise as they are written.
    fn parse(&self) -> Result<Vec<Rule>, String> {
        let mut rules = Vec::new();
        for (package, body) in &self.bodies {
            for line in logical_lines(body) {
                rules.push(Rule::parse(package, &line).map_err(|why| format!("{why}: {line}"))?);
            }
        }
        rules.sort_by_key(|rule| rule.purpose);
        Ok(rules)
    }
}

/// A type of the file's own package is written without it.
fn qualify(package: &str, name: &str) -> String {
    if name.starts_with(char::is_uppercase) {
        format!("{package}.{name}")
    } else {
        name.to_owned()
    }
}

/// A heading starts in the first column, and a blank line ends its rules.
fn split_at_headings(file: &str) -> impl Iterator<Item = (&str, &str)> {
    file.split("\n\n").filter_map(|mut block| {
        while block.starts_with('#') {
            block = block.split_once('\n')?.1;
        }
        block.split_once('\n')
    })
}

/// Without comments. A line that is indented further continues the one before it.
fn logical_lines(body: &str) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for line in body.lines().filter(|line| !line.trim().starts_with('#')) {
        match lines.last_mut() {
            Some(last) if line.starts_with("   ") => last.extend([" ", line.trim()]),
            _ => lines.push(line.trim().to_owned()),
        }
    }
    lines
}
