//! Taking in objects that lived on another server, with their uids, owners, status and timestamps.
//!
//! Everything is judged first and then stored in one commit, so the order of the input does not matter, the
//! collector never sees a dependent without its owner, and a fault or a crash leaves nothing behind.

mod adopt;
mod types;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde::{Deserialize, Serialize};
use serde_json::json;

use self::adopt::Adopted;
use self::types::Types;
use crate::codec::manifests::{Manifest, Origin};
use crate::lifecycle::{OwnerState, find_owners};
use crate::meta::{
    ApiError, GroupResource, Object, ObjectKey, Uid, same_except, split_api_version,
};
use crate::registry::{Registry, StoreGraph};
use crate::store::{Actor, Draft, Guard, Stored, Write};

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct ImportOptions {
    pub dry_run: bool,
    /// Leaves out an object whose name another one has taken, where that would be a fault.
    pub skip_existing: bool,
    /// Admits objects that the rules of their kind refuse today. CRDs and metadata are always checked.
    pub skip_validation: bool,
}

/// With any fault, nothing was imported.
#[derive(Debug, Default, Deserialize, Serialize)]
pub(crate) struct ImportReport {
    /// How many objects, by type.
    pub imported: BTreeMap<String, usize>,
    /// How many were there already, and were left as they are.
    pub existing: usize,
    pub warnings: Vec<Remark>,
    pub faults: Vec<Remark>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Remark {
    pub file: String,
    pub line: usize,
    pub object: String,
    pub message: String,
    /// The first field that the schema refused, if that is the fault.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub field: String,
}

impl Remark {
    fn about(Manifest { origin, object }: &Manifest) -> Self {
        let (kind, name) = (object["kind"].as_str(), object.meta_str("name"));
        let name = match object.meta_str("namespace") {
            "" => name.to_owned(),
            namespace => format!("{namespace}/{name}"),
        };
        Self {
            file: origin.source.to_string(),
            line: origin.line,
            object: format!("{} {name}", kind.unwrap_or_default()),
            message: String::new(),
            field: String::new(),
        }
    }

    fn saying(&self, message: impl ToString) -> Self {
        Self {
            message: message.to_string(),
            ..self.clone()
        }
    }
}

/// An object that is to be stored.
struct Entry {
    subject: Remark,
    uid: Uid,
    owners: Vec<crate::meta::OwnerReference>,
    draft: Draft,
    replaces: Option<Stored>,
}

struct Import<'a> {
    registry: &'a Registry,
    options: ImportOptions,
    types: Types,
    /// In the order of the input, but CRDs come first.
    keys: Vec<ObjectKey>,
    entries: HashMap<ObjectKey, Entry>,
    uids: HashSet<Uid>,
    report: ImportReport,
}

/// `progress` is told how many objects have been judged.
pub(crate) async fn import(
    registry: &Registry,
    actor: Actor,
    mut manifests: Vec<Manifest>,
    options: ImportOptions,
    progress: &(dyn Fn(usize) + Sync),
) -> Result<ImportReport, ApiError> {
    registry.catalog.refresh().await?;
    let mut import = Import {
        registry,
        options,
        types: Types::of(&registry.catalog),
        keys: Vec::new(),
        entries: HashMap::new(),
        uids: HashSet::new(),
        report: ImportReport::default(),
    };
    manifests.sort_by_key(|manifest| !types::is_definition(&manifest.object));
    types::admit_versions_as_given(&mut manifests);
    for (done, manifest) in manifests.into_iter().enumerate() {
        import.add(manifest).await?;
        progress(done + 1);
        tokio::task::coop::consume_budget().await;
    }
    let guards = import.open_containers().await?;
    if import.report.faults.is_empty() {
        import.warn_of_lost_owners().await?;
        return import.commit(actor, guards).await;
    }
    Ok(import.report)
}

