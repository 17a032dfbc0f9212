//! Bringing what is stored in line with the keyring: at start, after a rotation, and behind other replicas.
//!
//! Current objects, history and the trash are all rows of the log, so one pass over it covers them. A body is
//! replaced in place, with no new revision: readers and watchers see nothing.

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest::{Context, SHA256};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Envelope, Keyring, sealed_setting};
use crate::meta::GroupResource;
use crate::store::db::sql::params;
use crate::store::settings::SECRET_SETTINGS;
use crate::store::{Actor, Revision, Store, StoreError, Transaction};

/// `FINGERPRINT REVISION`: up to that revision, the log is as the keyring with that fingerprint would write it.
const PROGRESS: &str = "sealed-up-to";
const NOT_RESEALED: &str = "encrypting what is stored failed and will be tried again";
const INTERVAL: Duration = Duration::from_secs(2);
const ROWS_AT_ONCE: i64 = 2048;
const BYTES_AT_ONCE: usize = 1 << 20;

impl Keyring {
    /// Equal for two keyrings that write alike.
    fn fingerprint(&self) -> String {
        let mut digest = Context::new(&SHA256);
        for rule in &self.rules {
            let key = rule
                .sealing_key
                .map_or(0, |position| self.keys[position].id);
            digest.update(format!("{:?}{key}", rule.resources).as_bytes());
        }
        BASE64_STANDARD.encode(digest.finish())
    }

    fn wanted_id(&self, resource: &GroupResource) -> i64 {
        self.sealing_key(resource).map_or(0, |key| key.id)
    }
}

impl Store {
    /// The inner error says which key the database needs and the keyring lacks. The old keyring then stays.
    pub(crate) async fn set_keyring(
        &self,
        keyring: Keyring,
    ) -> Result<Result<(), StoreError>, StoreError> {
        let current = &self.shared.keyring;
        // A key that seals now may be sealing a write at this moment.
        let old = current.get();
        let mut sealing = old
            .rules
            .iter()
            .filter_map(|rule| old.keys.get(rule.sealing_key?));
        if let Some(dropped) = sealing.find(|old| keyring.keys.iter().all(|new| new.id != old.id)) {
            return Ok(Err(StoreError::MissingKey(dropped.name.clone())));
        }
        match self.require_keys(&keyring).await {
            Err(missing @ StoreError::MissingKey(_)) => return Ok(Err(missing)),
            checked => checked?,
        }
        *current.keyring.write() = Arc::new(keyring);
        current.changed.notify_one();
        Ok(Ok(()))
    }

    /// Whether some of what is stored may still be plain, or under a key that no longer seals.
    pub(crate) fn is_resealing(&self) -> bool {
        let keyring = self.shared.keyring.get();
        let settled = self.shared.keyring.settled.read();
        !keyring.rules.is_empty()
            && !settled
                .as_ref()
                .is_some_and(|settled| Arc::ptr_eq(settled, &keyring))
    }

    /// At start: refuses a keyring that lacks a key, and encrypts what is not yet as it should be.
    pub(in crate::store) async fn begin_encryption(&self) -> Result<(), StoreError> {
        let keyring = self.shared.keyring.get();
        self.require_keys(&keyring).await?;
        if keyring.rules.is_empty() {
            return Ok(());
        }
        // A full disk must not keep the server from starting, since deleting is the cure.
        if let Err(error) = self.reseal().await {
            tracing::warn!(%error, "{NOT_RESEALED}");
        }
        self.shared.spawn(keep_sealed(Self {
            shared: self.shared.clone(),
            _stop_on_drop: None,
        }));
        Ok(())
    }

    /// Fails unless the keyring can open everything, so that no request ever meets a body that it cannot.
    async fn require_keys(&self, keyring: &Keyring) -> Result<(), StoreError> {
        let sql = "SELECT resource, namespace, name, key_id, body FROM log
            WHERE key_id > 0 AND key_id > ? ORDER BY key_id LIMIT 1";
        let mut checked = 0;
        while let Some(row) = self.rows(sql, &params![checked]).await?.pop() {
            checked = row.int(3)?;
            if keyring.keys.iter().all(|key| key.id != checked) {
                keyring.open(&row.key()?, row.bytes(4)?.unwrap_or_default())?;
            }
        }
        for name in SECRET_SETTINGS {
            if let Some(stored) = self.stored_setting(name).await? {
                keyring.open_setting(name, &stored)?;
            }
        }
        Ok(())
    }

