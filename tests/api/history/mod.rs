//! Concurrent clients through `kill -9` and failovers, judged by what they recorded.
//!
//! `CRDLITE_KILL_ROUNDS` and `CRDLITE_KILL_SEED` make a longer run, or another.

#![cfg(feature = "cli")]

mod check;
mod workload;

use std::path::Path;

use fastrand::Rng;
use serde_json::{Value, json};

use self::check::Answer;
use self::workload::Workload;
use crate::support::{Binary, CRDS, Client, Postgres, WIDGETS, crd, eventually, succeed, widget};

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

/// Two replicas sleep through a failover that loses their writes, while a third hands the lost revisions out
/// again. Then the height of the history tells them nothing.
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn replicas_forget_what_a_promoted_asynchronous_standby_never_had() {
    const ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles";
    const BINDINGS: &str = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";
    const GIZMOS: &str = "/apis/example.com/v1/namespaces/default/gizmos";
    let mut random = Rng::with_seed(setting("CRDLITE_KILL_SEED", 1));
    let primary = Postgres::start().await;
    let standby = primary.standby().await;
    let url = primary.url_with(&standby);
    let folders = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let serve = async |at: usize| Binary::serve(folders[at].path(), &["--database", &url]).await;
    let mut servers = futures_util::future::join_all((0..2).map(serve)).await;
    let clients = |servers: &[Binary]| -> Vec<Client> {
        servers.iter().map(|server| Client::clone(server)).collect()
    };
    let set_default = async |server: &Client, colour: &str| {
        let mut versions = crd("Gizmo")["spec"]["versions"].take();
        versions[0]["schema"]["openAPIV3Schema"] = json!({"type": "object", "properties": {"colour": {"type": "string", "default": colour}}});
        let path = format!("{CRDS}/gizmos.example.com");
        server
            .patch(&path, json!({"spec": {"versions": versions}}))
            .await
            .ok();
    };
    let default_of = async |server: &Client| {
        let gizmo = json!({"apiVersion": "example.com/v1", "kind": "Gizmo", "metadata": {"generateName": "g"}});
        server.post(GIZMOS, gizmo).await.ok()["colour"].take()
    };
    let stranger_lists = async |server: &Client| {
        let stranger = server.with_header("impersonate-user", "stranger");
        stranger.get(GIZMOS).await.code
    };
    let revision_of = |object: Value| -> u64 {
        object["metadata"]["resourceVersion"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap()
    };
    servers[0].define(crd("Gizmo")).await;
    standby.catch_up_with(&primary).await;
    standby.control("crash").await;

    // All of this will be lost: objects, a type, a schema and a right.
    let doomed = Workload::start(clients(&servers), &mut random).await;
    doomed.answers(100).await;
    doomed.finish().await.check().unwrap();
    set_default(&servers[0], "red").await;
    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list"]}]);
    servers[0]
        .post(ROLES, json!({"metadata": {"name": "read"}, "rules": rules}))
        .await
        .ok();
    let binding = json!({
        "metadata": {"name": "read"}, "subjects": [{"kind": "User", "name": "stranger"}],
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "read"},
    });
    servers[0].post(BINDINGS, binding).await.ok();
    for server in &servers {
        assert_eq!(default_of(server).await, "red");
        assert_eq!(stranger_lists(server).await, 200);
    }
    let start = revision_of(servers[0].post(WIDGETS, widget("lost")).await.ok());
    let last = json!({"metadata": {"name": "last"}});
    let lost = revision_of(servers[0].post(ROLES, last).await.ok());
    let mut watches = Vec::new();
    for server in &servers {
        let mut watch = server
            .watch(&format!("{ROLES}?resourceVersion={start}"))
            .await;
        // A watch that is frozen while it begins meets the outage instead, and ends with 503.
        assert_eq!(watch.next().await.unwrap()["type"], "ADDED");
        watches.push(watch);
        server.send_signal("STOP").await;
    }

    primary.control("crash").await;
    standby.control("start").await;
    standby.control("promote").await;
    let fresh = serve(2).await;
    set_default(&fresh, "blue").await;
    let filler = json!({"metadata": {"generateName": "filler"}});
    let maps = "/api/v1/namespaces/default/configmaps";
    while revision_of(fresh.post(maps, filler.clone()).await.ok()) <= lost {}

    for (server, mut watch) in servers.iter().zip(watches) {
        server.send_signal("CONT").await;
        assert_eq!(watch.next().await.unwrap()["object"]["code"], 410);
        eventually(async || server.get("/readyz").await.code == 200).await;
        assert_eq!(server.get(WIDGETS).await.code, 404);
        assert_eq!(default_of(server).await, "blue");
        assert_eq!(stranger_lists(server).await, 403);
    }
    // It uses the same names again, so an object that a cache has kept would not fit its history.
    servers.push(fresh);
    let workload = Workload::start(clients(&servers), &mut random).await;
    workload.answers(300).await;
    workload.cleanup().await;
    judge(workload, folders[0].path(), &url).await;
}
