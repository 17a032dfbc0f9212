//! The plugins that go by a StorageClass or an IngressClass: the default class, and whether a claim may grow.

use std::cmp::Reverse;

use serde_json::Value;

use super::listed::Listed;
use super::{Converter, Outcome, Phase, Plugin, Reinvocation, Review};
use crate::meta::{GroupResource, Lookup, Object, Quantity};
use crate::store::Store;

const CLAIMS: &str = "persistentvolumeclaims";
const STORAGE_CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";

pub(super) struct DefaultClass {
    name: &'static str,
    resource: &'static str,
    /// Where an object names its class, and the older annotation for that.
    field: &'static str,
    annotation: &'static str,
    /// The annotations that make a class the default.
    marks: &'static [&'static str],
    classes: Listed,
}

impl DefaultClass {
    pub(super) fn of_claims(store: &Store) -> Self {
        Self {
            name: "DefaultStorageClass",
            resource: CLAIMS,
            field: "spec.storageClassName",
            annotation: STORAGE_CLASS_ANNOTATION,
            marks: &[
                "storageclass.kubernetes.io/is-default-class",
                "storageclass.beta.kubernetes.io/is-default-class",
            ],
            classes: Listed::new(store, "storage.k8s.io", "storageclasses"),
        }
    }

    pub(super) fn of_ingresses(store: &Store) -> Self {
        Self {
            name: "DefaultIngressClass",
            resource: "ingresses.networking.k8s.io",
            field: "spec.ingressClassName",
            annotation: "kubernetes.io/ingress.class",
            marks: &["ingressclass.kubernetes.io/is-default-class"],
            classes: Listed::new(store, "networking.k8s.io", "ingressclasses"),
        }
    }
}

fn annotation<'a>(object: &'a Value, name: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][name].as_str()
}

impl Plugin for DefaultClass {
    fn name(&self) -> &'static str {
        self.name
    }

    fn handles(&self, phase: Phase, review: &Review) -> bool {
        phase == Phase::Mutate && review.creates(self.resource)
    }

    /// Of several defaults the newest wins, and then the first by name.
    fn mutate<'a>(
        &'a self,
        _: &'a Review,
        object: &'a mut Value,
        _: &'a mut Reinvocation,
        _: &'a dyn Converter,
    ) -> Outcome<'a> {
        Box::pin(async move {
            if object.has(self.field) || annotation(object, self.annotation).is_some() {
                return Ok(());
            }
            let classes = self.classes.all().await?;
            let is_default = |class: &&Value| {
                self.marks
                    .iter()
                    .any(|mark| annotation(class, mark) == Some("true"))
            };
            let defaults = classes.iter().filter(is_default);
            if let Some(class) =
                defaults.min_by_key(|class| Reverse(class.time("metadata.creationTimestamp")))
            {
                object.put(self.field, class.meta_str("name"));
            }
            Ok(())
        })
    }
}

pub(super) struct ClaimResize(pub Store);

impl Plugin for ClaimResize {
    fn name(&self) -> &'static str {
        "PersistentVolumeClaimResize"
    }

    fn handles(&self, phase: Phase, review: &Review) -> bool {
        phase == Phase::Validate && review.writes(CLAIMS)
    }

    fn validate<'a>(
        &'a self,
        review: &'a Review,
        claim: &'a Value,
        _: &'a dyn Converter,
    ) -> Outcome<'a> {
        Box::pin(async move {
            let size =
                |claim: &Value| Quantity::parse(claim.text("spec.resources.requests.storage")).ok();
            let Some(old) = review.old.filter(|old| size(claim) > size(old)) else {
                return Ok(());
            };
            if old.at("status.phase") != "Bound" {
                return Err(
                    review.forbid(claim, "Only bound persistent volume claims can be expanded")
                );
            }
            let name = annotation(old, STORAGE_CLASS_ANNOTATION)
                .unwrap_or(old.text("spec.storageClassName"));
            let key = GroupResource::new("storage.k8s.io", "storageclasses").key("", name);
            if let Some(class) = self.0.get(&key).await?
                && class.document.to_value()?.flag("allowVolumeExpansion")
            {
                return Ok(());
            }
            let why = "only dynamically provisioned pvc can be resized and the storageclass that provisions the pvc must support resize";
            Err(review.forbid(claim, why))
        })
    }
}
