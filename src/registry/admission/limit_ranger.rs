//! Gives a Pod's containers the defaults of its namespace's LimitRanges, and holds Pods and claims to their bounds.

use serde_json::{Map, Value};

use super::listed::Listed;
use super::{Converter, Outcome, Phase, Plugin, Reinvocation, Review};
use crate::meta::{Lookup, MAX_CAUSES, Object, Quantity};
use crate::registry::kinds::total_of_containers;
use crate::store::Store;

const CLAIMS: &str = "persistentvolumeclaims";
const CONTAINER_LISTS: [(&str, &str); 2] = [
    ("spec.containers", "container"),
    ("spec.initContainers", "init container"),
];

pub(super) struct LimitRanger(Listed);

impl LimitRanger {
    pub(super) fn new(store: &Store) -> Self {
        Self(Listed::new(store, "", "limitranges"))
    }
}

/// `ranges` are in the order of their namespaces.
fn in_namespace<'a>(ranges: &'a [Value], namespace: &str) -> &'a [Value] {
    let start = ranges.partition_point(|range| range.meta_str("namespace") < namespace);
    let end = ranges.partition_point(|range| range.meta_str("namespace") <= namespace);
    &ranges[start..end]
}

impl Plugin for LimitRanger {
    fn name(&self) -> &'static str {
        "LimitRanger"
    }

    /// A Pod's resources change only through `resize`. What is being deleted must be able to lose its finalizers.
    fn handles(&self, phase: Phase, review: &Review) -> bool {
        let sizes_pod = review.creates("pods") || review.updates("pods", "resize");
        phase != Phase::Provision
            && (sizes_pod || phase == Phase::Validate && review.writes(CLAIMS))
            && !review
                .old
                .is_some_and(|old| old.has("metadata.deletionTimestamp"))
    }

    fn mutate<'a>(
        &'a self,
        _: &'a Review,
        pod: &'a mut Value,
        _: &'a mut Reinvocation,
        _: &'a dyn Converter,
    ) -> Outcome<'a> {
        Box::pin(async move {
            let ranges = self.0.all().await?;
            for range in in_namespace(&ranges, pod.meta_str("namespace")) {
                apply_defaults(range, pod);
            }
            Ok(())
        })
    }

    fn validate<'a>(
        &'a self,
        review: &'a Review,
        object: &'a Value,
        _: &'a dyn Converter,
    ) -> Outcome<'a> {
        Box::pin(async move {
            let ranges = self.0.all().await?;
            for range in in_namespace(&ranges, object.meta_str("namespace")) {
                match violations(range, &review.endpoint.kind, object).as_slice() {
                    [] => {}
                    [only] => return Err(review.forbid(object, only)),
                    several => {
                        return Err(review.forbid(object, format!("[{}]", several.join(", "))));
                    }
                }
            }
            Ok(())
        })
    }
}

fn apply_defaults(range: &Value, pod: &mut Value) {
    let defaults = |field: &str| -> Map<String, Value> {
        let limits = range
            .list("spec.limits")
            .iter()
            .filter(|limit| limit["type"] == "Container");
        let entries = limits.flat_map(|limit| limit.entries(field));
        entries
            .map(|(name, amount)| (name.clone(), amount.clone()))
            .collect()
    };
    let bounds = [
        ("requests", "request", defaults("defaultRequest")),
        ("limits", "limit", defaults("default")),
    ];
    let mut notes = Vec::new();
    for (list, sort) in CONTAINER_LISTS {
        for container in pod.list_mut(list) {
            for (field, bound, defaults) in &bounds {
                let mut filled = Vec::new();
                for (name, amount) in defaults {
                    if container.at("resources")[*field][name].is_null() {
                        container.child_mut("resources");
                        container["resources"]
                            .child_mut(field)
                            .insert(name.clone(), amount.clone());
                        filled.push(name.as_str());
                    }
                }
                if !filled.is_empty() {
                    notes.push(format!(
                        "{} {bound} for {sort} {}",
                        filled.join(", "),
                        container.text("name")
                    ));
                }
            }
        }
    }
    if !notes.is_empty() {
        let note = format!("LimitRanger plugin set: {}", notes.join("; "));
        let annotations = pod["metadata"].child_mut("annotations");
        annotations.insert("kubernetes.io/limit-ranger".to_owned(), note.into());
    }
}

