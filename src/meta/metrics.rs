//! The counters of one server.

use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
pub(crate) struct RequestLabels {
    pub verb: &'static str,
    pub code: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
pub(crate) struct ResultLabels {
    pub result: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
pub(crate) struct FileLabels {
    pub flag: &'static str,
}

pub(crate) type Labels = Vec<(&'static str, String)>;

/// Kubernetes' own alerts and dashboards look for the bounds from 0.1 on.
pub(crate) fn latency_histogram() -> Histogram {
    Histogram::new([0.001, 0.005, 0.025, 0.1, 0.4, 1.0, 2.0, 5.0, 10.0, 30.0])
}

/// Of scheduled backups. Clones share their values.
#[derive(Clone, Debug, Default)]
pub(crate) struct BackupMetrics {
    /// In Unix seconds, or 0.
    pub last_success: Gauge,
    pub interval: Gauge,
    pub failures: Counter,
}

impl BackupMetrics {
    fn register(self, registry: &mut Registry) {
        if let since @ 1.. = self.last_success.get() {
            let age = ConstGauge::new(jiff::Timestamp::now().as_second() - since);
            registry.register("backup_age_seconds", "The age of the last good backup", age);
        }
        registry.register(
            "backup_last_success_timestamp_seconds",
            "When the last good backup began",
            self.last_success,
        );
        registry.register(
            "backup_interval_seconds",
            "The time between two backups",
            self.interval,
        );
        registry.register(
            "backup_failures",
            "Backups that failed, or did not pass their check",
            self.failures,
        );
    }
}

/// Clones share their values.
#[derive(Clone, Debug)]
pub(crate) struct Metrics {
    pub request_seconds: Family<RequestLabels, Histogram>,
    pub api_requests: Family<Labels, Counter>,
    pub api_request_seconds: Family<Labels, Histogram>,
    pub sign_in_seconds: Family<ResultLabels, Histogram>,
    pub files_in_force: Family<FileLabels, Gauge>,
    pub backups: Option<BackupMetrics>,
    pub open_watches: Gauge,
    pub overload_refusals: Counter,
    pub collector_conflicts: Counter,
    pub cleanup_steps: Counter,
    pub cleanup_retries: Counter,
    pub hook_seconds: Family<ResultLabels, Histogram>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            request_seconds: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.0001, 4.0, 9))
            }),
            api_requests: Family::default(),
            api_request_seconds: Family::new_with_constructor(latency_histogram),
            sign_in_seconds: Family::new_with_constructor(latency_histogram),
            files_in_force: Family::default(),
            backups: None,
            open_watches: Gauge::default(),
            overload_refusals: Counter::default(),
            collector_conflicts: Counter::default(),
            cleanup_steps: Counter::default(),
            cleanup_retries: Counter::default(),
            hook_seconds: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.01, 3.0, 10))
            }),
        }
    }
}

impl Metrics {
    pub(crate) fn register(&self, registry: &mut Registry) {
        let metrics = self.clone();
        registry.register(
            "apiserver_request",
            "Answered requests",
            metrics.api_requests,
        );
        registry.register(
            "apiserver_request_duration_seconds",
            "Time to the start of the answer",
            metrics.api_request_seconds,
        );
        registry.register(
            "apiserver_authentication_jwt_authenticator_latency_seconds",
            "Time to check an issuer's token",
            metrics.sign_in_seconds,
        );
        let registry = registry.sub_registry_with_prefix("crdlite");
        registry.register(
            "file_in_force",
            "Whether the file of a flag is in force as it is now",
            metrics.files_in_force,
        );
        if let Some(backups) = metrics.backups {
            backups.register(registry);
        }
        registry.register(
            "request_duration_seconds",
            "Time to the start of the answer",
            metrics.request_seconds,
        );
        registry.register(
            "open_watches",
            "Watches that are open",
            metrics.open_watches,
        );
        registry.register(
            "overload_refusals",
            "Requests that got 429 because a limit was reached",
            metrics.overload_refusals,
        );
        registry.register(
            "collector_conflicts",
            "Writes of the garbage collector that met a concurrent change and were decided again",
            metrics.collector_conflicts,
        );
        registry.register(
            "cleanup_steps",
            "Times that cleanup looked at a CRD or a namespace",
            metrics.cleanup_steps,
        );
        registry.register(
            "cleanup_retries",
            "Times that emptying a CRD or a namespace failed and was put off",
            metrics.cleanup_retries,
        );
        registry.register(
            "pre_stop_hook_duration_seconds",
            "Time spent in pre-stop hooks",
            metrics.hook_seconds,
        );
    }
}
