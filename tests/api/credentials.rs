//! TLS, tokens and client certificates.

use std::fs;

use crdlite::testing::TestServer;
use serde_json::{Value, json};

use crate::support::certificates::{authority, issue, with_certificate};
use crate::support::{Api, CRDS, Client};

#[tokio::test]
async fn without_credentials_only_health_and_version_answer() {
    let api = Api::start().await;
    let stranger = api.with_header("authorization", "");
    for path in ["/healthz", "/livez", "/readyz"] {
        assert_eq!(stranger.get(path).await.ok(), "ok", "{path}");
    }
    assert_eq!(stranger.get("/version").await.ok()["major"], "1");
    let report = "[+]ping ok\n[+]database ok\n[+]shutdown excluded: ok\nreadyz check passed\n";
    assert_eq!(
        stranger.get("/readyz?verbose&exclude=shutdown").await.ok(),
        report
    );
    for path in [
        "/",
        "/api",
        "/metrics",
        "/openapi/v3",
        "/readyz/ping",
        "/nowhere",
        CRDS,
    ] {
        let answer = stranger.get(path).await;
        assert_eq!(
            (answer.code, &answer.body["reason"]),
            (401, &json!("Unauthorized")),
            "{path}"
        );
    }
}

#[tokio::test]
async fn a_token_file_and_a_client_authority_name_their_users() {
    let (dir, trusted) = (tempfile::tempdir().unwrap(), authority());
    let (tokens, authorities) = (dir.path().join("tokens.csv"), dir.path().join("ca.pem"));
    fs::write(&tokens, "one,ann,1,\"dev,system:masters\"\r\ntwo,bob,2\r\n").unwrap();
    fs::write(&authorities, trusted.pem()).unwrap();
    let settings =
        TestServer::builder().configure(|s| s.token_file(tokens).client_ca_file(authorities));
    let api = Api::with(settings).await;
    let certified = |pair| Client::new(&with_certificate(&api.server.kubeconfig(), pair));

    let callers = [
        (api.with_header("authorization", "Bearer one"), "ann", 200),
        (api.with_header("authorization", "Bearer two"), "bob", 403),
        (
            certified(issue(&trusted, "cat", "system:masters")),
            "cat",
            200,
        ),
        (certified(issue(&trusted, "dan", "dev")), "dan", 403),
    ];
    for (client, name, code) in callers {
        let answer = client.post("/crdlite/v1/rotate-token", Value::Null).await;
        assert_eq!(answer.code, code, "{name}");
        assert_eq!(api.server.requests().pop().unwrap().user, name);
    }
    let forged = certified(issue(&authority(), "cat", "system:masters"));
    assert!(forged.try_send("GET", CRDS, "", "").await.is_err());
}

#[tokio::test]
async fn the_generated_certificate_covers_added_names_only() {
    let api = Api::with(TestServer::builder().configure(|s| s.tls_san("api.example.com"))).await;
    let connector = tokio_rustls::TlsConnector::from(std::sync::Arc::new(api.tls.clone()));
    for (name, want) in [
        ("api.example.com", true),
        ("localhost", true),
        ("example.com", false),
    ] {
        let tcp = tokio::net::TcpStream::connect(api.url.trim_start_matches("https://")).await;
        let tls = connector
            .connect(name.try_into().unwrap(), tcp.unwrap())
            .await;
        assert_eq!(tls.is_ok(), want, "{name}");
    }
}

#[cfg(feature = "cli")]
mod commands {
    use base64::prelude::{BASE64_STANDARD, Engine};

    use super::*;
    use crate::admission::{answering, register, rules};
    use crate::support::{Binary, crdlite, fail, succeed};

