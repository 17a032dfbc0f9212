//! A disk that is full, and a file that is damaged.

use super::*;
use crate::support::{Binary, fail};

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

    limit_files_to(None);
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
    let at = whole
        .windows(6)
        .position(|bytes| bytes == b"--20--")
        .unwrap();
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
