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

Asked for by admin.

To free it without waiting:
  crdlite release widgets.example.com/owner -n default --blockers --finalizer example.com/hold --reason TEXT --kubeconfig crdlite.kubeconfig
";
    assert_eq!(tree, want);
    assert_eq!(run(&api, "why --list").await.unwrap().lines().count(), 14);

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

#[tokio::test]
async fn what_an_operator_left_behind_is_one_cause_with_one_remedy() {
    let api = start().await;
    let in_team = "/apis/example.com/v1/namespaces/team/widgets";
    api.make(NAMESPACES, "team", json!({})).await;
    let owner = api.make(GLOBES, "owner", json!({})).await;
    api.make_many(WIDGETS, "w", 300, held_and_owned_by(&[&owner]))
        .await;
    api.make_many(in_team, "t", 200, held()).await;
    api.make(
        GLOBES,
        "other",
        json!({"finalizers": ["example.com/other"]}),
    )
    .await;
    api.remove(&at(GLOBES, "owner?propagationPolicy=Foreground"))
        .await;
    api.remove(&at(GLOBES, "other")).await;
    api.remove(in_team).await;
    api.make(WIDGETS, "live", held()).await;
    let remedy = "release widgets.example.com --all -A --finalizer example.com/hold --reason TEXT --kubeconfig crdlite.kubeconfig";
    let want = format!("\
502 objects are terminating; --list names them all.

500 widgets.example.com in 2 namespaces, such as w-0: terminating for up to 0s
└─ finalizer example.com/hold, added by maker

To free them without waiting:
  crdlite {remedy}

globes.example.com/other: terminating for 0s
└─ finalizer example.com/other, added by maker

To free it without waiting:
  crdlite release globes.example.com/other --finalizer example.com/other --reason TEXT --kubeconfig crdlite.kubeconfig

Only waiting for others: 1 object, such as globes.example.com/owner.
");
    assert_eq!(run(&api, "why").await.unwrap(), want);
    let want = format!(
        "\
crd/widgets.example.com: not being deleted
└─ has 500 terminating instances
   └─ 500 widgets.example.com in 2 namespaces, such as w-0: terminating for up to 0s
      └─ finalizer example.com/hold, added by maker

To free it without waiting:
  crdlite {remedy}
"
    );
    assert_eq!(
        run(&api, "why crd/widgets.example.com").await.unwrap(),
        want
    );
    let said = run(&api, remedy).await.unwrap();
    assert_eq!(
        said,
        "Released example.com/hold from 500 widgets.example.com.\n"
    );
    assert_eq!(api.survey(GLOBES).await, ["other*"]);
    let live = api.get(&at(WIDGETS, "live")).await.ok();
    assert_eq!(live["metadata"]["finalizers"], json!([HOLD]));
}

#[tokio::test]
async fn a_bulk_release_keeps_to_its_namespace_and_selector() {
    let api = start().await;
    let in_team = "/apis/example.com/v1/namespaces/team/widgets";
    api.make(NAMESPACES, "team", json!({})).await;
    for collection in [WIDGETS, in_team] {
        for tier in ["web", "db"] {
            let metadata = json!({"finalizers": [HOLD], "labels": {"tier": tier}});
            api.make(collection, tier, metadata).await;
        }
        api.remove(collection).await;
    }
    let release = async |choice: &str| {
        run(
            &api,
            &format!("release {choice} --finalizer {HOLD} --reason gone"),
        )
        .await
    };
    for (choice, want) in [
        ("widgets/web --all", "one type"),
        ("widgets/web -A", "-A goes with"),
        ("widgets --selector=", "selector is empty"),
        ("widgets -l a=b=c", "expected"),
        ("things --all", "resource type"),
    ] {
        let error = release(choice).await.unwrap_err();
        assert!(error.contains(want), "{choice}: {error}");
    }
    release("widgets --all -A --dry-run").await.unwrap();
    release("widgets -l tier=web -n team").await.unwrap();
    assert_eq!(api.survey(in_team).await, ["db*"]);
    assert_eq!(api.survey(WIDGETS).await, ["db*", "web*"]);
    release("widgets --all").await.unwrap();
    assert_eq!(api.survey(in_team).await, ["db*"]);
    assert_eq!(api.survey(WIDGETS).await, NOTHING);

    let all = json!({"object": {"resource": "widgets"}, "from": "all", "finalizer": HOLD, "reason": "gone"});
    for (name, verbs, code) in [
        ("ann", ["get", "list"], 403),
        ("bob", ["get", "patch"], 403),
        ("cat", ["list", "patch"], 200),
    ] {
        let user = api.user_with(name, vec![may(&verbs, "widgets")]).await;
        let answer = user.post("/crdlite/v1/release", all.clone()).await;
        assert_eq!(answer.code, code, "{name}: {answer:?}");
    }
    assert_eq!(api.survey(in_team).await, NOTHING);
}
