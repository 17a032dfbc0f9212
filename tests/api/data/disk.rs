//! A disk that is full, and a file that is damaged.

use super::*;
use crate::support::{Binary, eventually, fail};

#[cfg(target_os = "linux")]
#[tokio::test]
async fn without_room_writes_fail_and_reads_go_on_until_there_is_room_again() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let folder = tempfile::tempdir().unwrap();
    let server = Binary::serve(folder.path(), &[]).await;
    server.define(crd("Widget")).await;
    let mut watch = server.watch(WIDGETS).await;
    let limit_files_to = |current| {
        let (pid, maximum) = (Pid::from_raw(server.id() as i32), None);
        prlimit(pid, Resource::Fsize, Rlimit { current, maximum }).unwrap();
    };
    let create = async |number: usize| {
        let mut large = widget(&format!("w{number}"));
        large["spec"] = "x".repeat(50_000).into();
        server.post(WIDGETS, large).await
    };
    let count = async |server: &Client| {
        server.get(WIDGETS).await.ok()["items"]
            .as_array()
            .unwrap()
            .len()
    };

    limit_files_to(Some(1 << 20));
    let mut stored = 0;
    while create(stored).await.code == 201 {
        stored += 1;
        assert!(stored < 100, "the limit has no effect");
    }
    let refusal = create(stored).await;
    assert_eq!(refusal.code, 500);
    assert!(
        refusal.body["message"].as_str().unwrap().contains("disk"),
        "{refusal:?}"
    );
    assert!(stored > 0 && count(&server).await == stored);
    assert_eq!(server.get("/readyz").await.code, 500);
    server.get("/livez").await.ok();

    limit_files_to(None);
    eventually(async || server.get("/readyz").await.code == 200).await;
    create(stored).await.ok();
    for number in 0..=stored {
        let event = watch.next().await.unwrap();
        assert_eq!(event["object"]["metadata"]["name"], format!("w{number}"));
    }
    server.stop("KILL").await;
    assert_eq!(
        count(&*Binary::serve(folder.path(), &[]).await).await,
        stored + 1
    );
    succeed(folder.path(), &["db", "check"]).await;
}

/// A file system of 16 MiB that outlives the servers on it. Only `holder` and they can see it.
#[cfg(target_os = "linux")]
struct SmallDisk {
    holder: tokio::process::Child,
    folder: tempfile::TempDir,
}

