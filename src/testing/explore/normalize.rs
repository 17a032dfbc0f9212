//! A server's objects, without what differs between any two runs: uids, times and generated names.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Map, Value, json};

use crate::Error;
use crate::meta::{GroupResource, Lookup, Object, ObjectKey};
use crate::store::Stored;

/// What is stored.
pub(super) type Objects = BTreeMap<ObjectKey, Stored>;

/// The same, normalized. Objects whose names were generated from one prefix share a key.
pub(super) type State = BTreeMap<ObjectKey, Vec<Value>>;

static VARYING: LazyLock<Regex> = LazyLock::new(|| {
    let uid = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}";
    let time = "[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-9]{2}(?:[.][0-9]+)?(?:Z|[+-][0-9]{2}:[0-9]{2})?";
    Regex::new(&format!("({uid})|{time}")).expect("the pattern is constant")
});

/// The types whose default objects the server stores only when they are first asked for.
const SEEDED: [&str; 4] = [
    "clusterroles",
    "clusterrolebindings",
    "priorityclasses",
    "services",
];

/// Names that the operator makes up by itself, as two clean runs have shown.
#[derive(Default)]
pub(super) struct RandomNames {
    /// The longest prefix comes first.
    prefixes: Vec<(GroupResource, String)>,
    /// These were the same in both, whatever their prefix.
    stable: BTreeSet<ObjectKey>,
}

impl RandomNames {
    /// Takes in the ends of one step in two runs.
    pub(super) fn learn(&mut self, first: &Objects, second: &Objects) -> Result<(), Error> {
        let plain = Self::default();
        let first = plain.normalize(first)?;
        let second = plain.normalize(second)?;
        self.stable
            .extend(first.keys().filter(|key| second.contains_key(key)).cloned());
        let mut others = Vec::from_iter(second.keys().filter(|key| !first.contains_key(key)));
        for key in first.keys().filter(|key| !second.contains_key(key)) {
            let mut peers = others.iter();
            let Some(position) = peers.position(|other| other.resource == key.resource) else {
                continue;
            };
            let other = others.remove(position);
            let shared = key
                .name
                .chars()
                .zip(other.name.chars())
                .take_while(|(a, b)| a == b);
            let shared: String = shared.map(|(letter, _)| letter).collect();
            // The random parts may begin alike by chance.
            let prefix = shared.trim_end_matches(char::is_alphanumeric).to_owned();
            self.prefixes.push((key.resource.clone(), prefix));
        }
        self.prefixes
            .sort_by_key(|(_, prefix)| Reverse(prefix.len()));
        self.prefixes.dedup();
        Ok(())
    }

    pub(super) fn normalize(&self, objects: &Objects) -> Result<State, Error> {
        let mut values = Vec::new();
        for (key, stored) in objects {
            // A schema is large, and no concern of a scenario.
            let value = if key.resource.is_definitions() {
                stored
                    .document
                    .raw_metadata()
                    .map(|metadata| json!({"metadata": metadata}))
            } else {
                stored.document.to_value()
            };
            values.push((key, value.map_err(Error::database)?));
        }
        let aliases = Aliases::new(&values, self)?;
        let mut state = State::new();
        for (key, mut value) in values {
            if !is_made_by_server(key, &value) {
                drop_bookkeeping(&mut value);
                let key = key
                    .resource
                    .key(&aliases.text(&key.namespace), &aliases.text(&key.name));
                state.entry(key).or_default().push(aliases.value(value));
            }
        }
        for group in state.values_mut() {
            group.sort_by_cached_key(Value::to_string);
        }
        Ok(state)
    }

    /// The part of an object's name that is not random, if any is.
    fn prefix_of<'a>(&'a self, key: &ObjectKey, object: &'a Value) -> Option<&'a str> {
        let generated = object.meta_str("generateName");
        if !generated.is_empty() && key.name.len() == generated.len().min(58) + 5 {
            return Some(generated);
        }
        let name = VARYING.replace_all(&key.name, "");
        let is_known = self.stable.contains(key) || name.len() < key.name.len();
        let mut prefixes = self.prefixes.iter().filter(|_| !is_known);
        let found = prefixes.find(|(resource, prefix)| {
            *resource == key.resource && name.starts_with(prefix.as_str())
        });
        found.map(|(_, prefix)| prefix.as_str())
    }
}

