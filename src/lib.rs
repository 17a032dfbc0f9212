//! A Kubernetes-compatible API server for custom resources.

mod controllers;
mod http;
mod lifecycle;
mod meta;
mod patch;
mod registry;
mod schema;
mod store;
