//! `crdlite serve` as a process: its files, its refusals, its signals and `kill -9`.
#![cfg(all(feature = "cli", unix))]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::support::{Binary, CRDS, Client, WIDGETS, crd, crdlite, soon, widget};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/widgets");

fn contents(dir: &Path) -> BTreeMap<String, Vec<u8>> {
    let entry = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().unwrap();
        (name, fs::read(entry.path()).unwrap_or_default())
    };
    dir.read_dir().unwrap().flatten().map(entry).collect()
}

/// The one line with which a start is refused. The folder must stay as it was.
async fn refusal(dir: &Path, flags: &[&str]) -> String {
    let before = contents(dir);
    let mut command = crdlite(dir, &["serve"]);
    let output = command
        .args(flags)
        .env("CRDLITE_LISTEN", "127.0.0.1:0")
        .output();
    let output = soon(output).await.unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{message}");
    assert_eq!(message.lines().count(), 1, "{message}");
    assert!(
        contents(dir) == before,
        "{flags:?} changed the folder: {:?}",
        contents(dir).keys()
    );
    message
}

fn version(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap()
}

#[tokio::test]
async fn its_files_are_private_and_its_credentials_outlast_a_restart() {
    let dir = tempdir().unwrap();
    let first = Binary::serve(dir.path(), &[]).await;
    let try_it = "Try: kubectl --kubeconfig crdlite.kubeconfig get namespaces";
    assert_eq!(
        first.greeting,
        format!("crdlite is listening on {}\n{try_it}\n", first.url)
    );
    for name in ["crdlite.db", "crdlite.db-wal", "crdlite.kubeconfig"] {
        let mode = dir
            .path()
            .join(name)
            .metadata()
            .unwrap()
            .permissions()
            .mode();
        assert_eq!(mode & 0o777, 0o600, "{name}");
    }
    let mut old_client = Client::clone(&first);
    assert!(first.stop("TERM").await.success());

    let second = Binary::serve(dir.path(), &[]).await;
    old_client.url = second.url.clone();
    old_client.get("/api/v1/namespaces/default").await.ok();
}

#[tokio::test]
async fn a_variable_sets_each_flag_and_the_flag_wins() {
    let dir = tempdir().unwrap();
    let help = crdlite(dir.path(), &["serve", "--help"]).output().await;
    let help = String::from_utf8(help.unwrap().stdout).unwrap();
    let flags: Vec<_> = help
        .lines()
        .filter_map(|line| line.trim().strip_prefix("--"))
        .collect();
    assert!(flags.len() > 20, "{help}");
    for flag in flags {
        let name = flag.split([' ', '[']).next().unwrap();
        let variable = format!("[env: CRDLITE_{}", name.to_uppercase().replace('-', "_"));
        assert!(help.contains(&variable), "--{name}");
    }
    assert!(help.contains("[default: 127.0.0.1:7443]"));

    let mut command = crdlite(dir.path(), &[]);
    command.envs([
        ("CRDLITE_DATABASE", "unused.db"),
        ("CRDLITE_APPLY", EXAMPLE),
        ("CRDLITE_PLAIN_HTTP", "true"),
    ]);
    let server = Binary::launch(command, dir.path(), &["--database=chosen.db"]).await;
    assert!(server.url.starts_with("http://"));
    server.get(&format!("{WIDGETS}/gear")).await.ok();
    assert!(dir.path().join("chosen.db").exists() && !dir.path().join("unused.db").exists());
}

#[tokio::test]
async fn apply_reads_files_as_editors_save_them() {
    let dir = tempdir().unwrap();
    let text = |name: &str| {
        let lines = [
            "\u{feff}# Shops",
            "---",
            "---",
            "kind: List",
            "items:",
            "- &first {apiVersion: v1, kind: Namespace, metadata: {name: NAME-1}}",
            "- {<<: *first, metadata: {name: NAME-2}} # a copy",
            "---",
            "{apiVersion: v1, kind: Namespace, metadata: {name: NAME-3}}",
        ];
        lines.join("\r\n").replace("NAME", name)
    };
    let wide: Vec<u8> = text("wide")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    fs::write(dir.path().join("wide.yaml"), wide).unwrap();
    fs::write(dir.path().join("narrow.yml"), text("narrow")).unwrap();
    let server = Binary::serve(dir.path(), &["--apply=."]).await;
    for name in ["wide", "narrow"] {
        for number in 1..=3 {
            server
                .get(&format!("/api/v1/namespaces/{name}-{number}"))
                .await
                .ok();
        }
    }
}

