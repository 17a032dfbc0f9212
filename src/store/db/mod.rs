//! Connections to SQLite and PostgreSQL, and the formats of their databases.

pub(super) mod checkpoint;
pub(super) mod database;
pub(super) mod direct;
pub(super) mod format;
pub(super) mod postgres;
pub(super) mod sql;
pub(super) mod sqlite;
