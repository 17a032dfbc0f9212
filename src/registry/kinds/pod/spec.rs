//! The checks on a Pod's spec, but for its containers.

use std::collections::HashSet;

use serde_json::Value;

use super::{CONTAINER_LISTS, container};
use crate::meta::{Lookup, names};
use crate::registry::kinds::check::Field;

/// The one field that each common source of a volume needs.
const SOURCE_NAMES: [(&str, &str); 7] = [
    ("configMap", "name"),
    ("secret", "secretName"),
    ("persistentVolumeClaim", "claimName"),
    ("hostPath", "path"),
    ("csi", "driver"),
    ("nfs", "server"),
    ("ephemeral", "volumeClaimTemplate"),
];

/// `claims` are volumes that the Pods get from elsewhere.
pub(in crate::registry::kinds) fn check_template<'a>(template: &Field<'a>, claims: &[&'a str]) {
    template.get_as("metadata.labels", "labels").labels();
    let annotations = template.get_as("metadata.annotations", "annotations");
    for (key, _) in annotations.value.entries("") {
        annotations.complain(key, |key| names::qualified_name(&key.to_lowercase()));
    }
    let spec = template.get("spec");
    check_spec(&spec, claims);
    spec.get("ephemeralContainers")
        .absent("ephemeral containers not allowed in pod template");
}

pub(super) fn check_spec<'a>(spec: &Field<'a>, claims: &[&'a str]) {
    let mut volumes = HashSet::new();
    for volume in spec.items("volumes") {
        volume
            .get("name")
            .required()
            .named(names::dns_label)
            .unique(&mut volumes);
        check_volume_source(&volume);
    }
    volumes.extend(claims);
    container::check_all(spec, &volumes);
    spec.get("restartPolicy")
        .one_of(&["Always", "OnFailure", "Never"]);
    spec.get("dnsPolicy")
        .one_of(&["ClusterFirstWithHostNet", "ClusterFirst", "Default", "None"]);
    if spec.value["dnsPolicy"] == "None" {
        spec.get("dnsConfig")
            .required_because("must provide `dnsConfig` when `dnsPolicy` is None");
    }
    spec.get("nodeSelector").labels();
    spec.get("activeDeadlineSeconds")
        .between(1, i32::MAX.into());
    for name in [
        "serviceAccountName",
        "nodeName",
        "priorityClassName",
        "runtimeClassName",
    ] {
        spec.get(name).named(names::dns_subdomain);
    }
    for name in ["hostname", "subdomain"] {
        spec.get(name).named(names::dns_label);
    }
    for toleration in spec.items("tolerations") {
        check_toleration(&toleration);
    }
}

fn check_volume_source(volume: &Field) {
    let sources = volume
        .value
        .entries("")
        .filter(|(field, _)| *field != "name");
    for (index, (source, _)) in sources.enumerate() {
        if index > 0 {
            volume
                .get(source)
                .forbidden("may not specify more than 1 volume type");
        } else if let Some((_, field)) = SOURCE_NAMES.iter().find(|(known, _)| known == source) {
            volume.get(source).get(field).required();
        }
    }
}

fn check_toleration(toleration: &Field) {
    let (key, operator, effect) = (
        toleration.get("key"),
        toleration.get("operator"),
        toleration.get("effect"),
    );
    let value = toleration.get_as("value", "operator");
    key.named(names::qualified_name);
    if !key.is_set() && operator.text() != "Exists" {
        operator.invalid_as(operator.text(), "operator must be Exists when `key` is empty, which means \"match all values and all keys\"");
    }
    if toleration.value.has("tolerationSeconds") && effect.text() != "NoExecute" {
        effect.invalid_as(
            effect.text(),
            "effect must be 'NoExecute' when `tolerationSeconds` is set",
        );
    }
    match operator.text() {
        "Exists" if value.is_set() => {
            value.invalid("value must be empty when `operator` is 'Exists'")
        }
        _ => value.complain(value.text(), names::label_value),
    }
    operator.one_of(&["Equal", "Exists"]);
    effect.one_of(&["NoSchedule", "PreferNoSchedule", "NoExecute"]);
}

/// Warns of variables that are defined twice, in the spec at `path`.
pub(in crate::registry::kinds) fn spec_warnings(object: &Value, path: &str) -> Vec<String> {
    let mut warnings = Vec::new();
    for list in CONTAINER_LISTS {
        for (position, container) in object.at(path).list(list).iter().enumerate() {
            let mut seen = HashSet::new();
            for (index, variable) in container.list("env").iter().enumerate() {
                let name = variable.text("name");
                if !seen.insert(name) {
                    warnings.push(format!(
                        "{path}.{list}[{position}].env[{index}]: hides previous definition of {name:?}, which may be dropped when using apply"
                    ));
                }
            }
        }
    }
    warnings
}
