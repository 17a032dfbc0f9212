//! Counts every answered request, refused ones too, by Kubernetes' labels.
//!
//! Invariant: no caller can make up a label. A type or a subresource that is not served counts as none.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use axum::http::Method;
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use parking_lot::RwLock;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::Histogram;

use crate::http::request_info::{RequestInfo, Target, Verb};
use crate::meta::{Labels, Metrics};
use crate::registry::Catalog;
use crate::schema::builtin;

/// Beyond this many series, those that are new have no type.
const MAX_SERIES: usize = 10_000;
const SUBRESOURCES: [&str; 10] = [
    "",
    "approval",
    "binding",
    "ephemeralcontainers",
    "eviction",
    "finalize",
    "resize",
    "scale",
    "status",
    "token",
];
const PATHS: [&str; 7] = [
    "/crdlite", "/healthz", "/livez", "/metrics", "/openapi", "/readyz", "/version",
];

/// What the labels need of a request's head, which its route consumes.
pub(crate) struct Observed {
    info: Arc<RequestInfo>,
    verb: &'static str,
    /// As in Kubernetes, it takes the place of the subresource.
    path: &'static str,
}

impl Observed {
    pub(crate) fn new(info: &Arc<RequestInfo>, head: &Parts) -> Self {
        let media_type = head.headers.get(CONTENT_TYPE).map(|value| value.as_bytes());
        let verb = match (info.verb, &head.method) {
            (Verb::List, _) => "LIST",
            (Verb::Watch, _) => "WATCH",
            (Verb::DeleteCollection, _) => "DELETECOLLECTION",
            (Verb::Patch, _)
                if media_type.is_some_and(|name| name.starts_with(b"application/apply-patch")) =>
            {
                "APPLY"
            }
            (_, &Method::GET) => "GET",
            (_, &Method::POST) => "POST",
            (_, &Method::PUT) => "PUT",
            (_, &Method::PATCH) => "PATCH",
            (_, &Method::DELETE) => "DELETE",
            _ => "OTHER",
        };
        let path = PATHS
            .into_iter()
            .find(|path| head.uri.path().starts_with(path));
        Self {
            info: info.clone(),
            verb,
            path: path.unwrap_or_default(),
        }
    }
}

pub(crate) struct RequestMetrics {
    metrics: Metrics,
    catalog: Arc<Catalog>,
    /// By the hash of their labels, so that a request allocates none.
    series: RwLock<HashMap<u64, (Counter, Histogram)>>,
    hasher: RandomState,
}

impl RequestMetrics {
    pub(crate) fn new(metrics: Metrics, catalog: Arc<Catalog>) -> Self {
        Self {
            metrics,
            catalog,
            series: RwLock::default(),
            hasher: RandomState::new(),
        }
    }

    pub(crate) fn observe(&self, request: &Observed, code: u16, elapsed: Duration) {
        let record = |(count, seconds): &(Counter, Histogram)| {
            count.inc();
            seconds.observe(elapsed.as_secs_f64());
        };
        let mut target = request.info.target.as_ref();
        let hash_of = |target| self.hasher.hash_one((values_of(request, target), code));
        if let Some(series) = self.series.read().get(&hash_of(target)) {
            return record(series);
        }
        target =
            target.filter(|target| self.is_served(target) && self.series.read().len() < MAX_SERIES);
        let make = || {
            let names = [
                "verb",
                "group",
                "version",
                "resource",
                "subresource",
                "scope",
            ];
            let values = values_of(request, target).map(str::to_owned);
            let mut labels: Labels = names.into_iter().zip(values).collect();
            let seconds = self
                .metrics
                .api_request_seconds
                .get_or_create(&labels)
                .clone();
            labels.push(("code", code.to_string()));
            (
                self.metrics.api_requests.get_or_create(&labels).clone(),
                seconds,
            )
        };
        record(
            self.series
                .write()
                .entry(hash_of(target))
                .or_insert_with(make),
        );
    }

    fn is_served(&self, target: &Target) -> bool {
        let named = (&target.group, &target.version, &target.plural);
        let mut builtins = builtin::kinds().iter().chain(builtin::reviews());
        let definition = self.catalog.definition(&target.resource());
        SUBRESOURCES.contains(&&*target.subresource)
            && (definition.is_some_and(|found| found.serves(&target.version))
                || builtins.any(|kind| (&kind.group, &kind.version, &kind.plural) == named))
    }
}

fn values_of<'a>(request: &Observed, target: Option<&'a Target>) -> [&'a str; 6] {
    let Some(target) = target else {
        return [request.verb, "", "", "", request.path, ""];
    };
    let scope = if !target.name.is_empty() || request.info.verb == Verb::Create {
        "resource"
    } else if target.namespace.is_empty() {
        "cluster"
    } else {
        "namespace"
    };
    [
        request.verb,
        &target.group,
        &target.version,
        &target.plural,
        &target.subresource,
        scope,
    ]
}
