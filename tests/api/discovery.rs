//! Discovery, OpenAPI and metrics.

use serde_json::{Value, json};

use crate::support::{Api, CRDS, crd};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

fn find<'a>(list: &'a Value, pointer: &str, value: &str) -> Option<&'a Value> {
    list.as_array()
        .unwrap()
        .iter()
        .find(|item| item.pointer(pointer).is_some_and(|own| own == value))
}

#[tokio::test]
async fn both_forms_of_discovery_follow_the_types() {
    let api = Api::start().await;
    api.define(crd("Widget")).await;
    let aggregated = api.with_header("accept", &format!("{AGGREGATED},application/json"));
    let answer = aggregated.get("/apis").await;
    assert_eq!(answer.headers["content-type"], AGGREGATED);
    let group = find(&answer.body["items"], "/metadata/name", "example.com").unwrap();
    assert_eq!(
        group["versions"][0]["resources"][0]["responseKind"]["kind"],
        "Widget"
    );
    assert!(
        find(
            &api.get("/apis").await.ok()["groups"],
            "/name",
            "example.com"
        )
        .is_some()
    );
    assert!(
        find(
            &api.get("/apis/example.com/v1").await.ok()["resources"],
            "/name",
            "widgets/status"
        )
        .is_some()
    );
    assert!(
        find(
            &api.get("/api/v1").await.ok()["resources"],
            "/name",
            "namespaces"
        )
        .is_some()
    );

    api.delete(&format!("{CRDS}/widgets.example.com"))
        .await
        .ok();
    api.server.settle().await.unwrap();
    assert_eq!(api.get("/apis/example.com").await.code, 404);
    assert!(
        find(
            &aggregated.get("/apis").await.ok()["items"],
            "/metadata/name",
            "example.com"
        )
        .is_none()
    );
}

#[tokio::test]
async fn a_new_type_changes_only_the_documents_of_its_group() {
    let api = Api::start().await;
    api.define(crd("Widget")).await;
    let before = api.get("/openapi/v3").await.ok();
    api.define(crd("Gadget")).await;
    let after = api.get("/openapi/v3").await.ok();
    let roots = after["paths"].as_object().unwrap().iter();
    let changed: Vec<_> = roots
        .filter(|(root, entry)| before["paths"][root] != **entry)
        .collect();
    assert_eq!(
        Vec::from_iter(changed.iter().map(|(root, _)| *root)),
        ["apis/example.com/v1"]
    );

    let url = changed[0].1["serverRelativeURL"].as_str().unwrap();
    let answer = api.get(url).await;
    let patch = &answer.body["paths"]["/apis/example.com/v1/namespaces/{namespace}/gadgets/{name}"]
        ["patch"];
    assert_eq!(
        patch["x-kubernetes-group-version-kind"],
        json!({"group": "example.com", "version": "v1", "kind": "Gadget"})
    );
    assert!(find(&patch["parameters"], "/name", "fieldValidation").is_some());
    let knowing = api.with_header("if-none-match", answer.headers["etag"].to_str().unwrap());
    assert_eq!(knowing.get(url).await.code, 304);
}

#[tokio::test]
async fn every_reference_of_every_document_resolves() {
    fn check(node: &Value, document: &Value) -> usize {
        match node {
            Value::Array(items) => items.iter().map(|item| check(item, document)).sum(),
            Value::Object(fields) => {
                let reference = fields.get("$ref").and_then(Value::as_str);
                assert!(
                    reference.is_none_or(|to| document.pointer(&to[1..]).is_some()),
                    "{reference:?}"
                );
                reference.iter().count()
                    + fields
                        .values()
                        .map(|field| check(field, document))
                        .sum::<usize>()
            }
            _ => 0,
        }
    }
    let api = Api::start().await;
    api.define(crd("Widget")).await;
    let index = api.get("/openapi/v3").await.ok();
    let urls = index["paths"]
        .as_object()
        .unwrap()
        .values()
        .map(|entry| entry["serverRelativeURL"].as_str().unwrap());
    for url in urls.chain(["/openapi/v2"]) {
        let document = api.get(url).await.ok();
        assert!(check(&document, &document) > 0, "{url}");
    }
}

#[tokio::test]
async fn metrics_count_requests() {
    let api = Api::start().await;
    api.define(crd("Widget")).await;
    let metrics = api.get("/metrics").await.ok();
    assert!(
        metrics
            .as_str()
            .unwrap()
            .contains(r#"_count{verb="create",code="201"} 1"#),
        "{metrics}"
    );
}

#[tokio::test]
async fn every_field_of_a_definition_and_of_metadata_is_described() {
    let latest = crdlite::testing::TestServer::builder().kubernetes_version("1.37");
    let api = Api::with(latest).await;
    let document = api
        .get("/openapi/v3/apis/apiextensions.k8s.io/v1")
        .await
        .ok();
    let mut seen = 0;
    for (name, schema) in document["components"]["schemas"].as_object().unwrap() {
        let is_meta = ["ObjectMeta", "OwnerReference", "ManagedFieldsEntry"]
            .iter()
            .any(|own| name.ends_with(own));
        if is_meta || name.contains("apiextensions") && !name.ends_with("List") {
            for (field, property) in schema["properties"].as_object().into_iter().flatten() {
                assert!(property["description"].is_string(), "{name}.{field}");
                seen += 1;
            }
        }
    }
    assert!(seen > 100);
}
