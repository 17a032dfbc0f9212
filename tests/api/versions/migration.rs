//! `crdlite migrate` and StorageVersionMigration, on the real binary.

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::hook::Hook;
use super::site::Site;
use super::{DEFINITION, definition, install, message, object, owned, widget, widgets};
use crate::support::{Binary, Client};

const CRD: &str = "widgets.example.com";
const MIGRATIONS: &str = "/apis/storagemigration.k8s.io/v1beta1/storageversionmigrations";

/// v1 has `old`; v2 has `old` and a bounded `new`. The first version named is stored.
fn renaming(versions: &[&str]) -> Value {
    let old = json!({"type": "integer"});
    let spec = |version| match version {
        "v1" => json!({"old": old}),
        _ => json!({"old": old, "new": {"type": "integer", "maximum": 5}}),
    };
    definition(
        &versions
            .iter()
            .map(|version| (*version, spec(*version)))
            .collect::<Vec<_>>(),
    )
}

async fn revision(api: &Client) -> Value {
    api.get(MIGRATIONS).await.ok()["metadata"]["resourceVersion"].take()
}

#[tokio::test]
async fn a_run_empties_the_old_version_so_that_it_can_be_dropped() {
    let hook = Hook::start().await;
    let site = Site::start(&hook.definition("v1")).await;
    site.create("a", json!({"width": 1, "colour": "red"})).await;
    site.create("b", json!({"width": 2})).await;
    install(&site.api, &hook.definition("v2")).await;
    site.api
        .post(&widgets("v2"), widget("v2", "c", json!({})))
        .await
        .ok();
    let (a, c) = (site.get("a").await, site.get("c").await);
    assert_eq!(
        site.stored().await,
        json!([{"v1": 2, "v2": 1}, ["v1", "v2"]])
    );
    let table = site.migrate("status").await.text;
    assert!(
        table.contains("widgets.example.com   v1              2   to migrate"),
        "{table}"
    );

    let before = revision(&site.api).await;
    let rehearsal = site
        .migrate(&format!("run {CRD} --dry-run -o json"))
        .await
        .json(true);
    assert_eq!(
        (&rehearsal["objects"], &rehearsal["rewritten"]),
        (&json!(3), &json!(2))
    );
    assert_eq!(revision(&site.api).await, before);

    let run = site.migrate(&format!("run {CRD}")).await;
    assert_eq!(
        run.text,
        "widgets.example.com: rewrote 2 of 3 objects in v2\nstatus.storedVersions is [v2]\n",
        "{}",
        run.errors
    );
    assert_eq!(site.stored().await, json!([{"v1": 0, "v2": 3}, ["v2"]]));
    let v2 = hook.definition("v2")["spec"]["versions"][0].take();
    drop(hook);
    site.api
        .patch(DEFINITION, json!({"spec": {"versions": [v2]}}))
        .await
        .ok();
    let migrated = site.get("a").await;
    assert_eq!(
        (&migrated["spec"], &migrated["metadata"]["generation"]),
        (&a["spec"], &json!(1))
    );
    assert_eq!(
        owned(&migrated, "author"),
        json!(["example.com/v2", {".": {}, "f:colour": {}, "f:size": {".": {}, "f:x": {}}}])
    );
    assert_eq!(
        site.get("c").await,
        c,
        "an object that is right is not written"
    );
    assert_eq!(
        site.migrate(&format!("run {CRD} -o json")).await.json(true)["rewritten"],
        0
    );
}

