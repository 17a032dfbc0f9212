//! The counters of one server.

use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
pub(crate) struct RequestLabels {
    pub verb: &'static str,
    pub code: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
pub(crate) struct HookLabels {
    pub result: &'static str,
}

/// Clones share their values.
#[derive(Clone, Debug)]
pub(crate) struct Metrics {
    pub request_seconds: Family<RequestLabels, Histogram>,
    pub open_watches: Gauge,
    pub overload_refusals: Counter,
    pub collector_conflicts: Counter,
    pub cleanup_steps: Counter,
    pub cleanup_retries: Counter,
    pub hook_seconds: Family<HookLabels, Histogram>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            request_seconds: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.0001, 4.0, 9))
            }),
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
