//! The rules of deletion, as docs/deletion.md gives them, and the tools for a deletion that is stuck.

mod collector;
#[cfg(feature = "cli")]
mod commands;
mod definitions;
mod finalizers;
mod grace;
mod hook;
mod model;
mod namespaces;
#[cfg(feature = "ui")]
mod page;
mod preview;
mod release;
mod trash;
mod verbs;
mod why;

use std::path::Path;
use std::time::Duration;

use crdlite::testing::{TestServer, TestServerBuilder};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::support::{Answer, Api, CRDS, Client, WIDGETS, Watch, crd, widget};

const HOLD: &str = "example.com/hold";
const CLEANUP: &str = "customresourcecleanup.apiextensions.k8s.io";
const WIDGET_CRD: &str =
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.example.com";
const GADGETS: &str = "/apis/example.com/v1/namespaces/default/gadgets";
const GLOBES: &str = "/apis/example.com/v1/globes";
const NAMESPACES: &str = "/api/v1/namespaces";
const GRACE: &str = "lifecycle.crdlite/grace-period-seconds";

/// A server with namespaced Widgets, Gadgets that have a grace period of 30 seconds, and cluster-scoped Globes.
async fn start() -> Api {
    start_with(TestServer::builder()).await
}

async fn start_with(settings: TestServerBuilder) -> Api {
    let api = Api::with(settings).await;
    for definition in definitions() {
        api.define(definition).await;
    }
    api
}

fn definitions() -> [Value; 3] {
    let (mut gadgets, mut globes) = (crd("Gadget"), crd("Globe"));
    gadgets["metadata"]["annotations"] =
        json!({GRACE: "30", "lifecycle.crdlite/grace-period-path": ".spec.grace"});
    gadgets["spec"]["names"]["shortNames"] = json!(["gd"]);
    globes["spec"]["scope"] = "Cluster".into();
    [crd("Widget"), gadgets, globes]
}

/// For tests that open the database themselves, or with other settings later.
fn in_file(path: &Path) -> TestServerBuilder {
    TestServer::builder().configure(|server| server.database(path.to_str().unwrap()))
}

fn at(collection: &str, name: &str) -> String {
    format!("{collection}/{name}")
}

fn held() -> Value {
    json!({"finalizers": [HOLD]})
}

fn owned_by(owners: &[&Value]) -> Value {
    json!({"ownerReferences": owners})
}

fn held_and_owned_by(owners: &[&Value]) -> Value {
    json!({"finalizers": [HOLD], "ownerReferences": owners})
}

fn reference(object: &Value) -> Value {
    let metadata = &object["metadata"];
    json!({
        "apiVersion": object["apiVersion"], "kind": object["kind"], "name": metadata["name"], "uid": metadata["uid"],
        "blockOwnerDeletion": true,
    })
}

fn instance(collection: &str, name: &str, metadata: Value) -> Value {
    let mut object = match collection.rsplit('/').next().unwrap() {
        "widgets" => widget(name),
        "gadgets" => json!({"apiVersion": "example.com/v1", "kind": "Gadget"}),
        "globes" => json!({"apiVersion": "example.com/v1", "kind": "Globe"}),
        "namespaces" => json!({"apiVersion": "v1", "kind": "Namespace"}),
        "configmaps" => json!({"apiVersion": "v1", "kind": "ConfigMap"}),
        other => panic!("no fixture for {other}"),
    };
    object["metadata"] = metadata;
    object["metadata"]["name"] = name.into();
    object
}

fn list_of(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let found = list_of(&object["status"]["conditions"])
        .iter()
        .find(|condition| condition["type"] == kind);
    found.unwrap_or(&Value::Null)
}

/// The `deletionTimestamp` in Unix seconds.
fn deadline(object: &Value) -> Option<i64> {
    let text = object["metadata"]["deletionTimestamp"].as_str()?;
    Some(text.parse::<jiff::Timestamp>().unwrap().as_second())
}

fn grace(object: &Value) -> Option<i64> {
    object["metadata"]["deletionGracePeriodSeconds"].as_i64()
}

impl Api {
    /// Creates an object, and gives a blocking reference to it.
    async fn make(&self, collection: &str, name: &str, metadata: Value) -> Value {
        let path = format!("{collection}?fieldManager=maker");
        reference(
            &self
                .post(&path, instance(collection, name, metadata))
                .await
                .ok(),
        )
    }

