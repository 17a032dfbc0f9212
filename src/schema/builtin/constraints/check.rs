//! Runs the rules that judge an object, and words their causes.
//!
//! Invariant: the work is linear in the object's size but for expressions, which have a budget.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::expression::{Budget, Message, Scope};
use super::path::{Step, equal_except, follow};
use super::rule::{Check, Purpose, Rule, Shown};
use super::{Section, go_struct};
use crate::codec::MAX_OBJECT_BYTES;
use crate::meta::{Fault, Features, FieldError, FieldPath, Lookup, MAX_CAUSES, show};
use crate::schema::builtin::{Record, Type};

/// Checks a normalised and defaulted object that is written through `subresource`, or through none.
pub(crate) fn validate(
    kind: &'static Record,
    subresource: &str,
    new: &Value,
    old: Option<&Value>,
    features: Features,
) -> Vec<FieldError> {
    let mut walk = Walk::over(kind, subresource, new, old, features, Purpose::Validate);
    if walk.budget.is_spent() {
        let why = "the object is too large to be checked";
        walk.causes.push(FieldPath::default().forbidden(why));
    }
    walk.causes
}

/// What is allowed, but most likely a mistake.
pub(crate) fn warnings(
    kind: &'static Record,
    subresource: &str,
    new: &Value,
    old: Option<&Value>,
    features: Features,
) -> Vec<String> {
    let causes = Walk::over(kind, subresource, new, old, features, Purpose::Warn).causes;
    let word = |cause: FieldError| match cause.path.as_str() {
        "" => cause.detail,
        path => format!("{path}: {}", cause.detail),
    };
    causes.into_iter().map(word).collect()
}

/// One step of the way to a value. It becomes text only when something is wrong.
#[derive(Clone)]
enum Place {
    Field(&'static str),
    Key(String),
    /// A key that is written like a field.
    Dotted(String),
    Index(usize),
}

struct Walk {
    features: Features,
    purpose: Purpose,
    trail: Vec<Place>,
    budget: Budget,
    causes: Vec<FieldError>,
    /// A cause can quote a large value, and many causes the same one.
    quoted_bytes: usize,
}

/// The state of one section's rules on one value.
#[derive(Default)]
struct Visit {
    /// The length of the trail at that value.
    base: usize,
    /// The fields that the rules of their types are not run on.
    skipped: Vec<&'static str>,
    is_stopped: bool,
    /// The values that the current rule has met, each with the way to it.
    met: HashMap<Value, Vec<Place>>,
    /// The names that the current rule may refer to.
    known: Option<HashSet<String>>,
    faulty: Option<HashSet<usize>>,
}

impl Walk {
    /// A write to `status` meets the rules of the status's type, and one to the object those of its other fields.
    /// Another subresource meets its own section alone, if it has one.
    fn over(
        kind: &'static Record,
        subresource: &str,
        new: &Value,
        old: Option<&Value>,
        features: Features,
        purpose: Purpose,
    ) -> Self {
        let mut walk = Self {
            features,
            purpose,
            trail: Vec::with_capacity(16),
            budget: Budget::default(),
            causes: Vec::new(),
            quoted_bytes: 0,
        };
        let scope = Scope::of(new, old.unwrap_or(&Value::Null));
        let own = match subresource {
            "" => None,
            _ => Section::named(&format!("{kind:?}/{subresource}")),
        };
        if subresource == "status" {
            walk.visit(own, Some(kind), scope, |field| field == "status");
        } else if own.is_some() {
            walk.visit(own, None, scope, |_| false);
        } else {
            walk.visit(kind.section(), Some(kind), scope, |field| field != "status");
        }
        walk
    }

    fn is_over(&self) -> bool {
        self.causes.len() > MAX_CAUSES
            || self.quoted_bytes > MAX_OBJECT_BYTES
            || self.budget.is_spent()
    }

