//! Who uses a tool, and what they may see and change through it.

use std::sync::Arc;

use crate::access::{Attributes, Rights, User};
use crate::meta::{ApiError, ObjectKey};
use crate::registry::{Part, Registry, Request};

/// The tools show an object only to someone who may read it, and change it only for someone who may write it.
pub(crate) struct Caller {
    pub(super) registry: Arc<Registry>,
    pub(super) user: Arc<User>,
    rights: Rights,
}

impl Caller {
    /// Catches up with every acknowledged write first.
    pub(crate) async fn new(registry: &Arc<Registry>, user: Arc<User>) -> Result<Self, ApiError> {
        registry.catalog.refresh().await?;
        let rights = registry.authorizer.rights(&user).await?;
        Ok(Self {
            registry: registry.clone(),
            user,
            rights,
        })
    }

    /// The server itself, from which nothing is hidden.
    pub(crate) async fn internal(registry: &Arc<Registry>) -> Result<Self, ApiError> {
        Self::new(registry, Request::internal("crdlite").user).await
    }

    pub(super) fn may(&self, verb: &str, key: &ObjectKey) -> bool {
        self.rights.allow(&Attributes::on(verb, key))
    }

    pub(super) fn may_read(&self, key: &ObjectKey) -> bool {
        self.may("get", key)
    }

    /// Whether the caller may come across the object in a listing, without knowing its name.
    pub(super) fn may_find(&self, key: &ObjectKey) -> bool {
        self.may_read(key) && self.may("list", key)
    }

    /// The right to write a part of an object, or of all objects if the key has no name.
    pub(super) fn require_write(&self, key: &ObjectKey, part: Part) -> Result<(), ApiError> {
        let subresource = part.subresource();
        let may = |verb| {
            self.rights.allow(&Attributes {
                subresource,
                ..Attributes::on(verb, key)
            })
        };
        // Kubernetes serves a namespace's `finalize` by PUT alone.
        if may("update") || part != Part::Finalize && may("patch") {
            return Ok(());
        }
        let what = match subresource {
            "" => "it".to_owned(),
            _ => format!("{}/{subresource}", key.resource.plural()),
        };
        Err(ApiError::Forbidden {
            key: key.clone(),
            why: format!("User {:?} cannot update {what}", self.user.name),
        })
    }

    pub(super) fn require(&self, verb: &str, key: &ObjectKey) -> Result<(), ApiError> {
        if self.may(verb, key) {
            return Ok(());
        }
        Err(ApiError::Forbidden {
            key: key.clone(),
            why: format!("User {:?} cannot {verb} it", self.user.name),
        })
    }

    /// Whatever the caller's rights, no object has a NUL in its key.
    pub(super) fn require_readable(&self, key: &ObjectKey) -> Result<(), ApiError> {
        self.require("get", key)?;
        if key.namespace.contains('\0') || key.name.contains('\0') {
            return Err(ApiError::NotFound(key.clone()));
        }
        Ok(())
    }

    pub(super) fn bound_namespaces(&self) -> Vec<String> {
        self.rights.bound_namespaces()
    }
}
