//! Named texts that every server on a database shares, such as its credentials.

use super::db::sql::params;
use super::{Actor, Store, StoreError, Transaction};

pub(crate) const CREDENTIALS: &str = "credentials";
pub(crate) const SERVICE_ACCOUNT_KEY: &str = "service-account-key";
/// These are encrypted whenever anything is.
pub(super) const SECRET_SETTINGS: [&str; 2] = [CREDENTIALS, SERVICE_ACCOUNT_KEY];
const UPDATE_ATTEMPTS: usize = 8;

const UPSERT: &str = "INSERT INTO settings (name, value) VALUES (?, ?)
    ON CONFLICT (name) DO UPDATE SET value = excluded.value";

impl Store {
    pub(crate) async fn setting(&self, name: &str) -> Result<Option<String>, StoreError> {
        let stored = self.stored_setting(name).await?;
        stored.map(|stored| self.opened(name, stored)).transpose()
    }

    pub(super) async fn stored_setting(&self, name: &str) -> Result<Option<String>, StoreError> {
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
        self.setting(name).await?.ok_or_else(|| lost(name))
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

    /// Replaces a value by what `edit` makes of it, and loses no other server's change. `edit` may be given its
    /// own result again.
    pub(crate) async fn update_setting(
        &self,
        name: &str,
        edit: impl Fn(&str) -> Result<String, StoreError>,
    ) -> Result<String, StoreError> {
        for _ in 0..UPDATE_ATTEMPTS {
            let old = self.stored_setting(name).await?.ok_or_else(|| lost(name))?;
            let value = edit(&self.opened(name, old.clone())?)?;
            let new = self.sealed(name, &value)?;
            let sql = "UPDATE settings SET value = ? WHERE name = ? AND value = ?";
            let swap =
                Transaction::default().statement(sql, params![new.clone(), name.to_owned(), old]);
            self.commit(Actor::Server, swap).await.map(drop)?;
            if self.stored_setting(name).await? == Some(new) {
                return Ok(value);
            }
        }
        Err(StoreError::Unavailable(format!(
            "others keep changing the setting {name}"
        )))
    }

    async fn write_setting(
        &self,
        sql: &'static str,
        name: &str,
        value: &str,
    ) -> Result<(), StoreError> {
        let write = Transaction::default()
            .statement(sql, params![name.to_owned(), self.sealed(name, value)?]);
        self.commit(Actor::Server, write).await.map(drop)
    }

    fn sealed(&self, name: &str, value: &str) -> Result<String, StoreError> {
        if !SECRET_SETTINGS.contains(&name) {
            return Ok(value.to_owned());
        }
        self.shared.keyring.get().seal_setting(name, value)
    }

    fn opened(&self, name: &str, stored: String) -> Result<String, StoreError> {
        if !SECRET_SETTINGS.contains(&name) {
            return Ok(stored);
        }
        self.shared.keyring.get().open_setting(name, &stored)
    }
}

fn lost(name: &str) -> StoreError {
    StoreError::Damaged(format!("the setting {name} was lost"))
}