impl Import<'_> {
    /// Fails only if the database does. What is wrong with the object goes into the report.
    async fn add(&mut self, manifest: Manifest) -> Result<(), ApiError> {
        let subject = Remark::about(&manifest);
        let mut adopted = match self.adopt(manifest.object).await {
            Ok(adopted) => adopted,
            Err(error @ ApiError::Unavailable(_)) => return Err(error),
            Err(error) => {
                let field = error.first_field();
                self.report.faults.push(Remark {
                    field,
                    ..subject.saying(error)
                });
                return Ok(());
            }
        };
        let warnings = adopted.warnings.drain(..).map(|text| subject.saying(text));
        self.report.warnings.extend(warnings);
        let stored = self.registry.store.get(&adopted.key).await?;
        if let Err(why) = self.enter(adopted, stored, &subject) {
            self.report.faults.push(subject.saying(why));
        }
        Ok(())
    }

    fn enter(
        &mut self,
        adopted: Adopted,
        stored: Option<Stored>,
        subject: &Remark,
    ) -> Result<(), String> {
        let (key, metadata) = (
            &adopted.key,
            adopted
                .object
                .metadata()
                .map_err(|error| error.to_string())?,
        );
        // `kubectl get` gives an object twice if two of its arguments select it.
        if let Some(Entry { uid, subject, .. }) = self.entries.get(key) {
            return if *uid == metadata.uid {
                Ok(())
            } else {
                Err(format!(
                    "{}:{} has another object of this name",
                    subject.file, subject.line
                ))
            };
        }
        if let Some(stored) = &stored {
            let old = stored.document.to_value().map_err(|e| e.to_string())?;
            let is_same = if adopted.had_uid {
                old.meta_str("uid") == metadata.uid.as_str()
            } else {
                same_except(&old, &adopted.object, &["metadata", "status"])
            };
            if is_same || self.options.skip_existing {
                self.report.existing += 1;
                return Ok(());
            }
            if !is_made_by_every_server(key) {
                return Err(
                    "another object has this name already; --skip-existing keeps that one".into(),
                );
            }
        }
        let is_container = key.resource.is_definitions() || key.resource.is_namespaces();
        let is_held =
            !metadata.finalizers.is_empty() || metadata.deletion_grace_period_seconds > Some(0);
        if metadata.is_terminating() && !is_held && !is_container {
            let why = "it is left out, because it was deleted and nothing holds it";
            self.report.warnings.push(subject.saying(why));
            return Ok(());
        }
        if !self.uids.insert(metadata.uid.clone()) {
            return Err(format!("another object has its uid, {}", metadata.uid));
        }
        if key.resource.is_definitions() {
            self.types.define(&adopted.object)?;
        }
        let entry = Entry {
            subject: subject.clone(),
            uid: metadata.uid,
            owners: metadata.owner_references,
            draft: adopted.draft,
            replaces: stored,
        };
        self.keys.push(key.clone());
        self.entries.insert(adopted.key, entry);
        Ok(())
    }

    /// Adds the namespaces that are missing, and guards the containers that exist already.
    async fn open_containers(&mut self) -> Result<Vec<Guard>, ApiError> {
        let (mut guards, mut seen) = (Vec::new(), HashSet::new());
        for key in self.keys.clone() {
            let namespace = GroupResource::namespaces().key("", &key.namespace);
            let definition = GroupResource::definitions().key("", key.resource.as_str());
            let containers = [
                Some(namespace).filter(|_| !key.namespace.is_empty()),
                Some(definition).filter(|_| self.registry.catalog.builtin(&key.resource).is_none()),
            ];
            for container in containers.into_iter().flatten() {
                if self.entries.contains_key(&container) || !seen.insert(container.clone()) {
                    continue;
                }
                let subject = self.entries[&key].subject.clone();
                let stored = self.registry.store.get(&container).await?;
                match stored
                    .map(|stored| stored.document.metadata())
                    .transpose()?
                {
                    Some(metadata) if !metadata.is_terminating() => guards.push(Guard::Open {
                        key: container,
                        uid: metadata.uid,
                    }),
                    None if container.resource.is_namespaces() => {
                        self.add_namespace(&container.name, &subject).await?;
                    }
                    _ => {
                        let why = format!("{container} is being deleted");
                        self.report.faults.push(subject.saying(why));
                    }
                }
            }
        }
        Ok(guards)
    }

    async fn add_namespace(&mut self, name: &str, needed_by: &Remark) -> Result<(), ApiError> {
        let why = format!("the namespace {name} is not in the input, and is created");
        self.report.warnings.push(needed_by.saying(why));
        let origin = Origin {
            source: needed_by.file.as_str().into(),
            line: needed_by.line,
            text: None,
        };
        let object = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        self.add(Manifest { origin, object }).await
    }

    async fn warn_of_lost_owners(&mut self) -> Result<(), ApiError> {
        let mut references = Vec::new();
        for key in &self.keys {
            let owners = self.entries[key].owners.iter();
            references.extend(
                owners
                    .filter(|o| !self.uids.contains(&o.uid))
                    .map(|o| (key, o)),
            );
        }
        let mut graph = StoreGraph::new(&self.registry.editor);
        let mut found = find_owners(&mut graph, &references).await?.into_iter();
        for key in &self.keys {
            let entry = &self.entries[key];
            let mut lost = BTreeSet::new();
            let outside = entry.owners.iter().filter(|o| !self.uids.contains(&o.uid));
            for (owner, found) in outside.zip(&mut found) {
                let (group, _) = split_api_version(&owner.api_version);
                let is_gone = match found.state {
                    OwnerState::UnknownKind => self.types.is_new(group, &owner.kind),
                    state => state == OwnerState::Gone,
                };
                if is_gone {
                    lost.insert(format!("{} {}", owner.kind, owner.name));
                }
            }
            let fate = match lost.len() {
                0 => continue,
                all if all == entry.owners.len() => "delete it",
                _ => "drop that reference",
            };
            let why = format!(
                "its owner is neither in the input nor stored ({}), so the garbage collector will {fate}",
                Vec::from_iter(lost).join(", ")
            );
            self.report.warnings.push(entry.subject.saying(why));
        }
        Ok(())
    }

    async fn commit(mut self, actor: Actor, guards: Vec<Guard>) -> Result<ImportReport, ApiError> {
        let mut transaction = self.types.begin().guard(guards);
        // Containers first, so that a watcher never sees an object before its namespace.
        self.keys.sort_by_key(|key| !key.namespace.is_empty());
        for key in self.keys {
            *self
                .report
                .imported
                .entry(key.resource.to_string())
                .or_default() += 1;
            transaction = match self.entries.remove(&key) {
                Some(Entry {
                    replaces: Some(old),
                    draft,
                    ..
                }) => transaction.write(Write::Replace(old, draft)),
                Some(Entry { draft, .. }) => transaction.write(Write::Create(key, draft)),
                None => transaction,
            };
        }
        if !self.options.dry_run {
            if self
                .registry
                .store
                .commit(actor, transaction)
                .await?
                .is_err()
            {
                let why = "another write got in the way, and nothing was imported; run it again";
                return Err(ApiError::Unavailable(why.to_owned()));
            }
            self.registry.naming.establish_definitions().await?;
        }
        Ok(self.report)
    }
}

/// These give way to the imported ones, because no server is without them.
fn is_made_by_every_server(key: &ObjectKey) -> bool {
    let is_system =
        crate::registry::kinds::namespace::system_namespaces().any(|name| *name == *key.name);
    (key.resource.is_namespaces() && is_system) || crate::registry::write::seed::is_seed(key)
}
