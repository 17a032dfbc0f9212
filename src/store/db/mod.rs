//! Connections to SQLite and PostgreSQL, and the formats of their databases.

pub(super) mod database;
pub(super) mod format;
pub(super) mod postgres;
pub(super) mod sql;
pub(super) mod sqlite;
