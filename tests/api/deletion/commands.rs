//! `crdlite why`, `preview` and `release`, as a user runs them.

use super::*;
use crate::support::{crdlite, soon};

/// Runs a command with `./crdlite.kubeconfig`, and gives its output or its error.
async fn run(api: &Api, line: &str) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(
        folder.path().join("crdlite.kubeconfig"),
        api.server.kubeconfig(),
    )
    .unwrap();
    let words: Vec<_> = line.split(' ').collect();
    let output = soon(crdlite(folder.path(), &words).output()).await.unwrap();
    match output.status.success() {
        true => Ok(String::from_utf8(output.stdout).unwrap()),
        false => Err(String::from_utf8(output.stderr).unwrap()),
    }
}

#[tokio::test]
async fn the_command_that_why_ends_with_frees_the_object() {
    let api = start().await;
    let owner = api.make(WIDGETS, "owner", json!({})).await;
    api.make_many(WIDGETS, "part", 12, held_and_owned_by(&[&owner]))
        .await;
    let free = api.make(WIDGETS, "free", owned_by(&[&owner])).await;
    api.make(WIDGETS, "cog", owned_by(&[&free])).await;
    let want = "\
Deleting widgets.example.com/owner in default with --cascade=foreground would:
  remove 2 objects
    widgets.example.com/cog in default
    widgets.example.com/free in default
  wait on 13 objects
    12 widgets.example.com, such as part-0: finalizer example.com/hold
    widgets.example.com/owner in default: finalizer foregroundDeletion
";
    assert_eq!(
        run(&api, "preview widget owner --cascade foreground")
            .await
            .unwrap(),
        want
    );
    assert_eq!(run(&api, "why").await.unwrap(), "Nothing is terminating.\n");

    api.remove(&at(WIDGETS, "owner?propagationPolicy=Foreground"))
        .await;
    api.pass(192).await;
    let tree = run(&api, "why widgets/owner").await.unwrap();
    let want = "\
widgets.example.com/owner in default: terminating for 3m12s
└─ waits for 12 blocking dependents
   └─ 12 widgets.example.com in default, such as part-0: terminating for up to 3m12s
      └─ finalizer example.com/hold, added by maker

To free it without waiting:
  crdlite release widgets.example.com/owner -n default --blockers --finalizer example.com/hold --reason TEXT --kubeconfig crdlite.kubeconfig
";
    assert_eq!(tree, want);
    assert_eq!(run(&api, "why").await.unwrap().lines().count(), 14);

    let remedy = tree
        .lines()
        .last()
        .unwrap()
        .trim()
        .strip_prefix("crdlite ")
        .unwrap();
    assert!(
        run(&api, &format!("{remedy} --dry-run"))
            .await
            .unwrap()
            .starts_with("Would release example.com/hold from 12 objects")
    );
    assert!(
        run(&api, &remedy.replace("TEXT", "gone\u{1b}[2J"))
            .await
            .unwrap()
            .starts_with("Released example.com/hold from 12 objects")
    );
    assert_eq!(api.survey(WIDGETS).await, NOTHING);
    let log = run(&api, "release --log").await.unwrap();
    assert_eq!(
        log.lines()
            .filter(|line| line.contains(" admin ") && line.ends_with(r"gone\u{1b}[2J"))
            .count(),
        12,
        "{log}"
    );
}

#[tokio::test]
async fn commands_take_a_namespace_a_kubeconfig_and_json() {
    let api = start().await;
    let gadgets = "/apis/example.com/v1/namespaces/team/gadgets";
    api.make(NAMESPACES, "team", json!({})).await;
    api.make(gadgets, "a", held()).await;
    api.remove(&at(gadgets, "a")).await;
    let cases = [
        ("why gd/a -n team", "/tree/causes/1/secondsLeft", json!(30)),
        ("why -n default", "/items", json!([])),
        ("preview ns/team", "/effects/0/outcome", json!("Waiting")),
        (
            "release gd a -n team --finalizer example.com/hold --dry-run",
            "/released",
            json!(1),
        ),
        ("release --log", "/items", json!([])),
    ];
    for (line, pointer, want) in cases {
        let answer: Value =
            serde_json::from_str(&run(&api, &format!("{line} -o json")).await.unwrap()).unwrap();
        assert_eq!(answer.pointer(pointer), Some(&want), "{line}");
    }
    let mistakes = [
        ("why gd/a", "\"a\" not found"),
        ("why gadgets", "name one object"),
        ("preview", "name one object"),
        ("release gd/a --finalizer f", "--reason"),
        (
            "why --kubeconfig absent",
            "cannot read the kubeconfig absent",
        ),
    ];
    for (line, want) in mistakes {
        let error = run(&api, line).await.unwrap_err();
        assert!(error.contains(want), "{line}: {error}");
    }
    let folder = tempfile::tempdir().unwrap();
    let mut command = crdlite(folder.path(), &["why"]);
    assert!(
        soon(
            command
                .env("KUBECONFIG", api.server.kubeconfig_path())
                .output()
        )
        .await
        .unwrap()
        .status
        .success()
    );
}