    /// Runs a section on `scope.value`, and then the rules of the types of the fields that it `enters`.
    fn visit(
        &mut self,
        section: Option<&'static Section>,
        record: Option<&'static Record>,
        scope: Scope<'_>,
        enters: fn(&str) -> bool,
    ) {
        let mut scope = Scope {
            subject: scope.value,
            old: scope.was,
            outer: &Value::Null,
            failed: false,
            ..scope
        };
        let mut visit = Visit {
            base: self.trail.len(),
            ..Visit::default()
        };
        for rule in section.map_or(&[][..], |section| section.rules(self.purpose)) {
            if !rule.is_in_force(self.features) {
                continue;
            }
            let before = self.causes.len();
            visit.met.clear();
            visit.known = None;
            visit.faulty = None;
            for path in &rule.paths {
                if let ([Step::Field(name), ..], (Check::Type(_), _)) = (&path[..], &rule.checks[0])
                {
                    visit.skipped.push(name);
                }
                self.follow(rule, path, scope, &mut visit);
            }
            if visit.is_stopped {
                return;
            }
            scope.failed = self.causes.len() > before;
        }
        let Some(record) = record else { return };
        for (name, value) in scope.subject.entries("") {
            if (value.is_object() || value.is_array())
                && let Some((name, field)) = record.fields().get_key_value(name.as_str())
                && let Some(inner) = field.holds.constrained_record()
                && enters(name)
                && !visit.skipped.contains(name)
            {
                let enter = |walk: &mut Self, scope: Scope<'_>| {
                    walk.visit(inner.section(), Some(inner), scope, |_| true);
                };
                let was = &scope.old[name];
                let scope = Scope {
                    value,
                    was,
                    ..scope
                };
                self.trail.push(Place::Field(name));
                match field.holds {
                    Type::Record(_) => enter(self, scope),
                    _ => self.each(scope, enter),
                }
                self.trail.pop();
            }
        }
    }

