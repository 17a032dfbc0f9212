//! Rules against a sample object. The files in `recorded/` hold what kube-apiserver 1.34 made of each.

use serde_json::json;

use super::*;
use crate::meta::{FieldError, KubernetesVersion};

fn sample(part: &str) -> Value {
    serde_json::from_str::<Value>(include_str!("recorded/sample.json")).unwrap()[part].take()
}

fn ruled(mut schema: Value, rules: Value) -> Value {
    schema["x-kubernetes-validations"] = rules;
    schema
}

fn with_spec(spec: &Value) -> Arc<Schema> {
    serde_json::from_value(json!({"type": "object", "properties": {"spec": spec}})).unwrap()
}

fn sample_with(rule: &str) -> Arc<Schema> {
    let spec = json!({"type": "object", "properties": sample("properties")});
    with_spec(&ruled(spec, json!([{"rule": rule, "message": "false"}])))
}

fn refusals(spec: &Value) -> Vec<String> {
    let errors = check(
        &with_spec(spec),
        &FieldPath::default(),
        KubernetesVersion::V1_34,
    );
    let shorten = |error: &FieldError| {
        error
            .to_string()
            .replace("properties[spec].", "")
            .replace("x-kubernetes-validations", "rules")
    };
    errors.iter().map(shorten).collect()
}

fn failures(spec: &Value, new: &Value, old: Option<&Value>) -> Vec<String> {
    let object = |spec: &Value| json!({"spec": spec});
    let errors = Rules::compile(&with_spec(spec))
        .unwrap()
        .validate(&object(new), old.map(object).as_ref())
        .errors;
    errors.iter().map(ToString::to_string).collect()
}

/// The first cause, without the words that every cause of its kind has.
fn verdict(rule: &str) -> String {
    let schema = sample_with(rule);
    let before = |text: &str, end: &str| text.split(end).next().unwrap().to_owned();
    if let Some(refusal) = check(&schema, &FieldPath::default(), KubernetesVersion::V1_34).first() {
        let lines: Vec<&str> = refusal
            .detail
            .lines()
            .filter(|line| !line.starts_with(" | "))
            .collect();
        let text = lines
            .join(" // ")
            .replace("compilation failed: ", "")
            .replace("ERROR: <input>:", "");
        return format!("refused: {}", before(&text, " (try simpl"));
    }
    let errors = Rules::compile(&schema)
        .unwrap()
        .validate(&json!({"spec": sample("object")}), None)
        .errors;
    errors.first().map_or("true".to_owned(), |error| {
        before(
            &before(&error.detail, " evaluating rule"),
            ": call arguments",
        )
    })
}

