//! The verbs through the rules: selectors, watches, apply, and what a failing rule does to them.

use serde_json::{Value, json};

use super::super::{DEFINITION, definition, install, message, widget, widgets};
use super::{assert_says, create, integer, list_of, path, read, reshaped, start, with_rules};
use crate::support::Client;

async fn names(api: &Client, version: &str, query: &str) -> Vec<String> {
    let list = api.get(&format!("{}?{query}", widgets(version))).await.ok();
    let name = |item: &Value| item["metadata"]["name"].as_str().unwrap().to_owned();
    list["items"].as_array().unwrap().iter().map(name).collect()
}

/// Both versions can select `spec.size`, which v2 counts in tens, and each has a field of its own to select.
fn selectable(stored: [&str; 2]) -> Value {
    let mut crd = reshaped(&stored);
    let rules = super::STEPS
        .replace(
            "to: v2\n  set:\n",
            "to: v2\n  set:\n    spec.size: self.spec.size * 10\n",
        )
        .replace(
            "to: v1\n  set:\n",
            "to: v1\n  set:\n    spec.size: self.spec.size / 10\n",
        );
    for version in crd["spec"]["versions"].as_array_mut().unwrap() {
        let own = match version["name"].as_str() {
            Some("v1") => [".spec.image", ".spec.note"],
            _ => [".spec.image.tag", ".spec.tier"],
        };
        let paths = own.into_iter().chain([".spec.size"]);
        version["selectableFields"] = paths.map(|path| json!({"jsonPath": path})).collect();
    }
    with_rules(crd, rules)
}

#[tokio::test]
async fn selectors_are_exact_in_either_version_wherever_an_object_is_stored() {
    let api = start(&selectable(["v1", "v2"])).await;
    create(
        &api,
        "v1",
        "a",
        json!({"image": "web:1", "size": 1, "note": "n"}),
    )
    .await;
    create(
        &api,
        "v2",
        "b",
        json!({"image": {"repo": "db", "tag": "2"}, "size": 100, "tier": "gold"}),
    )
    .await;
    let mut watch = api
        .watch(&format!("{}?fieldSelector=spec.size%3D10", widgets("v2")))
        .await;
    let mut next = async || {
        let event = watch.next().await.unwrap();
        json!([
            event["type"],
            event["object"]["metadata"]["name"],
            event["object"]["spec"]["size"]
        ])
    };
    assert_eq!(next().await, json!(["ADDED", "a", 10]));
    for (size, event) in [(1, "ADDED"), (10, "DELETED")] {
        api.patch(&path("v1", "b"), json!({"spec": {"size": size}}))
            .await
            .ok();
        assert_eq!(next().await, json!([event, "b", 10]));
    }

    install(&api, &selectable(["v2", "v1"])).await;
    create(
        &api,
        "v1",
        "c",
        json!({"image": "web:1", "size": 1, "note": "n"}),
    )
    .await;
    create(
        &api,
        "v2",
        "d",
        json!({"image": {"repo": "db", "tag": "2"}, "size": 100, "tier": "gold"}),
    )
    .await;
    for name in ["a", "d"] {
        api.patch(
            &path("v1", name),
            json!({"metadata": {"labels": {"x": "y"}}}),
        )
        .await
        .ok();
    }
    create(&api, "v1", "e", json!({})).await;
    let cases = [
        ("v1", "fieldSelector=spec.size%3D10", "b d"),
        ("v2", "fieldSelector=spec.size%3D10", "a c"),
        ("v2", "fieldSelector=spec.size%3D100", "b d"),
        ("v2", "fieldSelector=spec.size!%3D100", "a c e"),
        ("v1", "fieldSelector=spec.image%3Ddb:2", "b d"),
        ("v2", "fieldSelector=spec.image.tag%3D2", "b d"),
        ("v2", "fieldSelector=spec.tier%3Dgold", "b d"),
        ("v2", "fieldSelector=spec.tier%3D", "a c e"),
        ("v1", "fieldSelector=spec.note%3Dn", "a c"),
        ("v1", "fieldSelector=spec.note%3Dn&labelSelector=x%3Dy", "a"),
        ("v2", "fieldSelector=spec.tier%3Dgold&limit=1", "b"),
    ];
    for (version, query, wanted) in cases {
        assert_eq!(
            names(&api, version, query).await.join(" "),
            wanted,
            "{version} {query}"
        );
    }
}

