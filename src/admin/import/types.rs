//! The types that an import may use: those that are served, and those that it brings along.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::{Value, json};

use crate::codec::manifests::Manifest;
use crate::meta::{ApiError, KubernetesVersion, Object, split_api_version};
use crate::registry::{Catalog, Definition, Endpoint, Registry};
use crate::store::{Guard, KnownKind, StoreError, Transaction};

/// A group and a kind.
type Kind = (String, String);

pub(super) struct Types {
    definitions: HashMap<Kind, Arc<Definition>>,
    /// The schemas of the imported CRDs, and of the stored ones that were needed so far.
    loaded: HashMap<Kind, Loaded>,
    new: HashSet<Kind>,
    builtins: HashMap<(String, String), Endpoint>,
    kubernetes: KubernetesVersion,
}

struct Loaded {
    storage: Endpoint,
    /// `status.storedVersions`.
    stored: Value,
    /// What was judged by a stored CRD may only be committed while that is unchanged.
    guard: Option<Guard>,
}

impl Types {
    pub(super) fn of(catalog: &Catalog) -> Self {
        let established = catalog
            .definitions()
            .into_iter()
            .filter(|d| d.is_established());
        Self {
            definitions: established.map(|d| (kind_of(&d), d)).collect(),
            loaded: HashMap::new(),
            new: HashSet::new(),
            builtins: HashMap::new(),
            kubernetes: catalog.features().version,
        }
    }

    pub(super) fn is_new(&self, group: &str, kind: &str) -> bool {
        self.new.contains(&(group.to_owned(), kind.to_owned()))
    }

    /// Makes the type of an imported CRD usable for the rest of the import.
    pub(super) fn define(&mut self, crd: &Value) -> Result<(), String> {
        let mut crd = crd.clone();
        let mut conditions = crd["status"]["conditions"].as_array().into_iter().flatten();
        match conditions.find(|condition| condition["type"] == "Established") {
            Some(established) if established["status"] != "True" => return Ok(()),
            Some(_) => {}
            None => crd["status"]["acceptedNames"] = crd["spec"]["names"].clone(),
        }
        let loaded = Loaded::of(&crd, None, self.kubernetes).map_err(|e| e.to_string())?;
        let definition = loaded.storage.definition.clone().ok_or("it is no CRD")?;
        let kind = kind_of(&definition);
        if let Some(rival) = self.definitions.get(&kind) {
            return Err(format!(
                "{} has the kind {} already",
                rival.resource, kind.1
            ));
        }
        self.loaded.insert(kind.clone(), loaded);
        self.definitions.insert(kind.clone(), definition);
        self.new.insert(kind);
        Ok(())
    }

    /// The version that an object is in, served or not, and whether it may be stored in that version.
    pub(super) async fn find(
        &mut self,
        registry: &Registry,
        object: &Value,
    ) -> Result<(Endpoint, bool), ApiError> {
        let text = |field: &str| object[field].as_str().unwrap_or_default();
        let (group, version) = split_api_version(text("apiVersion"));
        let kind = (group.to_owned(), text("kind").to_owned());
        let unknown = || {
            ApiError::BadRequest(format!(
                "there is no kind {} in {}; its CRD must be stored already, or be imported with it",
                text("kind"),
                text("apiVersion")
            ))
        };
        let Some(definition) = self.definitions.get(&kind) else {
            let name = (text("apiVersion").to_owned(), kind.1);
            if !self.builtins.contains_key(&name) {
                let endpoint = registry.catalog.endpoint_of_kind(&name.0, &name.1).await?;
                self.builtins
                    .insert(name.clone(), endpoint.ok_or_else(unknown)?);
            }
            return Ok((self.builtins[&name].clone(), false));
        };
        if !self.loaded.contains_key(&kind) {
            let stored = registry.store.get(&definition.key).await?;
            let stored = stored.ok_or_else(unknown)?;
            let guard = Guard::Unchanged(stored.key, stored.revision);
            let loaded = Loaded::of(&stored.document.to_value()?, Some(guard), self.kubernetes)?;
            self.loaded.insert(kind.clone(), loaded);
        }
        let Loaded {
            storage, stored, ..
        } = &self.loaded[&kind];
        let served = storage
            .versions
            .all
            .iter()
            .position(|own| own.version == version);
        let endpoint = Endpoint {
            served: served.ok_or_else(unknown)?,
            ..storage.clone()
        };
        let may_stay = stored
            .as_array()
            .is_some_and(|all| all.contains(&version.into()));
        Ok((endpoint, may_stay))
    }

    pub(super) fn begin(&self) -> Transaction {
        let guards = self
            .loaded
            .values()
            .filter_map(|loaded| loaded.guard.clone());
        let transaction = Transaction::default().guard(guards);
        self.new.iter().fold(transaction, |transaction, kind| {
            let definition = &self.definitions[kind];
            let known = KnownKind {
                resource: definition.resource.clone(),
                namespaced: definition.namespaced,
            };
            transaction.remember_kind(&kind.1, &known)
        })
    }
}

fn kind_of(definition: &Definition) -> Kind {
    let group = definition.resource.group().to_owned();
    (group, definition.accepted.kind.clone())
}

impl Loaded {
    fn of(
        crd: &Value,
        guard: Option<Guard>,
        kubernetes: KubernetesVersion,
    ) -> Result<Self, StoreError> {
        Ok(Self {
            storage: Definition::unstored(crd, kubernetes)?,
            stored: crd["status"]["storedVersions"].clone(),
            guard,
        })
    }
}

pub(super) fn is_definition(object: &Value) -> bool {
    object["apiVersion"] == "apiextensions.k8s.io/v1"
        && object["kind"] == "CustomResourceDefinition"
}

/// A conversion webhook seldom runs before its objects have arrived. So they stay in the version that they
/// come in, and their CRD says so in `status.storedVersions`.
pub(super) fn admit_versions_as_given(manifests: &mut [Manifest]) {
    let name = |object: &Value| (object["apiVersion"].to_string(), object["kind"].to_string());
    let given: HashSet<_> = manifests.iter().map(|found| name(&found.object)).collect();
    for Manifest { object: crd, .. } in manifests {
        let spec = &crd["spec"];
        if !is_definition(crd) || spec["conversion"]["strategy"] != "Webhook" {
            continue;
        }
        let mut stored = crd["status"]["storedVersions"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        for version in spec["versions"].as_array().into_iter().flatten() {
            let api_version =
                [&spec["group"], &version["name"]].map(|part| part.as_str().unwrap_or_default());
            let instance =
                json!({"apiVersion": api_version.join("/"), "kind": spec["names"]["kind"]});
            let is_needed = version["storage"] == true || given.contains(&name(&instance));
            if is_needed && !stored.contains(&version["name"]) {
                stored.push(version["name"].clone());
            }
        }
        crd.child_mut("status")
            .insert("storedVersions".to_owned(), stored.into());
    }
}