#[tokio::test]
async fn the_controls_for_tests_exist_only_on_request() {
    for (flag, code) in [("--testing=false", 404), ("--testing", 204)] {
        let dir = tempdir().unwrap();
        let server = Binary::serve(dir.path(), &[flag, "--database=:memory:"]).await;
        let settle = "/crdlite/v1/testing/settle";
        assert_eq!(server.post(settle, json!({})).await.code, code, "{flag}");
        let stranger = server.with_header("authorization", "");
        assert_eq!(stranger.post(settle, json!({})).await.code, 401, "{flag}");
    }
}

#[tokio::test]
async fn a_server_for_tests_has_no_trash_however_it_takes_its_controls() {
    for (flag, kept) in [
        ("--testing=false", 1),
        ("--testing", 0),
        ("--controls-on-stdio", 0),
    ] {
        let dir = tempdir().unwrap();
        let mut command = crdlite(dir.path(), &[]);
        command.stdin(std::process::Stdio::piped());
        let server = Binary::launch(command, dir.path(), &[flag, "--database=:memory:"]).await;
        let maps = "/api/v1/namespaces/default/configmaps";
        let map = json!({"metadata": {"name": "a"}});
        server.post(maps, map).await.ok();
        server.delete(&format!("{maps}/a")).await.ok();
        let trash = server.get("/crdlite/v1/trash").await.ok();
        assert_eq!(trash["items"].as_array().unwrap().len(), kept, "{flag}");
    }
}

#[tokio::test]
async fn a_signal_ends_watches_and_the_process() {
    for signal in ["TERM", "INT"] {
        let dir = tempdir().unwrap();
        let server = Binary::serve(dir.path(), &["--database", ":memory:"]).await;
        let mut watch = server.watch(CRDS).await;
        assert!(server.stop(signal).await.success(), "{signal}");
        assert_eq!(watch.next().await, None, "{signal}");
        assert!(!dir.path().join("crdlite.db").exists());
    }
}

#[tokio::test]
async fn a_refused_start_says_why_and_changes_nothing() {
    let dir = tempdir().unwrap();
    let dir = dir.path();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    fs::write(
        dir.join("notes.txt"),
        "not a database, and longer than a header is".repeat(9),
    )
    .unwrap();
    fs::write(dir.join("config"), "clusters: [{name: production}]\n").unwrap();
    fs::write(dir.join("broken.yaml"), "---\n---\nkind: Widget\n").unwrap();
    fs::create_dir(dir.join("empty")).unwrap();
    crate::support::run_sql(&dir.join("other.db"), "CREATE TABLE recipes (name TEXT)");
    let cases: &[(&[&str], &str)] = &[
        (&["--listen", &taken], "in use"),
        (&["--listen", "7443"], "expected HOST:PORT"),
        (
            &["--database", "notes.txt"],
            "notes.txt is not a crdlite database",
        ),
        (
            &["--database", "other.db"],
            "other.db is not a crdlite database",
        ),
        (&["--database", "absent/crdlite.db"], "absent/crdlite.db"),
        (
            &["--write-kubeconfig", "config"],
            "config: holds what crdlite did not write",
        ),
        (
            &["--write-kubeconfig", "empty"],
            "empty: is not a regular file",
        ),
        (
            &["--write-kubeconfig", "absent/config"],
            "folder for the kubeconfig does not exist",
        ),
        (
            &["--plain-http", "--listen", "0.0.0.0:0"],
            "for loopback only",
        ),
        (
            &["--plain-http", "--tls-san", "example.com"],
            "plain HTTP takes no certificates",
        ),
        (
            &["--tls-san", "https://example.com"],
            "neither a host name nor an IP address",
        ),
        (
            &["--client-ca-file", "config"],
            "config: holds no valid PEM certificate",
        ),
        (
            &["--token-file", "config"],
            "config: line 1: expected token,user,uid",
        ),
        (
            &["--apply", "broken.yaml"],
            "broken.yaml:3: the object has no apiVersion",
        ),
        (&["--apply", "empty"], "empty: holds no .yaml"),
        (&["--apply", "absent.yaml"], "absent.yaml: No such file"),
    ];
    for (flags, want) in cases {
        let message = refusal(dir, flags).await;
        assert!(message.contains(want), "{flags:?} gave {message}");
    }
}

