//! The objects that clients expect on every cluster. Those of a type are stored when it is first used, so that
//! start-up pays for none. One that was deleted comes back after a restart, as in Kubernetes.

use futures_util::future::BoxFuture;
use ipnet::Ipv4Net;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::create::stamp_new;
use super::strategy::{Change, Part};
use crate::access::{Seed, bootstrap};
use crate::meta::{ApiError, Clock, Features, GroupResource, Lookup, Object, ObjectKey};
use crate::registry::catalog::resource::{builtin_form, builtin_strategy};
use crate::schema::builtin;
use crate::store::{Actor, Draft, Store, Transaction, Write};

type Objects = fn() -> Vec<Value>;

const SEEDS: [(&str, Objects); 4] = [
    ("clusterroles.rbac.authorization.k8s.io", bootstrap::roles),
    (
        "clusterrolebindings.rbac.authorization.k8s.io",
        bootstrap::bindings,
    ),
    ("priorityclasses.scheduling.k8s.io", priority_classes),
    ("services", api_service),
];

pub(crate) struct Seeder {
    store: Store,
    clock: Clock,
    service_range: Ipv4Net,
    /// Which types this process has seeded.
    done: [OnceCell<()>; SEEDS.len()],
}

fn priority_classes() -> Vec<Value> {
    let classes = [
        ("system-cluster-critical", 2_000_000_000),
        ("system-node-critical", 2_000_001_000),
    ];
    let class = |(name, value)| json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name, "generation": 1}, "value": value});
    classes.map(class).into()
}

fn api_service() -> Vec<Value> {
    let labels = json!({"component": "apiserver", "provider": "kubernetes"});
    vec![json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": "kubernetes", "namespace": "default", "labels": labels},
        "spec": {"ports": [{"name": "https", "port": 443}]},
    })]
}

pub(crate) fn is_seed(key: &ObjectKey) -> bool {
    let of_type = SEEDS
        .iter()
        .filter(|(name, _)| *name == key.resource.as_str());
    of_type.flat_map(|(_, objects)| objects()).any(|object| {
        object.meta_str("name") == &*key.name && object.meta_str("namespace") == &*key.namespace
    })
}

impl Seed for Seeder {
    fn seed_type<'a>(&'a self, resource: &'a GroupResource) -> BoxFuture<'a, Result<(), ApiError>> {
        Box::pin(self.seed(resource))
    }
}

impl Seeder {
    pub(crate) fn new(store: Store, clock: Clock, service_range: Ipv4Net) -> Self {
        let done = Default::default();
        Self {
            store,
            clock,
            service_range,
            done,
        }
    }

    pub(crate) async fn seed(&self, resource: &GroupResource) -> Result<(), ApiError> {
        let mut seeds = SEEDS.iter().zip(&self.done);
        if let Some(((_, objects), done)) = seeds.find(|((name, _), _)| *name == resource.as_str())
        {
            done.get_or_try_init(|| Box::pin(self.store_missing(resource, objects())))
                .await?;
        }
        Ok(())
    }

    async fn store_missing(
        &self,
        resource: &GroupResource,
        objects: Vec<Value>,
    ) -> Result<(), ApiError> {
        let mut kinds = builtin::kinds().iter();
        let kind =
            kinds.find(|kind| kind.group == resource.group() && kind.plural == resource.plural());
        let strategy = builtin_strategy(kind.ok_or(ApiError::NoRoute)?, Features::default());
        let (now, mut creates) = (self.clock.now(), Vec::new());
        for mut object in objects {
            let key = resource.key(object.meta_str("namespace"), object.meta_str("name"));
            if self.store.get(&key).await?.is_none() {
                // The API's own Service has the first address of the range.
                if object["kind"] == "Service"
                    && let Some(first) = self.service_range.hosts().next()
                {
                    object.put("spec.clusterIP", first.to_string());
                }
                stamp_new(&mut object, now);
                strategy.apply_defaults(&mut object);
                strategy.prepare(
                    &mut object,
                    Change {
                        old: None,
                        part: Part::Whole,
                        now,
                    },
                );
                let draft = Draft::new(&object, builtin_form(object.text("apiVersion")))?;
                creates.push(Transaction::from(Write::Create(key, draft)));
            }
        }
        // The store refuses those that another server has created meanwhile.
        if !creates.is_empty() {
            self.store.commit_each(Actor::Server, creates).await?;
        }
        Ok(())
    }
}
