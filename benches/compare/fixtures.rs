//! The types and objects that the work is done on.

use serde_json::{Value, json};

use crate::Result;
use crate::client::{Access, Client, JSON};
use crate::load::{Load, load};
use crate::servers::poll;

pub const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
pub const NAMESPACES: &str = "/api/v1/namespaces";

/// A namespaced type with a schema that checks, prunes and defaults.
pub struct Type {
    kind: String,
    plural: String,
    namespace: String,
    /// Whether its objects have five labels and a node, in place of two labels.
    is_labelled: bool,
    /// Whether `spec.node` is a selectable field.
    is_selectable: bool,
    /// An object as text, cut where its own values go, so that the load generator encodes nothing.
    template: Vec<String>,
}

impl Type {
    pub fn new(kind: &str) -> Self {
        Self::with(kind, false)
    }

    /// Three labels are the same on every object, one has 100 values, and one is the object's own.
    /// `spec.node` is selectable, and has 1,000 values.
    pub fn labelled(kind: &str) -> Self {
        Self::with(kind, true)
    }

    fn with(kind: &str, is_labelled: bool) -> Self {
        let mut new = Self {
            kind: kind.to_owned(),
            plural: format!("{}s", kind.to_lowercase()),
            namespace: "default".to_owned(),
            is_labelled,
            is_selectable: is_labelled,
            template: Vec::new(),
        };
        let mut object = new.object("@name@");
        object["spec"]["size"] = "@size@".into();
        if is_labelled {
            object["metadata"]["labels"]["shard"] = "@shard@".into();
            object["spec"]["node"] = "@node@".into();
        }
        let text = object.to_string().replace(r#""@size@""#, "@size@");
        new.template = text.split('@').map(str::to_owned).collect();
        new
    }

    pub fn selectable(self) -> Self {
        Self {
            is_selectable: true,
            ..self
        }
    }

    pub fn within(self, namespace: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            ..self
        }
    }

    pub fn name(&self) -> String {
        format!("{}.bench.example.com", self.plural)
    }

    pub fn collection(&self) -> String {
        self.collection_in(&self.namespace)
    }

    pub fn collection_in(&self, namespace: &str) -> String {
        format!(
            "/apis/bench.example.com/v1/namespaces/{namespace}/{}",
            self.plural
        )
    }

    pub fn everywhere(&self) -> String {
        format!("/apis/bench.example.com/v1/{}", self.plural)
    }

    pub fn path(&self, number: usize) -> String {
        format!("{}/{}", self.collection(), name(number))
    }

    pub fn crd(&self) -> Value {
        let text = json!({"type": "string"});
        let port = json!({"type": "object", "required": ["name", "port"], "properties": {
            "name": text, "port": {"type": "integer", "minimum": 1, "maximum": 65535},
            "protocol": {"type": "string", "enum": ["TCP", "UDP"], "default": "TCP"},
        }});
        let mut spec = json!({"type": "object", "required": ["image"], "properties": {
            "image": {"type": "string", "pattern": "^[a-z0-9./:-]+$"},
            "size": {"type": "integer", "minimum": 0},
            "ports": {"type": "array", "items": port},
            "settings": {"type": "object", "additionalProperties": text},
            "notes": {"type": "string", "maxLength": 4096},
        }});
        let mut selectable = Vec::new();
        if self.is_selectable {
            spec["properties"]["node"] = text;
            selectable.push(json!({"jsonPath": ".spec.node"}));
        }
        json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": self.name()},
            "spec": {
                "group": "bench.example.com", "scope": "Namespaced",
                "names": {"kind": self.kind, "plural": self.plural},
                "versions": [{
                    "name": "v1", "served": true, "storage": true, "selectableFields": selectable,
                    "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}},
                }],
            },
        })
    }

    /// About 1 KiB as it is sent. The server adds its metadata and `managedFields`.
    pub fn object(&self, name: &str) -> Value {
        let mut object = json!({
            "apiVersion": "bench.example.com/v1", "kind": self.kind,
            "metadata": {"name": name, "labels": {"app": "bench", "tier": "backend"}},
            "spec": {
                "image": "images.example.com/team/service:1.2.3", "size": 0,
                "ports": [{"name": "http", "port": 80}, {"name": "metrics", "port": 9090}],
                "settings": {"level": "info", "region": "north", "timeout": "30s"},
                "notes": "All work and no play. ".repeat(30),
            },
        });
        if self.is_labelled {
            for (key, value) in [("release", "stable"), ("shard", "0"), ("instance", name)] {
                object["metadata"]["labels"][key] = value.into();
            }
        }
        object
    }

    pub fn text(&self, number: usize, size: usize) -> String {
        let mut text = String::with_capacity(2048);
        for piece in &self.template {
            match piece.as_str() {
                "name" => text += &name(number),
                "size" => text += &size.to_string(),
                "shard" => text += &(number % 100).to_string(),
                "node" => text += &format!("node-{}", number % 1000),
                literal => text += literal,
            }
        }
        text
    }

    pub async fn create(&self, client: &mut Client, number: usize) -> Result<()> {
        client
            .send(
                "POST",
                &self.collection(),
                JSON,
                self.text(number, 0).as_bytes(),
            )
            .await
    }

    /// Creates the CRD and stores an object, which is tried until the type is served.
    pub async fn define_and_store(&self, client: &mut Client) -> Result<()> {
        client.post(CRDS, &self.crd()).await?;
        let object = self.object("first").to_string();
        poll(async || {
            Ok(client
                .try_send("POST", &self.collection(), JSON, object.as_bytes())
                .await?
                == 201)
        })
        .await
    }

    /// Leaves the type served and empty.
    pub async fn define(&self, client: &mut Client) -> Result<()> {
        self.define_and_store(client).await?;
        client.delete(&format!("{}/first", self.collection())).await
    }

    pub async fn fill(&self, servers: &[&Access], numbers: std::ops::Range<usize>) -> Result<Load> {
        load(servers, numbers.len(), async |client, n| {
            self.create(client, numbers.start + n).await
        })
        .await
    }
}

/// Names come in no order, as generated ones do, so that inserts do not all land on one page of an index.
fn name(number: usize) -> String {
    format!("object-{:08x}", (number as u32).wrapping_mul(0x9e37_79b1))
}

/// Deletes a CRD or a namespace, and gives the time until a watcher hears that it is gone.
pub async fn time_removal(
    access: &Access,
    collection: &str,
    name: &str,
) -> Result<std::time::Duration> {
    let mut client = access.connect().await?;
    let query = format!(
        "fieldSelector=metadata.name={name}&resourceVersion={}",
        client.revision(collection).await?
    );
    let mut watch = access.watch(collection, &query).await?;
    crate::load::timed(async {
        client.delete(&format!("{collection}/{name}")).await?;
        watch.until("DELETED").await
    })
    .await
}