#[tokio::test]
async fn a_database_in_use_or_from_a_newer_version_is_refused() {
    let dir = tempdir().unwrap();
    let first = Binary::serve(dir.path(), &[]).await;
    let message = refusal(dir.path(), &[]).await;
    assert!(
        message.contains("crdlite.db") && message.contains("in use"),
        "{message}"
    );
    first.get("/readyz").await.ok();
    first.stop("TERM").await;

    let from_the_future =
        "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
        VALUES (9999, 'later', true, x'00', 0)";
    crate::support::run_sql(&dir.path().join("crdlite.db"), from_the_future);
    let message = refusal(dir.path(), &[]).await;
    assert!(message.contains("newer"), "{message}");
}

#[tokio::test]
async fn its_own_kubeconfig_is_replaced_unless_something_was_added() {
    let dir = tempdir().unwrap();
    let path = dir.path().join("crdlite.kubeconfig");
    fs::write(&path, "").unwrap();
    Binary::serve(dir.path(), &[]).await.stop("TERM").await;
    // Written anew, as `kubectl config` does it.
    let mut config: Value = serde_saphyr::from_slice(&fs::read(&path).unwrap()).unwrap();
    fs::write(&path, config.to_string()).unwrap();
    Binary::serve(dir.path(), &[]).await.stop("TERM").await;

    config["users"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "me"}));
    fs::write(&path, config.to_string()).unwrap();
    assert!(refusal(dir.path(), &[]).await.contains("did not write"));
}

#[tokio::test]
async fn plain_http_needs_no_token_and_keeps_web_pages_out() {
    let dir = tempdir().unwrap();
    let server = Binary::serve(dir.path(), &["--plain-http"]).await;
    assert!(server.url.starts_with("http://127.0.0.1:"));
    server.define(crd("Widget")).await;
    for (name, value) in [("host", "example.com"), ("origin", "https://example.com")] {
        let answer = server.with_header(name, value).get(CRDS).await;
        assert_eq!(
            (answer.code, &answer.body["reason"]),
            (403, &json!("Forbidden")),
            "{name}"
        );
    }
}

#[tokio::test]
async fn apply_orders_its_objects_and_is_safe_to_repeat() {
    let dir = tempdir().unwrap();
    let manifests = dir.path().join("manifests");
    fs::create_dir_all(manifests.join("z/.hidden")).unwrap();
    // As `kubectl get` saves it from another server.
    let mut saved = widget("saved");
    saved["metadata"] =
        json!({"name": "saved", "namespace": "shop", "uid": "1", "resourceVersion": "99"});
    saved["spec"] = json!({"size": 1});
    fs::write(manifests.join("a.JSON"), saved.to_string()).unwrap();
    fs::write(
        manifests.join("z/shop.yml"),
        "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}",
    )
    .unwrap();
    for skipped in ["README.md", "kustomization.yaml", "z/.hidden/x.yaml"] {
        fs::write(manifests.join(skipped), "no manifest").unwrap();
    }
    std::os::unix::fs::symlink(&manifests, manifests.join("z/circle")).unwrap();

    let mut runs = Vec::new();
    for _ in 0..2 {
        let server = Binary::serve(dir.path(), &["--apply", "manifests", "--apply", EXAMPLE]).await;
        runs.push(server.get("/apis/example.com/v1/widgets").await.ok()["items"].take());
        server.stop("TERM").await;
    }
    assert_eq!(runs[0], runs[1]);
    let place = |item: &Value| {
        [&item["metadata"]["namespace"], &item["metadata"]["name"]].map(Value::clone)
    };
    let places: Vec<_> = runs[0].as_array().unwrap().iter().map(place).collect();
    assert_eq!(places, [["default", "gear"], ["shop", "saved"]]);
}

#[tokio::test]
async fn a_refused_manifest_is_named_by_file_and_line() {
    let dir = tempdir().unwrap();
    let text = "# mine\napiVersion: example.com/v1\nkind: Widget\nmetadata: {name: big}\nspec: {size: 999}\n";
    fs::write(dir.path().join("mine.yaml"), text).unwrap();
    let flags = [
        "--database",
        ":memory:",
        "--apply",
        "mine.yaml",
        "--apply",
        EXAMPLE,
    ];
    let message = refusal(dir.path(), &flags).await;
    assert!(
        message.starts_with("crdlite: mine.yaml:5: Widget \"big\": "),
        "{message}"
    );
    assert!(message.contains("spec.size"), "{message}");
}

