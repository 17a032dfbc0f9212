//! A Kubernetes-compatible API server for custom resources.

mod admin;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod controllers;
#[cfg(test)]
mod fuzz;
mod http;
mod lifecycle;
mod meta;
mod patch;
mod registry;
mod schema;
mod server;
mod store;
pub mod testing;

pub use server::{Error, Limits, Server, ServerBuilder};
