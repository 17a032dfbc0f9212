//! A server's connections to the primary.
//!
//! Invariant: pooled connections only ever reach the run of PostgreSQL that was accepted last. After a
//! restart or a failover nothing is read or written until the follower (`store/replica.rs`) has compared the
//! new run's history with what this server has seen, and has accepted it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{AssertSqlSafe, Connection as _, PgPool};

use super::hosts::{Hosts, Role, STANDBY};
use super::lineage::{Lineage, RUN_ID};
use super::session::Session;
use super::{EVERY_SESSION, planner};
use crate::store::StoreError;
use crate::store::db::sql::{Connection, Pools};

const READERS: u32 = 6;
/// The second stands in while a broken one is being closed.
const WRITERS: u32 = 2;
/// How long a request waits for a connection, and the follower for a host.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);

/// A server that freezes in its turn to write loses the turn.
const SERVING: &str = "SET idle_in_transaction_session_timeout = '10s'";

/// PostgreSQL ends a statement a little before the client gives up on it. Otherwise a backend that waits
/// for a lock would outlive its connection, and each retry would add one.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const REQUEST_SETTINGS: &str = "SET statement_timeout = '18s'";
pub(crate) const FOLLOWER_TIMEOUT: Duration = Duration::from_secs(5);
const FOLLOWER_SETTINGS: &str = "SET statement_timeout = '4s'";

pub(crate) struct Pool {
    connections: PgPool,
    primary: Arc<Primary>,
}

/// What the pools of one server share.
pub(crate) struct Primary {
    hosts: Hosts,
    gate: Arc<Gate>,
    pools: [PgPool; 2],
    /// As it was when a run was last accepted.
    lineage: Mutex<Lineage>,
}

/// Says which run of PostgreSQL may be used.
#[derive(Default)]
pub(super) struct Gate {
    accepted: Mutex<Option<Accepted>>,
    /// Grows when a run is withdrawn, which invalidates the connections that are in use.
    generation: AtomicU64,
    /// Set when a connection has met another run, or has had a write refused.
    is_doubted: AtomicBool,
}

struct Accepted {
    run_id: String,
    since: Instant,
}

/// The right to use a connection, until its run is withdrawn.
pub(super) struct Lease {
    gate: Arc<Gate>,
    generation: u64,
}

/// A connection outside the pools, to whichever run is the primary now.
pub(crate) struct Candidate {
    pub connection: Connection,
    pub run_id: String,
    pub is_read_only: bool,
    options: PgConnectOptions,
}

impl Pool {
    pub(crate) fn primary(&self) -> &Arc<Primary> {
        &self.primary
    }

    pub(crate) async fn close(&self) {
        self.connections.close().await;
    }
}

pub(crate) async fn acquire(pool: &Pool) -> Result<Connection, StoreError> {
    let lease = pool.primary.lease()?;
    let connection = pool.connections.acquire().await?;
    Ok(Connection::Postgres(Session::pooled(
        connection,
        lease,
        REQUEST_TIMEOUT,
    )))
}

impl Primary {
    /// The pools of a server that starts on this run.
    pub(super) fn pools(
        hosts: Hosts,
        options: &PgConnectOptions,
        run_id: String,
        lineage: Lineage,
    ) -> Pools {
        let gate = Arc::new(Gate::default());
        gate.accept(run_id);
        let [writers, readers] =
            [WRITERS, READERS].map(|size| gate.pool(size, options.clone(), REQUEST_SETTINGS));
        let primary = Arc::new(Self {
            hosts,
            gate,
            pools: [writers.clone(), readers.clone()],
            lineage: Mutex::new(lineage),
        });
        let pool = |connections| Pool {
            connections,
            primary: primary.clone(),
        };
        Pools::postgres(pool(writers), pool(readers))
    }

    /// Looks for the primary among the hosts.
    pub(crate) async fn find(&self) -> Result<Candidate, StoreError> {
        let reached = self.hosts.connect(CONNECT_TIMEOUT).await;
        let reached = reached.map_err(StoreError::Unavailable)?;
        // Reads from a standby could miss acknowledged writes, so it serves nothing.
        if reached.role == Role::Standby {
            self.withdraw();
            return Err(StoreError::Unavailable(STANDBY.to_owned()));
        }
        let mut session = Session::unpooled(reached.connection, Some(FOLLOWER_TIMEOUT));
        session.script(&settings(FOLLOWER_SETTINGS)).await?;
        let mut connection = Connection::Postgres(session);
        Ok(Candidate {
            run_id: run_id(&mut connection).await?,
            connection,
            is_read_only: reached.role == Role::ReadOnly,
            options: reached.options,
        })
    }