#[tokio::test]
async fn a_patch_renames_a_field_and_a_rerun_tries_only_the_failures() {
    let site = Site::start(&renaming(&["v1"])).await;
    for (name, spec) in [
        ("good", json!({"old": 1})),
        ("large", json!({"old": 9})),
        ("unset", json!({})),
    ] {
        site.create(name, spec).await;
    }
    let mut crd = renaming(&["v2", "v1"]);
    crd["spec"]["versions"][1]["served"] = false.into();
    install(&site.api, &crd).await;
    site.write(
        "rename.json",
        json!([{"op": "move", "from": "/spec/old", "path": "/spec/new"}]),
    );
    let (command, large) = (
        format!("run {CRD} --patch rename.json -o json"),
        site.get("large").await,
    );
    let rehearsal = site
        .migrate(&format!("{command} --dry-run"))
        .await
        .json(false);
    let first = site.migrate(&command).await.json(false);
    assert_eq!(first["failures"], rehearsal["failures"]);
    let failures = first["failures"].as_array().unwrap().iter();
    let failures: Value = failures
        .map(|failure| json!([failure["name"], failure["cause"]]))
        .collect();
    assert_eq!(
        failures,
        json!([
            [
                "large",
                "spec.new: Invalid value: 9: spec.new in body should be less than or equal to 5"
            ],
            ["unset", "the patch needs /spec/old, which is absent"],
        ])
    );
    assert_eq!(site.get("large").await, large);
    assert_eq!(
        site.stored().await,
        json!([{"v1": 2, "v2": 1}, ["v1", "v2"]])
    );
    let good = site.get("good").await;
    assert_eq!(
        (&good["spec"], &good["metadata"]["generation"]),
        (&json!({"new": 1}), &json!(2))
    );
    assert_eq!(
        owned(&good, "author"),
        json!(["example.com/v2", {"f:new": {}}])
    );

    let set_old = async |name, old| {
        site.api
            .patch(
                &format!("{}/{name}", widgets("v2")),
                json!({"spec": {"old": old}}),
            )
            .await
            .ok()
    };
    set_old("large", 5).await;
    set_old("good", 4).await;
    assert_eq!(
        site.migrate(&format!("{command} --skip-missing"))
            .await
            .json(true)["failures"],
        json!([])
    );
    assert_eq!(
        site.migrate(&command).await.json(true)["patchedEarlier"],
        true
    );
    assert_eq!(site.get("large").await["spec"], json!({"new": 5}));
    assert_eq!(
        site.get("good").await["spec"],
        json!({"old": 4, "new": 1}),
        "it was patched before"
    );
    assert_eq!(site.stored().await, json!([{"v1": 0, "v2": 3}, ["v2"]]));
}

