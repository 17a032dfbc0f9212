//! What the rules make of an object, and that nothing is lost on the way there and back.

use serde_json::{Value, json};

use super::super::{definition, message, object, widget, widgets};
use super::{
    KEPT, assert_says, create, integer, list_of, path, read, replace, reshaped, start, text,
    with_rules,
};

#[tokio::test]
async fn rules_set_fields_and_the_rest_is_carried_over() {
    for stored in [["v1", "v2"], ["v2", "v1"]] {
        let api = start(&reshaped(&stored)).await;
        let old = json!({"image": "web:1", "address": "h:80", "size": 2, "ports": [{"name": "a", "port": 1}, {}]});
        let created = create(&api, "v1", "a", old.clone()).await;
        let seen = read(&api, "v2", "a").await;
        let new = json!({
            "image": {"repo": "web", "tag": "1"}, "host": "h", "port": 80, "size": 2,
            "ports": [{"name": "a", "number": 1}, {}],
        });
        assert_eq!((&created["spec"], &seen["spec"]), (&old, &new));
        assert_eq!(seen["metadata"], created["metadata"]);
        assert!(seen["metadata"].get("annotations").is_none());

        create(&api, "v1", "bare", json!({})).await;
        assert_eq!(read(&api, "v2", "bare").await["spec"], json!({}));
    }
}

#[tokio::test]
async fn a_value_returns_unless_the_client_changed_what_it_came_from() {
    let image = json!({"repo": "host:5000/web", "tag": "1", "pullPolicy": "Always"});
    let cases = json!([
        ["another field", {"size": 2}, {"image": image, "tier": "gold", "size": 2}],
        ["the source", {"image": "db:2"}, {"image": {"repo": "db", "tag": "2", "pullPolicy": "Always"}, "tier": "gold"}],
        // The rules give what they gave before, and the old tag must not return for that.
        ["a part that no rule keeps", {"image": "host:5000/web:2"},
            {"image": {"repo": "host", "tag": "5000/web", "pullPolicy": "Always"}, "tier": "gold"}],
        ["the parent", {"image": null}, {"tier": "gold"}],
    ]);
    for stored in [["v1", "v2"], ["v2", "v1"]] {
        let api = start(&reshaped(&stored)).await;
        for (number, case) in cases.as_array().unwrap().iter().enumerate() {
            let name = format!("w{number}");
            create(&api, "v2", &name, json!({"image": image, "tier": "gold"})).await;
            assert_eq!(
                read(&api, "v1", &name).await["spec"],
                json!({"image": "host:5000/web:1"})
            );
            let patched = api
                .patch(&path("v1", &name), json!({"spec": case[1]}))
                .await
                .ok();
            assert_eq!(
                read(&api, "v2", &name).await["spec"],
                case[2],
                "{}",
                case[0]
            );
            assert_eq!(read(&api, "v1", &name).await["spec"], patched["spec"]);
            if let Some(written) = case[1].get("image") {
                assert_eq!(patched["spec"]["image"], *written);
            }
        }
    }
}

#[tokio::test]
async fn what_only_an_item_has_follows_that_item() {
    let api = start(&reshaped(&["v2", "v1"])).await;
    let ports = json!([
        {"name": "a", "number": 1, "protocol": "A"},
        {"name": "b", "number": 2},
        {"name": "c", "number": 3, "protocol": "C"},
    ]);
    let cases = json!([
        ["reversed", [["c", 3], ["b", 2], ["a", 1]], ["C", null, "A"]],
        [
            "one put first",
            [["d", 4], ["a", 1], ["b", 2], ["c", 3]],
            [null, "A", null, "C"]
        ],
        [
            "one removed and one edited",
            [["b", 2], ["c", 9]],
            [null, "C"]
        ],
        [
            "one renamed",
            [["z", 1], ["b", 2], ["c", 3]],
            ["A", null, "C"]
        ],
        [
            "one replaced",
            [["z", 9], ["b", 2], ["c", 3]],
            [null, null, "C"]
        ],
    ]);
    for (number, case) in cases.as_array().unwrap().iter().enumerate() {
        let name = format!("w{number}");
        create(&api, "v2", &name, json!({"ports": ports})).await;
        let port = |pair: &Value| json!({"name": pair[0], "port": pair[1]});
        let edited = case[1].as_array().unwrap().iter().map(port).collect();
        replace(&api, "v1", &name, |spec| spec["ports"] = edited).await;
        let ports = read(&api, "v2", &name).await["spec"]["ports"].take();
        let protocols = ports
            .as_array()
            .unwrap()
            .iter()
            .map(|port| port["protocol"].clone());
        assert_eq!(protocols.collect::<Value>(), case[2], "{}", case[0]);
    }
}

