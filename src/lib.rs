//! A Kubernetes-compatible API server for custom resources, on SQLite or PostgreSQL.
//!
//! [`Server`] embeds it in a program, and [`testing::TestServer`] gives each test a server of its own.
//! Both are used through the Kubernetes API, with any client.
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `cli` | yes | The `crdlite` command. |
//! | `ui` | yes | The read-only page at `/crdlite/ui/`. |
//! | `kube` | no | `TestServer::client`, which gives a `kube::Client`. |

mod access;
mod admin;
mod cel;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod codec;
mod controllers;
#[cfg(test)]
mod fuzz;
mod http;
mod lifecycle;
mod load;
mod meta;
mod patch;
mod registry;
mod schema;
mod server;
mod store;
pub mod testing;
mod webhook;

pub use server::{Error, Limits, Server, ServerBuilder};
