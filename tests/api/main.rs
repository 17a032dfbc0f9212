//! The integration tests, in one binary so that they are linked once.

mod bad_input;
mod connections;
mod credentials;
mod deletion;
mod envtest;
mod overload;
mod serving;
mod support;
mod test_server;
