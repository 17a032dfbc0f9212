//! A field under validation, and the checks that many kinds share. Most checks let an absent field pass.

use std::cell::RefCell;
use std::collections::HashSet;
use std::net::IpAddr;

use serde_json::Value;

use super::go_struct;
use crate::meta::{
    Fault, FieldError, FieldPath, LabelSelector, Lookup, MAX_CAUSES, Quantity, names,
};

pub(super) type Findings = RefCell<Vec<FieldError>>;

const NEGATIVE: &str = "must be greater than or equal to 0";
const PERCENT_FORM: &str = "a valid percent string must be a numeric string followed by an ending '%' (e.g. '1%',  or '93%', regex used for validation is '[0-9]+%')";
pub(super) const PROTOCOLS: &[&str] = &["SCTP", "TCP", "UDP"];

pub(super) struct Field<'a> {
    pub value: &'a Value,
    pub path: FieldPath,
    findings: &'a Findings,
}

/// Moving about.
impl<'a> Field<'a> {
    pub(super) fn root(value: &'a Value, findings: &'a Findings) -> Self {
        let path = FieldPath::default();
        Self {
            value,
            path,
            findings,
        }
    }

    /// Another value, whose faults are reported at `path`.
    pub(super) fn showing<'b>(&self, value: &'b Value, path: FieldPath) -> Field<'b>
    where
        'a: 'b,
    {
        let findings = self.findings;
        Field {
            value,
            path,
            findings,
        }
    }

    pub(super) fn get(&self, path: &str) -> Self {
        self.showing(self.value.at(path), self.path.child(path))
    }

    pub(super) fn find(&self, path: &str) -> Option<Self> {
        self.value.has(path).then(|| self.get(path))
    }

    /// The field at `path`, where Kubernetes' messages call it something else.
    pub(super) fn get_as(&self, path: &str, called: &str) -> Self {
        self.showing(self.value.at(path), self.path.child(called))
    }

    pub(super) fn key(&self, key: &str) -> Self {
        self.showing(&self.value[key], self.path.index(key))
    }

    pub(super) fn items(&self, path: &str) -> impl Iterator<Item = Self> {
        let items = self.value.list(path).iter().enumerate();
        items.map(move |(index, item)| {
            let list = if path.is_empty() {
                self.path.clone()
            } else {
                self.path.child(path)
            };
            self.showing(item, list.index(index))
        })
    }

    pub(super) fn text(&self) -> &'a str {
        self.value.text("")
    }

    pub(super) fn is_set(&self) -> bool {
        !self.value.is_null() && self.value != ""
    }
}

/// Reporting.
impl Field<'_> {
    pub(super) fn report(&self, error: FieldError) {
        let mut findings = self.findings.borrow_mut();
        if findings.len() <= MAX_CAUSES {
            findings.push(error);
        }
    }

    pub(super) fn invalid(&self, detail: impl Into<String>) {
        self.invalid_as(self.value.clone(), detail);
    }

    pub(super) fn invalid_as(&self, shown: impl Into<Value>, detail: impl Into<String>) {
        self.report(self.path.invalid(shown, detail));
    }

    /// Shows the value as the Go struct of that name.
    pub(super) fn fault_in_struct(&self, fault: Fault, go_type: &str, detail: &str) {
        self.report(FieldError {
            value: Some(go_struct::show(self.value, go_type)),
            ..self.path.error(fault, None, detail)
        });
    }

    pub(super) fn missing(&self, detail: impl Into<String>) {
        self.report(self.path.required(detail));
    }

    pub(super) fn forbidden(&self, detail: impl Into<String>) {
        self.report(self.path.forbidden(detail));
    }

    /// Reports each complaint about `text` here.
    pub(super) fn complain(&self, text: &str, rule: impl Fn(&str) -> Vec<String>) {
        for complaint in rule(text) {
            self.invalid_as(text, complaint);
        }
    }
}

/// Checking.
impl<'a> Field<'a> {
    pub(super) fn required(&self) -> &Self {
        self.required_because("")
    }

    pub(super) fn required_because(&self, detail: &str) -> &Self {
        if !self.is_set() {
            self.missing(detail);
        }
        self
    }

    pub(super) fn absent(&self, why: &str) {
        if self.is_set() {
            self.forbidden(why);
        }
    }

    pub(super) fn named(&self, rule: impl Fn(&str) -> Vec<String>) -> &Self {
        if self.is_set() {
            self.complain(self.text(), rule);
        }
        self
    }

    pub(super) fn one_of(&self, choices: &[&str]) {
        if self.is_set() {
            self.exactly_one_of(choices);
        }
    }

    /// As `one_of`, where an absent value is the empty string.
    pub(super) fn exactly_one_of(&self, choices: &[&str]) {
        if !choices.contains(&self.text()) {
            self.report(self.path.not_supported(self.text(), choices));
        }
    }

