//! `export` and `import`.

use super::*;
use crate::support::{Binary, CRDS, fail};

fn without_revisions(mut objects: Vec<Value>) -> Vec<Value> {
    for object in &mut objects {
        object["metadata"]["resourceVersion"].take();
    }
    objects
}

fn write(folder: &Path, name: &str, objects: &[Value]) {
    let lines: Vec<_> = objects.iter().map(Value::to_string).collect();
    std::fs::write(folder.join(name), lines.join("\n")).unwrap();
}

fn with(mut object: Value, field: &str, value: Value) -> Value {
    object["metadata"][field] = value;
    object
}

#[tokio::test]
async fn an_export_comes_back_the_same_in_any_order_by_either_way() {
    let [source, target] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (source, target) = (source.path(), target.path());
    let server = Binary::serve(source, &[]).await;
    populate(&server).await;
    // Every server makes this one, with a uid of its own.
    let service = "/api/v1/namespaces/default/services/kubernetes";
    server.get(service).await.ok();
    let want = without_revisions(objects(source, "crdlite.db").await);
    let yaml = succeed(source, &["export"]).await;
    succeed(source, &["export", "all.yaml", "--database", "crdlite.db"]).await;
    assert_eq!(
        std::fs::read_to_string(source.join("all.yaml")).unwrap(),
        yaml
    );
    let backwards: Vec<_> = yaml.rsplit("\n---\n").collect();
    std::fs::write(target.join("all.yaml"), backwards.join("\n---\n")).unwrap();

    let offline = ["import", "all.yaml", "--database", "offline.db"];
    succeed(target, &[&offline[..], &["--dry-run"]].concat()).await;
    assert!(!target.join("offline.db").exists());
    succeed(target, &offline).await;
    assert_eq!(without_revisions(objects(target, "offline.db").await), want);

    let server = Binary::serve(target, &[]).await;
    server.get(service).await.ok();
    succeed(target, &["import", "-f", "all.yaml", "--dry-run"]).await;
    assert_eq!(server.get(WIDGETS).await.code, 404);
    let first = report(target, &["import", "-f", "all.yaml"]).await;
    assert_eq!(
        (
            &first["imported"]["widgets.example.com"],
            &first["warnings"]
        ),
        (&json!(3), &json!([]))
    );
    assert_eq!(without_revisions(objects(target, "crdlite.db").await), want);
    let again = report(target, &["import", "all.yaml"]).await;
    assert_eq!(
        (&again["imported"], &again["existing"]),
        (&json!({}), &json!(want.len()))
    );
    succeed(target, &["db", "check"]).await;
    assert_alive(&server).await;

    let stranger = server.with_header("impersonate-user", "stranger");
    assert_eq!(stranger.get("/crdlite/v1/export").await.code, 403);
    assert_eq!(
        stranger
            .post("/crdlite/v1/import", json!({"manifests": []}))
            .await
            .code,
        403
    );
}

