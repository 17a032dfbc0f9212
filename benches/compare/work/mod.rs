//! The parts of the benchmark. Each starts a server of its own.

pub mod bystanders;
pub mod churn;
pub mod conversion;
pub mod corpus;
pub mod crowds;
pub mod deletion;
pub mod first;
pub mod informers;
pub mod migration;
pub mod million;
pub mod objects;
pub mod replicas;
pub mod selectors;
pub mod start;
pub mod testing;
pub mod trash;
pub mod types;
pub mod watches;
pub mod why;