#[tokio::test]
async fn a_patch_that_reads_a_dropped_field_does_not_start() {
    let site = Site::start(&renaming(&["v1"])).await;
    site.create("a", json!({"old": 1})).await;
    let number = json!({"type": "integer"});
    install(
        &site.api,
        &definition(&[
            ("v2", json!({"new": number})),
            ("v1", json!({"old": number})),
        ]),
    )
    .await;
    site.write(
        "rename.json",
        json!([{"op": "move", "from": "/spec/old", "path": "/spec/new"}]),
    );
    let before = revision(&site.api).await;
    let refusal = site
        .migrate(&format!("run {CRD} --patch rename.json"))
        .await;
    assert!(
        !refusal.succeeded
            && refusal
                .errors
                .contains("it reads /spec/old, which the storage version v2 does not keep"),
        "{}",
        refusal.errors
    );
    assert_eq!(revision(&site.api).await, before);
    assert!(
        site.migrate("run gadgets.example.com")
            .await
            .errors
            .contains(r#""gadgets.example.com" not found"#)
    );
}

#[tokio::test]
async fn each_object_is_patched_once_across_a_crash_and_a_concurrent_write_is_kept() {
    const COUNT: usize = 600;
    let hook = Hook::start().await;
    let site = Site::start(&hook.definition("v1")).await;
    let create = async |number| {
        site.create(
            &format!("w{number:03}"),
            json!({"width": number, "marks": []}),
        )
        .await
    };
    stream::iter(0..COUNT).for_each_concurrent(16, create).await;
    install(&site.api, &hook.definition("v2")).await;
    site.write(
        "mark.json",
        json!([{"op": "add", "path": "/spec/marks/-", "value": "once"}]),
    );
    let command = format!("run {CRD} --patch mark.json -o json");

    let (first_batch, run) = (hook.hold("w000"), site.migrate(&command));
    let release = first_batch.await;
    site.api
        .patch(
            &format!("{}/w001", widgets("v2")),
            json!({"spec": {"colour": "red"}}),
        )
        .await
        .ok();
    let last_batch = hook.hold("w599");
    drop(release);
    let _release = last_batch.await;
    assert_eq!(
        site.get("w000").await["spec"]["marks"],
        json!(["once"]),
        "the crash comes halfway"
    );
    let Site { dir, api } = site;
    api.stop("KILL").await;
    assert!(!run.await.succeeded);

    // The server goes on by itself, and the command then finds nothing left to patch.
    let site = Site {
        api: Binary::serve(dir.path(), &[]).await,
        dir,
    };
    let mut watch = site.api.watch(DEFINITION.rsplit_once('/').unwrap().0).await;
    while watch.next().await.unwrap()["object"]["status"]["storedVersions"] != json!(["v2"]) {}
    assert_eq!(site.migrate(&command).await.json(true)["rewritten"], 0);
    let list = site.api.get(&widgets("v2")).await.ok();
    assert_eq!(list["items"].as_array().unwrap().len(), COUNT);
    for (number, item) in list["items"].as_array().unwrap().iter().enumerate() {
        assert_eq!(
            (&item["spec"]["marks"], &item["spec"]["size"]["x"]),
            (&json!(["once"]), &json!(number))
        );
    }
    assert_eq!(list["items"][1]["spec"]["colour"], "red");
}

#[tokio::test]
async fn a_write_that_began_before_the_migration_is_not_stored_in_the_old_version() {
    let hook = Hook::start().await;
    let site = Site::start(&hook.definition("v1")).await;
    site.create("updated", json!({"width": 1})).await;
    let (api, collection) = (&site.api, widgets("v2"));
    let (held_create, (updating, update_may_begin)) =
        (hook.hold("created"), tokio::sync::oneshot::channel());
    let create = api.post(
        &collection,
        widget("v2", "created", json!({"size": {"x": 2}})),
    );
    let update = async {
        update_may_begin.await.unwrap();
        api.patch(
            &format!("{collection}/updated"),
            json!({"spec": {"colour": "red"}}),
        )
        .await
    };
    let migrate = async {
        let _create = held_create.await;
        let held_update = hook.hold("updated");
        updating.send(()).unwrap();
        let _update = held_update.await;
        install(api, &hook.definition("v2")).await;
        site.migrate(&format!("run {CRD} -o json")).await.json(true);
    };
    let (created, updated, ()) = tokio::join!(create, update, migrate);
    assert_eq!(
        (
            created.ok()["spec"]["size"]["x"].take(),
            updated.ok()["spec"]["colour"].take()
        ),
        (json!(2), json!("red"))
    );
    assert_eq!(site.stored().await, json!([{"v1": 0, "v2": 2}, ["v2"]]));
}

#[tokio::test]
async fn a_hook_that_is_away_delays_and_one_that_refuses_fails_only_that_object() {
    let hook = Hook::start().await;
    let site = Site::start(&hook.definition("v1")).await;
    for name in ["a", "bad", "c"] {
        site.create(name, json!({"width": 1})).await;
    }
    install(&site.api, &hook.definition("v2")).await;
    let command = format!("run {CRD} -o json");
    hook.answer_with(503);
    let waiting = site.migrate(&command).await.json(false);
    assert!(
        message(&waiting).contains("503 Service Unavailable; the migration goes on"),
        "{waiting}"
    );
    assert_eq!(waiting["failures"], json!([]));

    hook.meddle(|response| {
        if response["convertedObjects"]
            .as_array()?
            .iter()
            .any(|object| object["metadata"]["name"] == "bad")
        {
            response["result"] = json!({"status": "Failure", "message": "no way"});
        }
        None
    });
    let failed = site.migrate(&command).await.json(false);
    assert_eq!(
        failed["failures"][0]["cause"],
        "conversion webhook for example.com/v1, Kind=Widget failed: no way"
    );
    assert_eq!(
        site.stored().await,
        json!([{"v1": 1, "v2": 2}, ["v1", "v2"]])
    );
    hook.heal();
    site.migrate(&command).await.json(true);
    assert_eq!(site.stored().await, json!([{"v1": 0, "v2": 3}, ["v2"]]));
}

#[tokio::test]
async fn creating_the_resource_starts_a_migration() {
    let site = Site::start(&renaming(&["v1"])).await;
    site.create("a", json!({"old": 1})).await;
    install(&site.api, &renaming(&["v2", "v1"])).await;
    for (version, resource, ending) in [
        ("v1alpha1", "widgets", "Succeeded"),
        ("v1", "gadgets", "Failed"),
    ] {
        let path = MIGRATIONS.replace("v1beta1", version);
        let mut watch = site
            .api
            .watch(&format!("{path}?fieldSelector=metadata.name%3D{resource}"))
            .await;
        let spec = json!({"resource": {"group": "example.com", "resource": resource}});
        site.api
            .post(&path, json!({"metadata": {"name": resource}, "spec": spec}))
            .await
            .ok();
        while watch.next().await.unwrap()["object"]["status"]["conditions"][1]["type"] != ending {}
        let patch = json!({"metadata": {"annotations": {"lifecycle.crdlite/patch": "{}"}}});
        assert_eq!(
            site.api
                .patch(&format!("{path}/{resource}"), patch)
                .await
                .code,
            422
        );
    }
    assert_eq!(site.stored().await, json!([{"v1": 0, "v2": 1}, ["v2"]]));
}

#[tokio::test]
async fn a_check_groups_refusals_and_losses_by_cause_and_changes_nothing() {
    let schema = |port: Value, more: Value| {
        let mut spec = json!({"ports": {"type": "array", "items": object(json!({"port": port}))}});
        spec.as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        spec
    };
    let old = definition(&[(
        "v1",
        schema(
            json!({"type": "integer"}),
            json!({"note": {"type": "string"}}),
        ),
    )]);
    let site = Site::start(&old).await;
    site.create(
        "a",
        json!({"ports": [{"port": 1}, {"port": 99}, {"port": 98}]}),
    )
    .await;
    site.create("b", json!({"ports": [{"port": 77}], "note": "x"}))
        .await;
    site.create("c", json!({"ports": [{"port": 1}]})).await;
    let tight = schema(json!({"type": "integer", "maximum": 10}), json!({}));
    site.write("same.json", old);
    site.write("tight.json", definition(&[("v1", tight.clone())]));
    site.write("v2.json", definition(&[("v2", tight)]));
    site.write(
        "typo.json",
        definition(&[("v1", json!({"note": {"type": "string", "maxLenght": 1}}))]),
    );
    let before = revision(&site.api).await;

    assert_eq!(
        site.migrate("check -f same.json -o json").await.json(true)["items"][0]["objects"],
        3
    );
    let report = site.migrate("check -f tight.json").await;
    assert!(!report.succeeded);
    assert_eq!(
        report.text.lines().collect::<Vec<_>>(),
        [
            "widgets.example.com: of 3 objects, 2 would be refused and 1 would lose fields",
            "  refused in v1, 2 objects: spec.ports[*].port: Invalid value: should be less than or equal to 10",
            "    default/a, default/b",
            "  pruned in v1, 1 object: spec.note",
            "    default/b",
        ]
    );
    let replaced = site.migrate("check -f v2.json -o json").await.json(false)["items"][0].take();
    assert_eq!(
        (&replaced["refused"], &replaced["findings"][1]["version"]),
        (&json!(2), &json!("v2"))
    );
    assert!(
        replaced["definitionFaults"][0]
            .as_str()
            .unwrap()
            .starts_with("status.storedVersions[0]")
    );
    assert!(
        site.migrate("check -f typo.json")
            .await
            .errors
            .contains("maxLenght")
    );
    assert_eq!(revision(&site.api).await, before);
}

#[tokio::test]
async fn a_rename_keeps_a_newer_value_and_a_rerun_finds_new_objects() {
    let number = json!({"type": "integer"});
    let both = json!({"old": number, "new": number});
    let site = Site::start(&definition(&[("v2", both.clone()), ("v1", both)])).await;
    site.create("middle", json!({"old": 1})).await;
    site.create("newer", json!({"old": 1, "new": 2})).await;
    site.write(
        "rename.json",
        json!([{"op": "move", "from": "/spec/old", "path": "/spec/new"}]),
    );
    let command = format!("run {CRD} --patch rename.json");
    let first = site.migrate(&command).await;
    assert!(!first.succeeded);
    assert!(
        first
            .text
            .contains("default/newer: /spec/new has a value already"),
        "{}",
        first.text
    );
    assert_eq!(site.get("newer").await["spec"], json!({"old": 1, "new": 2}));

    for (created, objects, rewritten) in [(["behind", "past"], 4, 3), (["again", "zero"], 6, 2)] {
        for name in created {
            site.create(name, json!({"old": 1})).await;
        }
        let rerun = site
            .migrate(&format!("{command} --overwrite -o json"))
            .await
            .json(true);
        assert_eq!(
            [&rerun["objects"], &rerun["rewritten"]],
            [objects, rewritten]
        );
        for name in created.into_iter().chain(["middle", "newer"]) {
            assert_eq!(site.get(name).await["spec"], json!({"new": 1}), "{name}");
        }
    }
}

#[tokio::test]
async fn a_run_refuses_while_a_served_version_would_erase_the_new_field() {
    let site = Site::start(&renaming(&["v2", "v1"])).await;
    site.create("a", json!({"old": 1})).await;
    site.write(
        "rename.json",
        json!([{"op": "move", "from": "/spec/old", "path": "/spec/new"}]),
    );
    let before = revision(&site.api).await;
    for flag in ["", " --dry-run"] {
        let run = site
            .migrate(&format!("run {CRD} --patch rename.json{flag}"))
            .await;
        assert!(!run.succeeded);
        for words in [
            "served version v1 would erase /spec/new",
            "`served: false` on v1",
        ] {
            assert!(run.errors.contains(words), "{}", run.errors);
        }
    }
    assert_eq!(revision(&site.api).await, before);
}

#[tokio::test]
async fn a_webhook_has_to_bring_the_new_field_back_from_each_served_version() {
    let hook = Hook::start().await;
    let mut crd = hook.definition("v2");
    let schema = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    schema["properties"]["spec"]["properties"]["color"] = json!({"type": "string"});
    let site = Site::start(&crd).await;
    site.create("a", json!({"colour": "red"})).await;
    site.write(
        "lost.json",
        json!([{"op": "move", "from": "/spec/colour", "path": "/spec/color"}]),
    );
    site.write("kept.json", json!({"spec": {"size": {"x": 3}}}));
    for flag in [" --dry-run", ""] {
        let run = site
            .migrate(&format!("run {CRD} --patch lost.json{flag}"))
            .await;
        assert!(!run.succeeded);
        assert!(
            run.text
                .contains("served version v1 would erase /spec/color"),
            "{}",
            run.text
        );
    }
    site.migrate(&format!("run {CRD} --patch kept.json -o json"))
        .await
        .json(true);
    assert_eq!(
        site.get("a").await["spec"],
        json!({"colour": "red", "size": {"x": 3}})
    );
}
