//! The ClusterRoles and bindings that every Kubernetes cluster starts with, for the kinds served here.

use serde_json::{Value, json};

use super::policy::{GROUP, Policy};
use super::rule::Rule;
use crate::meta::Lookup;

const READ: &str = "get list watch";
const WRITE: &str = "create delete deletecollection patch update";
const ALL: &str = "create delete deletecollection get list patch update watch";
const HEALTH: &str = "/healthz /livez /readyz /version /version/";

/// Stands for the API group in a rule about paths.
const URLS: &str = "/";

/// A role's name, the role that it is aggregated to, and its rules as verbs, API group and resources.
type Role = (
    &'static str,
    Option<&'static str>,
    &'static [[&'static str; 3]],
);

#[rustfmt::skip]
const ROLES: &[Role] = &[
    ("cluster-admin", None, &[["*", "*", "*"], ["*", URLS, "*"]]),
    ("admin", None, &[]),
    ("edit", Some("admin"), &[]),
    ("view", Some("edit"), &[]),
    ("system:aggregate-to-admin", Some("admin"), &[
        ["create", "authorization.k8s.io", "localsubjectaccessreviews"],
        [ALL, GROUP, "rolebindings roles"],
    ]),
    ("system:aggregate-to-edit", Some("edit"), &[
        [READ, "", "pods/attach pods/exec pods/portforward pods/proxy secrets services/proxy"],
        ["impersonate", "", "serviceaccounts"],
        ["create", "", "pods/eviction serviceaccounts/token"],
        [WRITE, "", "configmaps events persistentvolumeclaims pods pods/attach pods/exec pods/portforward pods/proxy
            replicationcontrollers replicationcontrollers/scale secrets serviceaccounts services services/proxy"],
        [WRITE, "apps", "daemonsets deployments deployments/scale replicasets replicasets/scale statefulsets statefulsets/scale"],
        [WRITE, "autoscaling", "horizontalpodautoscalers"],
        [WRITE, "batch", "cronjobs jobs"],
        // No longer served, but charts still grant it, which takes holding it.
        [WRITE, "extensions", "daemonsets deployments deployments/scale ingresses networkpolicies replicasets replicasets/scale"],
        [WRITE, "networking.k8s.io", "ingresses networkpolicies"],
        [WRITE, "policy", "poddisruptionbudgets"],
        [ALL, "coordination.k8s.io", "leases"],
        [WRITE, "resource.k8s.io", "resourceclaims resourceclaimtemplates"],
    ]),
    ("system:aggregate-to-view", Some("view"), &[
        [READ, "", "bindings configmaps endpoints events limitranges namespaces namespaces/status persistentvolumeclaims
            persistentvolumeclaims/status pods pods/log pods/status replicationcontrollers replicationcontrollers/scale
            replicationcontrollers/status resourcequotas resourcequotas/status serviceaccounts services services/status"],
        [READ, "apps", "controllerrevisions daemonsets daemonsets/status deployments deployments/scale deployments/status
            replicasets replicasets/scale replicasets/status statefulsets statefulsets/scale statefulsets/status"],
        [READ, "autoscaling", "horizontalpodautoscalers horizontalpodautoscalers/status"],
        [READ, "batch", "cronjobs cronjobs/status jobs jobs/status"],
        [READ, "discovery.k8s.io", "endpointslices"],
        [READ, "extensions", "daemonsets daemonsets/status deployments deployments/scale deployments/status ingresses
            ingresses/status networkpolicies replicasets replicasets/scale replicasets/status"],
        [READ, "networking.k8s.io", "ingresses ingresses/status networkpolicies"],
        [READ, "policy", "poddisruptionbudgets poddisruptionbudgets/status"],
        [READ, "resource.k8s.io", "resourceclaims resourceclaims/status resourceclaimtemplates"],
    ]),
    ("system:auth-delegator", None, &[
        ["create", "authentication.k8s.io", "tokenreviews"],
        ["create", "authorization.k8s.io", "subjectaccessreviews"],
    ]),
    ("system:basic-user", None, &[
        ["create", "authorization.k8s.io", "selfsubjectaccessreviews selfsubjectrulesreviews"],
        ["create", "authentication.k8s.io", "selfsubjectreviews"],
    ]),
    ("system:discovery", None, &[["get", URLS, "/api /api/* /apis /apis/* /healthz /livez /openapi /openapi/* /readyz /version /version/"]]),
    ("system:monitoring", None, &[["get", URLS, "/healthz /healthz/* /livez /livez/* /metrics /readyz /readyz/*"]]),
    ("system:public-info-viewer", None, &[["get", URLS, HEALTH]]),
];

/// The groups that get a role, through a binding of the same name.
const BINDINGS: [(&str, &str); 5] = [
    ("cluster-admin", "system:masters"),
    ("system:basic-user", "system:authenticated"),
    ("system:discovery", "system:authenticated"),
    ("system:monitoring", "system:monitoring"),
    (
        "system:public-info-viewer",
        "system:authenticated system:unauthenticated",
    ),
];

pub(crate) fn roles() -> Vec<Value> {
    let mut roles: Vec<_> = ROLES.iter().map(role).collect();
    let mut policy = Policy::default();
    roles.iter().for_each(|role| policy.add(role));
    policy.aggregate();
    for (name, rules) in policy.aggregated() {
        let aggregated = roles
            .iter_mut()
            .filter(|role| role["metadata"]["name"] == name);
        aggregated.for_each(|role| role.put("rules", json!(rules)));
    }
    roles
}

pub(crate) fn bindings() -> Vec<Value> {
    BINDINGS.iter().map(binding).collect()
}

fn object(kind: &str, name: &str) -> Value {
    let labels = json!({ "kubernetes.io/bootstrapping": "rbac-defaults" });
    json!({"apiVersion": format!("{GROUP}/v1"), "kind": kind, "metadata": {"name": name, "labels": labels}})
}

fn role((name, aggregated_to, rules): &Role) -> Value {
    let label = |role: &str| format!("{GROUP}/aggregate-to-{role}");
    let mut role = object("ClusterRole", name);
    if let Some(parent) = aggregated_to {
        role["metadata"]["labels"][label(parent)] = "true".into();
    }
    match rules {
        [] => role.put(
            "aggregationRule.clusterRoleSelectors",
            json!([{"matchLabels": {label(name): "true"}}]),
        ),
        _ => role.put("rules", json!(rules.iter().map(rule).collect::<Vec<_>>())),
    }
    role
}

fn rule([verbs, group, targets]: &[&str; 3]) -> Rule {
    let words = |text: &str| text.split_whitespace().map(str::to_owned).collect();
    let rule = Rule {
        verbs: words(verbs),
        ..Rule::default()
    };
    match *group {
        URLS => Rule {
            urls: words(targets),
            ..rule
        },
        _ => Rule {
            api_groups: vec![(*group).to_owned()],
            resources: words(targets),
            ..rule
        },
    }
}

fn binding((name, groups): &(&str, &str)) -> Value {
    let mut binding = object("ClusterRoleBinding", name);
    let subjects = groups
        .split(' ')
        .map(|group| json!({"apiGroup": GROUP, "kind": "Group", "name": group}));
    binding.put("subjects", subjects.collect::<Value>());
    binding.put(
        "roleRef",
        json!({"apiGroup": GROUP, "kind": "ClusterRole", "name": name}),
    );
    binding
}
