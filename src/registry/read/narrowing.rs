//! From selectors to the clauses by which the store finds objects and routes events.
//!
//! Invariant: every object that a selector matches satisfies every clause. Terms come from an object as it is
//! stored, whereas it is selected as it is served: pruned, defaulted and converted. So a clause
//! also admits each stored state that may be served with the wanted value.

use serde_json::Value;

use crate::meta::FieldSelector;
use crate::registry::{Definition, Endpoint, Selectors};
use crate::schema::Schema;
use crate::store::{Clause, is_indexable_path};

/// Further requirements are left to the selector itself.
const MOST_CLAUSES: usize = 8;
/// Indexed beside the selectable fields, to find the objects that are stored in another version.
const API_VERSION: &str = "apiVersion";

pub(super) fn clauses(endpoint: &Endpoint, selectors: &Selectors) -> Vec<Clause> {
    let resource = &endpoint.storage().resource;
    let labels = selectors.labels.required();
    let labels = labels.map(|(key, values)| {
        let clause = Clause::label(resource, key, &values);
        match endpoint.conversion_hook() {
            // A webhook may change labels.
            Some(_) => clause.or(&in_other_versions(endpoint)),
            None => clause,
        }
    });
    let all = field_clauses(endpoint, &selectors.fields).chain(labels);
    all.take(MOST_CLAUSES).collect()
}

fn field_clauses(endpoint: &Endpoint, fields: &FieldSelector) -> impl Iterator<Item = Clause> {
    fields.equalities().filter_map(|(field, value)| {
        let (path, when_absent) = endpoint.strategy.selected_path(field)?;
        // A list or a map is indexed as if it were absent, but selected by its JSON.
        if !is_indexed(path) || value.starts_with(['{', '[']) {
            return None;
        }
        let mut alternatives = vec![(path, value)];
        if !value.is_empty() && (value == when_absent || is_default(endpoint, path, value)) {
            alternatives.push((path, ""));
        }
        let clause = Clause::fields(&endpoint.storage().resource, &alternatives);
        match &endpoint.definition {
            None => (endpoint.served == endpoint.versions.storage).then_some(clause),
            Some(_) if value.is_empty() && may_be_pruned(endpoint, path) => None,
            Some(definition) if definition.conversion_moves_fields() => {
                Some(clause.or(&in_other_versions(endpoint)))
            }
            Some(_) => Some(clause),
        }
    })
}

/// The objects that have to be converted before anything is known of them.
fn in_other_versions(endpoint: &Endpoint) -> Clause {
    let versions = endpoint.versions.all.iter();
    let others = versions.filter(|other| other.version != endpoint.version);
    let others: Vec<_> = others
        .map(|other| (API_VERSION, &*other.api_version))
        .collect();
    Clause::fields(&endpoint.storage().resource, &others)
}

/// The server itself sets the type and tidies metadata, that of an embedded object too.
fn is_indexed(path: &str) -> bool {
    is_indexable_path(path)
        && !matches!(path, "kind" | API_VERSION)
        && !path.split('.').any(|name| name == "metadata")
}

/// Whether the schema of any version may fill in this value where an object has none.
fn is_default(endpoint: &Endpoint, path: &str, wanted: &str) -> bool {
    let names: Vec<_> = path.split('.').collect();
    let gives_it = |schema: &Schema, below: &[&str]| {
        let default = schema.default.as_ref();
        match default.map(|whole| below.iter().fold(whole, |value, name| &value[*name])) {
            None | Some(Value::Null) => false,
            Some(Value::String(text)) => text == wanted,
            Some(other) => serde_json::to_string(other).is_ok_and(|text| text == wanted),
        }
    };
    endpoint.versions.all.iter().any(|version| {
        (0..=names.len()).any(|depth| {
            let (above, below) = names.split_at(depth);
            descend(&version.schema, above).is_some_and(|schema| gives_it(schema, below))
        })
    })
}

fn may_be_pruned(endpoint: &Endpoint, path: &str) -> bool {
    let names: Vec<_> = path.split('.').collect();
    let mut versions = endpoint.versions.all.iter();
    versions.any(|version| descend(&version.schema, &names).is_none())
}

fn descend<'a>(schema: &'a Schema, names: &[&str]) -> Option<&'a Schema> {
    let step = |schema: &'a Schema, name: &&str| schema.field(name).map(|field| &**field);
    names.iter().try_fold(schema, step)
}

impl Definition {
    /// The paths whose terms the clauses for this type look for.
    pub(crate) fn indexed_paths(&self) -> Vec<&str> {
        let served = self.versions.iter().filter(|version| version.served);
        let fields = served.flat_map(|version| version.selectable_fields.as_array());
        let paths = fields
            .flatten()
            .filter_map(|field| field["jsonPath"].as_str());
        let mut paths: Vec<_> = paths.map(|path| path.trim_start_matches('.')).collect();
        paths.retain(|path| is_indexed(path));
        let may_relabel = self.conversion["strategy"] == "Webhook";
        if may_relabel || (!paths.is_empty() && self.conversion_moves_fields()) {
            paths.push(API_VERSION);
        }
        paths
    }
}
