//! The Pod Security Standards that a namespace's labels ask for.

use std::fmt;

use serde_json::Value;

use crate::meta::{FieldError, FieldPath};

const LATEST: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Level {
    Privileged,
    Baseline,
    Restricted,
}

impl Level {
    const ALL: [Self; 3] = [Self::Privileged, Self::Baseline, Self::Restricted];

    fn name(self) -> &'static str {
        match self {
            Self::Privileged => "privileged",
            Self::Baseline => "baseline",
            Self::Restricted => "restricted",
        }
    }
}

/// A level as Kubernetes 1.`minor` defined it.
#[derive(Clone, Copy)]
pub(super) struct Standard {
    pub level: Level,
    pub minor: u32,
}

impl fmt::Display for Standard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.minor {
            LATEST => write!(f, "{}:latest", self.level.name()),
            minor => write!(f, "{}:v1.{minor}", self.level.name()),
        }
    }
}

pub(super) struct Modes {
    pub enforce: Standard,
    pub audit: Standard,
    pub warn: Standard,
    /// The labels that cannot be read.
    pub faults: Vec<FieldError>,
}

impl Modes {
    pub(super) fn of(namespace: &Value) -> Self {
        let key = |name: &str| format!("pod-security.kubernetes.io/{name}");
        let label = |name: &str| namespace["metadata"]["labels"][key(name)].as_str();
        let mut faults = Vec::new();
        let mut fault = |name: &str, value: &str, why: &str| {
            faults.push(
                FieldPath::from("metadata.labels")
                    .index(key(name))
                    .invalid(value, why),
            );
        };
        let mut read = |mode: &str, if_unreadable: Level| {
            let text = label(mode).unwrap_or("privileged");
            let level = Level::ALL.into_iter().find(|level| level.name() == text);
            if level.is_none() {
                fault(
                    mode,
                    text,
                    "must be one of privileged, baseline, restricted",
                );
            }
            let version_label = format!("{mode}-version");
            let text = label(&version_label).unwrap_or("latest");
            let minor = parse_minor(text);
            if minor.is_none() {
                fault(&version_label, text, "must be \"latest\" or \"v1.x\"");
            }
            Standard {
                level: level.unwrap_or(if_unreadable),
                minor: minor.unwrap_or(LATEST),
            }
        };
        let enforce = read("enforce", Level::Restricted);
        let audit = read("audit", Level::Privileged);
        let mut warn = read("warn", Level::Privileged);
        // What is enforced on Pods is worth a warning on their templates.
        if label("warn").is_none() {
            warn.level = enforce.level;
            if label("warn-version").is_none() {
                warn.minor = enforce.minor;
            }
        }
        Self {
            enforce,
            audit,
            warn,
            faults,
        }
    }
}

fn parse_minor(version: &str) -> Option<u32> {
    if version == "latest" {
        return Some(LATEST);
    }
    let digits = version.strip_prefix("v1.")?;
    digits
        .parse()
        .ok()
        .filter(|minor: &u32| minor.to_string() == digits)
}
