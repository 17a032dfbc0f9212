//! Opening a PostgreSQL database, which any number of servers may share.
//!
//! Servers agree through advisory locks. The second half of each lock's key is the id of the `history` table,
//! so installations in different schemas of one database do not meet.

mod address;
mod errors;
mod hosts;
mod lineage;
mod planner;
mod pool;
mod presence;
mod session;
mod statement;
mod trust;
mod tunnel;

use std::time::Duration;

pub(crate) use self::address::Address;
pub(crate) use self::errors::classify;
use self::hosts::{Hosts, Reached, Role, STANDBY};
pub(crate) use self::lineage::Lineage;
pub(crate) use self::planner::{FOR_LOOKUPS, FOR_WHOLE_LOG};
pub(crate) use self::pool::{Candidate, FOLLOWER_TIMEOUT, Pool, Primary, acquire};
pub(crate) use self::presence::listen_and_elect;
pub(crate) use self::session::{Session, int};
pub(crate) use self::statement::{bind, bind_rows};
use super::format::Upgrade;
use super::sql::{Connection, Pools};
use crate::store::{Database, StoreError, read};

/// How long each host may take to answer when a server or a command starts.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// Writers take turns, so revision order is commit order. Each statement sees every earlier turn.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SELECT pg_advisory_xact_lock(1668441196, 'history'::regclass::oid::int)";
/// Held by the one server that does the background work.
const TRY_TO_LEAD: &str = "SELECT pg_try_advisory_lock(1668441197, 'history'::regclass::oid::int)";
/// Every server holds a share of this lock, so a command that gets it whole has the database to itself.
const MARK_IN_USE: &str =
    "SELECT pg_advisory_lock_shared(1668441198, 'history'::regclass::oid::int)";
const IS_ALONE: &str = "SELECT coalesce(pg_try_advisory_xact_lock(1668441198, to_regclass('history')::oid::int), true)";

/// Commits are durable, and the backend of a client that has vanished ends within a minute.
const EVERY_SESSION: &str = "SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'; SET client_min_messages = error;
    SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3";

/// Prepares the database for a server, and gives the server's pools.
pub(crate) async fn open(address: &Address, upgrade: Upgrade) -> Result<Pools, StoreError> {
    let (hosts, reached) = connect(address).await?;
    match reached.role {
        Role::Writable => {}
        Role::ReadOnly => return Err(unopenable(address, "it is read-only")),
        Role::Standby => return Err(unopenable(address, STANDBY)),
    }
    let mut connection = start_session(address, reached.connection).await?;
    let prepared = prepare(&mut connection, address, upgrade).await;
    connection.close().await;
    let (run_id, lineage) = prepared?;
    Ok(Primary::pools(hosts, &reached.options, run_id, lineage))
}

/// Brings the tables up to date, and records the run of PostgreSQL. Gives that run's id.
async fn prepare(
    connection: &mut Connection,
    address: &Address,
    upgrade: Upgrade,
) -> Result<(String, Lineage), StoreError> {
    upgrade
        .run(connection, &Database::Postgres(address.clone()))
        .await?;
    if let Connection::Postgres(session) = connection {
        planner::drop_statistics(session).await?;
        planner::recount_small_tables(session).await?;
    }
    let run_id = pool::run_id(connection).await?;
    connection.begin().await?;
    let (head, _) = read::history_span(connection).await?;
    let lineage = Lineage::record(connection, &run_id, head).await?;
    connection.commit(None).await?;
    Ok((run_id, lineage))
}

/// A connection for long work, which changes nothing by itself. It may be to a standby.
#[cfg(feature = "cli")]
pub(crate) async fn attach(address: &Address) -> Result<Connection, StoreError> {
    let (_, reached) = connect(address).await?;
    start_session(address, reached.connection).await
}

async fn connect(address: &Address) -> Result<(Hosts, Reached), StoreError> {
    let hosts = Hosts::new(address).map_err(|cause| unopenable(address, &cause))?;
    let reached = hosts.connect(CONNECT_TIMEOUT).await;
    Ok((hosts, reached.map_err(|cause| unopenable(address, &cause))?))
}

/// Sets a connection up for long work, and checks that the database suits crdlite.
async fn start_session(
    address: &Address,
    connection: sqlx::PgConnection,
) -> Result<Connection, StoreError> {
    let mut connection = Connection::Postgres(Session::unpooled(connection, None));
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
                return Err(unopenable(address, need));
            }
        }
    }
    let settings = format!("{EVERY_SESSION}; {}", planner::FOR_WHOLE_TABLES);
    connection.script(&settings).await?;
    Ok(connection)
}

/// Whether no server is connected. Within a transaction, that stays so until it ends.
pub(crate) async fn is_alone(connection: &mut Connection) -> Result<bool, StoreError> {
    Ok(connection.int(IS_ALONE, &[]).await? != 0)
}

fn unopenable(address: &Address, cause: &str) -> StoreError {
    StoreError::Unopenable {
        database: address.to_string(),
        cause: cause.to_owned(),
    }
}
