//! Changing files and keys without a restart, and stopping without a failed request.

use std::time::Duration;

use serde_json::{Value, json};
use tempfile::tempdir;

use super::{CORE, REFUSED, RELOADED, bearer, metric, read, replace, who, write};
use crate::support::certificates::{authority, issue, with_certificate};
use crate::support::{Api, Binary, Client, eventually, succeed};

#[tokio::test]
async fn files_are_reloaded_and_a_bad_one_changes_nothing() {
    let dir = tempdir().unwrap();
    let dir = dir.path();
    let (old, new) = (authority(), authority());
    let pair = |by: &rcgen::CertifiedIssuer<'_, rcgen::KeyPair>| {
        let (certificate, key) = issue(by, "127.0.0.1", "servers");
        format!("{certificate}{}{key}", by.pem())
    };
    write(dir, "served.pem", pair(&old));
    write(dir, "clients.pem", old.pem());
    write(dir, "tokens", "first,ann,1");
    let flags = [
        "--tls-cert-file=served.pem",
        "--tls-key-file=served.pem",
        "--client-ca-file=clients.pem",
        "--token-file=tokens",
    ];
    let admin = Binary::serve(dir, &flags).await;
    let old_kubeconfig = read(dir, "crdlite.kubeconfig");
    let certified_by =
        |by| Client::new(&with_certificate(&old_kubeconfig, issue(by, "bob", "dev")));
    let bob = certified_by(&old);
    assert_eq!(who(&bob).await["username"], "bob");

    for name in ["served.pem", "clients.pem", "tokens"] {
        replace(dir, name, "damaged", REFUSED).await;
    }
    assert_eq!(
        metric(&admin, "crdlite_file_in_force{flag=\"token-file\"}").await,
        Some(0.0)
    );
    assert_eq!(who(&bearer(&admin, "first")).await["username"], "ann");
    assert_eq!(who(&certified_by(&old)).await["username"], "bob");

    replace(dir, "tokens", "second,ann,1", RELOADED).await;
    assert_eq!(who(&bearer(&admin, "first")).await, Value::Null);
    assert_eq!(who(&bearer(&admin, "second")).await["username"], "ann");
    replace(dir, "clients.pem", new.pem(), RELOADED).await;
    assert_eq!(
        bob.get("/api").await.code,
        401,
        "on the connection that was open"
    );
    assert_eq!(who(&certified_by(&new)).await["username"], "bob");
    replace(dir, "served.pem", pair(&new), RELOADED).await;
    assert_eq!(who(&Client::new(&old_kubeconfig)).await, Value::Null);
    let admin_now = Client::new(&read(dir, "crdlite.kubeconfig"));
    assert_eq!(who(&admin_now).await["username"], "admin");

    let reloads = || read(dir, "crdlite.log").matches(RELOADED).count();
    admin.send_signal("HUP").await;
    eventually(async || reloads() == 6).await;
    assert!(admin.stop("TERM").await.success());
}

#[tokio::test]
async fn the_authority_changes_when_its_overlap_ends() {
    let dir = tempdir().unwrap();
    let dir = dir.path();
    let admin = Binary::serve(dir, &[]).await;
    // Without a file to reload, the signal is harmless too.
    admin.send_signal("HUP").await;
    let is_trusted = async |kubeconfig: &str| !who(&Client::new(kubeconfig)).await.is_null();
    let old = read(dir, "crdlite.kubeconfig");
    let bundle = succeed(dir, &["rotate-authority"]).await;
    assert_eq!(bundle.matches("BEGIN CERTIFICATE").count(), 2);
    let both = read(dir, "crdlite.kubeconfig");
    assert!(is_trusted(&old).await && is_trusted(&both).await);

    assert_eq!(
        succeed(dir, &["rotate-authority", "--overlap=1"]).await,
        bundle
    );
    eventually(async || !is_trusted(&old).await).await;
    assert!(is_trusted(&both).await);
    succeed(dir, &["rotate-authority", "--overlap=0"]).await;
    assert!(!is_trusted(&both).await && is_trusted(&read(dir, "crdlite.kubeconfig")).await);
}

#[tokio::test]
async fn tokens_of_the_old_key_work_until_its_overlap_ends() {
    let mut api = Api::start().await;
    let accounts = format!("{CORE}/serviceaccounts");
    api.post(&accounts, json!({"metadata": {"name": "robot"}}))
        .await
        .ok();
    let issue = async |api: &Api| {
        let issued = api
            .post(&format!("{accounts}/robot/token"), json!({"spec": {}}))
            .await
            .ok();
        issued["status"]["token"].as_str().unwrap().to_owned()
    };
    let old = issue(&api).await;
    api.post(
        "/crdlite/v1/rotate-service-account-key?overlap=60",
        json!({}),
    )
    .await
    .ok();
    api.server.advance(Duration::from_secs(59)).await.unwrap();
    api.restart().await;
    let new = issue(&api).await;
    assert_eq!(bearer(&api, &old).get("/api").await.code, 200);
    api.server.advance(Duration::from_secs(1)).await.unwrap();
    assert_eq!(bearer(&api, &old).get("/api").await.code, 401);
    assert_eq!(bearer(&api, &new).get("/api").await.code, 200);
}

#[tokio::test]
async fn a_stopping_server_is_unready_but_serves_until_its_delay_or_a_second_signal() {
    let dir = tempdir().unwrap();
    let admin = Binary::serve(dir.path(), &["--shutdown-delay-duration=10m"]).await;
    admin.send_signal("TERM").await;
    eventually(async || admin.get("/readyz").await.code == 500).await;
    admin.get("/livez").await.ok();
    let created = admin
        .post(
            &format!("{CORE}/configmaps"),
            json!({"metadata": {"name": "a"}}),
        )
        .await;
    assert_eq!(
        (created.code, &created.headers["connection"]),
        (201, &"close".parse().unwrap())
    );
    assert!(admin.stop("TERM").await.success());
}
