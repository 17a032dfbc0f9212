//! The connection by which a server hears of commits, and competes to do the background work.
//!
//! The leader is the server that holds a lock. The lock ends with its connection: at once if the server dies,
//! and after a few seconds of silence if it freezes or is cut off. It only saves work: if two servers both
//! believe that they lead, the guards of their commits keep them from doing harm.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use sqlx::PgPool;
use sqlx::postgres::PgListener;
use tokio::time::{MissedTickBehavior, timeout};

use super::{MARK_IN_USE, Primary, TRY_TO_LEAD};
use crate::store::db::sql::Pools;
use crate::store::{Revision, Shared};

const HEARTBEAT: Duration = Duration::from_millis(500);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(4);
const SETTINGS: &str =
    "SET idle_session_timeout = '5s'; SET tcp_user_timeout = '5s'; SET statement_timeout = '3s'";

/// Runs until the store stops, and connects again whenever the connection fails.
pub(crate) async fn listen_and_elect(shared: Arc<Shared>) {
    let Pools::Postgres { readers, .. } = &shared.pools else {
        return;
    };
    let primary = readers.primary();
    while !shared.stop.is_cancelled() {
        // A pool of its own each time, because only closing the connection gives its locks up.
        let pool = primary.single_pool(SETTINGS);
        let listening = listen_until_failure(&shared, primary, &pool);
        if let Some(Err(error)) = shared.stop.run_until_cancelled(listening).await {
            tracing::debug!(%error, "lost the connection that listens for commits");
        }
        set_leading(&shared, false);
        let _ = timeout(HEARTBEAT, pool.close()).await;
        let pause = tokio::time::sleep(HEARTBEAT);
        shared.stop.run_until_cancelled(pause).await;
    }
}

async fn listen_until_failure(
    shared: &Shared,
    primary: &Primary,
    pool: &PgPool,
) -> Result<Infallible, Box<dyn std::error::Error + Send + Sync>> {
    let lease = primary.lease()?;
    let mut listener = PgListener::connect_with(pool).await?;
    timeout(ANSWER_TIMEOUT, listener.listen("crdlite")).await??;
    timeout(
        ANSWER_TIMEOUT,
        sqlx::query(MARK_IN_USE).execute(&mut listener),
    )
    .await??;
    let mut heartbeat = tokio::time::interval(HEARTBEAT);
    heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
    listener.eager_reconnect(false);
    loop {
        tokio::select! {
            heard = listener.try_recv() => {
                let notice = heard?.ok_or("the connection was closed")?;
                shared.expect(notice.payload().parse().unwrap_or(Revision::MAX));
                continue;
            }
            _ = heartbeat.tick() => {}
            () = shared.lead_wanted.notified() => {}
        }
        // Losing the lead also restarts the controllers, which must forget what a failover undid.
        lease.check()?;
        // A command that only opens the store has no background work to offer.
        let ask = if shared.leading.is_closed() {
            "SELECT false"
        } else {
            TRY_TO_LEAD
        };
        let leads = sqlx::query_scalar(ask).fetch_one(&mut listener);
        set_leading(shared, timeout(ANSWER_TIMEOUT, leads).await??);
    }
}

fn set_leading(shared: &Shared, leads: bool) {
    let changed = |was: &mut bool| std::mem::replace(was, leads) != leads;
    if !shared.leading.send_if_modified(changed) {
        return;
    }
    if leads {
        tracing::info!("this replica does the background work");
    } else {
        tracing::info!("this replica no longer does the background work");
    }
}
