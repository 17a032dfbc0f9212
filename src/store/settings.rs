//! Named texts that every server on a database shares, such as its credentials.

use super::db::sql::params;
use super::{Store, StoreError, Transaction};
use crate::store::Actor;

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
        let sql = "INSERT INTO settings (name, value) VALUES (?, ?)
            ON CONFLICT (name) DO UPDATE SET value = excluded.value";
        self.write_setting(sql, name, value).await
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