#[tokio::test]
async fn each_fault_is_named_and_nothing_is_imported() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let server = Binary::serve(folder, &[]).await;
    let mut strict = crd("Widget");
    strict["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] =
        json!({"size": {"type": "integer"}});
    server.define(strict).await;
    server.post(WIDGETS, widget("taken")).await.ok();
    let before = objects(folder, "crdlite.db").await;

    let (mut mistyped, mut unknown, mut future) =
        (widget("mistyped"), widget("unknown"), widget("future"));
    mistyped["size"] = "large".into();
    unknown["kind"] = "Gadget".into();
    future["apiVersion"] = "example.com/v9".into();
    let mut rival = crd("Rival");
    rival["spec"]["names"]["kind"] = "Widget".into();
    let taken = with(widget("taken"), "uid", json!("2"));
    let cases = [
        (mistyped.clone(), "must be of type integer"),
        (unknown, "there is no kind Gadget"),
        (future, "there is no kind Widget in example.com/v9"),
        (rival, "has the kind Widget already"),
        (widget("Not A Name"), "metadata.name"),
        (
            with(widget("a"), "namespace", json!("No/No")),
            "metadata.namespace",
        ),
        (
            with(widget("b"), "creationTimestamp", json!("Monday")),
            "Monday",
        ),
        (
            with(widget("good"), "uid", json!("3")),
            "good.json:1 has another object of this name",
        ),
        (
            with(widget("twin"), "uid", json!("1")),
            "another object has its uid",
        ),
        (taken.clone(), "--skip-existing"),
    ];
    write(
        folder,
        "good.json",
        &[with(widget("good"), "uid", json!("1"))],
    );
    write(folder, "bad.json", &cases.clone().map(|(object, _)| object));
    let errors = fail(folder, &["import", "good.json", "bad.json"]).await;
    for (line, (object, cause)) in (1..).zip(cases) {
        let start = format!(
            "error: bad.json:{line}: {} ",
            object["kind"].as_str().unwrap()
        );
        let name = object["metadata"]["name"].as_str().unwrap();
        let is_told =
            |told: &str| told.starts_with(&start) && told.contains(name) && told.contains(cause);
        assert!(errors.lines().any(is_told), "{line}: {errors}");
    }
    std::fs::write(folder.join("broken.yaml"), "a: b\nc: [\n").unwrap();
    assert!(
        fail(folder, &["import", "good.json", "broken.yaml"])
            .await
            .contains("broken.yaml:")
    );
    write(folder, "empty.yaml", &[]);
    let error = fail(folder, &["import", "good.json", "empty.yaml"]).await;
    assert!(error.contains("empty.yaml: holds no object"), "{error}");
    assert_eq!(objects(folder, "crdlite.db").await, before);

    write(folder, "old.json", &[mistyped, taken]);
    let told = report(
        folder,
        &["import", "old.json", "--skip-validation", "--skip-existing"],
    )
    .await;
    assert_eq!(
        (&told["imported"], &told["existing"]),
        (&json!({"widgets.example.com": 1}), &json!(1))
    );
}

#[tokio::test]
async fn plain_manifests_are_completed_and_what_will_happen_is_told() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let server = Binary::serve(folder, &[]).await;
    // Its webhook does not run, and the objects are not in its storage version.
    let mut definition = crd("Widget");
    let mut old = definition["spec"]["versions"][0].clone();
    old["name"] = "v1beta1".into();
    definition["spec"]["versions"][0]["storage"] = false.into();
    definition["spec"]["versions"]
        .as_array_mut()
        .unwrap()
        .push(old);
    let hook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": format!("{}/no", server.url)}});
    definition["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": hook});
    let owner =
        json!([{"apiVersion": "example.com/v1", "kind": "Widget", "name": "gone", "uid": "1"}]);
    let objects = [
        with(widget("a"), "namespace", json!("new")),
        with(widget("b"), "ownerReferences", owner),
        with(
            widget("c"),
            "deletionTimestamp",
            json!("2020-01-01T00:00:00Z"),
        ),
        with(widget("d"), "colour", json!("red")),
        definition,
    ];
    write(folder, "all.json", &objects);
    let told = report(folder, &["import", "all.json"]).await;
    let warnings = told["warnings"].as_array().unwrap();
    for (line, text) in (1..).zip([
        "is created",
        "will delete it",
        "left out",
        "metadata.colour",
    ]) {
        let is_told =
            |told: &Value| told["line"] == line && told["message"].as_str().unwrap().contains(text);
        assert!(warnings.iter().any(is_told), "{line}: {warnings:?}");
    }
    let a = server
        .get("/apis/example.com/v1/namespaces/new/widgets/a")
        .await
        .ok();
    assert!(a["metadata"]["uid"].is_string() && a["metadata"]["creationTimestamp"].is_string());
    let definition = server
        .get(&format!("{CRDS}/widgets.example.com"))
        .await
        .ok();
    assert_eq!(
        definition["status"]["storedVersions"],
        json!(["v1", "v1beta1"])
    );
}
