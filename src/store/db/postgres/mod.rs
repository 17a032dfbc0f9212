//! Opening a PostgreSQL database, which any number of servers may share.
//!
//! Servers agree through advisory locks. The second half of each lock's key is the id of the `history` table,
//! so installations in different schemas of one database do not meet.

mod address;
mod presence;
mod session;

use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgDatabaseError, PgPoolOptions};
use sqlx::{Connection as _, PgConnection, PgPool};

pub(crate) use self::address::Address;
pub(crate) use self::presence::listen_and_elect;
pub(crate) use self::session::{Session, int};
use super::format::Upgrade;
use super::sql::{Connection, Pools};
use crate::store::{Database, StoreError};

pub(crate) type Pool = PgPool;

const READERS: u32 = 6;
/// How long a request waits for a connection before it is told that the database is away.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(4);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// No statement of a server's takes this long unless the database has stopped answering.
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(20);

/// Writers take turns, so revision order is commit order. Each statement sees every earlier turn.
pub(crate) const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SELECT pg_advisory_xact_lock(1668441196, 'history'::regclass::oid::int)";
/// Held by the one server that does the background work.
const LEAD: &str = "SELECT pg_try_advisory_lock(1668441197, 'history'::regclass::oid::int)";
/// Every server holds a share of this one, so a command that gets it whole has the database to itself.
const ATTEND: &str = "SELECT pg_advisory_lock_shared(1668441198, 'history'::regclass::oid::int)";
const IS_ALONE: &str = "SELECT coalesce(pg_try_advisory_xact_lock(1668441198, to_regclass('history')::oid::int), true)";

const DURABLE: &str = "SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'; SET client_min_messages = error";
/// A server that freezes in its turn loses it. Every query of a server's is written for an index, and tables
/// grow faster than their statistics do, so the planner gets no other choice.
const SERVING: &str = "SET idle_in_transaction_session_timeout = '10s'; SET jit = off;
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off;
    SET enable_mergejoin = off; SET enable_material = off; SET max_parallel_workers_per_gather = 0";

pub(crate) async fn open(address: &Address, upgrade: Upgrade) -> Result<Pools, StoreError> {
    let mut connection = attach(address).await?;
    let database = Database::Postgres(address.clone());
    let prepared = upgrade.run(&mut connection, &database).await;
    connection.close().await;
    prepared?;
    let options = address.options()?;
    // One connection commits, and one follows the commits of other servers.
    Ok(Pools::postgres(
        pool(2, options.clone(), SERVING),
        pool(READERS, options, SERVING),
    ))
}

/// A connection for long work, which changes nothing by itself.
pub(crate) async fn attach(address: &Address) -> Result<Connection, StoreError> {
    let options = address.options()?;
    let unopenable = |cause: String| StoreError::Unopenable {
        database: address.to_string(),
        cause,
    };
    // A pool would try again in silence, and then not say what was wrong.
    let probe = tokio::time::timeout(CONNECT_TIMEOUT, PgConnection::connect_with(&options)).await;
    let probe = probe.map_err(|_| unopenable("it does not answer".to_owned()))?;
    let _ = probe
        .map_err(|error| unopenable(describe(&error)))?
        .close()
        .await;
    let session = Session::new(pool(1, options, "").acquire().await?, None);
    let mut connection = Connection::Postgres(session);
    let fits = "SELECT current_setting('server_version_num')::int >= 140000,
        current_setting('server_encoding') = 'UTF8', current_schema() IS NOT NULL";
    let needs = [
        "crdlite needs PostgreSQL 14 or later",
        "its encoding must be UTF8",
        "no schema on its search_path exists",
    ];
    for row in connection.rows(fits, &[]).await? {
        for (column, need) in needs.into_iter().enumerate() {
            if row.int(column)? == 0 {
                return Err(unopenable(need.to_owned()));
            }
        }
    }
    Ok(connection)
}

pub(crate) async fn acquire(pool: &PgPool) -> Result<Connection, StoreError> {
    let session = Session::new(pool.acquire().await?, Some(STATEMENT_TIMEOUT));
    Ok(Connection::Postgres(session))
}

/// Whether no server is connected. Within a transaction, that stays so until it ends.
pub(crate) async fn is_alone(connection: &mut Connection) -> Result<bool, StoreError> {
    Ok(connection.int(IS_ALONE, &[]).await? != 0)
}

fn pool(connections: u32, options: PgConnectOptions, settings: &'static str) -> PgPool {
    PgPoolOptions::new()
        .max_connections(connections)
        .acquire_timeout(ACQUIRE_TIMEOUT)
        .test_before_acquire(false)
        // A connection that has been idle may have outlived a restart of the database.
        .before_acquire(|connection, state| {
            Box::pin(async move {
                if state.idle_for > Duration::from_millis(200) {
                    connection.ping().await?;
                }
                Ok(true)
            })
        })
        .after_connect(move |connection, _| {
            Box::pin(async move {
                let all = sqlx::AssertSqlSafe(format!("{DURABLE}; {settings}"));
                sqlx::raw_sql(all).execute(connection).await.map(drop)
            })
        })
        .connect_lazy_with(options)
}

fn describe(error: &sqlx::Error) -> String {
    match error {
        sqlx::Error::Database(error) => error.message().to_owned(),
        sqlx::Error::Io(error) => error.to_string(),
        sqlx::Error::PoolTimedOut => "no connection could be had in time".to_owned(),
        other => other.to_string(),
    }
}

/// The functions of PostgreSQL that refuse an index entry for its size.
const INDEX_WRITERS: [&str; 3] = [
    "_bt_check_third_page",
    "index_form_tuple",
    "index_form_tuple_context",
];

/// The errors of PostgreSQL that pass by themselves, or that an administrator can act on.
pub(crate) fn classify(error: &sqlx::Error) -> Option<StoreError> {
    use sqlx::Error::{Io, PoolTimedOut, Tls};
    let away = || Some(StoreError::Unavailable(describe(error)));
    if matches!(error, Io(_) | Tls(_) | PoolTimedOut) {
        return away();
    }
    let refusal: &PgDatabaseError = error.as_database_error()?.try_downcast_ref()?;
    match refusal.code() {
        // Other limits share the code, and the message depends on the server's language.
        "54000"
            if refusal
                .routine()
                .is_some_and(|name| INDEX_WRITERS.contains(&name)) =>
        {
            Some(StoreError::NameTooLong)
        }
        "53100" => Some(StoreError::Full),
        "XX001" | "XX002" => Some(StoreError::Damaged(describe(error))),
        // A standby that has not been promoted yet, a turn that timed out, and a database that is closed.
        "25006" | "25P03" | "55000" | "55P03" => away(),
        // The connection, the login, the server's resources, and an operator's intervention.
        code if matches!(code.get(..2), Some("08" | "28" | "53" | "57")) => away(),
        _ => None,
    }
}
