//! A kube-rs operator for `crdlite explore`. Its argument names a bug to have; `README.md` lists them.

mod queues;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let name = std::env::args().nth(1).unwrap_or_else(|| "none".to_owned());
    let bug = serde_json::from_value(name.into())?;
    // Never the default kubeconfig, which may be that of a real cluster.
    let kubeconfig = Kubeconfig::from_env()?.ok_or("KUBECONFIG is not set")?;
    let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    queues::run(Client::try_from(config)?, bug).await;
    Ok(())
}
