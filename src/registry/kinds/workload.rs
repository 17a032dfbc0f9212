//! DaemonSets count their templates, and StatefulSets add volumes to theirs.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::kind::{GENERATIONAL, Kind};
use crate::meta::{Lookup, NameRule, Object};

const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";

pub(super) const DAEMON_SET: Kind = Kind {
    on_create: |set, _| set_template_generation(set, template_generation(set).max(1)),
    on_update: |set, old| {
        let has_changed = set.at("spec.template") != old.at("spec.template");
        set_template_generation(
            set,
            template_generation(old).saturating_add(has_changed.into()),
        );
    },
    ..GENERATIONAL
};

pub(super) const STATEFUL_SET: Kind = Kind {
    name_rule: NameRule::Label,
    checked_as: Some(("apps.v1.StatefulSet", with_claimed_volumes)),
    ..GENERATIONAL
};

fn template_generation(set: &Value) -> i64 {
    let text = set["metadata"]["annotations"][TEMPLATE_GENERATION].text("");
    text.parse().unwrap_or(0)
}

fn set_template_generation(set: &mut Value, generation: i64) {
    let annotations = set["metadata"].child_mut("annotations");
    annotations.insert(
        TEMPLATE_GENERATION.to_owned(),
        generation.to_string().into(),
    );
}

/// The Pods get a volume for each claim, in place of one of the same name.
fn with_claimed_volumes(mut set: Value) -> Value {
    let mut names = HashSet::new();
    let claims = set
        .list("spec.volumeClaimTemplates")
        .iter()
        .map(|claim| claim.text("metadata.name"));
    let volume = |name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}});
    let mut volumes: Vec<_> = claims
        .filter(|name| names.insert(*name))
        .map(volume)
        .collect();
    let own = set.list("spec.template.spec.volumes").iter();
    volumes.extend(
        own.filter(|volume| !names.contains(volume.text("name")))
            .cloned(),
    );
    set.put("spec.template.spec.volumes", volumes);
    set
}
