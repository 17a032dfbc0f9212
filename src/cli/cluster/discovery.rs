//! The types that another cluster serves, and the API groups that do not answer.

use std::collections::BTreeMap;

use futures_util::future::{join, join_all};
use serde_json::Value;

use super::api::{CONCURRENCY, Call, parse, root_of, send};
use crate::admin::names::Type;
use crate::cli::client::{Client, JSON};
use crate::meta::{GroupResource, Lookup, Status};
use crate::schema::builtin;

/// A server older than 1.27 answers with the names of its groups alone.
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
    application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json";

#[derive(Default)]
pub(super) struct Discovery {
    pub types: BTreeMap<GroupResource, Served>,
    pub unavailable: Vec<GroupVersion>,
}

pub(super) struct Served {
    /// Its preferred version is first.
    pub known: Type,
    verbs: Vec<String>,
}

pub(super) struct GroupVersion {
    pub group: String,
    pub version: String,
}

impl GroupVersion {
    /// The name of its APIService.
    pub(super) fn service(&self) -> String {
        format!("{}.{}", self.version, self.group)
    }
}

impl Type {
    pub(super) fn preferred_api_version(&self) -> String {
        let version = self.versions.first().map_or("", String::as_str);
        match self.resource.group() {
            "" => version.to_owned(),
            group => format!("{group}/{version}"),
        }
    }
}

impl Served {
    pub(super) fn allows(&self, verb: &str) -> bool {
        self.verbs.iter().any(|own| own == verb)
    }

    /// Whether it has objects of its own that a deletion can reach. The second Event API only mirrors the first.
    pub(super) fn is_stored(&self) -> bool {
        let is_mirror = self.known.resource.as_str() == "events.events.k8s.io";
        self.allows("list") && self.allows("delete") && !is_mirror
    }

    /// Whether Kubernetes' collector follows its owner references.
    pub(super) fn is_collected(&self) -> bool {
        self.is_stored() && self.allows("watch") && self.known.resource.as_str() != "events"
    }
}

impl Discovery {
    pub(super) async fn read(client: &Client) -> Result<Self, Box<Status>> {
        let call = Call::get("", AGGREGATED);
        let (core, named) = join(send(client, "/api", &call), send(client, "/apis", &call)).await;
        let mut discovery = Self::default();
        let mut unread = Vec::new();
        for document in [core?, named?] {
            let document: Value = parse(&document)?;
            for group in document.list("items") {
                discovery.add_group(group);
            }
            unread.extend(versions_named_in(&document));
        }
        for some in unread.chunks(CONCURRENCY) {
            let reads = Vec::from_iter(some.iter().map(|named| read_version(client, named)));
            for (named, document) in some.iter().zip(join_all(reads).await) {
                discovery.add_version(named, document.ok());
            }
        }
        Ok(discovery)
    }

    /// An item of aggregated discovery.
    fn add_group(&mut self, group: &Value) {
        for version in group.list("versions") {
            let named = GroupVersion {
                group: group.text("metadata.name").to_owned(),
                version: version.text("version").to_owned(),
            };
            if version["freshness"] == "Stale" {
                self.unavailable.push(named);
                continue;
            }
            for resource in version.list("resources") {
                let names = ["resource", "singularResource", "responseKind.kind"];
                self.add_type(&named, resource, names, resource["scope"] == "Namespaced");
            }
        }
    }

    /// The document of one version, as older servers give it.
    fn add_version(&mut self, named: &GroupVersion, document: Option<Value>) {
        let Some(document) = document else {
            let (group, version) = (named.group.clone(), named.version.clone());
            return self.unavailable.push(GroupVersion { group, version });
        };
        for resource in document.list("resources") {
            let names = ["name", "singularName", "kind"];
            self.add_type(named, resource, names, resource.flag("namespaced"));
        }
    }

    /// `names` are the fields of `entry` that hold the plural, the singular and the kind.
    fn add_type(
        &mut self,
        named: &GroupVersion,
        entry: &Value,
        names: [&str; 3],
        namespaced: bool,
    ) {
        let [plural, singular, kind] = names.map(|field| entry.text(field));
        if plural.contains('/') || kind.is_empty() {
            return;
        }
        let resource = GroupResource::new(&named.group, plural);
        let served = self
            .types
            .entry(resource.clone())
            .or_insert_with(|| Served {
                known: Type {
                    resource,
                    kind: kind.to_owned(),
                    namespaced,
                    is_custom: !builtin::kinds().iter().any(|own| own.group == named.group),
                    versions: Vec::new(),
                    singular: singular.to_owned(),
                    short_names: entry.texts("shortNames").map(str::to_owned).collect(),
                },
                verbs: entry.texts("verbs").map(str::to_owned).collect(),
            });
        served.known.versions.push(named.version.clone());
    }
}

/// The versions that `/api` or `/apis` of an older server names, the preferred one of each group first.
fn versions_named_in(document: &Value) -> Vec<GroupVersion> {
    let named = |group: &str, version: &str| GroupVersion {
        group: group.to_owned(),
        version: version.to_owned(),
    };
    let mut all = Vec::from_iter(document.texts("versions").map(|version| named("", version)));
    for group in document.list("groups") {
        let versions = group.list("versions").iter();
        all.extend(versions.map(|version| named(group.text("name"), version.text("version"))));
    }
    all
}

async fn read_version(client: &Client, named: &GroupVersion) -> Result<Value, Box<Status>> {
    let path = root_of(&named.group, &named.version);
    parse(&send(client, &path, &Call::get("", JSON)).await?)
}
