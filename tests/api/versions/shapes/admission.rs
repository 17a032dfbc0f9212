//! Which rules a CRD may have.

use serde_json::{Value, json};

use super::super::{DEFINITION, definition, install, message};
use super::{RULES, assert_says, create, integer, read, reshaped, start, with_rules};
use crate::support::{Api, CRDS};

fn forward(set: Value) -> String {
    json!([{"from": "v1", "to": "v2", "set": set}, {"from": "v2", "to": "v1"}]).to_string()
}

#[tokio::test]
async fn faulty_rules_are_refused_with_their_place_and_cause() {
    let api = Api::start().await;
    let quadratic = "size(self.spec.ports.map(a, self.spec.ports.map(b, a.port + b.port)))";
    let cases = [
        ("- from: [".to_owned(), "yaml"),
        ("from: v1".to_owned(), "must be a list of steps"),
        (
            "- {from: v1, to: v2, sett: {}}".to_owned(),
            "step 1: unknown field `sett`",
        ),
        (
            "- {from: v1, to: v3}".to_owned(),
            r#"the CRD has no version "v3""#,
        ),
        (
            "- {from: v1, to: v1}".to_owned(),
            "must lead to another version",
        ),
        (
            "[{from: v1, to: v2}, {from: v1, to: v2}]".to_owned(),
            "such a step already",
        ),
        (
            "- {from: v1, to: v2}".to_owned(),
            "v1 cannot be reached from v2",
        ),
        ("[]".to_owned(), "cannot be reached"),
        (
            forward(json!({"spec.host": "self.spec.hots"})),
            "undefined field 'hots'",
        ),
        (
            forward(json!({"spec.hots": "'a'"})),
            r#"from v1 to v2: spec.hots: the schema has no field "hots""#,
        ),
        (
            forward(json!({"spec.port": "self.spec.image"})),
            "gives string, but the field is of type integer",
        ),
        (
            forward(json!({"spec.host": "url('https://a')"})),
            "gives kubernetes.URL",
        ),
        (
            forward(json!({"spec.host": "item.name"})),
            "undeclared reference to 'item'",
        ),
        (
            forward(json!({"spec.ports[*].number": "item.number"})),
            "undefined field 'number'",
        ),
        (forward(json!({"spec.host[*]": "'a'"})), "not a list"),
        (
            forward(json!({"spec.ports[0].name": "'a'"})),
            "it is not a path",
        ),
        (forward(json!({"": "'a'"})), "it is not a path"),
        (
            forward(json!({"spec.host": "'a'", ".spec['host']": "'b'"})),
            "sets the same field",
        ),
        (
            forward(json!({"spec.host": {"a": 1}})),
            "put the expression in quotes",
        ),
        (
            forward(json!({"metadata.labels.a": "'a'"})),
            "no rule sets them",
        ),
        (forward(json!({"spec.size": quadratic})), "estimated cost"),
    ];
    for (steps, cause) in cases {
        let answer = api
            .post(CRDS, with_rules(reshaped(&["v1", "v2"]), &steps))
            .await;
        assert_eq!(answer.code, 422, "{steps}: {}", answer.body);
        assert_says(message(&answer.body), cause);
        let field = &answer.body["details"]["causes"][0]["field"];
        assert_eq!(*field, format!("metadata.annotations[{RULES}]"));
    }
    let linear = "self.spec.ports.map(p, p.name + '/' + string(p.port)).join(',')";
    api.define(with_rules(
        reshaped(&["v1", "v2"]),
        forward(json!({"spec.host": linear})),
    ))
    .await;
}

#[tokio::test]
async fn a_schema_cannot_change_under_its_rules_but_a_version_can_go_before_them() {
    let api = start(&reshaped(&["v2", "v1"])).await;
    let mut narrower = reshaped(&["v2", "v1"]);
    let spec = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties";
    narrower.pointer_mut(spec).unwrap()["host"] = integer();
    let refusal = api
        .patch(DEFINITION, json!({"spec": narrower["spec"]}))
        .await;
    assert_says(message(&refusal.body), "spec.host: the rule gives string");

    let dropped = api
        .patch(DEFINITION, json!({"spec": reshaped(&["v2"])["spec"]}))
        .await;
    assert_says(
        dropped.headers["warning"].to_str().unwrap(),
        "remove its steps",
    );
    dropped.ok();
    create(&api, "v2", "a", json!({"host": "h"})).await;
}

#[tokio::test]
async fn new_rules_count_from_the_next_request() {
    let versions = definition(&[
        ("v1", json!({"a": integer()})),
        ("v2", json!({"b": integer()})),
    ]);
    let times = |factor: i64| forward(json!({"spec.b": format!("self.spec.a * {factor}")}));
    let api = start(&with_rules(versions.clone(), times(2))).await;
    create(&api, "v1", "a", json!({"a": 3})).await;
    assert_eq!(read(&api, "v2", "a").await["spec"], json!({"b": 6}));
    install(&api, &with_rules(versions, times(10))).await;
    assert_eq!(read(&api, "v2", "a").await["spec"], json!({"b": 30}));
}