#[tokio::test]
async fn appliers_of_two_versions_conflict_and_prune_as_within_one() {
    for stored in [["v1", "v2"], ["v2", "v1"]] {
        let api = start(&reshaped(&stored)).await;
        let apply = async |version: &str, manager: &str, config: Value| {
            api.apply(
                &format!("{}?fieldManager={manager}", path(version, "a")),
                config,
            )
            .await
        };
        let mut annotated = widget("v1", "a", json!({"image": "web:1", "address": "h:80"}));
        annotated["metadata"]["annotations"] = json!({"team": "a"});
        apply("v1", "old", annotated).await.ok();
        let own = json!({"tier": "gold", "image": {"pullPolicy": "Always"}});
        apply("v2", "new", widget("v2", "a", own)).await.ok();
        let conflict = apply("v2", "other", widget("v2", "a", json!({"port": 81}))).await;
        assert_eq!(conflict.code, 409);
        assert_says(
            message(&conflict.body),
            r#"conflict with "old": .spec.address"#,
        );

        apply("v1", "old", widget("v1", "a", json!({"image": "web:2"})))
            .await
            .ok();
        let image = json!({"repo": "web", "tag": "2", "pullPolicy": "Always"});
        let seen = read(&api, "v2", "a").await;
        assert_eq!(seen["spec"], json!({"image": image, "tier": "gold"}));
        assert!(seen["metadata"].get("annotations").is_none());
        apply("v2", "new", widget("v2", "a", json!({}))).await.ok();
        assert_eq!(
            read(&api, "v2", "a").await["spec"],
            json!({"image": {"repo": "web", "tag": "2"}})
        );
    }
}

#[tokio::test]
async fn a_part_of_a_value_stays_with_its_owner_although_one_version_cannot_show_it_alone() {
    let mut crd = reshaped(&["v1", "v2", "v3"]);
    crd = with_rules(
        crd,
        super::STEPS.to_owned() + "- {from: v2, to: v3}\n- {from: v3, to: v2}",
    );
    let api = start(&crd).await;
    let address = path("v2", "a") + "?fieldManager=applier";
    api.apply(
        &address,
        widget("v2", "a", json!({"image": {"repo": "web"}})),
    )
    .await
    .ok();
    api.patch(&path("v1", "a"), json!({"spec": {"size": 1}}))
        .await
        .ok();
    api.patch(&path("v3", "a"), json!({"spec": {"image": {"tag": "1"}}}))
        .await
        .ok();
    let applied = api.apply(&address, widget("v2", "a", json!({}))).await.ok();
    assert_eq!(applied["spec"], json!({"image": {"tag": "1"}, "size": 1}));
}

#[tokio::test]
async fn an_applier_that_drops_its_last_annotation_leaves_the_kept_values() {
    let api = start(&reshaped(&["v1", "v2"])).await;
    let address = path("v1", "a") + "?fieldManager=old";
    let mut annotated = widget("v1", "a", json!({"size": 1}));
    annotated["metadata"]["annotations"] = json!({"team": "a"});
    api.apply(&address, annotated).await.ok();
    // Without an owner, nothing but the annotation speaks for the field.
    api.patch(&path("v2", "a"), json!({"spec": {"tier": "gold"}}))
        .await
        .ok();
    let mut owners = read(&api, "v1", "a").await["metadata"]["managedFields"].take();
    owners
        .as_array_mut()
        .unwrap()
        .retain(|entry| entry["manager"] == "old");
    api.patch(
        &path("v1", "a"),
        json!({"metadata": {"managedFields": owners}}),
    )
    .await
    .ok();
    api.apply(&address, widget("v1", "a", json!({"size": 1})))
        .await
        .ok();
    assert_eq!(
        read(&api, "v2", "a").await["spec"],
        json!({"size": 1, "tier": "gold"})
    );
}

