//! The columns that `kubectl get` shows, for custom and built-in kinds.

mod builtin;
mod column;
mod custom;
mod extensions;
mod format;
mod network;
mod pod;
mod summary;
mod workload;

use jiff::Timestamp;
use serde_json::Value;

use crate::meta::KubernetesVersion;
use column::Column;
use custom::Declared;
pub(crate) use format::{label_text, selector_text};

/// Turns the objects of one kind into the rows of a `Table`.
pub(crate) struct Printer {
    fixed: &'static [Column],
    declared: Vec<Declared>,
}

impl Printer {
    /// The printer of one version of a CRD. Declared columns replace the default Age.
    pub(crate) fn for_custom(additional_printer_columns: &Value) -> Self {
        const PLAIN: &[Column] = &[column::NAME, column::AGE.typed("date")];
        let columns = additional_printer_columns.as_array().into_iter().flatten();
        let declared: Vec<_> = columns.map(Declared::new).collect();
        let fixed = match declared.as_slice() {
            [] => PLAIN,
            _ => &[column::NAME],
        };
        Self { fixed, declared }
    }

    pub(crate) fn for_builtin(group: &str, kind: &str, kubernetes: KubernetesVersion) -> Self {
        Self {
            fixed: builtin::columns(group, kind, kubernetes),
            declared: Vec::new(),
        }
    }

    /// The `columnDefinitions`.
    pub(crate) fn columns(&self) -> Value {
        let fixed = self.fixed.iter().map(Column::definition);
        let declared = self.declared.iter().map(Declared::definition);
        fixed.chain(declared).collect()
    }

    pub(crate) fn cells(&self, object: &Value, now: Timestamp) -> Vec<Value> {
        let fixed = self.fixed.iter().map(|column| column.cell(object, now));
        let declared = self.declared.iter().map(|column| column.cell(object, now));
        fixed.chain(declared).collect()
    }
}

#[cfg(test)]
mod tests;
