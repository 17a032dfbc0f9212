//! The integration tests, in one binary so that they are linked once.

mod bad_input;
mod collections;
mod access;
mod admission;
mod builtins;
mod connections;
mod credentials;
mod deletion;
mod discovery;
mod envtest;
mod objects;
mod overload;
mod serving;
mod support;
mod test_server;
