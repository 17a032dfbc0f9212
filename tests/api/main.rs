//! The integration tests, in one binary so that they are linked once.

mod access;
mod admission;
#[cfg(feature = "cli")]
mod audit;
mod bad_input;
mod builtins;
mod collections;
mod connections;
mod credentials;
mod data;
mod deletion;
mod discovery;
mod envtest;
mod finalizer_example;
mod history;
mod kubernetes_versions;
mod many_servers;
mod objects;
mod operators;
mod overload;
#[cfg(feature = "cli")]
mod past;
mod replicas;
#[cfg(all(feature = "cli", feature = "ui"))]
mod routes;
mod selectors;
mod serving;
mod support;
mod team;
mod test_server;
mod versions;
mod wire;
