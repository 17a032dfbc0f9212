//! What the commands do with the paths that they are given.

use super::*;
use crate::support::{Binary, crdlite};

async fn folder_with_backup() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    Binary::serve(folder.path(), &[]).await.stop("TERM").await;
    succeed(folder.path(), &["backup", "saved"]).await;
    folder
}

#[tokio::test]
async fn a_dash_never_becomes_a_file() {
    let folder = folder_with_backup().await;
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "a"}});
    std::fs::write(folder.path().join("a.json"), namespace.to_string()).unwrap();
    for command in [
        "backup -",
        "backup - --dry-run",
        "restore - --force",
        "restore saved --database -",
        "db copy crdlite.db -",
        "db check --database -",
        "import a.json --database -",
        "import a.json --database - --dry-run",
        "serve --listen 127.0.0.1:0 --database -",
        "serve --listen 127.0.0.1:0 --write-kubeconfig -",
        "serve --listen 127.0.0.1:0 --apply -",
        "envtest-assets -",
    ] {
        let arguments: Vec<_> = command.split(' ').collect();
        let output = crdlite(folder.path(), &arguments).output();
        let output = crate::support::soon(output).await.unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(error.contains("write ./-"), "{command}: {error}");
        assert!(!output.status.success() && !folder.path().join("-").exists());
    }
    succeed(folder.path(), &["backup", "./-"]).await;
    succeed(folder.path(), &["db", "check", "--database", "./-"]).await;
}

#[cfg(unix)]
#[tokio::test]
async fn a_link_is_followed_and_a_stream_is_written_to() {
    let folder = folder_with_backup().await;
    let folder = folder.path();
    std::fs::write(folder.join("all.yaml"), "").unwrap();
    let export = |file| ["export", file, "--database=crdlite.db"];
    for (target, command, is_printed) in [
        ("saved", ["backup", "link", "--force"], false),
        ("all.yaml", export("link"), false),
        ("/dev/stdout", export("link"), true),
    ] {
        std::os::unix::fs::symlink(target, folder.join("link")).unwrap();
        let output = succeed(folder, &command).await;
        assert_eq!(output.contains("kind: Namespace"), is_printed, "{target}");
        assert!(folder.join("link").is_symlink(), "{target}");
        std::fs::remove_file(folder.join("link")).unwrap();
    }
}

#[cfg(unix)]
#[tokio::test]
async fn a_restore_keeps_the_owner_and_the_mode() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

    let folder = folder_with_backup().await;
    let file = folder.path().join("crdlite.db");
    let lock = folder.path().join("crdlite.db-lock");
    // Only root can give a file away. For other users the mode is what can go wrong.
    if rustix::process::geteuid().is_root() {
        chown(&file, Some(1234), Some(5678)).unwrap();
    }
    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o640)).unwrap();
    std::fs::remove_file(&lock).unwrap();
    let before = file.metadata().unwrap();
    succeed(folder.path(), &["restore", "saved", "--force"]).await;
    let access = |file: &std::fs::Metadata| (file.uid(), file.gid(), file.mode());
    assert_eq!(access(&file.metadata().unwrap()), access(&before));
    assert_eq!(lock.metadata().unwrap().uid(), before.uid());
}