fn violations(range: &Value, kind: &str, object: &Value) -> Vec<String> {
    let spec = &object["spec"];
    let mut found = Vec::new();
    for limit in range.list("spec.limits") {
        match (limit.text("type"), kind) {
            ("Container", "Pod") => {
                for container in CONTAINER_LISTS
                    .iter()
                    .flat_map(|(list, _)| object.list(list))
                {
                    check(
                        limit,
                        &|bound, name| amount(container, bound, name),
                        &mut found,
                    );
                }
            }
            ("Pod", "Pod") => {
                let total = |bound: &str, name: &str| {
                    amount(spec, bound, name).or_else(|| total_of_containers(spec, bound, name))
                };
                check(limit, &total, &mut found);
            }
            ("PersistentVolumeClaim", "PersistentVolumeClaim") => {
                let requested = |bound: &str, name: &str| {
                    amount(spec, bound, name).filter(|_| bound == "requests")
                };
                check(limit, &requested, &mut found);
            }
            _ => {}
        }
    }
    found
}

fn amount(holder: &Value, bound: &str, name: &str) -> Option<Quantity> {
    Quantity::parse(holder["resources"][bound][name].as_str()?).ok()
}

/// `used` gives the `requests` or the `limits` of one resource. Each violation is added once.
fn check(item: &Value, used: &dyn Fn(&str, &str) -> Option<Quantity>, found: &mut Vec<String>) {
    let sort = item.text("type");
    let is_claim = sort == "PersistentVolumeClaim";
    for field in ["min", "max", "maxLimitRequestRatio"] {
        for (name, bound) in item.entries(field) {
            let Ok(bound) = Quantity::parse(bound.text("")) else {
                continue;
            };
            let request = ("request", used("requests", name));
            let limit = ("limit", used("limits", name));
            let violation = match field {
                "min" => beyond([request, limit], |used| used < bound)
                    .map(|how| format!("minimum {name} usage per {sort} is {bound}{how}")),
                "max" => beyond(
                    if is_claim {
                        [request, limit]
                    } else {
                        [limit, request]
                    },
                    |used| used > bound,
                )
                .map(|how| format!("maximum {name} usage per {sort} is {bound}{how}")),
                _ if is_claim => None,
                _ => beyond_ratio(request.1, limit.1, bound).map(|how| {
                    format!("{name} max limit to request ratio per {sort} is {bound}, but {how}")
                }),
            };
            if let Some(violation) =
                violation.filter(|new| found.len() < MAX_CAUSES && !found.contains(new))
            {
                found.push(violation);
            }
        }
    }
}

/// The first of the two amounts must be given, and neither may lie beyond the bound.
fn beyond(
    amounts: [(&str, Option<Quantity>); 2],
    is_beyond: impl Fn(Quantity) -> bool,
) -> Option<String> {
    if let (required, None) = amounts[0] {
        return Some(format!(".  No {required} is specified"));
    }
    amounts.into_iter().find_map(|(label, used)| {
        used.filter(|used| is_beyond(*used))
            .map(|used| format!(", but {label} is {used}"))
    })
}

fn beyond_ratio(
    request: Option<Quantity>,
    limit: Option<Quantity>,
    most: Quantity,
) -> Option<String> {
    // In whole thousandths, so that a ratio that is just at the bound does not pass it by a rounding error.
    let thousandths = |amount: Quantity| (amount.as_float() * 1000.0).round();
    let positive =
        |amount: Option<Quantity>| amount.map(thousandths).filter(|amount| *amount > 0.0);
    match (positive(request), positive(limit)) {
        (None, _) => Some("no request is specified or request is 0".to_owned()),
        (_, None) => Some("no limit is specified or limit is 0".to_owned()),
        (Some(request), Some(limit)) => (limit * 1000.0 > thousandths(most) * request)
            .then(|| format!("provided ratio is {:.6}", limit / request)),
    }
}