#[tokio::test]
async fn an_apply_that_changes_nothing_adds_no_default_of_its_version() {
    let defaulted = json!({"a": integer(), "b": {"type": "integer", "default": 1}});
    let versions = definition(&[("v1", json!({"a": integer()})), ("v2", defaulted)]);
    let api = start(&with_rules(
        versions,
        "[{from: v1, to: v2}, {from: v2, to: v1}]",
    ))
    .await;
    create(&api, "v1", "a", json!({"a": 1})).await;
    let address = path("v2", "a") + "?fieldManager=new";
    let applied = api
        .apply(&address, widget("v2", "a", json!({"a": 1})))
        .await
        .ok();
    assert_eq!(applied["spec"], json!({"a": 1}));
    assert_eq!(applied["metadata"]["generation"], 1);
}

#[tokio::test]
async fn a_failing_rule_names_its_object_and_path_and_blocks_no_deletion() {
    let api = start(&reshaped(&["v1", "v2"])).await;
    for name in ["a", "b", "c"] {
        create(&api, "v1", name, json!({"image": "untagged"})).await;
    }
    let hold = json!({"metadata": {"finalizers": ["example.com/hold"]}});
    api.patch(&path("v1", "a"), hold).await.ok();
    let cause = "conversion of Widget default/a from v1 to v2 failed at spec.image.tag: index out of bounds: 1";
    for address in [path("v2", "a"), widgets("v2")] {
        let answer = api.get(&address).await;
        assert_eq!((answer.code, message(&answer.body)), (500, cause));
    }

    let marked = api.delete(&path("v2", "a")).await.ok();
    assert_eq!(marked["spec"], json!({"image": {"repo": "untagged"}}));
    api.patch(&path("v2", "a"), json!({"spec": {"size": 1}}))
        .await
        .ok();
    assert_eq!(
        read(&api, "v1", "a").await["spec"],
        json!({"image": "untagged", "size": 1})
    );
    api.patch(&path("v2", "a"), json!({"metadata": {"finalizers": null}}))
        .await
        .ok();
    api.delete(&(widgets("v2") + "?fieldSelector=metadata.name%3Db"))
        .await
        .ok();
    assert_eq!(names(&api, "v1", "").await, ["c"]);

    install(&api, &reshaped(&["v2", "v1"])).await;
    let refused = api
        .post(&widgets("v1"), widget("v1", "d", json!({"address": "h:x"})))
        .await;
    assert_says(
        message(&refused.body),
        "Widget default/d from v1 to v2 failed at spec.port",
    );
    assert_eq!(api.get(&path("v1", "d")).await.code, 404);
    api.delete(DEFINITION).await.ok();
    api.server.settle().await.unwrap();
    assert_eq!(api.get(DEFINITION).await.code, 404);
}

#[tokio::test]
async fn a_budget_ends_rules_that_run_away() {
    let spec = json!({"list": list_of(integer())});
    let steps = json!([
        {"from": "v1", "to": "v2", "set": {"spec.list[*]": "size(self.spec.list.filter(other, other < item))"}},
        {"from": "v2", "to": "v1"},
    ]);
    let api = start(&with_rules(
        definition(&[("v1", spec.clone()), ("v2", spec)]),
        steps,
    ))
    .await;
    create(&api, "v1", "short", json!({"list": [5, 9, 7]})).await;
    assert_eq!(
        read(&api, "v2", "short").await["spec"]["list"],
        json!([0, 2, 1])
    );
    create(&api, "v1", "long", json!({"list": Vec::from_iter(0..5000)})).await;
    assert_says(
        message(&api.get(&path("v2", "long")).await.body),
        "cost limit",
    );
}
