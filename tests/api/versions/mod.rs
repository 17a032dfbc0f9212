//! One type in several versions: conversion, ownership, and migration.

mod apply;
mod conversion;
mod hook;
#[cfg(feature = "cli")]
mod migration;
mod migration_objects;
mod rules;
mod schemas;
mod shapes;
#[cfg(feature = "cli")]
mod site;

use serde_json::{Value, json};

use crate::support::{CRDS, Client, crd};

const DEFINITION: &str =
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.example.com";

fn widgets(version: &str) -> String {
    format!("/apis/example.com/{version}/namespaces/default/widgets")
}

fn widget(version: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": format!("example.com/{version}"), "kind": "Widget", "metadata": {"name": name}, "spec": spec})
}

fn object(properties: Value) -> Value {
    json!({"type": "object", "properties": properties})
}

/// A CRD whose versions have these fields in their spec. The first is the storage version.
fn definition(versions: &[(&str, Value)]) -> Value {
    let mut crd = crd("Widget");
    let version = |(index, (name, spec)): (usize, &(&str, Value))| {
        let status = object(json!({"phase": {"type": "string"}, "replicas": {"type": "integer"}}));
        json!({
            "name": name, "served": true, "storage": index == 0, "subresources": {"status": {}},
            "schema": {"openAPIV3Schema": object(json!({"spec": object(spec.clone()), "status": status}))},
        })
    };
    crd["spec"]["versions"] = versions.iter().enumerate().map(version).collect();
    crd
}

/// Creates the CRD or changes it.
async fn install(api: &Client, crd: &Value) {
    match api.get(DEFINITION).await.code {
        404 => api.post(CRDS, crd.clone()).await.ok(),
        _ => api
            .patch(DEFINITION, json!({"metadata": {"annotations": crd["metadata"]["annotations"]}, "spec": crd["spec"]}))
            .await
            .ok(),
    };
}

/// What a manager owns of the spec, and in which version.
fn owned(object: &Value, manager: &str) -> Value {
    let entries = object["metadata"]["managedFields"].as_array().unwrap();
    let entry = entries.iter().find(|entry| entry["manager"] == manager);
    entry.map_or(Value::Null, |entry| {
        json!([entry["apiVersion"], entry["fieldsV1"]["f:spec"]])
    })
}

fn message(status: &Value) -> &str {
    status["message"].as_str().unwrap()
}
