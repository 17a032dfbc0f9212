//! Two replicas under load, through a rotation of every key and certificate and a restart of each.

use std::cell::{Cell, RefCell};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tempfile::tempdir;

use super::issuer::{Issuer, configuration};
use super::quotas::quota;
use super::{
    CORE, RELOADED, bearer, encryption, holds, metric, random_value, read, replace, secret, write,
};
use crate::support::certificates::{authority, issue, with_certificate};
use crate::support::{Binary, Client, Postgres, eventually, succeed};

const QUOTA: usize = 25;

/// What the clients know. It stands in for a load balancer and for whoever hands credentials out.
#[derive(Default)]
struct Directory {
    ready: RefCell<Vec<String>>,
    authorities: RefCell<String>,
    listed_token: RefCell<String>,
    account_token: RefCell<String>,
    certificate: RefCell<(String, String)>,
    rounds: [Cell<usize>; 4],
    is_over: Cell<bool>,
}

impl Directory {
    /// A client of its own for each round, so that each makes a handshake.
    fn client(&self, worker: usize, issuer: &Issuer) -> Client {
        let ready = self.ready.borrow();
        let cluster = json!({
            "server": ready[self.rounds[worker].get() % ready.len()],
            "certificate-authority-data": BASE64_STANDARD.encode(&*self.authorities.borrow()),
        });
        let kubeconfig = json!({"clusters": [{"cluster": cluster}], "users": [{}]}).to_string();
        let token = match worker {
            0 => issuer.token(json!({"groups": ["team"]})),
            1 => self.listed_token.borrow().clone(),
            2 => self.account_token.borrow().clone(),
            _ => {
                return Client::new(&with_certificate(
                    &kubeconfig,
                    self.certificate.borrow().clone(),
                ));
            }
        };
        bearer(&Client::new(&kubeconfig), &token)
    }

    /// Returns when every client has been to each replica with what the directory has now.
    async fn until_used(&self) {
        let before = self.rounds.clone();
        eventually(async || {
            self.rounds
                .iter()
                .zip(&before)
                .all(|(now, then)| now.get() > then.get() + 2)
        })
        .await;
    }
}

