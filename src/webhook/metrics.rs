//! How long webhooks take, and how they answer.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::meta::{Labels, latency_histogram};

/// Hooks come and go. Past this many series all start again from zero, which Prometheus takes for a restart.
const MAX_SERIES: usize = 2000;

pub(crate) struct Timings {
    family: Family<Labels, Histogram>,
    series: AtomicUsize,
}

impl Default for Timings {
    fn default() -> Self {
        Self {
            family: Family::new_with_constructor(latency_histogram),
            series: AtomicUsize::new(0),
        }
    }
}

impl Timings {
    /// The values must be names that validation has passed, because they are not escaped.
    pub(crate) fn observe(&self, labels: &[(&'static str, &str)], started: Instant) {
        let labels: Labels = labels
            .iter()
            .map(|(name, value)| (*name, (*value).to_owned()))
            .collect();
        if self.family.get(&labels).is_none() && self.series.fetch_add(1, Relaxed) >= MAX_SERIES {
            self.family.clear();
            self.series.store(1, Relaxed);
        }
        self.family
            .get_or_create(&labels)
            .observe(started.elapsed().as_secs_f64());
    }
}

#[derive(Default)]
pub(crate) struct WebhookMetrics {
    pub admission: Timings,
    pub conversion: Timings,
}

impl WebhookMetrics {
    pub(crate) fn register(&self, registry: &mut Registry) {
        registry.register(
            "apiserver_admission_webhook_admission_duration_seconds",
            "Time of a call to an admission webhook",
            self.admission.family.clone(),
        );
        registry.register(
            "apiserver_crd_conversion_webhook_duration_seconds",
            "Time of a call to a conversion webhook",
            self.conversion.family.clone(),
        );
    }
}