    pub(super) fn unique(&self, seen: &mut HashSet<&'a str>) {
        if self.is_set() && !seen.insert(self.text()) {
            self.report(self.path.duplicate(self.text()));
        }
    }

    pub(super) fn not_negative(&self, fields: &[&str]) {
        for field in fields.iter().filter(|field| self.value.int(field) < 0) {
            self.get(field).invalid(NEGATIVE);
        }
    }

    pub(super) fn positive(&self) {
        if self.value.as_i64().is_some_and(|number| number <= 0) {
            self.invalid("must be greater than 0");
        }
    }

    pub(super) fn between(&self, low: i64, high: i64) {
        if self
            .value
            .as_i64()
            .is_some_and(|number| !(low..=high).contains(&number))
        {
            self.invalid(format!("must be between {low} and {high}, inclusive"));
        }
    }

    pub(super) fn immutable(&self, old: &Value) {
        if self.value != old {
            let shown = if self.value.is_null() && old.is_string() {
                &"".into()
            } else {
                self.value
            };
            self.invalid_as(shown.clone(), "field is immutable");
        }
    }

    /// A port by number or by name.
    pub(super) fn port(&self) {
        self.between(1, 65535);
        if self.value.is_string() {
            self.complain(self.text(), port_name);
        }
    }

    pub(super) fn ip_address(&self) {
        if self.text().parse::<IpAddr>().is_err() {
            self.invalid_as(
                self.text(),
                "must be a valid IP address, (e.g. 10.9.8.7 or 2001:db8::ffff)",
            );
        }
    }

    /// Checks a quantity for its sign, and gives it.
    pub(super) fn quantity(&self) -> Option<Quantity> {
        let quantity = Quantity::parse(self.text()).ok()?;
        if quantity.sign() < 0 {
            self.invalid(NEGATIVE);
        }
        Some(quantity)
    }

    /// Checks a count or a percentage, and gives its number.
    pub(super) fn amount(&self) -> i64 {
        let Some(text) = self.value.as_str() else {
            if self.value.int("") < 0 {
                self.invalid(NEGATIVE);
            }
            return self.value.int("");
        };
        let percent = text
            .strip_suffix('%')
            .filter(|digits| !digits.starts_with(['+', '-']));
        percent
            .and_then(|digits| digits.parse().ok())
            .unwrap_or_else(|| {
                self.invalid(PERCENT_FORM);
                0
            })
    }

    /// As `amount`, for a part of a whole.
    pub(super) fn share(&self) -> i64 {
        let amount = self.amount();
        if self.value.is_string() && amount > 100 {
            self.invalid("must not be greater than 100%");
        }
        amount
    }

    pub(super) fn labels(&self) {
        for (key, value) in self.value.entries("") {
            self.complain(key, names::qualified_name);
            self.complain(value.text(""), names::label_value);
        }
    }

    /// Checks a `LabelSelector`, and gives it if it is sound.
    pub(super) fn selector(&self) -> Option<LabelSelector> {
        self.get("matchLabels").labels();
        for expression in self.items("matchExpressions") {
            let (operator, values) = (expression.get("operator"), expression.get("values"));
            match operator.text() {
                "In" | "NotIn" => {
                    values.required_because("must be specified when `operator` is 'In' or 'NotIn'");
                }
                "Exists" | "DoesNotExist" => {
                    values.absent(
                        "may not be specified when `operator` is 'Exists' or 'DoesNotExist'",
                    );
                }
                _ => operator.invalid("not a valid selector operator"),
            }
            let key = expression.get("key");
            key.complain(key.text(), names::qualified_name);
            for value in values.items("") {
                value.named(names::label_value);
            }
        }
        LabelSelector::from_json(self.value).ok()
    }
}

pub(super) fn port_name(name: &str) -> Vec<String> {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let faults = [
        (name.len() > 15, "must be no more than 15 characters"),
        (
            name.is_empty() || !name.chars().all(is_allowed),
            "must contain only alpha-numeric characters (a-z, 0-9), and hyphens (-)",
        ),
        (
            !name.contains(|c: char| c.is_ascii_lowercase()),
            "must contain at least one letter (a-z)",
        ),
        (name.contains("--"), "must not contain consecutive hyphens"),
        (
            name.starts_with('-') || name.ends_with('-'),
            "must not begin or end with a hyphen",
        ),
    ];
    complaints(faults)
}

/// The messages of the faults that are present.
pub(super) fn complaints<const N: usize>(faults: [(bool, &str); N]) -> Vec<String> {
    let present = faults.into_iter().filter(|(is_present, _)| *is_present);
    present.map(|(_, message)| message.to_owned()).collect()
}

/// Whether two objects are equal but for the fields at `paths`.
pub(super) fn equal_except(new: &Value, old: &Value, paths: &[&str]) -> bool {
    let without = |object: &Value| {
        let mut object = object.clone();
        for path in paths {
            object.unset(path);
        }
        object
    };
    new == old || without(new) == without(old)
}
