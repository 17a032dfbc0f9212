//! The commands that remove root causes, as words.

use serde_json::Value;

use super::{Inquiry, Scope};
use crate::admin::Name;
use crate::admin::source::Source;
use crate::meta::ObjectKey;
use crate::store::Terminating;

/// Stands for the reason, which only the user can give.
pub(crate) const REASON_PLACEHOLDER: &str = "TEXT";
/// The most objects that the kubectl commands for one line name, and the most such commands.
const MOST_NAMES: usize = 100;
const MOST_COMMANDS: usize = 5;

/// A command about one object.
pub(crate) fn command(start: &[&str], name: &Name, flags: &[&str]) -> Vec<String> {
    let argument = name.argument();
    words(&[start, &[&argument], &namespace_flag(&name.namespace), flags])
}

/// `kind` is the value of kubectl's `--type`.
pub(crate) fn patch_command(name: &Name, kind: &str, patch: &Value) -> Vec<String> {
    let flags = ["--type", kind, "-p", &patch.to_string()];
    command(&["kubectl", "patch"], name, &flags)
}

fn namespace_flag(namespace: &str) -> Vec<&str> {
    if namespace.is_empty() {
        return Vec::new();
    }
    vec!["-n", namespace]
}

fn words(parts: &[&[&str]]) -> Vec<String> {
    parts.concat().into_iter().map(str::to_owned).collect()
}

impl<S: Source> Inquiry<'_, S> {
    pub(super) fn propose(&mut self, remedy: Vec<String>) {
        if !self.remedies.contains(&remedy) {
            self.remedies.push(remedy);
        }
    }

    pub(super) fn propose_release(
        &mut self,
        group: &[Terminating],
        finalizer: &str,
        scope: &Scope,
    ) {
        let start = ["crdlite", "release"];
        let flags = ["--finalizer", finalizer, "--reason", REASON_PLACEHOLDER];
        self.propose(match (group, &scope.holder) {
            ([], _) => return,
            ([only], _) => command(&start, &Name::from(&only.key), &flags),
            (_, Some(holder)) => command(&start, holder, &[&[scope.flag], &flags[..]].concat()),
            ([first, rest @ ..], None) => {
                let namespace = &first.key.namespace;
                let place = if rest.iter().all(|other| other.key.namespace == *namespace) {
                    namespace_flag(namespace)
                } else {
                    vec!["-A"]
                };
                let all = [first.key.resource.as_str(), "--all"];
                words(&[&start, &all, &place, &flags])
            }
        });
    }

    /// kubectl has no way to choose just these, so the commands name them: the first, if there are many.
    pub(super) fn propose_delete(&mut self, mut keys: Vec<&ObjectKey>, flags: &[&str]) {
        keys.sort_unstable();
        keys.truncate(MOST_NAMES);
        let together = keys.chunk_by(|a, b| a.namespace == b.namespace);
        for keys in together.take(MOST_COMMANDS) {
            let names: Vec<_> = keys.iter().map(|key| Name::from(*key).argument()).collect();
            let names: Vec<_> = names.iter().map(String::as_str).collect();
            let place = namespace_flag(&keys[0].namespace);
            let delete = ["kubectl", "delete"];
            self.propose(words(&[&delete, &names, &place, flags, &["--wait=false"]]));
        }
    }
}
