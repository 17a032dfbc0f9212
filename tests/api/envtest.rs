//! A replay of how controller-runtime's envtest launches `etcd` and `kube-apiserver`.
#![cfg(all(feature = "cli", unix))]

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};
use tokio::process::{Child, Command};

use crate::support::certificates::{authority, issue, with_certificate};
use crate::support::{CRDS, Client, WIDGETS, crd, crdlite, signal, soon, widget};

/// As envtest does it: ask the system for a port, and give it up again.
fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

fn client_for(url: &str, authority: &str) -> String {
    let cluster =
        json!({"server": url, "certificate-authority-data": BASE64_STANDARD.encode(authority)});
    json!({"clusters": [{"cluster": cluster}], "users": [{}]}).to_string()
}

/// envtest polls, and so does its replay.
async fn until_ok(client: &Client, path: &str) {
    soon(async {
        while !client
            .try_send("GET", path, "", "")
            .await
            .is_ok_and(|answer| answer.code == 200)
        {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

async fn lists_flag(program: &Path, flag: &str) -> bool {
    let output = Command::new(program).arg("--help").output().await.unwrap();
    assert!(
        output.status.success() || program.ends_with("etcd"),
        "{output:?}"
    );
    let help = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    help.lines().any(|line| line.trim_start().starts_with(flag))
}

fn launch(program: &Path, flags: &str, dir: &Path, variables: &[(&str, &str)]) -> Child {
    let log = fs::File::create(dir.join(program.file_name().unwrap()).with_extension("log"));
    let mut command = Command::new(program);
    command
        .args(flags.split_whitespace())
        .current_dir(dir)
        .env_clear()
        .envs(variables.iter().copied());
    command
        .stdout(Stdio::null())
        .stderr(log.unwrap())
        .kill_on_drop(true)
        .spawn()
        .unwrap()
}

/// Returns the folder with the programs' logs, and an administrator's client with the running programs.
async fn replay(assets: &Path, variables: &[(&str, &str)]) -> (TempDir, Client, [Child; 2]) {
    replay_with(assets, variables, "").await
}

async fn replay_with(
    assets: &Path,
    variables: &[(&str, &str)],
    more_flags: &str,
) -> (TempDir, Client, [Child; 2]) {
    let (etcd, apiserver, folder) = (
        assets.join("etcd"),
        assets.join("kube-apiserver"),
        tempdir().unwrap(),
    );
    let dir = folder.path();
    let etcd_url = format!("http://127.0.0.1:{}", free_port());
    let mut flags = format!(
        "--advertise-client-urls={etcd_url} --data-dir=data --listen-client-urls={etcd_url}
        --listen-peer-urls=http://127.0.0.1:{}",
        free_port()
    );
    if lists_flag(&etcd, "--unsafe-no-fsync").await {
        flags += " --unsafe-no-fsync=true";
    }
    let etcd = launch(&etcd, &flags, dir, variables);
    until_ok(&Client::new(&client_for(&etcd_url, "")), "/health").await;

    let (servers, users, signer) = (authority(), authority(), authority());
    let (certificate, key) = issue(&servers, "127.0.0.1", "envtest");
    let files = [
        ("apiserver.crt", certificate),
        ("apiserver.key", key),
        ("client-cert-auth-ca.crt", users.pem()),
        ("sa-signer.crt", signer.pem()),
        ("sa-signer.key", signer.key().serialize_pem()),
    ];
    files
        .into_iter()
        .for_each(|(name, pem)| fs::write(dir.join(name), pem).unwrap());
    assert!(!lists_flag(&apiserver, "--insecure-port").await);
    let port = free_port();
    let url = format!("https://127.0.0.1:{port}");
    // The last line stands for flags that a suite adds. It also keeps the real server on loopback.
    let flags = format!(
        "--allow-privileged=true --authorization-mode=RBAC --bind-address=127.0.0.1 --cert-dir=.
        --client-ca-file=client-cert-auth-ca.crt --disable-admission-plugins=ServiceAccount
        --etcd-servers={etcd_url} --secure-port={port} --service-account-issuer={url}/
        --service-account-key-file=sa-signer.crt --service-account-signing-key-file=sa-signer.key
        --service-cluster-ip-range=10.0.0.0/24
        --advertise-address 127.0.0.1 --endpoint-reconciler-type=none --watch-cache=false {more_flags}"
    );
    let anonymous = client_for(&url, &servers.pem());
    let user = |name, group| Client::new(&with_certificate(&anonymous, issue(&users, name, group)));
    let mut running = launch(&apiserver, &flags, dir, variables);
    until_ok(&Client::new(&anonymous), "/healthz").await;
    let admin = user("admin", "system:masters");
    until_ok(&admin, "/api/v1/namespaces/default").await;

    admin.define(crd("Widget")).await;
    until_ok(&admin, "/apis/example.com/v1").await;
    until_ok(&admin, WIDGETS).await;
    let kept = admin.post(WIDGETS, widget("kept")).await.ok();
    let code = if more_flags.contains("AlwaysAllow") {
        200
    } else {
        403
    };
    assert_eq!(user("ann", "guests").get(WIDGETS).await.code, code);

    // A suite may restart the API server alone, with watches open.
    let _watch = admin.watch(&format!("{CRDS}?timeoutSeconds=5")).await;
    signal(&mut running, "TERM").await;
    let running = launch(&apiserver, &flags, dir, variables);
    until_ok(&admin, WIDGETS).await;
    assert_eq!(admin.get(&format!("{WIDGETS}/kept")).await.ok(), kept);
    (folder, admin, [running, etcd])
}

/// An owner's uid that a suite invented.
async fn create_orphan(admin: &Client) {
    let mut orphan = widget("orphan");
    orphan["metadata"]["ownerReferences"] = json!([{"apiVersion": "example.com/v1", "kind": "Widget", "name": "none", "uid": "invented"}]);
    admin.post(WIDGETS, orphan).await.ok();
}

async fn assets() -> TempDir {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    for _repeated in 0..2 {
        let output = crdlite(dir.path(), &["envtest-assets", "."])
            .output()
            .await
            .unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    dir
}

#[tokio::test]
async fn the_launch_sequence_works_with_the_collector_off() {
    let assets = assets().await;
    let (dir, admin, programs) = replay(assets.path(), &[]).await;
    create_orphan(&admin).await;
    // Cleanup starts later than the collector would have, and takes more steps.
    let mut definitions = admin.watch(CRDS).await;
    admin.define(crd("Gadget")).await;
    admin
        .delete(&format!("{CRDS}/gadgets.example.com"))
        .await
        .ok();
    while definitions.next().await.unwrap()["type"] != "DELETED" {}
    admin.get(&format!("{WIDGETS}/orphan")).await.ok();
    for mut program in programs {
        assert!(signal(&mut program, "TERM").await.success());
    }
    let log = fs::read_to_string(dir.path().join("kube-apiserver.log")).unwrap();
    assert!(
        log.contains(r#"ignoring a flag flag="watch-cache""#),
        "{log}"
    );
    assert!(!dir.path().join("crdlite.kubeconfig").exists());
}

#[tokio::test]
async fn a_variable_turns_the_collector_on() {
    let assets = assets().await;
    let (_dir, admin, _programs) =
        replay(assets.path(), &[("CRDLITE_GARBAGE_COLLECTOR", "true")]).await;
    let mut watch = admin
        .watch(&format!("{WIDGETS}?fieldSelector=metadata.name=orphan"))
        .await;
    create_orphan(&admin).await;
    let types: [Value; 2] =
        [watch.next().await, watch.next().await].map(|e| e.unwrap()["type"].take());
    assert_eq!(types, ["ADDED", "DELETED"]);
}

#[tokio::test]
async fn the_flags_that_change_answers_are_honoured() {
    let assets = assets().await;
    let flags = "--authorization-mode=AlwaysAllow --disable-admission-plugins=Priority,LimitRanger
        --runtime-config=batch/v1=false --service-cluster-ip-range=172.20.0.0/28
        --emulated-version=kube=1.35 --feature-gates=RelaxedServiceNameValidation=true,Unheard=false";
    let (_dir, admin, _programs) = replay_with(assets.path(), &[], flags).await;
    let core = "/api/v1/namespaces/default";
    let pod = json!({"metadata": {"name": "a"}, "spec": {"priorityClassName": "absent", "containers": [{"name": "a", "image": "a"}]}});
    admin.post(&format!("{core}/pods"), pod).await.ok();
    for path in ["/apis/batch/v1", "/apis/batch/v1/jobs"] {
        assert_eq!(admin.get(path).await.code, 404, "{path}");
    }
    assert_eq!(admin.get("/version").await.ok()["minor"], "35");
    let service = json!({"metadata": {"name": "1st"}, "spec": {"ports": [{"port": 80}]}});
    let service = admin.post(&format!("{core}/services"), service).await.ok();
    assert_eq!(service["spec"]["clusterIP"], "172.20.0.14");
    let own = admin.get(&format!("{core}/services/kubernetes")).await.ok();
    assert_eq!(own["spec"]["clusterIP"], "172.20.0.1");
}

#[tokio::test]
async fn a_plugin_that_is_off_by_default_can_be_enabled() {
    let assets = assets().await;
    let flags = "--enable-admission-plugins=OwnerReferencesPermissionEnforcement";
    let (_dir, admin, _programs) = replay_with(assets.path(), &[], flags).await;
    let rules =
        json!([{"apiGroups": ["example.com"], "resources": ["widgets"], "verbs": ["create"]}]);
    let writer = crate::access::holder_of(&admin, "writer", rules).await;
    for (blocks, code) in [(true, 403), (false, 201)] {
        let mut child = widget("child");
        child["metadata"]["ownerReferences"] = json!([{"apiVersion": "example.com/v1", "kind": "Widget", "name": "kept", "uid": "a", "blockOwnerDeletion": blocks}]);
        assert_eq!(writer.post(WIDGETS, child).await.code, code);
    }
}

#[tokio::test]
async fn a_namespace_goes_away_whether_or_not_it_is_finalized_by_hand() {
    let assets = assets().await;
    for (cleanup, by_hand) in [("false", true), ("true", false)] {
        let (_dir, admin, _programs) =
            replay(assets.path(), &[("CRDLITE_NAMESPACE_CLEANUP", cleanup)]).await;
        let path = "/api/v1/namespaces/test";
        let named = json!({"metadata": {"name": "test"}});
        admin.post("/api/v1/namespaces", named.clone()).await.ok();
        admin.post(&format!("{path}/configmaps"), named).await.ok();
        let mut watch = admin
            .watch("/api/v1/namespaces?fieldSelector=metadata.name=test")
            .await;
        let mut deleted = admin.delete(path).await.ok();
        if by_hand {
            // Cleanup has had its turn once a CRD that was deleted later is gone.
            let mut definitions = admin.watch(CRDS).await;
            admin
                .delete(&format!("{CRDS}/widgets.example.com"))
                .await
                .ok();
            while definitions.next().await.unwrap()["type"] != "DELETED" {}
            deleted["spec"]["finalizers"] = json!([]);
            admin.put(&format!("{path}/finalize"), deleted).await.ok();
        }
        while watch.next().await.unwrap()["type"] != "DELETED" {}
    }
}

#[tokio::test]
async fn a_deleted_claim_keeps_its_protection_until_its_namespace_goes() {
    let assets = assets().await;
    let (_dir, admin, _programs) = replay(assets.path(), &[]).await;
    let mut namespaces = admin.watch("/api/v1/namespaces").await;
    let mut remove = async |name: &str| {
        admin
            .delete(&format!("/api/v1/namespaces/{name}"))
            .await
            .ok();
        while namespaces.next().await.unwrap()["type"] != "DELETED" {}
    };
    let claim = json!({
        "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    });
    for name in ["stays", "goes"] {
        let claims = format!("/api/v1/namespaces/{name}/persistentvolumeclaims");
        admin
            .post("/api/v1/namespaces", json!({"metadata": {"name": name}}))
            .await
            .ok();
        admin.post(&claims, claim.clone()).await.ok();
        admin.delete(&format!("{claims}/data")).await.ok();
    }
    remove("goes").await;
    admin
        .get("/api/v1/namespaces/stays/persistentvolumeclaims/data")
        .await
        .ok();
}

#[tokio::test]
async fn programs_that_are_not_ours_are_not_replaced() {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join("etcd"), "the real one").unwrap();
    let output = crdlite(dir.path(), &["envtest-assets", "."])
        .output()
        .await
        .unwrap();
    assert!(
        String::from_utf8(output.stderr)
            .unwrap()
            .contains("etcd is not crdlite's")
    );
    assert_eq!(dir.path().read_dir().unwrap().count(), 1);
}

#[tokio::test]
#[ignore = "needs the real etcd and kube-apiserver in the folder KUBEBUILDER_ASSETS"]
async fn the_replay_also_works_on_the_real_programs() {
    let assets = std::env::var_os("KUBEBUILDER_ASSETS").expect("KUBEBUILDER_ASSETS is not set");
    let (_dir, _admin, programs) = replay(Path::new(&assets), &[]).await;
    for mut program in programs {
        signal(&mut program, "TERM").await;
    }
}

#[tokio::test]
async fn the_controls_are_served_and_the_clock_can_be_advanced() {
    let assets = assets().await;
    let (_dir, admin, _programs) = replay(assets.path(), &[]).await;
    let fault = json!({"code": 429, "resource": "widgets"});
    admin.post("/crdlite/v1/testing/faults", fault).await.ok();
    assert_eq!(admin.get(WIDGETS).await.code, 429);
    let advance = json!({"seconds": 60});
    admin
        .post("/crdlite/v1/testing/advance", advance)
        .await
        .ok();
}
