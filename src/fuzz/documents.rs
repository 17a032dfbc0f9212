//! What reads whole documents: protobuf, patches, field sets, definitions and their CEL rules.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{fuzz, verdict};
use crate::codec;
use crate::meta::KubernetesVersion;
use crate::meta::{FieldError, normalize_metadata};
use crate::patch::managed::{self, Manager};
use crate::patch::{Patch, PatchType};
use crate::schema::{
    Condition, Schema, Validator, apply_defaults, builtin, definition, protobuf, prune,
};

pub(super) fn seed(name: &str) -> Value {
    let mut seeds = codec::yaml(include_bytes!("seeds.yaml")).unwrap().value;
    seeds[name].take()
}

fn pod_schema() -> Arc<Schema> {
    let pod = builtin::kinds().iter().find(|kind| kind.kind == "Pod");
    pod.unwrap().schema()
}

fn first_fault(errors: &[FieldError]) -> Result<(), String> {
    errors.first().map_or(Ok(()), |error| Err(error.message()))
}

#[test]
fn protobuf_bodies() {
    fuzz(2000, protobuf::tests::samples(), |body| {
        verdict(&protobuf::decode(body))
    });
}

#[test]
fn patches() {
    let (schema, pod) = (pod_schema(), seed("pod"));
    fuzz(1000, [seed("strategicPatch"), seed("jsonPatch")], |patch| {
        let apply = |kind| {
            let patch = Patch::parse(kind, patch.to_string().as_bytes());
            verdict(&patch.and_then(|patch| patch.apply(pod.clone(), &schema)))
        };
        [PatchType::Json, PatchType::Strategic, PatchType::Merge]
            .map(apply)
            .concat()
    });
}

#[test]
fn field_sets() {
    let schema = pod_schema();
    let manager = |name: &str| Manager {
        name: name.to_owned(),
        api_version: "v1".to_owned(),
        subresource: String::new(),
        now: Timestamp::UNIX_EPOCH,
        ignored: &[],
    };
    let pod = seed("pod");
    let mut live = managed::apply(&schema, None, &pod, &manager("one"), false, None).unwrap();
    live["metadata"]["uid"] = "u".into();
    fuzz(500, [live.clone()], |given| {
        // The registry hands on only objects whose metadata it could read.
        let mut stored = given.clone();
        if !stored.is_object() || normalize_metadata(&mut stored["metadata"]).is_err() {
            return "unreadable".to_owned();
        }
        managed::record_update(&schema, Some(&live), &mut stored, &manager("two"));
        let over = |live, config, force| {
            verdict(&managed::apply(
                &schema,
                Some(live),
                config,
                &manager("three"),
                force,
                None,
            ))
        };
        let mut config = stored.clone();
        config["metadata"]["managedFields"].take();
        over(&live, &config, false) + &over(&stored, &pod, false) + &over(&stored, &pod, true)
    });
}

/// Installs a definition as the registry would, and writes an object to it twice.
fn define_and_write(mut crd: Value, mut object: Value) -> Result<(), String> {
    crd.as_object().ok_or("no object")?;
    definition::normalize(&mut crd)?;
    definition::apply_defaults(&mut crd);
    first_fault(&definition::validate(&crd, None, KubernetesVersion::LATEST))?;
    let raw = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    let schema: Arc<Schema> = serde_json::from_value(raw.clone()).unwrap();
    let validator = Validator::compile(raw, &schema, KubernetesVersion::LATEST).unwrap();
    prune(&schema, &mut object)?;
    apply_defaults(&schema, &mut object);
    first_fault(&validator.validate(&object, None).errors)?;
    first_fault(&validator.validate(&object, Some(&object)).errors)
}

#[test]
fn definitions() {
    let object = seed("widget");
    assert_eq!(define_and_write(seed("definition"), object.clone()), Ok(()));
    fuzz(200, [seed("definition")], |crd| {
        verdict(&define_and_write(crd.clone(), object.clone()))
    });
}

#[test]
fn cel_expressions() {
    let sample = include_str!("../schema/rules/recorded/sample.json");
    let sample: Value = serde_json::from_str(sample).unwrap();
    let recorded = include_str!("../schema/rules/recorded/verdicts.txt").lines();
    let rules = recorded.filter_map(|line| line.strip_suffix("  =>  true"));
    let blank = seed("definition");
    let request = json!({"object": sample["object"]});
    fuzz(200, rules.map(String::from), |rule| {
        // As a match condition the object has no type, so more expressions get as far as running.
        let condition = Condition::compile(&rule.replace("self", "object"));
        if let Some(fault) = condition.fault().filter(|fault| fault.contains("Syntax")) {
            return fault;
        }
        let untyped = verdict(&Condition::all_hold(&[condition], &request, None));
        let spec = json!({
            "type": "object",
            "properties": sample["properties"],
            "x-kubernetes-validations": [{"rule": rule, "message": "false"}],
        });
        let mut crd = blank.clone();
        let schema = json!({"type": "object", "properties": {"spec": spec}});
        crd["spec"]["versions"] = json!([
            {"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}},
        ]);
        untyped + &verdict(&define_and_write(crd, json!({"spec": sample["object"]})))
    });
}
