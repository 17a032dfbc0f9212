//! The rules of `x-kubernetes-validations`: checked when a definition is written, run on its objects.
//! The match conditions of webhooks and the expressions of admission policies are here too.

mod admit;
mod compiled;
mod condition;
mod field_path;
mod policy;
mod run;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use serde_json::Value;

pub(crate) use admit::check;
use compiled::Compiled;
pub(crate) use condition::Condition;
pub(crate) use policy::{PolicyExpressions, PolicyFailure, PolicyInputs};

use super::{Schema, Verdict};
use crate::cel::{Declared, Environment};
use crate::meta::FieldPath;

/// The rules of a schema. It holds only the branches that lead to one.
#[derive(Debug)]
pub(crate) struct Rules {
    schema: Arc<Schema>,
    own: Vec<Compiled>,
    /// In the order of their names.
    properties: Vec<(String, Rules)>,
    /// Those of a list's items or of a map's values.
    elements: Option<Box<Rules>>,
}

impl Rules {
    /// `None` if the schema has no rules.
    pub(crate) fn compile(schema: &Arc<Schema>) -> Option<Self> {
        Self::below(schema, true, Environment::default())
    }

    fn below(schema: &Arc<Schema>, is_root: bool, environment: Environment) -> Option<Self> {
        let own = Compiled::all(schema, Declared::new(schema, is_root), environment);
        let properties = schema.properties.iter();
        let properties: Vec<_> = properties
            .filter_map(|(name, field)| {
                Self::below(field, false, environment).map(|rules| (name.clone(), rules))
            })
            .collect();
        let elements = schema.items.as_ref().or(schema.map_values());
        let elements = elements
            .and_then(|elements| Self::below(elements, false, environment))
            .map(Box::new);
        (!own.is_empty() || !properties.is_empty() || elements.is_some()).then(|| Self {
            schema: schema.clone(),
            own,
            properties,
            elements,
        })
    }

    fn property(&self, name: &str) -> Option<&Self> {
        let found = self
            .properties
            .binary_search_by(|(known, _)| known.as_str().cmp(name));
        self.properties.get(found.ok()?).map(|(_, rules)| rules)
    }

    /// On an update, a rule that does not read `oldSelf` excuses a value that stays as it was.
    pub(crate) fn validate(&self, new: &Value, old: Option<&Value>) -> Verdict {
        run::run(
            self,
            new,
            old,
            &FieldPath::default(),
            run::Leniency::Ratchet,
        )
    }
}
