//! Which of a type's subscribers a change wakes.
//!
//! A subscriber that has taken every change so far is *parked*. It stays so, at no cost to anyone, until a
//! change may concern its range. It then goes on from just before that change.
//!
//! Invariant: a route's state changes only under the feed's lock.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::index::terms::Terms;
use super::{Event, Range, Revision};

/// The namespace of a route that has none, and the key of one that has no name and no clause.
const ANY: &str = "";

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// It has changes to take, and looks for them itself.
    Reading,
    Parked,
    /// No change up to this revision concerned it.
    Woken(Revision),
}

/// One subscriber's place among the routes.
pub(super) struct Route {
    range: Range,
    /// Its name, or the patterns of one clause. A change that concerns it has one of them.
    keys: Vec<String>,
    state: Mutex<State>,
    pub wake: Notify,
}

impl Route {
    pub(super) fn is_parked(&self) -> bool {
        *self.state.lock() == State::Parked
    }

    pub(super) fn park(&self) {
        *self.state.lock() = State::Parked;
    }

    /// The revision up to which the subscriber may skip, if it was parked.
    pub(super) fn resume(&self, head: Revision) -> Revision {
        let mut state = self.state.lock();
        match *state {
            State::Reading => Revision::ZERO,
            State::Parked => head,
            State::Woken(revision) => {
                *state = State::Reading;
                revision
            }
        }
    }

    /// Gives whether it was parked.
    fn unpark(&self, skipped: Revision) -> bool {
        let mut state = self.state.lock();
        let was_parked = *state == State::Parked;
        if was_parked {
            *state = State::Woken(skipped);
        }
        was_parked
    }

    /// `versions` are the terms of the object before and after a change.
    fn is_concerned(&self, versions: &[Terms]) -> bool {
        let clauses = &self.range.clauses;
        let admits = |terms| clauses.iter().all(|clause| clause.admits(terms));
        clauses.is_empty() || versions.iter().any(admits)
    }

    fn namespace(&self) -> &str {
        self.range.namespace.as_deref().unwrap_or(ANY)
    }

    fn paths(&self) -> impl Iterator<Item = &String> {
        self.range.clauses.iter().flat_map(|clause| &clause.paths)
    }
}

#[derive(Default)]
struct Bucket {
    /// By address.
    routes: HashMap<usize, Arc<Route>>,
    /// The head of the latest publication that left none of them parked. Its further changes pass them over.
    all_woken_by: Revision,
}

/// The routes of one type.
#[derive(Default)]
pub(super) struct Routes {
    /// By namespace, and then by key.
    buckets: HashMap<String, HashMap<String, Bucket>>,
    /// How many routes have clauses. Without any, no object is parsed.
    with_clauses: usize,
    /// How many clauses look at each field.
    paths: BTreeMap<String, usize>,
}

impl Routes {
    pub(super) fn add(&mut self, range: &Range) -> Arc<Route> {
        let namespace = range.namespace.as_deref().unwrap_or(ANY);
        let buckets = self.buckets.entry(namespace.to_owned()).or_default();
        // Watchers often share one requirement and differ in another, so each takes its least crowded.
        let crowd = |key: &String| buckets.get(key).map_or(0, |bucket| bucket.routes.len());
        let alternatives = range.clauses.iter().map(|clause| &clause.patterns);
        let patterns = alternatives.min_by_key(|patterns| patterns.iter().map(crowd).min());
        let keys = match (&range.name, patterns) {
            (Some(name), _) => vec![name.to_string()],
            (None, Some(patterns)) => patterns.clone(),
            (None, None) => vec![ANY.to_owned()],
        };
        let route = Arc::new(Route {
            range: range.clone(),
            keys,
            state: Mutex::new(State::Reading),
            wake: Notify::new(),
        });
        for key in &route.keys {
            let bucket = buckets.entry(key.clone()).or_default();
            bucket.routes.insert(address(&route), route.clone());
        }
        self.with_clauses += usize::from(!range.clauses.is_empty());
        for path in route.paths() {
            *self.paths.entry(path.clone()).or_default() += 1;
        }
        route
    }

    pub(super) fn remove(&mut self, route: &Arc<Route>) {
        if let Some(buckets) = self.buckets.get_mut(route.namespace()) {
            for key in &route.keys {
                if let Some(bucket) = buckets.get_mut(key) {
                    bucket.routes.remove(&address(route));
                    if bucket.routes.is_empty() {
                        buckets.remove(key);
                    }
                }
            }
            if buckets.is_empty() {
                self.buckets.remove(route.namespace());
            }
        }
        self.with_clauses -= usize::from(!route.range.clauses.is_empty());
        for path in route.paths() {
            if let Some(users) = self.paths.get_mut(path) {
                *users -= 1;
            }
        }
        self.paths.retain(|_, users| *users > 0);
    }

    /// Unparks the routes that a change may concern, and adds them to `woken`. `head` ends its publication.
    pub(super) fn unpark(&mut self, event: &Event, head: Revision, woken: &mut Vec<Arc<Route>>) {
        let key = &event.key;
        let own = Some(&*key.namespace).filter(|namespace| *namespace != ANY);
        let mut versions = None;
        for namespace in own.into_iter().chain([ANY]) {
            let Some(buckets) = self.buckets.get_mut(namespace) else {
                continue;
            };
            let versions: &Vec<Terms> = versions.get_or_insert_with(|| {
                let stored = event.old.iter().chain(&event.new);
                let parsed = stored.filter(|_| self.with_clauses > 0);
                let paths = || self.paths.keys().map(String::as_str);
                parsed
                    .map(|stored| Terms::of(&key.resource, &stored.document, paths()))
                    .collect()
            });
            let patterns = versions.iter().flat_map(Terms::patterns);
            for key in [ANY, &key.name].into_iter().chain(patterns) {
                let Some(bucket) = buckets.get_mut(key).filter(|one| one.all_woken_by < head)
                else {
                    continue;
                };
                let mut are_all_woken = true;
                for route in bucket.routes.values() {
                    if !route.is_concerned(versions) {
                        are_all_woken = false;
                    } else if route.unpark(event.revision - 1) {
                        woken.push(route.clone());
                    }
                }
                if are_all_woken {
                    bucket.all_woken_by = head;
                }
            }
        }
    }

    /// For changes after a revision that were never published.
    pub(super) fn wake_all(&self, after: Revision) {
        let buckets = self.buckets.values().flat_map(HashMap::values);
        for route in buckets.flat_map(|bucket| bucket.routes.values()) {
            if route.unpark(after) {
                route.wake.notify_one();
            }
        }
    }
}

fn address(route: &Arc<Route>) -> usize {
    Arc::as_ptr(route).addr()
}
