//! The form of roles and bindings. What they grant is decided in `access`.

use serde_json::Value;

use super::check::Field;
use super::defaults::Fill::{Text, With};
use super::defaults::default_to;
use super::kind::{Kind, PLAIN};
use crate::meta::{Fault, Lookup, NameRule, names};

const GROUP: &str = "rbac.authorization.k8s.io";

pub(super) const ROLE: Kind = Kind {
    name_rule: NameRule::PathSegment,
    put_creates: true,
    check: |role| check_rules(role, true),
    ..PLAIN
};

pub(super) const CLUSTER_ROLE: Kind = Kind {
    check: |role| {
        check_rules(role, false);
        if let Some(rule) = role.find("aggregationRule") {
            check_aggregation(&rule.get("clusterRoleSelectors"));
        }
    },
    ..ROLE
};

pub(super) const ROLE_BINDING: Kind = Kind {
    defaults: &[
        ("roleRef.apiGroup", Text(GROUP)),
        ("subjects.*", With(default_subject_group)),
    ],
    check: |binding| check_binding(binding, true),
    check_update: |binding, old| {
        if binding.value["roleRef"] != old["roleRef"] {
            binding.get("roleRef").fault_in_struct(
                Fault::Invalid,
                "RoleRef",
                "cannot change roleRef",
            );
        }
    },
    ..ROLE
};

pub(super) const CLUSTER_ROLE_BINDING: Kind = Kind {
    check: |binding| check_binding(binding, false),
    ..ROLE_BINDING
};

fn default_subject_group(subject: &mut Value) {
    if matches!(subject.text("kind"), "User" | "Group") {
        default_to(subject, "apiGroup", GROUP);
    }
}

fn check_rules(role: &Field, namespaced: bool) {
    for rule in role.items("rules") {
        rule.get("verbs")
            .required_because("verbs must contain at least one value");
        let Some(urls) = rule.find("nonResourceURLs") else {
            rule.get("apiGroups")
                .required_because("resource rules must supply at least one api group");
            rule.get("resources")
                .required_because("resource rules must supply at least one resource");
            continue;
        };
        if namespaced {
            urls.invalid("namespaced rules cannot apply to non-resource URLs");
        }
        if ["apiGroups", "resources", "resourceNames"]
            .iter()
            .any(|field| rule.value.has(field))
        {
            urls.invalid("rules cannot apply to both regular resources and non-resource URLs");
        }
    }
}

fn check_aggregation(selectors: &Field) {
    selectors.required_because(
        "at least one clusterRoleSelector required if aggregationRule is non-nil",
    );
    for selector in selectors.items("") {
        if selector.selector().is_none() {
            selector.invalid_as(Value::Null, "invalid label selector.");
        }
    }
}

fn check_binding(binding: &Field, namespaced: bool) {
    let role = binding.get("roleRef");
    role.get("apiGroup").exactly_one_of(&[GROUP]);
    role.get("kind").exactly_one_of(if namespaced {
        &["Role", "ClusterRole"]
    } else {
        &["ClusterRole"]
    });
    role.get("name").required().named(names::path_segment);
    for subject in binding.items("subjects") {
        let (name, kind, group) = (
            subject.get("name"),
            subject.get("kind"),
            subject.get("apiGroup"),
        );
        name.required();
        match kind.text() {
            "User" | "Group" => group.exactly_one_of(&[GROUP]),
            "ServiceAccount" => {
                name.named(names::dns_subdomain);
                group.exactly_one_of(&[""]);
                if !namespaced {
                    subject.get("namespace").required();
                }
            }
            _ => kind.exactly_one_of(&["ServiceAccount", "User", "Group"]),
        }
    }
}