#[tokio::test]
async fn steps_chain_and_each_version_keeps_its_own() {
    let versions = definition(&[
        (
            "v1",
            json!({"seconds": integer(), "hosts": list_of(text())}),
        ),
        (
            "v2",
            json!({"millis": integer(), "hosts": list_of(object(json!({"name": text()})))}),
        ),
        (
            "v3",
            json!({"timeout": {"type": "string", "format": "duration"}, "peers": list_of(object(json!({"id": text(), "weight": integer()})))}),
        ),
    ]);
    let steps = json!([
        {"from": "v1", "to": "v2", "set": {"spec.millis": "self.spec.seconds * 1000", "spec.hosts[*].name": "item"}},
        {"from": "v2", "to": "v1", "set": {"spec.seconds": "self.spec.millis / 1000", "spec.hosts[*]": "item.name"}},
        {"from": "v2", "to": "v3", "set": {
            "spec.timeout": "duration(string(self.spec.millis) + 'ms')",
            "spec.peers": "self.spec.hosts", "spec.peers[*].id": "item.name",
        }},
        {"from": "v3", "to": "v2", "set": {
            "spec.millis": "self.spec.timeout.getMilliseconds()",
            "spec.hosts": "self.spec.peers.map(peer, {'name': peer.id})",
        }},
    ]);
    let api = start(&with_rules(versions, steps)).await;
    let newest = json!({"timeout": "1500ms", "peers": [{"id": "a", "weight": 7}]});
    assert_eq!(
        create(&api, "v3", "a", newest.clone()).await["spec"],
        newest
    );
    assert_eq!(
        read(&api, "v2", "a").await["spec"],
        json!({"millis": 1500, "hosts": [{"name": "a"}]})
    );
    assert_eq!(
        read(&api, "v1", "a").await["spec"],
        json!({"seconds": 1, "hosts": ["a"]})
    );
    replace(&api, "v1", "a", |spec| spec["hosts"] = json!(["b", "a"])).await;
    let peers = json!([{"id": "b"}, {"id": "a", "weight": 7}]);
    assert_eq!(
        read(&api, "v3", "a").await["spec"],
        json!({"timeout": "1500ms", "peers": peers})
    );
    replace(&api, "v1", "a", |spec| spec["seconds"] = 2.into()).await;
    assert_eq!(
        read(&api, "v3", "a").await["spec"],
        json!({"timeout": "2s", "peers": peers})
    );
}

