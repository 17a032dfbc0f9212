//! The flags of kube-apiserver that change its answers: plugins, authorization, APIs, feature gates and Service addresses.

use std::collections::BTreeSet;
use std::time::Duration;

use ipnet::{IpNet, Ipv4Net};

use super::{Failure, Flags};
use crate::meta::{Features, Gate};
use crate::registry::ControlPlane;
use crate::registry::catalog::resource::api_version;
use crate::schema::builtin;

/// Suites delete a namespace, read it and finalize it. Any write of ours in between would make that fail.
const NAMESPACE_CLEANUP_DELAY: Duration = Duration::from_secs(2);

pub(super) fn read(flags: &mut Flags, garbage_collector: bool) -> Result<ControlPlane, Failure> {
    let enabled_plugins = flags.take_list("enable-admission-plugins");
    let disabled_plugins = flags.take_list("disable-admission-plugins");
    if let Some(name) = enabled_plugins
        .iter()
        .find(|name| disabled_plugins.contains(name))
    {
        return Err(format!("the admission plugin {name} is both enabled and disabled").into());
    }
    let ranges = flags.take("service-cluster-ip-range").unwrap_or_default();
    Ok(ControlPlane {
        features: features(&flags.take_list("feature-gates"))?,
        enabled_plugins,
        disabled_plugins,
        allows_everything: allows_everything(&flags.take_list("authorization-mode"))?,
        disabled_apis: disabled_apis(&flags.take_list("runtime-config"))?,
        service_range: service_range(&ranges)?.unwrap_or(ControlPlane::default().service_range),
        namespace_cleanup_delay: namespace_cleanup_delay()?,
        releases_unused: garbage_collector,
        enforces_quotas: false,
    })
}

fn features(settings: &[String]) -> Result<Features, Failure> {
    let mut features = Features::default();
    for setting in settings {
        let (name, is_on) = match setting.split_once('=') {
            Some((name, value)) if value.eq_ignore_ascii_case("true") => (name, true),
            Some((name, value)) if value.eq_ignore_ascii_case("false") => (name, false),
            _ => return Err(format!("--feature-gates: {setting:?} must be true or false").into()),
        };
        match Gate::named(name) {
            Some(gate) => features.set(gate, is_on),
            None => tracing::warn!(
                gate = name,
                "ignoring a feature gate that changes nothing in crdlite"
            ),
        }
    }
    Ok(features)
}

/// RBAC only ever allows or passes on, so `AlwaysAllow` decides wherever it stands in the list.
fn allows_everything(modes: &[String]) -> Result<bool, Failure> {
    for mode in modes {
        match mode.as_str() {
            "RBAC" | "AlwaysAllow" => {}
            "Node" | "ABAC" | "Webhook" | "AlwaysDeny" => {
                tracing::warn!(mode, "RBAC takes the place of an authorization mode")
            }
            _ => return Err(format!("--authorization-mode: {mode:?} is not a mode").into()),
        }
    }
    Ok(modes.iter().any(|mode| mode == "AlwaysAllow"))
}

/// A setting for one API overrides one for its level of stability, and that one `api/all`.
fn disabled_apis(settings: &[String]) -> Result<Vec<String>, Failure> {
    let kinds = builtin::kinds().iter().chain(builtin::reviews());
    let served = BTreeSet::from_iter(kinds.map(|kind| api_version(&kind.group, &kind.version)));
    let mut switches = Vec::new();
    for setting in settings {
        let (api, is_on) = match setting.split_once('=').unwrap_or((setting, "")) {
            (api, "" | "true") => (api, true),
            (api, "false") => (api, false),
            _ => return Err(format!("--runtime-config: {setting:?} must be true or false").into()),
        };
        let api = if matches!(api, "api/v1" | "/v1") {
            "v1"
        } else {
            api
        };
        if !served.contains(api) && !matches!(api, "api/all" | "api/ga" | "api/beta" | "api/alpha")
        {
            tracing::warn!(
                api,
                "ignoring --runtime-config for what is not an API version that crdlite serves"
            );
        }
        switches.push((api, is_on));
    }
    let switch = |wanted: &str| {
        switches
            .iter()
            .rfind(|(api, _)| *api == wanted)
            .map(|(_, is_on)| *is_on)
    };
    let is_disabled = |api: &String| {
        let level = ["alpha", "beta"]
            .into_iter()
            .find(|level| api.contains(level));
        let level = format!("api/{}", level.unwrap_or("ga"));
        [api.as_str(), &level, "api/all"]
            .into_iter()
            .find_map(switch)
            == Some(false)
    };
    Ok(served.into_iter().filter(is_disabled).collect())
}

fn service_range(ranges: &str) -> Result<Option<Ipv4Net>, Failure> {
    let mut found = None;
    for range in ranges.split_terminator(',') {
        match range.trim().parse() {
            Ok(IpNet::V4(range)) if range.prefix_len() <= 30 => found = Some(range.trunc()),
            Ok(IpNet::V6(_)) => {
                tracing::warn!(range, "ignoring a range: Services get IPv4 addresses only")
            }
            _ => {
                return Err(format!(
                    "--service-cluster-ip-range: {range:?} is not a CIDR of at least four addresses"
                )
                .into());
            }
        }
    }
    Ok(found)
}

fn namespace_cleanup_delay() -> Result<Duration, Failure> {
    match std::env::var("CRDLITE_NAMESPACE_CLEANUP")
        .unwrap_or_default()
        .as_str()
    {
        "" | "true" => Ok(NAMESPACE_CLEANUP_DELAY),
        "false" => Ok(Duration::MAX),
        other => Err(format!("CRDLITE_NAMESPACE_CLEANUP: {other:?} must be true or false").into()),
    }
}
