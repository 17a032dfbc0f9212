//! Concurrent clients through `kill -9`, judged by what they recorded.
//!
//! `CRDLITE_KILL_ROUNDS` and `CRDLITE_KILL_SEED` make a longer run, or another.

#![cfg(feature = "cli")]

mod check;
mod workload;

use std::path::Path;

use fastrand::Rng;

use self::check::Answer;
use self::workload::Workload;
use crate::support::{Binary, Client, Postgres, succeed};

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

async fn judge(workload: Workload, folder: &Path, database: &str) {
    let history = workload.finish().await;
    let unknown = history
        .calls
        .iter()
        .filter(|call| call.answer == Answer::Unknown);
    let (calls, changes) = (history.calls.len(), history.watches[0].len());
    println!(
        "{calls} calls, {} without an answer; {changes} changes",
        unknown.count()
    );
    history.check().unwrap();
    assert!(changes > 20);
    succeed(folder, &["db", "check", "--database", database]).await;
}

#[tokio::test]
async fn a_killed_server_loses_and_repeats_nothing() {
    let mut random = Rng::with_seed(setting("CRDLITE_KILL_SEED", 1));
    let folder = tempfile::tempdir().unwrap();
    let mut server = Binary::serve(folder.path(), &[]).await;
    let workload = Workload::start(vec![Client::clone(&server)], &mut random).await;
    for _ in 0..setting("CRDLITE_KILL_ROUNDS", 8) {
        workload.answers(random.usize(10..200)).await;
        server.stop("KILL").await;
        server = Binary::serve(folder.path(), &[]).await;
        workload.replace_server(0, Client::clone(&server));
    }
    workload.cleanup().await;
    judge(workload, folder.path(), "crdlite.db").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn three_replicas_outlive_the_death_of_each_and_of_the_database() {
    let mut random = Rng::with_seed(setting("CRDLITE_KILL_SEED", 1));
    let postgres = Postgres::start().await;
    let folders = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let serve =
        async |at: usize| Binary::serve(folders[at].path(), &["--database", &postgres.url]).await;
    let mut servers = futures_util::future::join_all((0..3).map(serve)).await;
    let clients = servers.iter().map(|server| Client::clone(server)).collect();
    let workload = Workload::start(clients, &mut random).await;
    for round in 0..setting("CRDLITE_KILL_ROUNDS", 3) as usize {
        let at = round % 3;
        workload.answers(random.usize(100..300)).await;
        servers.remove(at).stop("KILL").await;
        // The others must take the background work over.
        workload.cleanup().await;
        servers.insert(at, serve(at).await);
        workload.replace_server(at, Client::clone(&servers[at]));
        if at == 1 {
            workload.answers(random.usize(50..200)).await;
            postgres.control("crash").await;
            postgres.control("start").await;
            workload.cleanup().await;
        }
    }
    judge(workload, folders[0].path(), &postgres.url).await;
}
