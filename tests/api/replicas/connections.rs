//! The ways to reach the database, and what a server leaves behind there.

use serde_json::json;

use crate::support::{Binary, Postgres, WIDGETS, crd, eventually, fail, widget};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn connection_strings_work_as_with_libpq_or_say_why_not() {
    let postgres = Postgres::start().await;
    let folder = tempfile::tempdir().unwrap();
    let stranger = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    std::fs::write(folder.path().join("stranger.crt"), stranger.cert.pem()).unwrap();
    let (port, password) = (postgres.port(), postgres.password());
    let root = postgres.root_certificate();
    let login = format!("postgres://crdlite:{password}@");
    let plain = format!("{login}127.0.0.1:{port}/postgres");
    let pairs = format!("port={port} dbname=postgres user=crdlite password='{password}'");
    // The command can only say this once it is connected.
    let works = "holds no database";
    let cases = [
        (
            format!("{login}/postgres?host=127.0.0.1&port={port}"),
            works,
        ),
        (format!("host=127.0.0.1 {pairs}"), works),
        (
            format!(
                "{plain}?connect_timeout=5&channel_binding=prefer&target_session_attrs=read-write"
            ),
            works,
        ),
        (format!("{plain}?sslmode=allow"), works),
        (format!("{plain}?sslmode=require"), works),
        (format!("{plain}?sslmode=require&sslrootcert={root}"), works),
        (
            format!("host=db hostaddr=127.0.0.1 {pairs} sslmode=verify-ca sslrootcert={root}"),
            works,
        ),
        (
            format!("host=db hostaddr=127.0.0.1 {pairs} sslmode=verify-full sslrootcert={root}"),
            "not valid for name",
        ),
        (
            format!("{plain}?sslmode=require&sslrootcert=stranger.crt"),
            "UnknownIssuer",
        ),
        (
            format!("{plain}?sslmode=require&sslrootcert=absent.crt"),
            "sslrootcert: ",
        ),
        (format!("{plain}?sslmode=verify-ca"), "needs sslrootcert"),
        (
            format!("{plain}?sslmode=require&sslrootcert=system"),
            "needs sslmode=verify-full",
        ),
        (
            format!("{plain}?channel_binding=require"),
            "no channel binding",
        ),
        (
            format!("{plain}?target_session_attrs=standby"),
            "target_session_attrs must be",
        ),
        (
            format!("{plain}?connect_timeout=soon"),
            "connect_timeout must be",
        ),
        (
            format!("{plain}?sslcrl=revoked.pem"),
            "sslcrl is not supported",
        ),
        (
            format!("host=127.0.0.1,127.0.0.1 {pairs} port=1,2,3"),
            "one for each host",
        ),
    ];
    for (address, expected) in cases {
        let said = fail(folder.path(), &["db", "check", "--database", &address]).await;
        assert!(said.contains(expected), "{address}: {said}");
        assert!(!said.contains(&password), "{said}");
    }

    // It accepts connections, and never answers.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = silent.local_addr().unwrap();
    let address = format!("{login}{silent},127.0.0.1:{port}/postgres?connect_timeout=3");
    let said = fail(folder.path(), &["db", "check", "--database", &address]).await;
    assert!(said.contains(works), "{said}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn replicas_work_through_a_pooler_in_session_mode() {
    let postgres = Postgres::start().await;
    let url = postgres.control("pooler").await;
    let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let one = Binary::serve(folders[0].path(), &["--database", &url]).await;
    let other = Binary::serve(folders[1].path(), &["--database", &url]).await;
    one.define(crd("Widget")).await;
    let mut watch = other.watch(WIDGETS).await;
    let owner = one.post(WIDGETS, widget("owner")).await.ok();
    assert_eq!(watch.next().await.unwrap()["type"], "ADDED");
    let mut dependent = widget("dependent");
    dependent["metadata"]["ownerReferences"] = super::owned_by(&owner);
    one.post(WIDGETS, dependent).await.ok();

    // The pooler must give the leader's lock up with its client.
    one.stop("KILL").await;
    other.delete(&format!("{WIDGETS}/owner")).await.ok();
    eventually(async || other.get(WIDGETS).await.ok()["items"] == json!([])).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_statement_that_times_out_takes_its_backend_along() {
    let postgres = Postgres::start().await;
    let folder = tempfile::tempdir().unwrap();
    let _server = Binary::serve(folder.path(), &["--database", &postgres.url]).await;
    let mut observer = postgres.connect().await;
    let mut locker = postgres.connect().await;
    locker.run("BEGIN; LOCK TABLE log").await;
    let waiting =
        "FROM pg_stat_activity WHERE application_name = 'crdlite' AND wait_event_type = 'Lock'";
    let first = format!("SELECT coalesce(min(pid), 0)::bigint {waiting}");
    eventually(async || observer.number(&first).await > 0).await;
    let pid = observer.number(&first).await;
    let alive = format!("SELECT count(*) FROM pg_stat_activity WHERE pid = {pid}");
    eventually(async || observer.number(&alive).await == 0).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_name_too_long_for_an_index_is_the_clients_fault() {
    let postgres = Postgres::start().await;
    let folder = tempfile::tempdir().unwrap();
    let server = Binary::serve(folder.path(), &["--database", &postgres.url]).await;
    for (length, code) in [(2000, 201), (4000, 400), (20_000, 400)] {
        // PostgreSQL would compress a name that repeats itself.
        let mut random = fastrand::Rng::with_seed(1);
        let name: String = (0..length).map(|_| random.alphanumeric()).collect();
        let roles = "/apis/rbac.authorization.k8s.io/v1/clusterroles";
        let answer = server
            .post(roles, json!({"metadata": {"name": name}}))
            .await;
        assert_eq!(answer.code, code, "{length}");
        let message = answer.body["message"].as_str().unwrap_or_default();
        assert_eq!(message.starts_with("metadata.name: Too long"), code == 400);
    }
}
