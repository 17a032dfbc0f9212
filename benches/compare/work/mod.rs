//! The parts of the benchmark. Each starts a server of its own.

pub mod churn;
pub mod corpus;
pub mod deletion;
pub mod migration;
pub mod million;
pub mod objects;
pub mod replicas;
pub mod start;
pub mod testing;
pub mod types;
pub mod watches;
