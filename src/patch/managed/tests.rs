//! Sequences of writes by several managers, and who owns what afterwards.

use serde_json::json;

use super::*;
use crate::meta::Status;

struct Widget {
    schema: Schema,
    object: Option<Value>,
    seconds: i64,
}

fn schema(env_type: &str) -> Schema {
    let (text, number) = (json!({"type": "string"}), json!({"type": "integer"}));
    let object = |properties: Value| json!({"type": "object", "properties": properties});
    let port = object(
        json!({"port": number, "protocol": {"type": "string", "default": "TCP"}, "name": text}),
    );
    let metadata = object(json!({"name": text, "uid": text, "annotations": {"type": "object"}}));
    let spec = object(json!({
        "size": number, "colour": text, "policy": object(json!({"mode": text, "retries": number})),
        "args": {"type": "array", "items": text},
        "tags": {"type": "array", "items": text, "x-kubernetes-list-type": "set"},
        "ports": {"type": "array", "items": port, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["port", "protocol"]},
        "env": {"type": "object", "additionalProperties": text, "x-kubernetes-map-type": env_type},
        "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
    }));
    serde_json::from_value(object(
        json!({"metadata": metadata, "spec": spec, "status": {}}),
    ))
    .unwrap()
}

fn manifest(spec: Value) -> Value {
    json!({"apiVersion": "a/v1", "kind": "Widget", "metadata": {"name": "one"}, "spec": spec, "status": {"a": 1}})
}

impl Widget {
    fn new() -> Self {
        Self {
            schema: schema("granular"),
            object: None,
            seconds: 0,
        }
    }

    fn manager(&mut self, name: &str) -> Manager {
        self.seconds += 1;
        Manager {
            name: name.to_owned(),
            api_version: "a/v1".to_owned(),
            subresource: String::new(),
            now: Timestamp::from_second(self.seconds).unwrap(),
            ignored: &["status"],
        }
    }

    fn keep(&mut self, mut object: Value) -> Value {
        object.set_meta("uid", "u");
        self.object.insert(object)["spec"].clone()
    }

    fn try_apply(&mut self, name: &str, spec: Value, force: bool) -> Result<Value, Box<Status>> {
        let manager = self.manager(name);
        let applied = apply(
            &self.schema,
            self.object.as_ref(),
            &manifest(spec),
            &manager,
            force,
            None,
        );
        applied
            .map(|object| self.keep(object))
            .map_err(|error| Box::new(error.to_status()))
    }

    fn apply(&mut self, name: &str, spec: Value) -> Value {
        self.try_apply(name, spec, false).unwrap()
    }

    fn update(&mut self, name: &str, edit: impl FnOnce(&mut Value)) {
        let manager = self.manager(name);
        let mut new = self.object.clone().unwrap_or_else(|| manifest(json!({})));
        edit(&mut new);
        record_update(&self.schema, self.object.as_ref(), &mut new, &manager);
        self.keep(new);
    }

    /// One line an entry, with paths relative to the spec.
    fn owners(&self) -> Vec<String> {
        let entries = self.object.as_ref().unwrap()["metadata"]["managedFields"].as_array();
        let line = |entry: &Value| {
            let paths = fieldset::paths(entry["fieldsV1"].as_object().unwrap()).join(" ");
            format!(
                "{}: {}",
                entry["manager"].as_str().unwrap(),
                paths.replace(".spec.", "")
            )
        };
        entries.into_iter().flatten().map(line).collect()
    }
}