/// The default objects, and the Pods and ReplicaSets that follow from a workload.
fn is_made_by_server(key: &ObjectKey, object: &Value) -> bool {
    let is_workload = |owner: &Value| matches!(owner.text("apiVersion"), "apps/v1" | "batch/v1");
    match key.resource.as_str() {
        "pods" | "replicasets.apps" => object
            .list("metadata.ownerReferences")
            .iter()
            .any(is_workload),
        _ => SEEDED.contains(&key.resource.plural()) && !object.has("metadata.managedFields"),
    }
}

/// A retry may raise a generation, and change the order of conditions and finalizers.
fn drop_bookkeeping(object: &mut Value) {
    let generation = object["metadata"]["generation"].clone();
    for field in [
        "uid",
        "resourceVersion",
        "generation",
        "creationTimestamp",
        "managedFields",
    ] {
        object.set_meta(field, Value::Null);
    }
    let relate = |holder: &mut Value| {
        if let Some(observed) = holder.get_mut("observedGeneration") {
            *observed = if *observed == generation {
                "(current)"
            } else {
                "(behind)"
            }
            .into();
        }
    };
    if let Some(status) = object.get_mut("status") {
        relate(status);
        let conditions = status.list_mut("conditions");
        conditions.iter_mut().for_each(relate);
        conditions.sort_by_cached_key(|condition| condition.text("type").to_owned());
    }
    object
        .list_mut("metadata.finalizers")
        .sort_by_cached_key(Value::to_string);
}

/// What stands for the uids and the random names of one run, wherever they occur.
struct Aliases {
    /// By uid. A reference to an object that has been replaced must not pass for one to its successor.
    kinds: HashMap<String, String>,
    names: HashMap<String, String>,
    any_name: Option<Regex>,
}

impl Aliases {
    fn new(objects: &[(&ObjectKey, Value)], random: &RandomNames) -> Result<Self, Error> {
        let mut kinds = HashMap::new();
        let mut names = HashMap::new();
        for (key, object) in objects {
            kinds.insert(
                object.meta_str("uid").to_owned(),
                key.resource.plural().to_owned(),
            );
            if let Some(prefix) = random.prefix_of(key, object) {
                names.insert(key.name.to_string(), format!("{prefix}*"));
            }
            // A simulated Pod's address depends on how many writes came before it.
            if key.resource.as_str() == "pods" && object.has("status.podIP") {
                names.insert(
                    object.text("status.podIP").to_owned(),
                    "(address)".to_owned(),
                );
            }
        }
        let mut patterns = Vec::from_iter(names.keys().map(|name| regex::escape(name)));
        patterns.sort_by_key(|pattern| Reverse(pattern.len()));
        let any_name = (!patterns.is_empty()).then(|| Regex::new(&patterns.join("|")));
        let any_name = any_name.transpose().map_err(Error::system)?;
        let mut aliases = Self {
            kinds,
            names,
            any_name,
        };
        // A prefix may itself hold a random name.
        let nested = aliases
            .names
            .iter()
            .map(|(name, alias)| (name.clone(), aliases.with_names(alias)));
        aliases.names = nested.collect();
        Ok(aliases)
    }

    fn with_names(&self, text: &str) -> String {
        let alias = |found: &Captures| self.names.get(&found[0]).cloned().unwrap_or_default();
        match &self.any_name {
            Some(any_name) => any_name.replace_all(text, alias).into_owned(),
            None => text.to_owned(),
        }
    }

    fn text(&self, text: &str) -> String {
        let alias = |found: &Captures| match found.get(1).map(|uid| self.kinds.get(uid.as_str())) {
            Some(Some(plural)) => format!("(uid in {plural})"),
            Some(None) => "(uid)".to_owned(),
            None => "(time)".to_owned(),
        };
        VARYING
            .replace_all(&self.with_names(text), alias)
            .into_owned()
    }

    fn value(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.text(&text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.value(item)).collect(),
            Value::Object(fields) => {
                let fields = fields
                    .into_iter()
                    .map(|(name, value)| (self.text(&name), self.value(value)));
                Map::from_iter(fields).into()
            }
            other => other,
        }
    }
}