#[tokio::test]
async fn json_logs_are_json_and_hold_no_token() {
    let dir = tempdir().unwrap();
    let server = Binary::serve(
        dir.path(),
        &["--log-format", "json", "--log-level", "trace"],
    )
    .await;
    server.define(crd("Widget")).await;
    server
        .with_header("authorization", "Bearer mistyped")
        .get(CRDS)
        .await;
    server.stop("TERM").await;
    let read = |name| fs::read_to_string(dir.path().join(name)).unwrap();
    let (log, config) = (read("crdlite.log"), read("crdlite.kubeconfig"));
    let config: Value = serde_saphyr::from_str(&config).unwrap();
    let lines: Vec<Value> = log
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert!(lines.iter().any(|line| line["message"] == "ready"), "{log}");
    assert!(!log.contains(config["users"][0]["user"]["token"].as_str().unwrap()));
    assert!(!log.contains("mistyped") && !log.contains("PRIVATE KEY"));
}

#[tokio::test]
async fn kill_9_loses_no_acknowledged_write_and_reuses_no_version() {
    let dir = tempdir().unwrap();
    let mut acknowledged = BTreeMap::new();
    for round in 0..4 {
        let server = Binary::serve(dir.path(), &["--apply", &format!("{EXAMPLE}/crd.yaml")]).await;
        let stored = server.get(WIDGETS).await.ok();
        let items = stored["items"].as_array().unwrap().iter();
        let found: BTreeMap<_, _> = items
            .map(|w| (w["metadata"]["name"].to_string(), version(w)))
            .collect();
        for (name, version) in &acknowledged {
            assert_eq!(found.get(name), Some(version), "{name} after {round} kills");
        }
        let highest = acknowledged.values().copied().max().unwrap_or(0);

        let (answers, mut answered) = tokio::sync::mpsc::unbounded_channel();
        for writer in 0..8 {
            let (client, answers) = (Client::clone(&server), answers.clone());
            tokio::spawn(async move {
                for number in 0.. {
                    let mut object = widget(&format!("w-{round}-{writer}-{number}"));
                    object["spec"] = json!({"size": 1});
                    match client
                        .try_send("POST", WIDGETS, "application/json", object.to_string())
                        .await
                    {
                        Ok(answer) => answers.send(answer).unwrap(),
                        Err(_) => break,
                    }
                }
            });
        }
        drop(answers);
        let (mut server, mut count) = (Some(server), 0);
        while let Some(answer) = answered.recv().await {
            let object = answer.ok();
            assert!(version(&object) > highest);
            acknowledged.insert(object["metadata"]["name"].to_string(), version(&object));
            count += 1;
            if let Some(server) = server.take_if(|_| count == 20 + 17 * round) {
                server.stop("KILL").await;
            }
        }
    }
    assert_eq!(
        acknowledged.values().collect::<BTreeSet<_>>().len(),
        acknowledged.len()
    );
}

#[tokio::test]
async fn a_cleanup_under_way_resumes_after_kill_9() {
    let dir = tempdir().unwrap();
    let definition = format!("{CRDS}/widgets.example.com");
    let server = Binary::serve(dir.path(), &[]).await;
    server.define(crd("Widget")).await;
    let mut held = widget("held");
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    server.post(WIDGETS, held).await.ok();
    let creates = (0..200).map(|number| server.post(WIDGETS, widget(&format!("w{number}"))));
    futures_util::future::join_all(creates)
        .await
        .into_iter()
        .for_each(|answer| drop(answer.ok()));
    server.delete(&definition).await.ok();
    server.stop("KILL").await;

    let server = Binary::serve(dir.path(), &[]).await;
    assert_eq!(server.post(WIDGETS, widget("late")).await.code, 403);
    let mut definitions = server.watch(CRDS).await;
    let release = json!({"metadata": {"finalizers": null}});
    server.patch(&format!("{WIDGETS}/held"), release).await.ok();
    while definitions.next().await.unwrap()["type"] != "DELETED" {}
    server.define(crd("Widget")).await;
    assert_eq!(server.get(WIDGETS).await.ok()["items"], json!([]));
}