#[test]
fn a_create_owns_parents_and_an_apply_does_not() {
    let spec = json!({"tags": ["a"], "args": ["a"], "free": {"deep": {"x": 1}}});
    let (mut created, mut applied) = (Widget::new(), Widget::new());
    created.update("a", |object| object["spec"] = spec.clone());
    applied.apply("a", spec);
    assert_eq!(
        created.owners(),
        [r#"a: .spec args free tags free.deep free.deep.x tags[="a"]"#]
    );
    assert_eq!(
        applied.owners(),
        [r#"a: args free.deep free.deep.x tags[="a"]"#]
    );
}

#[test]
fn a_field_is_shared_contested_or_taken() {
    let mut widget = Widget::new();
    widget.apply("a", json!({"size": 1, "colour": "red"}));
    let conflict = widget
        .try_apply("b", json!({"size": 2, "colour": "blue"}), false)
        .unwrap_err();
    assert_eq!(
        conflict.message,
        "Apply failed with 2 conflicts: conflicts with \"a\":\n- .spec.colour\n- .spec.size"
    );
    widget.apply("b", json!({"size": 1}));
    assert_eq!(
        widget.apply("a", json!({"colour": "red"})),
        json!({"size": 1, "colour": "red"})
    );
    assert_eq!(
        widget.try_apply("b", json!({"colour": "blue"}), true),
        Ok(json!({"colour": "blue"}))
    );
    assert_eq!(widget.owners(), ["b: colour"]);
    widget.update("c", |object| object["spec"]["colour"] = "green".into());
    let conflict = widget
        .try_apply("b", json!({"colour": "blue"}), false)
        .unwrap_err();
    assert_eq!(
        conflict.message,
        r#"Apply failed with 1 conflict: conflict with "c" using a/v1: .spec.colour"#
    );
}

#[test]
fn items_merge_by_their_defaulted_keys() {
    let mut widget = Widget::new();
    widget.apply(
        "a",
        json!({"ports": [{"port": 80, "name": "http"}, {"port": 53}]}),
    );
    widget.apply("b", json!({"ports": [{"port": 80, "protocol": "TCP"}]}));
    let conflict = widget
        .try_apply("c", json!({"ports": [{"port": 80, "name": "web"}]}), false)
        .unwrap_err();
    assert!(
        conflict
            .message
            .ends_with(r#".spec.ports[port=80,protocol="TCP"].name"#)
    );
    assert_eq!(
        widget.apply("a", json!({})),
        json!({"ports": [{"port": 80, "protocol": "TCP"}]})
    );
}

#[test]
fn applied_items_keep_their_order_among_the_others() {
    let tags = |names: &str| json!({"tags": names.chars().map(String::from).collect::<Vec<_>>()});
    for (applied, want) in [
        ("x", "abcdx"),
        ("xc", "abxcd"),
        ("cx", "abcdx"),
        ("db", "acdb"),
        ("ca", "bcda"),
    ] {
        let mut widget = Widget::new();
        widget.apply("a", tags("abcd"));
        assert_eq!(widget.apply("b", tags(applied)), tags(want), "{applied}");
    }
}

#[test]
fn defaults_go_with_the_last_owned_field_of_their_parent() {
    let mut widget = Widget::new();
    widget.apply("a", json!({"size": 1, "policy": {"retries": 1}}));
    widget.object.as_mut().unwrap()["spec"]["policy"]["mode"] = "safe".into();
    assert_eq!(widget.apply("a", json!({"size": 1})), json!({"size": 1}));
}

#[test]
fn what_the_schema_has_no_place_for_is_a_bad_request() {
    for (spec, end) in [
        (
            json!({"sise": 1}),
            ".spec.sise: field not declared in schema",
        ),
        (
            json!({"size": "1"}),
            ".spec.size: expected numeric (int or float), got string",
        ),
        (
            json!({"tags": ["a", "a"]}),
            r#".spec.tags: duplicate entries for key [="a"]"#,
        ),
        (
            json!({"ports": [{"port": 1, "x": 1}]}),
            r#".spec.ports[port=1,protocol="TCP"].x: field not declared in schema"#,
        ),
    ] {
        let status = Widget::new().try_apply("a", spec, false).unwrap_err();
        assert!(
            status.code == 400 && status.message.ends_with(end),
            "{status:?}"
        );
    }
}

#[test]
fn cleared_entries_stay_cleared_until_an_apply() {
    let mut widget = Widget::new();
    widget.apply("a", json!({"size": 1}));
    widget.update("b", |object| {
        object.set_meta("managedFields", json!([{"operation": "Guess"}]))
    });
    assert_eq!(widget.owners(), ["a: size"]);
    widget.update("b", |object| object.set_meta("managedFields", json!([{}])));
    widget.update("b", |object| object["spec"]["size"] = 2.into());
    assert_eq!(widget.owners(), [""; 0]);
    widget.apply("c", json!({"colour": "red"}));
    assert_eq!(
        widget.owners(),
        ["c: colour", "before-first-apply: .spec size"]
    );
}

#[test]
fn the_oldest_updaters_are_folded_into_one() {
    let mut widget = Widget::new();
    widget.apply("applier", json!({"env": {}}));
    for name in ('a'..='l').map(String::from) {
        widget.update(&name, |object| object["spec"]["env"][&name] = "x".into());
    }
    assert_eq!(widget.owners().len(), 11);
    assert_eq!(
        widget.owners()[1..3],
        ["ancient-changes: env.a env.b env.c", "d: env.d"]
    );
}

#[test]
fn the_owner_of_a_part_owns_a_map_that_became_atomic() {
    let mut widget = Widget::new();
    widget.apply("a", json!({"env": {"x": "1"}}));
    widget.schema = schema("atomic");
    let conflict = widget
        .try_apply("b", json!({"env": {"y": "1"}}), false)
        .unwrap_err();
    assert!(conflict.message.ends_with(".spec.env"));
}

#[test]
fn kubectl_takes_over_what_it_applied_on_the_client_side() {
    const KEY: &str = "kubectl.kubernetes.io/last-applied-configuration";
    let mut widget = Widget::new();
    widget.update("kubectl-client-side-apply", |object| {
        object["spec"] = json!({"size": 1, "colour": "red"});
        let last = object.to_string();
        object.set_meta("annotations", json!({KEY: last}));
    });
    widget.update("editor", |object| object["spec"]["colour"] = "green".into());
    let conflict = widget
        .try_apply("kubectl", json!({"size": 2, "colour": "red"}), false)
        .unwrap_err();
    assert!(
        conflict
            .message
            .ends_with(r#"1 conflict: conflict with "editor" using a/v1: .spec.colour"#)
    );
    widget.apply("kubectl", json!({"size": 2}));
    assert_eq!(
        widget.object.unwrap()["metadata"]["annotations"][KEY],
        format!("{}\n", manifest(json!({"size": 2})))
    );
}

#[test]
fn a_write_that_changes_only_times_changes_nothing() {
    let object = |time: &str, size: i64| json!({"metadata": {"managedFields": [{"time": time}]}, "size": size});
    for (size, want) in [(1, "old"), (2, "new")] {
        let mut new = object("new", size);
        keep_times_if_unchanged(&mut new, &object("old", 1));
        assert_eq!(new, object(want, size));
    }
}

#[test]
fn an_object_of_empty_lists_outlasts_its_owner() {
    let mut widget = Widget::new();
    widget.try_apply("one", json!({}), false).unwrap();
    let spec = widget.try_apply("one", json!({"ports": []}), false);
    assert_eq!(spec.unwrap(), json!({"ports": []}));
}

#[test]
fn scaling_again_through_another_version_moves_the_entry_there() {
    let (mut widget, path) = (Widget::new(), |_: &str| ".spec.size".to_owned());
    widget.try_apply("one", json!({"size": 1}), false).unwrap();
    let mut parent = widget.object.take().unwrap();
    for (version, replicas) in [("a/v1", 2), ("a/v2", 3)] {
        let manager = Manager {
            api_version: SCALE_VERSION.to_owned(),
            subresource: "scale".to_owned(),
            ..widget.manager("scaler")
        };
        let mut old = json!({"metadata": {"uid": "u"}, "spec": {"replicas": replicas - 1}});
        lend_to_scale(&parent, &path, &mut old);
        let mut new = old.clone();
        new["spec"]["replicas"] = replicas.into();
        record_update(&widget.schema, Some(&old), &mut new, &manager);
        parent["apiVersion"] = version.into();
        return_from_scale(&mut parent, &path, &new);
        let entry = json!({
            "manager": "scaler", "operation": "Update", "subresource": "scale", "apiVersion": version,
            "fieldsType": "FieldsV1", "fieldsV1": {"f:spec": {"f:size": {}}},
        });
        assert_eq!(parent["metadata"]["managedFields"], json!([entry]));
    }
}