#[cfg(target_os = "linux")]
impl SmallDisk {
    async fn mount() -> Self {
        use std::process::Stdio;
        let folder = tempfile::tempdir().unwrap();
        let script = "mkdir disk && mount -t tmpfs -o size=16m none disk && echo && exec cat";
        let mut command = tokio::process::Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script]);
        command.current_dir(folder.path()).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut holder = command.spawn().unwrap();
        let mounted = tokio::io::AsyncReadExt::read_u8(holder.stdout.as_mut().unwrap());
        mounted.await.expect("the disk was not mounted");
        Self { holder, folder }
    }

    async fn serve(&self) -> Binary {
        let mut command = tokio::process::Command::new("nsenter");
        command.arg(format!("--target={}", self.holder.id().unwrap()));
        command.args(["--user", "--mount", "--preserve-credentials", "--wd"]);
        command.arg(env!("CARGO_BIN_EXE_crdlite"));
        Binary::launch(command, self.folder.path(), &["--database=disk/db"]).await
    }

    fn path(&self, name: &str) -> String {
        format!("/proc/{}/cwd/disk/{name}", self.holder.id().unwrap())
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs unshare and nsenter, with user namespaces"]
async fn a_full_disk_is_freed_by_compaction_and_by_deletes() {
    let disk = SmallDisk::mount().await;
    let mut server = disk.serve().await;
    server.define(crd("Widget")).await;
    let create = async |server: &Client, name: &str, size: usize| {
        let mut object = widget(name);
        object["spec"] = json!({"blob": "x".repeat(size)});
        object["metadata"]["finalizers"] = json!(["example.com/hold"]);
        server.post(WIDGETS, object).await.code
    };
    let becomes_ready = async |server: &Client| {
        eventually(async || server.get("/readyz").await.code == 200).await;
    };

    // Twice the disk in history.
    assert_eq!(create(&server, "busy", 500_000).await, 201);
    for count in 0..64 {
        let patch = json!({"spec": {"count": count}});
        server.patch(&format!("{WIDGETS}/busy"), patch).await.ok();
    }

    for restart in [None, Some("KILL"), Some("TERM")] {
        let mut stored = 0;
        for size in [500_000, 20_000] {
            while create(&server, &format!("w{stored}"), size).await == 201 {
                stored += 1;
            }
        }
        assert!(stored > 16, "only {stored} objects fit");
        if let Some(signal) = restart {
            server.stop(signal).await;
            server = disk.serve().await;
        }
        assert_eq!(server.get("/readyz").await.code, 500, "{restart:?}");
        // Marking an object writes a copy of it, and these copies are more than the reserve.
        for number in 0..stored {
            server.delete(&format!("{WIDGETS}/w{number}")).await.ok();
        }
        for number in 0..stored {
            let release = json!({"metadata": {"finalizers": null}});
            let path = format!("{WIDGETS}/w{number}");
            server.patch(&path, release).await.ok();
        }
        becomes_ready(&server).await;
    }

    // Another program takes all that is left.
    std::fs::write(disk.path("other"), vec![1; 16 << 20]).unwrap_err();
    assert_eq!(create(&server, "late", 3_000_000).await, 500);
    server.stop("KILL").await;
    let server = disk.serve().await;
    server.get(&format!("{WIDGETS}/busy")).await.ok();
    std::fs::remove_file(disk.path("other")).unwrap();
    becomes_ready(&server).await;
    assert_eq!(create(&server, "late", 500_000).await, 201);
}

#[tokio::test]
async fn a_damaged_file_is_reported_and_never_served_as_empty() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, file) = (folder.path(), folder.path().join("crdlite.db"));
    let server = Binary::serve(folder, &[]).await;
    server.define(crd("Widget")).await;
    for number in 0..40 {
        let mut object = widget(&format!("w{number}"));
        object["spec"] = format!("{number:-^1000}").into();
        server.post(WIDGETS, object).await.ok();
    }
    succeed(folder, &["backup", "saved"]).await;
    server.stop("TERM").await;
    let whole = std::fs::read(folder.join("saved")).unwrap();
    let without_page = |page: usize| {
        let mut bytes = whole.clone();
        bytes[page * 4096..][..4096].fill(0);
        bytes
    };

    for bytes in [
        Vec::new(),
        whole[..50].to_vec(),
        whole[..whole.len() / 2].to_vec(),
        without_page(0),
    ] {
        std::fs::write(&file, &bytes).unwrap();
        for command in [&["serve", "--listen=127.0.0.1:0"][..], &["db", "check"]] {
            let error = fail(folder, command).await;
            assert!(
                error.contains("damaged"),
                "{} bytes, {command:?}: {error}",
                bytes.len()
            );
        }
        assert!(std::fs::read(&file).unwrap() == bytes);
    }

    // Start-up does not read every page, so this shows when the page is needed.
    let row = b"widgets.example.comdefaultw20";
    let is_row = |bytes: &[u8]| bytes == row;
    // Both the index and the log have the key, and either is needed.
    let at = whole.windows(row.len()).rposition(is_row).unwrap();
    std::fs::write(&file, without_page(at / 4096)).unwrap();
    let server = Binary::serve(folder, &[]).await;
    for path in [WIDGETS, &format!("{WIDGETS}/w20")] {
        let answer = server.get(path).await;
        assert_eq!(answer.code, 500);
        assert!(answer.body["message"].as_str().unwrap().contains("damaged"));
    }
    assert!(fail(folder, &["db", "check"]).await.contains("damaged"));
    server.stop("TERM").await;

    succeed(folder, &["restore", "saved", "--force"]).await;
    Binary::serve(folder, &[])
        .await
        .get(&format!("{WIDGETS}/w20"))
        .await
        .ok();
}