fn assert_recorded(recorded: &str, ours: impl Fn(&str) -> String) {
    let differences: Vec<String> = recorded
        .lines()
        .map(|line| line.split_once("  =>  ").unwrap())
        .filter(|(rule, want)| ours(rule) != *want)
        .map(|(rule, want)| format!("{rule}\n   want {want}\n    got {}", ours(rule)))
        .collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn expressions_mean_what_they_do_in_kubernetes() {
    assert_recorded(include_str!("recorded/verdicts.txt"), verdict);
}

#[test]
fn verdicts_agree_where_the_words_differ() {
    let cases = [
        ("self.l.existsOne(x, x == 1)", "refused"),
        ("self.`a_b` == 1", "refused"),
        ("duration(1) == duration('1ns')", "refused"),
        ("'%d %d'.format([1]) == ''", "refused"),
        ("dyn(1).size() == 2", "'no such overload"),
        ("dyn(true) + 1 == 1", "'no such overload"),
        ("self.s.find(self.s + '(') == ''", "error parsing regexp"),
        ("ip('1.2.3').family() == 4", "IP Address"),
    ];
    for (rule, want) in cases {
        assert!(verdict(rule).starts_with(want), "{rule}: {}", verdict(rule));
    }
}

#[test]
fn estimates_are_those_of_kubernetes() {
    assert_recorded(include_str!("recorded/costs.txt"), |rule| {
        let spec = &sample_with(rule).properties["spec"];
        let subject = Declared::new(spec, false);
        match Compiled::all(spec, subject, Environment::default())[0]
            .test
            .as_ref()
            .unwrap()
            .estimate(subject)
        {
            1_000_000_000.. => "huge".to_owned(),
            cost => cost.to_string(),
        }
    });
}

#[test]
fn deep_expressions_work_or_are_refused() {
    let shapes: [fn(usize) -> String; 10] = [
        |n| format!("0{} == 0", " + 0".repeat(n)),
        |n| format!("{}true{}", "(!!".repeat(n), ")".repeat(n)),
        |n| format!("size({}{}) == 1", "[".repeat(n), "]".repeat(n)),
        |n| format!("{}true", "false ? false : ".repeat(n)),
        |n| format!("{}true{}", "bool(".repeat(n), ")".repeat(n)),
        |n| format!("{}true{}", "[1].all(x, ".repeat(n), ")".repeat(n)),
        |n| format!("''{} == ''", ".trim()".repeat(n)),
        |n| format!("!has(dyn({{}}).?a{})", ".a".repeat(n)),
        |n| format!("size([1]{}) == 1", ".map(x, dyn([[[[x]]]]))".repeat(n)),
        |n| format!("size([1]{}) == 1", ".map(x, [x])".repeat(n)),
    ];
    for shape in shapes {
        let mut verdicts = (1..).map(|step| verdict(&shape(2 * step))).enumerate();
        let (steps, refusal) = verdicts.find(|(_, verdict)| verdict != "true").unwrap();
        assert!(
            steps >= 15 && refusal.contains("max recursion depth"),
            "{}: {steps} {refusal}",
            shape(2)
        );
        assert!(
            verdict(&shape(20_000)).starts_with("refused"),
            "{}",
            shape(2)
        );
    }
    let doubling = format!("size([1]{}) == 1", ".map(x, {x: x})".repeat(60));
    assert!(verdict(&doubling).contains("max recursion depth"));
}

#[test]
fn a_runaway_rule_is_stopped() {
    let numbers = json!({"type": "array", "items": {"type": "integer"}});
    let text = json!({"type": "string"});
    let doubled = |times| format!("[1]{}", ".map(x, dyn([x, x]))".repeat(times));
    let cases = [
        (
            &numbers,
            json!(vec![1; 1000]),
            "self.all(a, self.all(b, a == b)) || true".to_owned(),
        ),
        (&numbers, json!([]), format!("{0} == {0}", doubled(50))),
        (
            &numbers,
            json!([]),
            format!("'%s'.format([{}]) == ''", doubled(50)),
        ),
        (
            &numbers,
            json!([1]),
            format!("size([self]{}) == 0", ".map(x, x + x)".repeat(50)),
        ),
        (
            &text,
            json!("a".repeat(100_000)),
            "self.replace('', self) == ''".to_owned(),
        ),
        (
            &text,
            json!("a".repeat(100_000)),
            "self.split('').join(self) == ''".to_owned(),
        ),
    ];
    for (schema, value, rule) in cases {
        let spec = ruled(schema.clone(), json!([{"rule": rule}, {"rule": "false"}]));
        let failures = failures(&spec, &value, None);
        assert!(
            matches!(&failures[..], [only] if only.contains("actual cost limit exceeded")),
            "{rule}"
        );
    }
    let quadratic = json!({"rule": "self.all(x, self.all(y, x == y))"});
    let spec =
        json!({"type": "array", "items": ruled(numbers, json!([quadratic, quadratic, quadratic]))});
    assert_eq!(
        failures(&spec, &json!(vec![vec![1; 200]; 20]), None),
        [
            r#"spec[13]: Invalid value: "array": validation failed due to running out of cost budget, no further validation rules will be run"#
        ]
    );
}

#[test]
fn updates_are_judged_against_the_stored_value() {
    let int = |rule: &str| json!({"type": "integer", "x-kubernetes-validations": [{"rule": rule}]});
    let keyed = |value| {
        let item = json!({"type": "object", "properties": {"k": {"type": "string"}, "v": value}});
        json!({"type": "array", "items": item, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["k"]})
    };
    let plain = json!({"type": "array", "items": int("self > 0")});
    let optional = ruled(
        int(""),
        json!([{"rule": "self >= oldSelf.orValue(5)", "optionalOldSelf": true}]),
    );
    let (a, b) = (json!({"k": "a", "v": 1}), json!({"k": "b", "v": 2}));
    let cases = json!([
        [int("self > oldSelf"), null, 0, true],
        [int("self > oldSelf"), 0, 0, false],
        [optional, null, 4, false],
        [optional, 3, 4, true],
        [int("self > 0"), 0, 0, true],
        [int("self > 0"), 0, -1, false],
        [int("1 / self > 0"), 0, 0, false],
        [int("self > 0"), "a", "a", false],
        [plain, [0], [0], true],
        [plain, [0], [0, 1], false],
        [keyed(int("self == oldSelf")), [a, b], [b, a], true],
        [keyed(int("self == oldSelf")), [a, b], [{"k": "b", "v": 1}], false],
        [keyed(int("self < 2")), [b], [a, b], true],
    ]);
    for case in cases.as_array().unwrap() {
        assert_eq!(
            failures(&case[0], &case[2], Some(&case[1])).is_empty(),
            case[3],
            "{case}"
        );
    }
}

#[test]
fn a_failure_has_the_rules_message_reason_and_path() {
    let tags = json!({"type": "object", "additionalProperties": {"type": "string"}});
    let spec = json!({"type": "object", "properties": {"tags": tags}});
    let cases = json!([
        [{"rule": " false "}, r#"spec: Invalid value: "object": failed rule: false"#],
        [{"message": "m", "messageExpression": "' ' + self.tags.a"}, r#"spec: Invalid value: "object": x"#],
        [{"message": "m", "messageExpression": "oldSelf.tags.a"}, r#"spec: Invalid value: "object": m"#],
        [{"message": "m", "messageExpression": r"'a\nb'"}, r#"spec: Invalid value: "object": m"#],
        [{"message": "m", "reason": "FieldValueRequired", "fieldPath": r".tags['a.\'']"}, "spec.tags[a.']: Required value: m"],
        [{"reason": "FieldValueDuplicate", "fieldPath": "['tags']"}, r#"spec.tags: Duplicate value: "object""#],
    ]);
    for case in cases.as_array().unwrap() {
        let mut rule = case[0].clone();
        rule.as_object_mut()
            .unwrap()
            .entry("rule")
            .or_insert("false".into());
        let spec = ruled(spec.clone(), json!([rule]));
        assert_eq!(
            json!(failures(&spec, &json!({"tags": {"a": "x"}}), None)),
            json!([case[1]])
        );
    }
}

#[test]
fn bad_rules_are_refused_with_their_place() {
    let int = |rule: Value| json!({"type": "integer", "x-kubernetes-validations": [rule]});
    let short = json!({"type": "string", "maxLength": 64});
    let cases = json!([
        [int(json!({"rule": " "})), "rules[0].rule: Required value"],
        [int(json!({"rule": "true &&\ntrue"})), "rules[0].message: Required value"],
        [int(json!({"rule": "true", "message": "a\nb"})), "rules[0].message: Invalid value"],
        [int(json!({"rule": "true", "reason": ""})), "rules[0].reason: Unsupported value"],
        [int(json!({"rule": "true", "fieldPath": ".a"})), "rules[0].fieldPath: Invalid value"],
        [int(json!({"rule": "true", "messageExpression": "self"})), "rules[0].messageExpression: Invalid value"],
        [int(json!({"rule": "true", "optionalOldSelf": false})), "rules[0].optionalOldSelf: Invalid value"],
        [{"type": "array", "items": int(json!({"rule": "self == oldSelf"}))}, "items.rules[0].rule: Invalid value"],
        [ruled(json!({"type": "integer", "default": 1}), json!([{"rule": "self != oldSelf"}])), "default: Invalid value"],
        [ruled(json!({}), json!([{"rule": "true"}])), "rules: Internal error"],
        [
            {"type": "array", "items": ruled(short, json!([{"rule": "self == self"}]))},
            "items.rules[0].rule: Forbidden: estimated rule cost exceeds budget by factor of 2.9x"
        ],
    ]);
    for case in cases.as_array().unwrap() {
        let refusals = refusals(&case[0]);
        assert!(
            matches!(&refusals[..], [only] if only.starts_with(case[1].as_str().unwrap())),
            "{case}: {refusals:?}"
        );
    }
}