async fn replace_everywhere(dirs: [&Path; 2], name: &str, text: impl ToString) {
    for dir in dirs {
        replace(dir, name, text.to_string(), RELOADED).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn no_request_fails_and_no_secret_is_in_a_dump_or_a_backup() {
    let postgres = Postgres::start().await;
    let issuer = Issuer::start().await;
    let folders = [(); 2].map(|()| tempdir().unwrap());
    let dirs = [folders[0].path(), folders[1].path()];
    let (old_authority, new_authority) = (authority(), authority());
    let served = |by| <[String; 2]>::from(issue(by, "127.0.0.1", "servers")).concat();
    for dir in dirs {
        write(dir, "sign-in.json", configuration(&[issuer.entry()]));
        write(dir, "keys.json", encryption(&["old"]));
        write(dir, "tokens", "old,ann,1,team");
        write(dir, "clients.pem", old_authority.pem());
    }
    write(dirs[1], "served.pem", served(&old_authority));
    // The first serves the generated authority's certificate, and the second one from a file.
    let start = async |replica: usize| {
        let mut flags = vec![
            "--database",
            &postgres.url,
            "--authentication-config=sign-in.json",
            "--encryption-provider-config=keys.json",
            "--token-file=tokens",
            "--client-ca-file=clients.pem",
            "--shutdown-delay-duration=10m",
        ];
        if replica == 1 {
            flags.extend(["--tls-cert-file=served.pem", "--tls-key-file=served.pem"]);
        }
        Binary::serve(dirs[replica], &flags).await
    };
    let replicas = [start(0).await, start(1).await];
    let admin = || Client::new(&read(dirs[0], "crdlite.kubeconfig"));

    let subjects = json!([{"kind": "Group", "name": "team"}, {"kind": "ServiceAccount", "name": "robot", "namespace": "default"}]);
    let binding = json!({"metadata": {"name": "team"}, "subjects": subjects, "roleRef": {"kind": "ClusterRole", "name": "edit"}});
    admin()
        .post(
            "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
            binding,
        )
        .await
        .ok();
    admin()
        .post(
            &format!("{CORE}/serviceaccounts"),
            json!({"metadata": {"name": "robot"}}),
        )
        .await
        .ok();
    admin()
        .post(
            &format!("{CORE}/resourcequotas"),
            quota("maps", json!({"count/configmaps": QUOTA})),
        )
        .await
        .ok();
    let account_token = async || {
        let issued = admin()
            .post(
                &format!("{CORE}/serviceaccounts/robot/token"),
                json!({"spec": {}}),
            )
            .await
            .ok();
        issued["status"]["token"].as_str().unwrap().to_owned()
    };
    let kubeconfig: Value = serde_saphyr::from_str(&read(dirs[0], "crdlite.kubeconfig")).unwrap();
    let generated = kubeconfig["clusters"][0]["cluster"]["certificate-authority-data"]
        .as_str()
        .unwrap();
    let generated = String::from_utf8(BASE64_STANDARD.decode(generated).unwrap()).unwrap();
    let both_authorities = old_authority.pem() + &new_authority.pem();
    let directory = Directory {
        ready: RefCell::new(replicas.iter().map(|replica| replica.url.clone()).collect()),
        authorities: RefCell::new(format!("{generated}{both_authorities}")),
        listed_token: RefCell::new("old".to_owned()),
        account_token: RefCell::new(account_token().await),
        certificate: RefCell::new(issue(&old_authority, "bob", "team")),
        ..Directory::default()
    };

    let value = random_value();
    let maps_made = Cell::new(0);
    let work = async |worker: usize| {
        while !directory.is_over.get() {
            let client = directory.client(worker, &issuer);
            let round = &directory.rounds[worker];
            let name = format!("w{worker}-{}", round.get());
            let path = format!("{CORE}/secrets/{name}");
            client
                .post(&format!("{CORE}/secrets"), secret(&name, &value))
                .await
                .ok();
            assert_eq!(client.get(&path).await.ok()["data"]["password"], value);
            if round.get() % 2 == 1 {
                client.delete(&path).await.ok();
            }
            let map = client
                .post(
                    &format!("{CORE}/configmaps"),
                    json!({"metadata": {"name": name}}),
                )
                .await;
            assert!(
                map.code == 201 || map.body.to_string().contains("exceeded quota"),
                "{map:?}"
            );
            maps_made.set(maps_made.get() + usize::from(map.code == 201));
            round.set(round.get() + 1);
        }
    };
    let operate = async {
        directory.until_used().await;
        issuer.add_key();
        succeed(dirs[0], &["rotate-token"]).await;
        succeed(dirs[0], &["rotate-service-account-key"]).await;
        let generated = succeed(dirs[0], &["rotate-authority"]).await;
        directory
            .authorities
            .replace(format!("{generated}{both_authorities}"));
        replace_everywhere(dirs, "keys.json", encryption(&["old", "new"])).await;
        replace_everywhere(dirs, "tokens", "old,ann,1,team\nnew,ann,1,team").await;
        replace_everywhere(dirs, "clients.pem", &both_authorities).await;
        directory.listed_token.replace("new".to_owned());
        directory
            .certificate
            .replace(issue(&new_authority, "bob", "team"));
        directory.until_used().await;

        succeed(dirs[0], &["rotate-authority", "--overlap=0"]).await;
        replace(dirs[1], "served.pem", served(&new_authority), RELOADED).await;
        replace_everywhere(dirs, "keys.json", encryption(&["new", "old"])).await;
        replace_everywhere(dirs, "tokens", "new,ann,1,team").await;
        replace_everywhere(dirs, "clients.pem", new_authority.pem()).await;
        directory.account_token.replace(account_token().await);
        // The leader puts right what the other wrote before its reload, so a restart finds nothing under the old key.
        let mut sql = postgres.connect().await;
        let keys_in_use = "SELECT count(DISTINCT key_id) FROM log WHERE key_id > 0";
        eventually(async || sql.number(keys_in_use).await == 1).await;
        eventually(async || metric(&admin(), "crdlite_encryption_pending").await == Some(0.0))
            .await;
        replace_everywhere(dirs, "keys.json", encryption(&["new"])).await;

        let mut restarted = Vec::new();
        for (index, old) in replicas.into_iter().enumerate() {
            let mut probe = directory.client(1, &issuer);
            probe.url.clone_from(&old.url);
            old.send_signal("TERM").await;
            eventually(async || probe.get("/readyz").await.code == 500).await;
            directory.until_used().await;
            directory.ready.borrow_mut().retain(|url| *url != old.url);
            directory.until_used().await;
            assert!(old.stop("TERM").await.success());
            restarted.push(start(index).await);
            directory
                .ready
                .borrow_mut()
                .push(restarted[index].url.clone());
            directory.until_used().await;
        }
        directory.is_over.set(true);
        restarted
    };
    let (_, _replicas) = tokio::join!(join_all((0..4).map(work)), operate);
    assert_eq!(maps_made.get(), QUOTA);

    succeed(
        dirs[0],
        &["backup", "backup.db", "--database", &postgres.url],
    )
    .await;
    let backup = std::fs::read(dirs[0].join("backup.db")).unwrap();
    let dump = postgres.control("dump").await;
    let in_hex = |text: &str| {
        text.bytes()
            .map(|byte| format!("{byte:02x}"))
            .collect::<String>()
    };
    assert!(dump.contains("w0-0") && holds(&backup, "w0-0"));
    for text in [&value, "PRIVATE KEY"] {
        assert!(
            !holds(&backup, text) && !dump.contains(text) && !dump.contains(&in_hex(text)),
            "{text}"
        );
    }
}
