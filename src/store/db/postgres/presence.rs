//! The connection by which a server hears of commits, and competes to do the background work.
//!
//! The lead is a lock that ends with its connection: at once if the server dies, and after a few seconds of
//! silence if it freezes or is cut off. It only saves work. Guards keep two leaders from doing harm.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use sqlx::PgPool;
use sqlx::postgres::{PgConnectOptions, PgListener};
use tokio::time::{MissedTickBehavior, timeout};

use super::{ATTEND, LEAD, pool};
use crate::store::db::sql::Pools;
use crate::store::{Revision, Shared};

const HEARTBEAT: Duration = Duration::from_millis(500);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(4);
const SETTINGS: &str = "SET idle_session_timeout = '5s'; SET tcp_user_timeout = '5s'";

pub(crate) async fn listen_and_elect(shared: Arc<Shared>) {
    let Pools::Postgres { readers, .. } = &shared.pools else {
        return;
    };
    let options = readers.connect_options();
    while !shared.stop.is_cancelled() {
        // A pool of its own each time, because only closing the connection gives its locks up.
        let pool = pool(1, PgConnectOptions::clone(&options), SETTINGS);
        if let Some(Err(error)) = shared.stop.run_until_cancelled(stay(&shared, &pool)).await {
            tracing::debug!(%error, "lost the connection that listens for commits");
        }
        lead(&shared, false);
        let _ = timeout(HEARTBEAT, pool.close()).await;
        let pause = tokio::time::sleep(HEARTBEAT);
        shared.stop.run_until_cancelled(pause).await;
    }
}

async fn stay(
    shared: &Shared,
    pool: &PgPool,
) -> Result<Infallible, Box<dyn std::error::Error + Send + Sync>> {
    let mut listener = PgListener::connect_with(pool).await?;
    timeout(ANSWER_TIMEOUT, listener.listen("crdlite")).await??;
    timeout(ANSWER_TIMEOUT, sqlx::query(ATTEND).execute(&mut listener)).await??;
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
        // A command that only opens the store has no background work to offer.
        let ask = match shared.leading.is_closed() {
            true => "SELECT false",
            false => LEAD,
        };
        let leads = sqlx::query_scalar(ask).fetch_one(&mut listener);
        lead(shared, timeout(ANSWER_TIMEOUT, leads).await??);
    }
}

fn lead(shared: &Shared, leads: bool) {
    let changed = |was: &mut bool| std::mem::replace(was, leads) != leads;
    match (shared.leading.send_if_modified(changed), leads) {
        (true, true) => tracing::info!("this replica does the background work"),
        (true, false) => tracing::info!("this replica no longer does the background work"),
        (false, _) => {}
    }
}
