//! A Kubernetes-compatible API server for custom resources.

mod meta;
mod patch;
mod registry;
mod schema;
