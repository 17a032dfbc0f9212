//! What test servers cost the process that they run in, and what they leave behind.
#![cfg(target_os = "linux")]

use std::fs;
use std::process::Command;

use crdlite::testing::TestServer;
use futures_util::future::join_all;

use crate::support::{Api, WIDGETS, crd, soon, widget};

const IS_ALONE: &str = "CRDLITE_TEST_IS_ALONE";

fn status(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let value = status
        .split_once(field)
        .unwrap()
        .1
        .split_whitespace()
        .next();
    value.unwrap().parse().unwrap()
}

fn threads_and_files() -> (usize, usize) {
    (
        status("Threads:"),
        fs::read_dir("/proc/self/fd").unwrap().count(),
    )
}

/// A server that has been used: it has a type, an object and a connection.
async fn used_server(number: usize) -> Api {
    let name = format!("w{number}");
    let api = Api::with(TestServer::builder().object(&crd("Widget"))).await;
    api.post(WIDGETS, widget(&name)).await.ok();
    api
}

#[tokio::test]
async fn two_hundred_run_at_once_in_under_5_mib_each_and_leave_nothing() {
    // Other tests would spoil the counts, so this one runs again in a process of its own.
    if std::env::var_os(IS_ALONE).is_none() {
        let (files, name) = (tempfile::tempdir().unwrap(), std::thread::current());
        let output = Command::new("/bin/sh")
            .args(["-c", r#"ulimit -S -n 2048 && exec "$0" "$@""#])
            .arg(std::env::current_exe().unwrap())
            .args(["--exact", "--nocapture", name.name().unwrap()])
            .env(IS_ALONE, "1")
            .env("TMPDIR", files.path())
            .output()
            .unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        println!("{report}{}", String::from_utf8_lossy(&output.stderr));
        assert!(output.status.success() && report.contains("1 passed"));
        assert_eq!(files.path().read_dir().unwrap().count(), 0);
        return;
    }
    let at_first = threads_and_files();
    let mut servers = vec![used_server(0).await];
    let with_one = status("VmRSS:");
    servers.extend(join_all((1..200).map(used_server)).await);
    let each = (status("VmRSS:") - with_one) / 199;
    println!(
        "each further server takes {each} KiB; threads and files: {:?}",
        threads_and_files()
    );
    assert!(each < 5 << 10);

    for (number, api) in servers.iter().enumerate() {
        let items = api.get(WIDGETS).await.ok()["items"].take();
        assert_eq!(items.as_array().unwrap().len(), 1);
        assert_eq!(items[0]["metadata"]["name"], format!("w{number}"));
    }
    servers[0]
        .server
        .client()
        .unwrap()
        .apiserver_version()
        .await
        .unwrap();
    assert!(rustls::crypto::CryptoProvider::get_default().is_none());
    assert!(!tracing::dispatcher::has_been_set());

    drop(servers);
    // The clients' connections close on this runtime.
    soon(async {
        while threads_and_files() != at_first {
            tokio::task::yield_now().await;
        }
    })
    .await;
}
