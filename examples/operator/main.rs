//! A kube-rs operator that gives each `Website` a Deployment, while it holds a Lease.
//!
//! Nothing in it is specific to crdlite. `README.md` beside this file says how to run it.

mod lease;

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::runtime::controller::{Action, Controller};
use kube::runtime::watcher;
use kube::{Api, Client, Config, Resource, ResourceExt};
use serde_json::json;

use lease::Candidate;

const NAME: &str = "website-operator";

struct Context {
    website_type: ApiResource,
    websites: Api<DynamicObject>,
    deployments: Api<Deployment>,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [kubeconfig, identity] = arguments.as_slice() else {
        return Err("usage: operator KUBECONFIG IDENTITY".into());
    };
    let kubeconfig = Kubeconfig::read_from(kubeconfig)?;
    let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    let client = Client::try_from(config)?;

    let mut candidate = Candidate::new(Api::default_namespaced(client.clone()), NAME, identity);
    candidate.acquire().await?;
    println!("{identity} leads");
    tokio::select! {
        lost = candidate.hold() => lost?,
        () = control(client) => {}
        _ = tokio::signal::ctrl_c() => {}
    }
    Ok(candidate.release().await?)
}

async fn control(client: Client) {
    let website_type =
        ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", "Website"));
    let websites = Api::default_namespaced_with(client.clone(), &website_type);
    let deployments = Api::default_namespaced(client);
    let controller = Controller::new_with(
        websites.clone(),
        watcher::Config::default(),
        website_type.clone(),
    )
    .owns(deployments.clone(), watcher::Config::default());
    let context = Arc::new(Context {
        website_type,
        websites,
        deployments,
    });
    let retry = |_, _: &_, _| Action::requeue(Duration::from_secs(1));
    let report = async |outcome| {
        if let Err(error) = outcome {
            eprintln!("{error}");
        }
    };
    controller
        .run(reconcile, retry, context)
        .for_each(report)
        .await;
}

/// Deleting needs no code: the garbage collector follows the owner reference.
async fn reconcile(website: Arc<DynamicObject>, context: Arc<Context>) -> kube::Result<Action> {
    let (name, spec) = (website.name_any(), &website.data["spec"]);
    let labels = json!({"example.com/website": name});
    let deployment = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "ownerReferences": [website.controller_owner_ref(&context.website_type)]},
        "spec": {
            "replicas": spec["replicas"],
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels},
                "spec": {"containers": [{"name": "web", "image": spec["image"]}]},
            },
        },
    });
    let apply = PatchParams::apply(NAME).force();
    context
        .deployments
        .patch(&name, &apply, &Patch::Apply(deployment))
        .await?;
    let status =
        Patch::Merge(json!({"status": {"observedGeneration": website.metadata.generation}}));
    context
        .websites
        .patch_status(&name, &PatchParams::default(), &status)
        .await?;
    Ok(Action::await_change())
}
