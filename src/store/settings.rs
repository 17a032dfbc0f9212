//! Named texts that every server on a database shares, such as its credentials.

use super::db::sql::params;
use super::{Store, StoreError, Transaction};
use crate::store::Actor;

const UPSERT: &str = "INSERT INTO settings (name, value) VALUES (?, ?)
    ON CONFLICT (name) DO UPDATE SET value = excluded.value";

impl Store {
    pub(crate) async fn setting(&self, name: &str) -> Result<Option<String>, StoreError> {
        let rows = self
            .rows("SELECT value FROM settings WHERE name = ?", &params![name])
            .await?;
        rows.first()
            .map(|row| row.text(0).map(str::to_owned))
            .transpose()
    }

    /// Stores the value unless the setting has one, and gives the one that it has then.
    pub(crate) async fn setting_or_insert(
        &self,
        name: &str,
        value: &str,
    ) -> Result<String, StoreError> {
        let sql = "INSERT INTO settings (name, value) VALUES (?, ?) ON CONFLICT (name) DO NOTHING";
        self.write_setting(sql, name, value).await?;
        let stored = self.setting(name).await?;
        stored.ok_or_else(|| StoreError::Damaged(format!("the setting {name} was lost")))
    }

    pub(crate) async fn set_setting(&self, name: &str, value: &str) -> Result<(), StoreError> {
        self.write_setting(UPSERT, name, value).await
    }

    /// The names and values of the settings whose names begin with `folder`, which ends in a slash.
    pub(crate) async fn settings_under(
        &self,
        folder: &str,
    ) -> Result<Vec<(String, String)>, StoreError> {
        // `0` is the character after the slash.
        let end = format!("{}0", folder.trim_end_matches('/'));
        let sql = "SELECT name, value FROM settings WHERE name >= ? AND name < ?";
        let rows = self.rows(sql, &params![folder, &*end]).await?;
        rows.iter()
            .map(|row| Ok((row.text(0)?.to_owned(), row.text(1)?.to_owned())))
            .collect()
    }

    /// Sets or removes several settings in one commit.
    pub(crate) async fn change_settings(
        &self,
        changes: Vec<(String, Option<String>)>,
    ) -> Result<(), StoreError> {
        if changes.is_empty() {
            return Ok(());
        }
        let add = |all: Transaction, (name, value): (String, Option<String>)| match value {
            Some(value) => all.statement(UPSERT, params![name, value]),
            None => all.statement("DELETE FROM settings WHERE name = ?", params![name]),
        };
        let transaction = changes.into_iter().fold(Transaction::default(), add);
        self.commit(Actor::Server, transaction).await.map(drop)
    }

    async fn write_setting(
        &self,
        sql: &'static str,
        name: &str,
        value: &str,
    ) -> Result<(), StoreError> {
        let write =
            Transaction::default().statement(sql, params![name.to_owned(), value.to_owned()]);
        self.commit(Actor::Server, write).await.map(drop)
    }
}