    /// Returns when all that was stored before the call is as the keyring would write it.
    async fn reseal(&self) -> Result<(), StoreError> {
        let keyring = self.shared.keyring.get();
        if self.is_resealing() {
            // The writer may be in a commit that began under the previous keyring. This one comes after it.
            self.commit(Actor::Server, Transaction::default())
                .await
                .map(drop)?;
        }
        let head = self.sync().await?;
        let fingerprint = keyring.fingerprint();
        let done = self.sealed_up_to(&fingerprint).await?;
        let mut resealed = self.reseal_settings(&keyring).await?;
        let mut after = done.unwrap_or_default();
        while after < head {
            // Half a pass under an old keyring is not recorded, so the next begins from the start.
            if !Arc::ptr_eq(&keyring, &self.shared.keyring.get()) {
                return Ok(());
            }
            after = self
                .reseal_some(&keyring, after, head, &mut resealed)
                .await?;
        }
        // Free pages may hold plain copies of objects that went long ago, too.
        if resealed > 0 || done.is_none() {
            self.shared.scrub().await?;
            tracing::info!(
                resealed,
                "the database is encrypted as the configuration says"
            );
        }
        if done != Some(head) {
            self.set_setting(PROGRESS, &format!("{fingerprint} {head}"))
                .await?;
        }
        *self.shared.keyring.settled.write() = Some(keyring);
        Ok(())
    }

    async fn sealed_up_to(&self, fingerprint: &str) -> Result<Option<Revision>, StoreError> {
        let progress = self.setting(PROGRESS).await?.unwrap_or_default();
        Ok(progress
            .strip_prefix(fingerprint)
            .and_then(|rest| rest.trim().parse().ok()))
    }

    async fn reseal_settings(&self, keyring: &Keyring) -> Result<usize, StoreError> {
        let wanted = keyring.key_for_settings().map(|key| key.id);
        let mut resealed = 0;
        for name in SECRET_SETTINGS {
            let Some(stored) = self.stored_setting(name).await? else {
                continue;
            };
            if sealed_setting(&stored).and_then(|body| Some(Envelope::read(&body)?.key_id))
                != wanted
            {
                self.update_setting(name, |value| Ok(value.to_owned()))
                    .await?;
                resealed += 1;
            }
        }
        Ok(resealed)
    }

    /// One commit's worth. Gives the revision that it reached.
    async fn reseal_some(
        &self,
        keyring: &Keyring,
        after: Revision,
        head: Revision,
        resealed: &mut usize,
    ) -> Result<Revision, StoreError> {
        let sql = "SELECT resource, namespace, name, revision, key_id, size FROM log
            WHERE revision > ? AND revision <= ? ORDER BY revision LIMIT ?";
        let rows = self.rows(sql, &params![after, head, ROWS_AT_ONCE]).await?;
        let mut reached = head;
        let mut transaction = Transaction::default();
        let mut bytes = 0;
        for row in rows {
            let key = row.key()?;
            reached = row.revision(3)?;
            let is_removal = row.int(5)? == 0;
            if is_removal || row.int(4)? == keyring.wanted_id(&key.resource) {
                continue;
            }
            // Compaction may have dropped it meanwhile.
            let Some(stored) = self.kept_version(&key, reached).await? else {
                continue;
            };
            let body = keyring.seal(&key, &stored.document)?;
            bytes += body.bytes.len();
            let update = "UPDATE log SET body = ?, key_id = ? WHERE revision = ?";
            transaction =
                transaction.statement(update, params![Some(body.bytes), body.key_id, reached]);
            *resealed += 1;
            if bytes > BYTES_AT_ONCE {
                break;
            }
        }
        if bytes > 0 {
            self.commit(Actor::Server, transaction).await.map(drop)?;
        }
        Ok(reached)
    }
}

/// Runs until the store stops. Replicas change their keyrings one after another, so for a while the leader meets
/// writes that are not as it would make them.
async fn keep_sealed(store: Store) {
    let shared = &store.shared;
    let keep_up = async {
        loop {
            let _ = tokio::time::timeout(INTERVAL, shared.keyring.changed.notified()).await;
            let is_due =
                store.is_resealing() || shared.replica.is_some() && *shared.leading.borrow();
            if is_due && let Err(error) = store.reseal().await {
                tracing::warn!(%error, "{NOT_RESEALED}");
            }
        }
    };
    shared.stop.run_until_cancelled(keep_up).await;
}
