//! The model's view of a server: objects as JSON, and what their metadata means by the rules of deletion.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::deletion::{deadline, grace, list_of};

pub const PROTECT: &str = "lifecycle.crdlite/protect";
pub const CLAIM_PROTECTION: &str = "kubernetes.io/pvc-protection";
pub const FOREGROUND: &str = "foregroundDeletion";

/// Every object by its path.
pub type World = BTreeMap<String, Value>;

pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
    pub is_namespaced: bool,
}

const fn kind(api_version: &'static str, name: &'static str, is_namespaced: bool) -> Kind {
    Kind {
        api_version,
        name,
        is_namespaced,
    }
}

pub const WIDGET: Kind = kind("example.com/v1", "Widget", true);
pub const GADGET: Kind = kind("example.com/v1", "Gadget", true);
pub const GLOBE: Kind = kind("example.com/v1", "Globe", false);
pub const POD: Kind = kind("v1", "Pod", true);
pub const CLAIM: Kind = kind("v1", "PersistentVolumeClaim", true);
pub const NAMESPACE: Kind = kind("v1", "Namespace", false);
pub const DEFINITION: Kind = kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", false);
pub static KINDS: [Kind; 7] = [WIDGET, GADGET, GLOBE, POD, CLAIM, NAMESPACE, DEFINITION];

impl Kind {
    pub fn of(object: &Value) -> &'static Self {
        KINDS.iter().find(|kind| kind.is(object)).unwrap()
    }

    pub fn is(&self, object: &Value) -> bool {
        object["kind"] == self.name
    }

    pub fn plural(&self) -> String {
        format!("{}s", self.name.to_lowercase())
    }

    /// Without a namespace, it spans them all.
    pub fn collection(&self, namespace: &str) -> String {
        let root = if self.api_version == "v1" {
            "api"
        } else {
            "apis"
        };
        let (api_version, plural) = (self.api_version, self.plural());
        if self.is_namespaced && !namespace.is_empty() {
            format!("/{root}/{api_version}/namespaces/{namespace}/{plural}")
        } else {
            format!("/{root}/{api_version}/{plural}")
        }
    }

    pub fn path(&self, namespace: &str, name: &str) -> String {
        format!("{}/{name}", self.collection(namespace))
    }
}

pub fn text<'a>(object: &'a Value, field: &str) -> &'a str {
    object["metadata"][field].as_str().unwrap_or_default()
}

pub fn path_of(object: &Value) -> String {
    Kind::of(object).path(text(object, "namespace"), text(object, "name"))
}

/// The query that names an object to the tools.
pub fn query_for(object: &Value) -> String {
    let (namespace, name) = (text(object, "namespace"), text(object, "name"));
    format!(
        "resource={}&namespace={namespace}&name={name}",
        Kind::of(object).plural()
    )
}

pub fn references(object: &Value) -> &[Value] {
    list_of(&object["metadata"]["ownerReferences"])
}

pub fn finalizers(object: &Value) -> &[Value] {
    list_of(&object["metadata"]["finalizers"])
}

pub fn has(object: &Value, finalizer: &str) -> bool {
    finalizers(object).contains(&finalizer.into())
}

pub fn is_terminating(object: &Value) -> bool {
    deadline(object).is_some()
}

pub fn is_container(object: &Value) -> bool {
    NAMESPACE.is(object) || DEFINITION.is(object)
}

pub fn waits_in_foreground(object: &Value) -> bool {
    is_terminating(object) && has(object, FOREGROUND)
}

/// The same object at another moment, unless it has gone.
pub fn same<'a>(world: &'a World, object: &Value) -> Option<&'a Value> {
    let found = world.get(&path_of(object));
    found.filter(|found| text(found, "uid") == text(object, "uid"))
}

/// The path of a custom resource's CRD.
pub fn definition_of(object: &Value) -> Option<String> {
    let name = format!("{}.example.com", Kind::of(object).plural());
    (object["apiVersion"] == "example.com/v1").then(|| DEFINITION.path("", &name))
}

/// The path of a namespaced object's Namespace.
pub fn namespace_of(object: &Value) -> Option<String> {
    Kind::of(object)
        .is_namespaced
        .then(|| NAMESPACE.path("", text(object, "namespace")))
}

/// Whether it is a Pod's turn, or no Pod is left to go first.
pub fn is_due_in_its_namespace(world: &World, object: &Value) -> bool {
    POD.is(object) || pods_beside(world, object).next().is_none()
}

fn pods_beside<'a>(world: &'a World, object: &'a Value) -> impl Iterator<Item = &'a Value> {
    let pods = world.values().filter(|other| POD.is(other));
    pods.filter(|pod| text(pod, "namespace") == text(object, "namespace"))
}

/// The Pods that mount a claim.
pub fn users_of<'a>(world: &'a World, claim: &'a Value) -> impl Iterator<Item = &'a Value> {
    let mounts = |pod: &&Value| {
        pod["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"] == text(claim, "name")
    };
    pods_beside(world, claim).filter(mounts)
}

/// A Pod whose grace period is over has stopped, even if a finalizer holds it.
pub fn is_running(pod: &Value) -> bool {
    grace(pod) != Some(0)
}

/// Whether a DELETE of a CRD has to be refused.
pub fn is_protected(world: &World, object: &Value) -> bool {
    match object["metadata"]["annotations"][PROTECT].as_str() {
        Some("while-instances-exist") => world
            .values()
            .any(|other| definition_of(other) == Some(path_of(object))),
        Some(_) => true,
        None => false,
    }
}

pub enum Owner<'a> {
    Found(&'a Value),
    Gone,
    /// Its kind was never served, or cannot own the dependent. It is never taken to be gone.
    Unresolvable,
}

/// What a reference names. Kubernetes knows a kind as it is defined and in lower case, and in no other spelling.
pub fn owner<'a>(world: &'a World, dependent: &Value, reference: &Value) -> Owner<'a> {
    let is_named = |kind: &&Kind| {
        reference["apiVersion"] == kind.api_version
            && (reference["kind"] == kind.name || reference["kind"] == kind.name.to_lowercase())
    };
    let namespace = text(dependent, "namespace");
    let kind = KINDS.iter().find(is_named);
    let Some(kind) = kind.filter(|kind| !kind.is_namespaced || !namespace.is_empty()) else {
        return Owner::Unresolvable;
    };
    match world.get(&kind.path(namespace, reference["name"].as_str().unwrap())) {
        Some(found) if reference["uid"] == text(found, "uid") => Owner::Found(found),
        _ => Owner::Gone,
    }
}

/// The dependents that a deletion in the foreground waits for.
pub fn blockers<'a>(world: &'a World, object: &'a Value) -> impl Iterator<Item = &'a Value> {
    world.values().filter(move |dependent| {
        references(dependent).iter().any(|reference| {
            reference["blockOwnerDeletion"] == true
                && matches!(owner(world, dependent, reference), Owner::Found(found) if found == object)
        })
    })
}
