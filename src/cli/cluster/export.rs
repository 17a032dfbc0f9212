//! `crdlite export` from another cluster. Each type is read at a moment of its own.

use serde_json::Value;

use super::Cluster;
use super::api::{Extent, Pages};
use super::discovery::Served;
use crate::admin::export::Selection;
use crate::admin::names::find_type;
use crate::admin::source::Source;
use crate::cli::Failure;
use crate::cli::report::Bar;
use crate::meta::{ApiError, GroupResource, LabelSelector, Lookup};

impl Cluster {
    /// A type that cannot be read fails the export if it was asked for by name, and is noted as unread otherwise.
    pub(in crate::cli) async fn export(
        &mut self,
        selection: &Selection,
        bar: Option<&Bar>,
        write: &mut impl FnMut(&[u8]) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        LabelSelector::parse(&selection.labels)?;
        let namespace = selection.namespace.as_deref().unwrap_or_default();
        let mut places = self.places(namespace, Served::is_stored);
        let mut wanted = Vec::new();
        for spelling in &selection.resources {
            wanted.push(find_type(self.types(), spelling)?.resource);
        }
        if wanted.is_empty() {
            self.note_unavailable_apis();
        } else {
            places.retain(|place| wanted.contains(&place.resource));
        }
        let api = self.api.clone();
        for (done, place) in places.iter().enumerate() {
            bar.inspect(|bar| bar.show("reading types", done as u64, places.len() as u64));
            let known = &api.served(&place.resource).map_err(ApiError::from)?.known;
            let version = self.version_to_export(&place.resource).await;
            let mut pages = Pages::new(&api, place, Extent::Whole);
            pages.version = version.as_deref();
            if !selection.labels.is_empty() {
                pages.parameters.push(("labelSelector", &selection.labels));
            }
            let status = loop {
                let page: Vec<Value> = match pages.next().await {
                    Ok(Some(page)) => page,
                    Ok(None) => break None,
                    Err(status) => break Some(status),
                };
                for mut object in page {
                    // The items of a built-in kind's list do not say what they are.
                    if !object.has("kind") {
                        object.put("apiVersion", known.preferred_api_version());
                        object.put("kind", known.kind.as_str());
                    }
                    write(object.to_string().as_bytes())?;
                }
            };
            match status {
                None => {}
                Some(status) if status.code == 401 || !wanted.is_empty() => {
                    return Err(ApiError::from(status).into());
                }
                Some(status) if status.code == 403 => {
                    self.note_unread("you may not list them", &place.resource);
                }
                Some(status) => self.note_unread(status.message, &place.resource),
            }
        }
        Ok(())
    }

    /// A CRD's storage version, which loses nothing to a conversion. None if any version will do.
    async fn version_to_export(&self, resource: &GroupResource) -> Option<String> {
        let known = &self.api.served(resource).ok()?.known;
        if !known.is_custom || known.versions.len() == 1 {
            return None;
        }
        let key = GroupResource::definitions().key("", resource.as_str());
        let definition = self.api.get(&key, Extent::Whole).await.ok()??;
        let mut versions = definition.list("spec.versions").iter();
        let storage = versions.find(|version| version.flag("storage") && version.flag("served"))?;
        Some(storage.text("name").to_owned())
    }
}