    /// Creates `PREFIX-0` and onwards.
    async fn make_many(
        &self,
        collection: &str,
        prefix: &str,
        count: usize,
        metadata: Value,
    ) -> Vec<Value> {
        let names: Vec<_> = (0..count).map(|n| format!("{prefix}-{n}")).collect();
        let creates = names
            .iter()
            .map(|name| self.make(collection, name, metadata.clone()));
        stream::iter(creates).buffered(16).collect().await
    }

    /// A chain in which each Widget owns the next; the last is held.
    async fn make_chain(&self, length: usize) {
        let mut owner = self.make(WIDGETS, "link-0", json!({})).await;
        for n in 1..length {
            let metadata = if n + 1 == length {
                held_and_owned_by(&[&owner])
            } else {
                owned_by(&[&owner])
            };
            owner = self.make(WIDGETS, &format!("link-{n}"), metadata).await;
        }
    }

    /// A DELETE that must succeed, with all that it sets off.
    async fn remove(&self, path: &str) -> Value {
        let answer = self.delete(path).await.ok();
        self.server.settle().await.unwrap();
        answer
    }

    /// Takes all finalizers off an object, and settles.
    async fn let_go(&self, path: &str) {
        self.patch(path, json!({"metadata": {"finalizers": null}}))
            .await
            .ok();
        self.server.settle().await.unwrap();
    }

    async fn pass(&self, seconds: u64) {
        self.server
            .advance(Duration::from_secs(seconds))
            .await
            .unwrap();
    }

    async fn exists(&self, path: &str) -> bool {
        let answer = self.get(path).await;
        assert!(matches!(answer.code, 200 | 404), "{answer:?}");
        answer.code == 200
    }

    /// The names in a collection once all has settled. Those of terminating objects end in `*`.
    async fn survey(&self, collection: &str) -> Vec<String> {
        self.server.settle().await.unwrap();
        let list = self.get(collection).await.ok();
        let name = |object: &Value| {
            let mark = if deadline(object).is_some() { "*" } else { "" };
            format!("{}{mark}", object["metadata"]["name"].as_str().unwrap())
        };
        list_of(&list["items"]).iter().map(name).collect()
    }

    async fn watch_from_now(&self, collection: &str) -> Watch {
        let list = self.get(collection).await.ok();
        let version = list["metadata"]["resourceVersion"].as_str().unwrap();
        self.watch(&format!("{collection}?resourceVersion={version}"))
            .await
    }

    async fn owners_of(&self, path: &str) -> Vec<Value> {
        let object = self.get(path).await.ok();
        list_of(&object["metadata"]["ownerReferences"])
            .iter()
            .map(|owner| owner["name"].clone())
            .collect()
    }

    /// The value of one series; none if it is not shown.
    async fn metric(&self, series: &str) -> Option<f64> {
        let text = self.get("/metrics").await.ok();
        let mut lines = text.as_str().unwrap().lines();
        lines.find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    async fn stored(&self, resource: &str) -> Option<f64> {
        self.metric(&format!("crdlite_objects{{resource=\"{resource}\"}}"))
            .await
    }

    async fn annotate(&self, definition: &str, annotations: Value) -> Answer {
        self.patch(
            &at(CRDS, definition),
            json!({"metadata": {"annotations": annotations}}),
        )
        .await
    }

    /// A client for a user who has only these rules, and may call the tools.
    async fn user_with(&self, name: &str, mut rules: Vec<Value>) -> Client {
        rules.push(json!({"nonResourceURLs": ["/crdlite/*"], "verbs": ["get", "post"]}));
        let (version, group) = ("rbac.authorization.k8s.io/v1", "rbac.authorization.k8s.io");
        let role = json!({"apiVersion": version, "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules});
        let binding = json!({
            "apiVersion": version, "kind": "ClusterRoleBinding", "metadata": {"name": name},
            "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": name},
            "subjects": [{"apiGroup": group, "kind": "User", "name": name}],
        });
        self.server.apply_object(&[role, binding]).await.unwrap();
        self.with_header("impersonate-user", name)
    }
}

fn may(verbs: &[&str], plural: &str) -> Value {
    json!({"apiGroups": ["*"], "resources": [plural], "verbs": verbs})
}

const NOTHING: [&str; 0] = [];