    /// Items pair with the stored ones by their index.
    fn each(&mut self, scope: Scope<'_>, mut run: impl FnMut(&mut Self, Scope<'_>)) {
        let items = scope.value.list("").iter().enumerate();
        let items = items.map(|(index, item)| (Place::Index(index), "", item, &scope.was[index]));
        let entries = scope.value.entries("");
        let entries = entries
            .map(|(key, item)| (Place::Key(key.clone()), key.as_str(), item, &scope.was[key]));
        for (index, (place, key, item, was)) in items.chain(entries).enumerate() {
            if self.is_over() {
                return;
            }
            let outer = if scope.outer.is_null() {
                item
            } else {
                scope.outer
            };
            self.trail.push(place);
            run(
                self,
                Scope {
                    value: item,
                    was,
                    item,
                    outer,
                    key,
                    index,
                    ..scope
                },
            );
            self.trail.pop();
        }
    }

    /// Runs a rule on each value that `path` leads to from `scope.value`.
    fn follow(
        &mut self,
        rule: &'static Rule,
        path: &'static [Step],
        scope: Scope<'_>,
        visit: &mut Visit,
    ) {
        let Some((step, rest)) = path.split_first() else {
            return self.run(rule, scope, visit);
        };
        let (name, place) = match step {
            Step::Field(name) => (name, Place::Field(name)),
            Step::Entry(key) => (key, Place::Key(key.clone())),
            Step::Keys => {
                return self.each(scope, |walk, scope| {
                    let value = &scope.key.into();
                    walk.run(rule, Scope { value, ..scope }, visit);
                });
            }
            _ => return self.each(scope, |walk, scope| walk.follow(rule, rest, scope, visit)),
        };
        let value = match (&scope.value[name], rest, &rule.fallback) {
            (Value::Null, [], Some(fallback)) => fallback,
            // An absent map is as good as an empty one.
            (Value::Null, [Step::Entry(_)], Some(_)) => &Value::Null,
            (Value::Null, ..) => return,
            (value, ..) => value,
        };
        let was = match (&scope.was[name], rest, &rule.fallback) {
            (Value::Null, [], Some(fallback)) => fallback,
            (was, ..) => was,
        };
        self.trail.push(place);
        self.follow(
            rule,
            rest,
            Scope {
                value,
                was,
                ..scope
            },
            visit,
        );
        self.trail.pop();
    }

    fn run(&mut self, rule: &'static Rule, scope: Scope<'_>, visit: &mut Visit) {
        // Most of these pass, and then their condition need not be evaluated.
        let passes = match &rule.checks[..] {
            [(Check::Required, _)] => rule.of.is_none() && is_set(scope.value),
            [(Check::Unchanged(..), _)] => scope.old_root.is_null() || scope.value == scope.was,
            _ => false,
        };
        if passes || self.is_over() || !rule.applies(&scope, &self.budget) {
            return;
        }
        let computed = match rule.of.as_ref().map(|of| of.evaluate(&scope, &self.budget)) {
            Some(None) => return,
            computed => computed.flatten(),
        };
        let value = computed.as_ref().unwrap_or(scope.value);
        let before = self.causes.len();
        for (check, message) in &rule.checks {
            let site = Site {
                rule,
                message: message.as_ref(),
                scope: Scope { value, ..scope },
            };
            self.check(check, &site, visit);
            if self.causes.len() > before {
                return;
            }
        }
    }

    fn check(&mut self, check: &'static Check, site: &Site<'_>, visit: &mut Visit) {
        let (scope, base) = (site.scope, visit.base);
        let (value, text) = (scope.value, scope.value.text(""));
        let count = value.list("").len() + value.as_object().map_or(0, |entries| entries.len());
        let (fault, detail) = match check {
            Check::Report(fault) => (*fault, String::new()),
            Check::Required if !is_set(value) => (Fault::Required, String::new()),
            Check::Enum(choices) if !choices.iter().any(|choice| choice == text) => (
                Fault::NotSupported,
                FieldPath::default().not_supported("", choices).detail,
            ),
            Check::Range(low, high) => match (value.as_i64(), *low, *high) {
                (Some(number), Some(low), Some(high)) if number < low || number > high => (
                    Fault::Invalid,
                    format!("must be between {low} and {high}, inclusive"),
                ),
                (Some(number), Some(low), None) if number < low => (
                    Fault::Invalid,
                    format!("must be greater than or equal to {low}"),
                ),
                (Some(number), None, Some(high)) if number > high => (
                    Fault::Invalid,
                    format!("must be less than or equal to {high}"),
                ),
                _ => return,
            },
            Check::MaxLength(limit) if text.len() as i64 > *limit => {
                (Fault::TooLong, FieldPath::default().too_long(*limit).detail)
            }
            Check::MaxItems(limit) if count as i64 > *limit => (
                Fault::TooMany,
                FieldPath::default().too_many(count, *limit).detail,
            ),
            Check::Format(complaints) => {
                for complaint in complaints(text) {
                    self.report(site, base, Fault::Invalid, complaint);
                }
                return;
            }
            Check::Unique => {
                let first = match visit.met.entry(value.clone()) {
                    Entry::Vacant(new) => {
                        new.insert(self.trail.clone());
                        return;
                    }
                    Entry::Occupied(first) => render(first.get()),
                };
                let scope = Scope {
                    first: first.as_str(),
                    ..scope
                };
                let fault = site.message.map_or(Fault::Duplicate, |_| Fault::Invalid);
                return self.report(&Site { scope, ..*site }, base, fault, String::new());
            }
            Check::Once(list) => {
                let faulty = visit
                    .faulty
                    .get_or_insert_with(|| self.faulty_items(list, base));
                if !visit.met.contains_key(value) {
                    if !faulty.contains(&scope.index) {
                        visit.met.insert(value.clone(), Vec::new());
                    }
                    return;
                }
                (Fault::Duplicate, String::new())
            }
            Check::Refers(list) => {
                let sound = visit
                    .known
                    .get_or_insert_with(|| self.sound_names(scope.subject, list, base));
                if sound.contains(text) {
                    return;
                }
                (Fault::NotFound, String::new())
            }
            Check::AtMostOne(fields) => {
                let present = fields
                    .iter()
                    .filter(|(field, _)| value.get(field).is_some());
                for (extra, called) in present.skip(1) {
                    visit.skipped.push(extra);
                    self.trail.push(Place::Field(called));
                    self.report(site, base, Fault::Forbidden, String::new());
                    self.trail.pop();
                }
                return;
            }
            Check::AtLeastOne(fields) if !fields.iter().any(|field| value.has(field)) => {
                (Fault::Required, String::new())
            }
            Check::Unchanged(fault, free) => {
                let free: Vec<_> = free.iter().map(Vec::as_slice).collect();
                if scope.old_root.is_null() || equal_except(value, scope.was, &free) {
                    return;
                }
                (*fault, "field is immutable".to_owned())
            }
            Check::Set(section) => return self.enter(site, base, Some(section), None),
            Check::Type(record) => return self.enter(site, base, record.section(), Some(record)),
            Check::Skip => {
                if let Some(Place::Field(name)) = self.trail.get(base) {
                    visit.skipped.push(name);
                }
                return;
            }
            Check::Stop => return visit.is_stopped = true,
            _ => return,
        };
        self.report(site, base, fault, detail);
    }

    fn enter(
        &mut self,
        site: &Site<'_>,
        base: usize,
        section: Option<&'static Section>,
        record: Option<&'static Record>,
    ) {
        let renamed = site.rule.at.as_ref().map(|at| self.renamed(at, base));
        let own = renamed.map(|renamed| std::mem::replace(&mut self.trail, renamed));
        self.visit(section, record, site.scope, |_| true);
        if let Some(own) = own {
            self.trail = own;
        }
    }

    /// The items of a list under which a cause has been reported.
    fn faulty_items(&self, list: &str, base: usize) -> HashSet<usize> {
        if self.causes.is_empty() {
            return HashSet::new();
        }
        let start = format!("{}[", render(&self.trail[..base]).child(list));
        let index = |cause: &FieldError| {
            let (index, _) = cause.path.as_str().strip_prefix(&start)?.split_once(']')?;
            index.parse().ok()
        };
        self.causes.iter().filter_map(index).collect()
    }

    fn sound_names(&self, subject: &Value, list: &str, base: usize) -> HashSet<String> {
        let faulty = self.faulty_items(list, base);
        let items = subject.list(list).iter().enumerate();
        let sound = items.filter(|(index, _)| !faulty.contains(index));
        sound
            .map(|(_, item)| item.text("name").to_owned())
            .collect()
    }

    /// The trail that a rule's `at` describes. Each `[]` in it is the next index or key of the rule's own path.
    fn renamed(&self, at: &'static [Step], base: usize) -> Vec<Place> {
        let (mut trail, own) = (self.trail[..base].to_vec(), &self.trail[base..]);
        let mut indexes = own.iter().filter(|place| !matches!(place, Place::Field(_)));
        for step in at {
            match step {
                Step::Field(name) => trail.push(Place::Field(name)),
                Step::Entry(key) => trail.push(Place::Key(key.clone())),
                Step::Each => trail.extend(indexes.next().cloned()),
                Step::Keys => trail.extend(indexes.next().map(|place| match place {
                    Place::Key(key) => Place::Dotted(key.clone()),
                    other => other.clone(),
                })),
                Step::Up => drop(trail.pop()),
            }
        }
        trail
    }

    fn report(&mut self, site: &Site<'_>, base: usize, fault: Fault, detail: String) {
        let (scope, budget) = (&site.scope, &self.budget);
        let value = match (&site.rule.shown, fault) {
            (Shown::Nothing, _)
            | (_, Fault::Required | Fault::Forbidden | Fault::TooLong | Fault::Internal) => None,
            (_, Fault::TooMany) => {
                Some((scope.value.list("").len() + scope.value.entries("").count()).to_string())
            }
            (Shown::Value, _) => Some(show(scope.value)),
            (Shown::Computed(shown), _) => shown.evaluate(scope, budget).as_ref().map(show),
            (Shown::Other(path), _) => Some(show(follow(scope.subject, path))),
            (Shown::Struct(name), _) => Some(go_struct::show(scope.value, name)),
        };
        let path = match &site.rule.at {
            Some(at) => render(&self.renamed(at, base)),
            None => render(&self.trail),
        };
        let detail = site
            .message
            .map_or(detail, |message| message.render(scope, budget));
        self.quoted_bytes += value.as_ref().map_or(0, String::len) + detail.len();
        self.causes.push(FieldError {
            fault,
            path,
            value,
            detail,
        });
    }
}

/// One check of a rule, at one value.
struct Site<'a> {
    rule: &'static Rule,
    message: Option<&'static Message>,
    scope: Scope<'a>,
}

fn is_set(value: &Value) -> bool {
    !value.is_null() && value != ""
}

fn render(trail: &[Place]) -> FieldPath {
    trail
        .iter()
        .fold(FieldPath::default(), |path, place| match place {
            Place::Field(name) => path.child(name),
            Place::Dotted(key) => path.child(key),
            Place::Key(key) => path.index(key),
            Place::Index(index) => path.index(index),
        })
}
