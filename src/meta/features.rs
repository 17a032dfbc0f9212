//! The version of Kubernetes that a server answers as, and the feature gates that follow from it.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

/// A minor version of Kubernetes 1. The default is the oldest, which is the one that a reference server checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "&str")]
pub(crate) struct KubernetesVersion(u8);

impl KubernetesVersion {
    pub(crate) const V1_34: Self = Self(34);
    pub(crate) const V1_35: Self = Self(35);
    pub(crate) const V1_36: Self = Self(36);
    pub(crate) const V1_37: Self = Self(37);
    pub(crate) const LATEST: Self = Self::V1_37;

    pub(crate) fn minor(self) -> u8 {
        self.0
    }

    /// Ends a message about something that this version is the first to have.
    pub(crate) fn advice(self) -> String {
        format!("(this needs --kubernetes-version={self} or later)")
    }
}

impl Default for KubernetesVersion {
    fn default() -> Self {
        Self::V1_34
    }
}

impl fmt::Display for KubernetesVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}", self.0)
    }
}

/// Takes `1.35`, and the forms that Makefiles keep for envtest: `v1.35`, `1.35.2` and `1.35.x`.
impl FromStr for KubernetesVersion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_patch = |patch: &str| patch == "x" || patch.parse::<u16>().is_ok();
        let parts: Vec<_> = text.strip_prefix('v').unwrap_or(text).split('.').collect();
        let minor = match parts[..] {
            ["1", minor] => minor.parse().ok(),
            ["1", minor, patch] if is_patch(patch) => minor.parse().ok(),
            _ => None,
        };
        let known = Self::V1_34..=Self::LATEST;
        let version = minor.map(Self).filter(|version| known.contains(version));
        version.ok_or_else(|| {
            let (oldest, latest) = known.into_inner();
            format!("{text:?} is not a Kubernetes version from {oldest} to {latest}")
        })
    }
}

impl TryFrom<&str> for KubernetesVersion {
    type Error = String;

    fn try_from(text: &str) -> Result<Self, String> {
        text.parse()
    }
}

/// The gates that are off in 1.34 and change an answer of crdlite, each with the version that turns it on.
const GATES: &[(&str, Option<KubernetesVersion>)] = {
    const IN_35: Option<KubernetesVersion> = Some(KubernetesVersion::V1_35);
    const IN_36: Option<KubernetesVersion> = Some(KubernetesVersion::V1_36);
    &[
        ("CRDObservedGenerationTracking", IN_36),
        ("CSIServiceAccountTokenSecrets", IN_35),
        ("ClearingNominatedNodeNameAfterBinding", IN_35),
        ("ContainerRestartRules", IN_35),
        ("DRAConsumableCapacity", IN_36),
        ("DRADeviceBindingConditions", IN_36),
        ("DRADeviceTaints", IN_36),
        ("DRAExtendedResource", IN_36),
        ("DRAListTypeAttributes", None),
        ("DRANodeAllocatableResources", None),
        ("DRAPartitionableDevices", IN_36),
        ("DeploymentReplicaSetTerminatingReplicas", IN_35),
        ("EnvFiles", IN_35),
        ("GenericWorkload", None),
        ("HPAConfigurableTolerance", IN_35),
        ("HostnameOverride", IN_35),
        ("ImageVolume", IN_35),
        ("ImageVolumeWithDigest", None),
        ("InPlacePodLevelResourcesVerticalScaling", IN_36),
        ("InPlacePodVerticalScalingInitContainers", IN_36),
        ("MaxUnavailableStatefulSet", None),
        ("MutableCSINodeAllocatableCount", IN_35),
        ("MutablePodResourcesForSuspendedJobs", IN_36),
        ("MutableSchedulingDirectivesForSuspendedJobs", IN_36),
        ("NodeDeclaredFeatures", IN_36),
        ("RelaxedServiceNameValidation", IN_36),
        ("ResourceHealthStatus", IN_36),
        ("RestartAllContainersOnContainerExits", IN_36),
        ("StrictIPCIDRValidation", IN_36),
        ("VolumeLimitScaling", None),
    ]
};

/// A feature gate, as its bit in `Features`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Gate(u64);

impl Gate {
    pub(crate) fn named(name: &str) -> Option<Self> {
        let position = GATES.iter().position(|(known, _)| *known == name)?;
        Some(Self(1 << position))
    }

    /// A gate that the code names.
    pub(crate) fn known(name: &'static str) -> Self {
        Self::named(name).expect("the gate is listed")
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Features {
    pub version: KubernetesVersion,
    /// The gates that were set by hand, and of those the ones that were turned on.
    overridden: u64,
    turned_on: u64,
}

impl Features {
    pub(crate) fn has(self, Gate(bit): Gate) -> bool {
        if self.overridden & bit != 0 {
            return self.turned_on & bit != 0;
        }
        let (_, since) = GATES[bit.trailing_zeros() as usize];
        since.is_some_and(|since| since <= self.version)
    }

    #[cfg(feature = "cli")]
    pub(crate) fn set(&mut self, Gate(bit): Gate, is_on: bool) {
        self.overridden |= bit;
        self.turned_on = self.turned_on & !bit | if is_on { bit } else { 0 };
    }

    /// The same settings in each later version, oldest first.
    pub(crate) fn successors(self) -> impl Iterator<Item = Self> {
        let minors = self.version.0 + 1..=KubernetesVersion::LATEST.0;
        minors.map(move |minor| Self {
            version: KubernetesVersion(minor),
            ..self
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_read_in_the_forms_of_envtest() {
        let cases = [
            ("1.34", Some(34)),
            ("v1.35", Some(35)),
            ("1.36.2", Some(36)),
            ("1.37.x", Some(37)),
            ("1.33", None),
            ("1.38", None),
            ("1.35.", None),
            ("35", None),
        ];
        for (text, minor) in cases {
            assert_eq!(
                text.parse().ok().map(KubernetesVersion::minor),
                minor,
                "{text}"
            );
        }
    }
}
