//! The settings of the audit log, and the files that they name.

use std::path::PathBuf;

use super::Error;
use super::reload::read_settings;
use crate::http::audit::{LogFile, Policy, Rotation};

#[derive(Clone, Default)]
pub(crate) struct AuditSettings {
    pub path: Option<PathBuf>,
    pub policy_file: Option<PathBuf>,
    pub rotation: Rotation,
}

impl AuditSettings {
    /// None if there is no audit log.
    pub(super) fn open(&self) -> Result<Option<(Policy, LogFile)>, Error> {
        let mut policy = Policy::default();
        if let Some(path) = &self.policy_file {
            policy = read_settings(path, Policy::parse)?;
        }
        let Some(path) = &self.path else {
            if self.policy_file.is_some() {
                tracing::warn!("the audit policy has no effect without --audit-log-path");
            }
            return Ok(None);
        };
        let file = LogFile::open(path, self.rotation).map_err(|cause| Error::file(path, cause))?;
        Ok(Some((policy, file)))
    }
}
