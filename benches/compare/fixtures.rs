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
    /// An object as text, cut where its name and its size go, so that the load generator encodes nothing.
    template: [String; 3],
}

impl Type {
    pub fn new(kind: &str) -> Self {
        let mut new = Self {
            kind: kind.to_owned(),
            plural: format!("{}s", kind.to_lowercase()),
            namespace: "default".to_owned(),
            template: Default::default(),
        };
        let mut object = new.object("@");
        object["spec"]["size"] = "@".into();
        let text = object.to_string();
        let mut parts = text.split(r#""@""#).map(str::to_owned);
        new.template = [(); 3].map(|()| parts.next().unwrap_or_default());
        new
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
        format!(
            "/apis/bench.example.com/v1/namespaces/{}/{}",
            self.namespace, self.plural
        )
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
        let spec = json!({"type": "object", "required": ["image"], "properties": {
            "image": {"type": "string", "pattern": "^[a-z0-9./:-]+$"},
            "size": {"type": "integer", "minimum": 0},
            "ports": {"type": "array", "items": port},
            "settings": {"type": "object", "additionalProperties": text},
            "notes": {"type": "string", "maxLength": 4096},
        }});
        json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": self.name()},
            "spec": {
                "group": "bench.example.com", "scope": "Namespaced",
                "names": {"kind": self.kind, "plural": self.plural},
                "versions": [{
                    "name": "v1", "served": true, "storage": true,
                    "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}},
                }],
            },
        })
    }

    /// About 1 KiB as it is sent. The server adds its metadata and `managedFields`.
    pub fn object(&self, name: &str) -> Value {
        json!({
            "apiVersion": "bench.example.com/v1", "kind": self.kind,
            "metadata": {"name": name, "labels": {"app": "bench", "tier": "backend"}},
            "spec": {
                "image": "images.example.com/team/service:1.2.3", "size": 0,
                "ports": [{"name": "http", "port": 80}, {"name": "metrics", "port": 9090}],
                "settings": {"level": "info", "region": "north", "timeout": "30s"},
                "notes": "All work and no play. ".repeat(30),
            },
        })
    }

    pub fn text(&self, number: usize, size: usize) -> String {
        let [start, middle, end] = &self.template;
        format!("{start}\"{}\"{middle}{size}{end}", name(number))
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