#[tokio::test]
async fn defaults_and_gathered_fields_do_not_pass_for_edits() {
    let tag = json!({"type": "string", "default": "latest"});
    let limits = object(json!({"cpu": integer(), "memory": integer()}));
    let versions = definition(&[
        ("v2", json!({"repo": text(), "tag": tag, "limits": limits})),
        ("v1", json!({"image": text(), "cpu": integer()})),
    ]);
    let steps = json!([
        {"from": "v1", "to": "v2", "set": {
            "spec.repo": "self.spec.image.split(':')[0]", "spec.tag": "self.spec.image.split(':')[?1]",
            "spec.limits.cpu": "self.spec.cpu",
        }},
        {"from": "v2", "to": "v1", "set": {"spec.image": "self.spec.repo + ':' + self.spec.tag", "spec.cpu": "self.spec.limits.cpu"}},
    ]);
    let api = start(&with_rules(versions, steps)).await;
    assert_eq!(
        create(&api, "v1", "a", json!({"image": "web"})).await["spec"]["image"],
        "web"
    );
    assert_eq!(read(&api, "v2", "a").await["spec"]["tag"], "latest");

    replace(&api, "v2", "a", |spec| {
        spec["limits"] = json!({"memory": 8})
    })
    .await;
    for (cpu, limits) in [
        (json!(1), json!({"cpu": 1, "memory": 8})),
        (json!(null), json!({"memory": 8})),
    ] {
        let patched = api
            .patch(&path("v1", "a"), json!({"spec": {"cpu": cpu}}))
            .await
            .ok();
        assert_eq!(patched["spec"]["image"], "web");
        assert_eq!(read(&api, "v2", "a").await["spec"]["limits"], limits);
    }
}

#[tokio::test]
async fn a_field_larger_than_any_annotation_survives_an_old_client() {
    let api = start(&reshaped(&["v2", "v1"])).await;
    let port = |number: usize| json!({"name": format!("p{number}"), "number": number, "protocol": "x".repeat(40)});
    let spec =
        json!({"zone": "z".repeat(400_000), "ports": (0..5000).map(port).collect::<Value>()});
    create(&api, "v2", "a", spec.clone()).await;
    replace(&api, "v1", "a", |spec| {
        _ = spec["ports"].as_array_mut().unwrap().remove(0)
    })
    .await;
    let seen = read(&api, "v2", "a").await;
    assert!(seen["spec"]["zone"] == spec["zone"]);
    assert!(seen["spec"]["ports"] == (1..5000).map(port).collect::<Value>());
}

#[tokio::test]
async fn the_annotation_opens_no_way_around_a_schema_or_to_the_status() {
    let mut crd = reshaped(&["v2", "v1"]);
    crd.pointer_mut("/spec/versions/0/schema/openAPIV3Schema/properties/status/properties")
        .unwrap()["ready"] = text();
    let api = start(&crd).await;
    create(&api, "v2", "a", json!({"tier": "gold"})).await;
    let status = json!({"status": {"ready": "yes"}});
    api.patch(&(path("v2", "a") + "/status"), status.clone())
        .await
        .ok();
    let kept = read(&api, "v1", "a").await["metadata"]["annotations"][KEPT].take();
    let forge = async |from: &str, to: &str| {
        let annotations = json!({KEPT: kept.as_str().unwrap().replace(from, to)});
        api.patch(
            &path("v1", "a"),
            json!({"metadata": {"annotations": annotations}}),
        )
        .await
    };
    assert_says(
        message(&forge("gold", &"x".repeat(21)).await.body),
        "in v2, spec.tier: Too long",
    );
    assert_says(
        message(&forge("{", "[").await.body),
        "not as the server wrote it",
    );
    forge("yes", "no").await.ok();
    assert_eq!(read(&api, "v2", "a").await["status"], status["status"]);

    // A replace from a file has no annotation. It replaces the whole spec, and no status.
    let mut bare = widget("v1", "a", json!({"size": 1}));
    bare["metadata"]["resourceVersion"] =
        read(&api, "v1", "a").await["metadata"]["resourceVersion"].take();
    api.put(&path("v1", "a"), bare).await.ok();
    let seen = read(&api, "v2", "a").await;
    assert_eq!(
        (&seen["spec"], &seen["status"]),
        (&json!({"size": 1}), &status["status"])
    );

    let mut copy = widget("v1", "b", json!({}));
    copy["metadata"]["annotations"] = json!({KEPT: kept});
    api.post(&widgets("v1"), copy).await.ok();
    let seen = read(&api, "v2", "b").await;
    assert_eq!(
        (&seen["spec"], seen.get("status")),
        (&json!({"tier": "gold"}), None)
    );
}
