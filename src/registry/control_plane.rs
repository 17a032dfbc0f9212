//! The settings that kube-apiserver's flags change, when crdlite stands in for it under envtest.

use std::net::Ipv4Addr;
use std::time::Duration;

use ipnet::Ipv4Net;

use crate::meta::{Features, split_api_version};

#[derive(Clone, Debug)]
pub(crate) struct ControlPlane {
    pub features: Features,
    /// The admission plugins to run beside the default ones, and those to leave out.
    pub enabled_plugins: Vec<String>,
    pub disabled_plugins: Vec<String>,
    /// The authorization mode `AlwaysAllow`.
    pub allows_everything: bool,
    /// The built-in APIs that are not served, such as `batch/v1`.
    pub disabled_apis: Vec<String>,
    pub service_range: Ipv4Net,
    /// How long a deleted namespace is left alone, unless a client finalizes it.
    pub namespace_cleanup_delay: Duration,
    /// Whether an object that nothing uses loses the finalizers of Kubernetes' own controllers. Without this,
    /// it does so only in a terminating namespace.
    pub releases_unused: bool,
    /// Whether the object counts of ResourceQuotas are enforced and reported.
    pub enforces_quotas: bool,
}

impl Default for ControlPlane {
    fn default() -> Self {
        Self {
            features: Features::default(),
            enabled_plugins: Vec::new(),
            disabled_plugins: Vec::new(),
            allows_everything: false,
            disabled_apis: Vec::new(),
            service_range: Ipv4Net::new_assert(Ipv4Addr::new(10, 0, 0, 0), 16),
            namespace_cleanup_delay: Duration::ZERO,
            releases_unused: true,
            enforces_quotas: true,
        }
    }
}

impl ControlPlane {
    pub(crate) fn serves(&self, group: &str, version: &str) -> bool {
        let mut disabled = self.disabled_apis.iter();
        !disabled.any(|api| split_api_version(api) == (group, version))
    }
}
