//! Connections to SQLite and PostgreSQL, and the formats of their databases.

pub(super) mod database;
pub(super) mod format;
mod journal;
pub(super) mod postgres;
mod rewrite;
pub(super) mod sql;
pub(super) mod sqlite;
