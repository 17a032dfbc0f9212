//! A CRD's conversion rules, compiled when its type is first converted.

use crate::registry::Endpoint;
use crate::schema::conversion::{RULES_ANNOTATION, Rules};

impl Endpoint {
    pub(crate) fn has_conversion_rules(&self) -> bool {
        (self.definition.as_ref()).is_some_and(|definition| definition.conversion_rules.is_some())
    }

    /// The error is for stored rules that this release does not accept.
    pub(crate) fn conversion_rules(&self) -> Option<Result<&Rules, &str>> {
        let definition = self.definition.as_ref()?;
        let text = definition.conversion_rules.as_ref()?;
        let compiled = definition.loaded.rules.get_or_init(|| {
            let versions = self.versions.all.iter();
            let schemas = versions.map(|own| (own.version.clone(), own.schema.clone()));
            Rules::compile(text, self.group(), schemas).map_err(|faults| {
                let faults = faults.join("; ");
                format!(
                    "{RULES_ANNOTATION} of {} is invalid: {faults}",
                    self.resource
                )
            })
        });
        Some(compiled.as_ref().map_err(String::as_str))
    }
}