    #[tokio::test]
    async fn commands_impersonate_whom_the_kubeconfig_names() {
        let (dir, api) = (tempfile::tempdir().unwrap(), Api::start().await);
        let maps = "/api/v1/namespaces/default/configmaps";
        let held = json!({"metadata": {"name": "a", "finalizers": ["example.com/hold"]}});
        api.post(maps, held).await.ok();
        api.delete(&format!("{maps}/a")).await.ok();
        let any = json!([
            {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]},
            {"nonResourceURLs": ["*"], "verbs": ["*"]},
        ]);
        crate::access::holder_of(&api, "ann", any).await;
        let hook = answering(json!({"allowed": true})).await;
        register(
            &api,
            "validating",
            &hook,
            rules("UPDATE", "v1", "configmaps"),
        )
        .await;
        let act_as = |fields: Value| {
            let mut config: Value = serde_saphyr::from_str(&api.server.kubeconfig()).unwrap();
            json_patch::merge(&mut config["users"][0]["user"], &fields);
            fs::write(dir.path().join("crdlite.kubeconfig"), config.to_string()).unwrap();
        };
        let release = [
            "release",
            "cm/a",
            "--finalizer=example.com/hold",
            "--reason=stuck",
        ];
        for (fields, want) in [
            (json!({"as": "nobody"}), "User \"nobody\" cannot"),
            (json!({"as": 1}), "as is malformed"),
            (json!({"as": "a\nb"}), "as is malformed"),
            (json!({"as-groups": ["dev"]}), "needs an Impersonate-User"),
        ] {
            act_as(fields);
            let error = fail(dir.path(), &release).await;
            assert!(error.contains(want), "{error}");
        }
        let extra = json!({"example.com/scope": ["a", "b"]});
        act_as(json!({"as": "ann", "as-uid": "7", "as-groups": ["dev"], "as-user-extra": extra}));
        succeed(dir.path(), &release).await;
        let groups = ["dev", "system:authenticated"];
        assert_eq!(
            hook.seen()[0]["request"]["userInfo"],
            json!({"username": "ann", "uid": "7", "groups": groups, "extra": extra})
        );
    }

    #[tokio::test]
    async fn commands_trust_a_self_signed_certificate_that_the_kubeconfig_holds() {
        let dir = tempfile::tempdir().unwrap();
        // Like that of `openssl req -x509`, it calls itself an authority.
        let mut params = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        let key = rcgen::KeyPair::generate().unwrap();
        let both = params.self_signed(&key).unwrap().pem() + &key.serialize_pem();
        fs::write(dir.path().join("both.pem"), both).unwrap();
        let flags = ["--tls-cert-file=both.pem", "--tls-key-file=both.pem"];
        let _server = Binary::serve(dir.path(), &flags).await;
        succeed(dir.path(), &["why"]).await;

        let path = dir.path().join("crdlite.kubeconfig");
        let mut config: Value =
            serde_saphyr::from_str(&fs::read_to_string(&path).unwrap()).unwrap();
        config["clusters"][0]["cluster"]["certificate-authority-data"] =
            BASE64_STANDARD.encode(authority().pem()).into();
        fs::write(path, config.to_string()).unwrap();
        assert!(fail(dir.path(), &["why"]).await.contains("certificate"));
    }

    #[tokio::test]
    async fn a_rotated_token_replaces_the_old_one_for_good() {
        let dir = tempfile::tempdir().unwrap();
        let current =
            || Client::new(&fs::read_to_string(dir.path().join("crdlite.kubeconfig")).unwrap());
        let server = Binary::serve(dir.path(), &[]).await;
        let output = crdlite(dir.path(), &["rotate-token"])
            .output()
            .await
            .unwrap();
        assert_eq!(
            output.stdout, b"The new token is in crdlite.kubeconfig\n",
            "{output:?}"
        );
        assert_eq!(server.get(CRDS).await.code, 401);
        let mut rotated = current();
        rotated.get(CRDS).await.ok();
        server.stop("TERM").await;

        for (flags, code) in [(&[][..], 200), (&["--rotate-token"], 401)] {
            let server = Binary::serve(dir.path(), flags).await;
            rotated.url = server.url.clone();
            assert_eq!(rotated.get(CRDS).await.code, code, "{flags:?}");
            server.get(CRDS).await.ok();
            server.stop("TERM").await;
        }
    }

    #[tokio::test]
    async fn a_given_certificate_is_served_and_commands_use_client_certificates() {
        let (dir, authority) = (tempfile::tempdir().unwrap(), authority());
        let (certificate, key) = issue(&authority, "api.example.com", "servers");
        fs::write(
            dir.path().join("both.pem"),
            certificate + &authority.pem() + &key,
        )
        .unwrap();
        fs::write(dir.path().join("ca.pem"), authority.pem()).unwrap();
        let flags = [
            "--tls-cert-file=both.pem",
            "--tls-key-file=both.pem",
            "--client-ca-file=ca.pem",
        ];
        let _server = Binary::serve(dir.path(), &flags).await;

        let written = fs::read_to_string(dir.path().join("crdlite.kubeconfig")).unwrap();
        let config: Value = serde_saphyr::from_str(&written).unwrap();
        let cluster = &config["clusters"][0]["cluster"];
        assert_eq!(cluster["tls-server-name"], "api.example.com");
        let trusted =
            BASE64_STANDARD.decode(cluster["certificate-authority-data"].as_str().unwrap());
        assert!(
            !String::from_utf8(trusted.unwrap())
                .unwrap()
                .contains("PRIVATE")
        );

        let theirs = with_certificate(&written, issue(&authority, "dan", "dev"));
        fs::write(dir.path().join("dan"), theirs).unwrap();
        let mut command = crdlite(dir.path(), &["rotate-token"]);
        let output = command
            .env("KUBECONFIG", "absent:dan")
            .output()
            .await
            .unwrap();
        let message =
            "crdlite: forbidden: User \"dan\" cannot post path \"/crdlite/v1/rotate-token\"\n";
        assert_eq!(String::from_utf8(output.stderr).unwrap(), message);
    }
}
