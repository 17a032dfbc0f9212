//! The flags of `crdlite serve` for the audit log. They are kube-apiserver's.

use std::path::PathBuf;

use clap::Args;

use super::real_path;
use crate::http::audit::Rotation;
use crate::server::AuditSettings;

#[derive(Args)]
#[group(id = "audit")]
#[command(next_help_heading = "Audit log")]
pub(super) struct Options {
    /// Record requests in this file, in Kubernetes' format; - is standard output
    #[arg(long, env = "CRDLITE_AUDIT_LOG_PATH", value_name = "FILE")]
    audit_log_path: Option<PathBuf>,
    /// An audit.k8s.io/v1 Policy that says what to record [default: the metadata of every request]
    #[arg(long, env = "CRDLITE_AUDIT_POLICY_FILE", value_name = "FILE", value_parser = real_path())]
    audit_policy_file: Option<PathBuf>,
    /// Begin a new file at this size; 0 means the default
    #[arg(
        long,
        env = "CRDLITE_AUDIT_LOG_MAXSIZE",
        value_name = "MIB",
        default_value_t = 100
    )]
    audit_log_maxsize: u32,
    /// Keep this many old files; 0 keeps all
    #[arg(
        long,
        env = "CRDLITE_AUDIT_LOG_MAXBACKUP",
        value_name = "COUNT",
        default_value_t = 0
    )]
    audit_log_maxbackup: usize,
    /// Keep old files for this long; 0 keeps them for ever
    #[arg(
        long,
        env = "CRDLITE_AUDIT_LOG_MAXAGE",
        value_name = "DAYS",
        default_value_t = 0
    )]
    audit_log_maxage: u32,
    #[arg(long, hide = true, value_parser = ["json"])]
    audit_log_format: Option<String>,
}

impl From<Options> for AuditSettings {
    fn from(flags: Options) -> Self {
        let max_bytes = match flags.audit_log_maxsize {
            0 => Rotation::default().max_bytes,
            mebibytes => u64::from(mebibytes) << 20,
        };
        Self {
            path: flags.audit_log_path,
            policy_file: flags.audit_policy_file,
            rotation: Rotation {
                max_bytes,
                max_backups: flags.audit_log_maxbackup,
                max_age_days: flags.audit_log_maxage,
            },
        }
    }
}