    pub(crate) fn is_accepted(&self, candidate: &Candidate) -> bool {
        self.gate.admits(&candidate.run_id)
    }

    /// Stops all use of the pools, until the next `accept`.
    pub(crate) fn withdraw(&self) {
        let mut accepted = self.gate.accepted.lock();
        *accepted = None;
        self.gate.generation.fetch_add(1, Ordering::SeqCst);
    }

    /// Has the pools make their next connections to the candidate's host.
    pub(crate) fn point_at(&self, candidate: &Candidate) {
        for pool in &self.pools {
            pool.set_connect_options(candidate.options.clone());
        }
    }

    pub(crate) fn accept(&self, candidate: &Candidate, lineage: Lineage) {
        *self.lineage.lock() = lineage;
        self.gate.accept(candidate.run_id.clone());
    }

    pub(crate) fn lineage(&self) -> Lineage {
        self.lineage.lock().clone()
    }

    /// Whether a connection has found a reason, since the last call, to look for the primary again.
    pub(crate) fn take_doubt(&self) -> bool {
        self.gate.is_doubted.swap(false, Ordering::SeqCst)
    }

    pub(super) fn lease(&self) -> Result<Lease, StoreError> {
        let accepted = self.gate.accepted.lock();
        let lease = Lease {
            gate: self.gate.clone(),
            generation: self.gate.generation.load(Ordering::SeqCst),
        };
        accepted.as_ref().map(|_| lease).ok_or_else(replaced)
    }

    /// A pool of one connection, under the same rule as the others.
    pub(super) fn single_pool(&self, settings: &'static str) -> PgPool {
        let options = PgConnectOptions::clone(&self.pools[0].connect_options());
        self.gate.pool(1, options, settings)
    }
}

impl Gate {
    fn accept(&self, run_id: String) {
        *self.accepted.lock() = Some(Accepted {
            run_id,
            since: Instant::now(),
        });
    }

    fn admits(&self, run_id: &str) -> bool {
        self.accepted
            .lock()
            .as_ref()
            .is_some_and(|accepted| accepted.run_id == run_id)
    }

    /// Whether a connection of this age was made to the accepted run.
    fn admits_age(&self, age: Duration) -> bool {
        self.accepted
            .lock()
            .as_ref()
            .is_some_and(|accepted| age <= accepted.since.elapsed())
    }

    fn pool(
        self: &Arc<Self>,
        size: u32,
        options: PgConnectOptions,
        own_settings: &'static str,
    ) -> PgPool {
        let for_idle = self.clone();
        let for_new = self.clone();
        PgPoolOptions::new()
            .max_connections(size)
            .acquire_timeout(CONNECT_TIMEOUT)
            .test_before_acquire(false)
            .before_acquire(move |connection, state| {
                let is_admitted = for_idle.admits_age(state.age);
                Box::pin(async move {
                    // A connection that has been idle may have outlived a restart of the database.
                    if is_admitted && state.idle_for > Duration::from_millis(200) {
                        connection.ping().await?;
                    }
                    Ok(is_admitted)
                })
            })
            .after_connect(move |connection, _| {
                let gate = for_new.clone();
                Box::pin(async move {
                    let run_id: String = sqlx::query_scalar(RUN_ID)
                        .fetch_one(&mut *connection)
                        .await?;
                    if !gate.admits(&run_id) {
                        gate.is_doubted.store(true, Ordering::SeqCst);
                        return Err(sqlx::Error::Io(std::io::Error::other(replaced())));
                    }
                    let all = AssertSqlSafe(settings(own_settings));
                    sqlx::raw_sql(all).execute(connection).await.map(drop)
                })
            })
            .connect_lazy_with(options)
    }
}

impl Lease {
    pub(super) fn check(&self) -> Result<(), StoreError> {
        if self.gate.generation.load(Ordering::SeqCst) != self.generation {
            return Err(replaced());
        }
        Ok(())
    }

    /// Has the follower look for the primary again.
    pub(super) fn doubt(&self) {
        self.gate.is_doubted.store(true, Ordering::SeqCst);
    }
}

pub(super) async fn run_id(connection: &mut Connection) -> Result<String, StoreError> {
    let rows = connection.rows(RUN_ID, &[]).await?;
    rows.iter().map(|row| row.text(0)).collect()
}

fn settings(own: &str) -> String {
    format!(
        "{EVERY_SESSION}; {SERVING}; {}; {own}",
        planner::FOR_LOOKUPS
    )
}

fn replaced() -> StoreError {
    StoreError::Unavailable("it has restarted, or another has taken its place".to_owned())
}
