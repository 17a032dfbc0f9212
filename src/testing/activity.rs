//! What each user has under way: its requests, its watches, and when it last did or was told anything.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};

use futures_util::task::AtomicWaker;
use futures_util::{Stream, StreamExt, stream};
use parking_lot::Mutex;

use super::request::names_user;
use crate::meta::GroupResource;
use crate::registry::User;

const MAX_USERS: usize = 10_000;

#[derive(Default)]
pub(super) struct Users(Mutex<BTreeMap<String, Arc<Activity>>>);

impl Users {
    /// None for a new user once there are too many.
    pub(super) fn note(&self, user: &Arc<User>) -> Option<Arc<Activity>> {
        let mut users = self.0.lock();
        if !users.contains_key(&user.name) && users.len() < MAX_USERS {
            users.insert(user.name.clone(), Arc::new(Activity::of(user.clone())));
        }
        users.get(&user.name).cloned()
    }

    /// None until the user has sent a request.
    pub(super) fn find(&self, wanted: &str) -> Option<Arc<Activity>> {
        let users = self.0.lock();
        let by_account = || {
            users
                .values()
                .find(|one| names_user(wanted, &one.user.name))
        };
        users.get(wanted).or_else(by_account).cloned()
    }

    /// What to say of a user that `find` does not know.
    pub(super) fn unknown(&self, wanted: &str) -> String {
        let users = self.0.lock();
        let seen = Vec::from_iter(users.keys().take(20));
        format!("the user {wanted:?} has sent no request; those that have are {seen:?}")
    }

    pub(super) fn all(&self) -> Vec<Arc<Activity>> {
        self.0.lock().values().cloned().collect()
    }

    /// Starts anew. What is still under way counts for nobody.
    pub(super) fn forget(&self) {
        self.0.lock().clear();
    }
}

pub(super) struct Activity {
    pub user: Arc<User>,
    state: Mutex<State>,
}

struct State {
    requests_under_way: usize,
    watches: Vec<Arc<Watch>>,
    last_active: Instant,
}

impl Activity {
    fn of(user: Arc<User>) -> Self {
        let state = Mutex::new(State {
            requests_under_way: 0,
            watches: Vec::new(),
            last_active: Instant::now(),
        });
        Self { user, state }
    }

    /// The request counts as under way until the result is dropped.
    pub(super) fn begin_request(self: &Arc<Self>) -> OpenRequest {
        self.state.lock().requests_under_way += 1;
        OpenRequest(self.clone())
    }

    /// Zero while a request is under way, or a watch has an event to deliver.
    pub(super) fn quiet_for(&self) -> Duration {
        let state = self.state.lock();
        let is_waiting = |watch: &Arc<Watch>| watch.phase.load(SeqCst) == WAITING;
        if state.requests_under_way == 0 && state.watches.iter().all(is_waiting) {
            state.last_active.elapsed()
        } else {
            Duration::ZERO
        }
    }

    pub(super) fn open_watches(&self) -> usize {
        self.state.lock().watches.len()
    }

    pub(super) fn watched_types(&self) -> BTreeSet<GroupResource> {
        let state = self.state.lock();
        let watches = state.watches.iter();
        watches.map(|watch| watch.resource.clone()).collect()
    }

    /// Passes a watch's events on, and knows meanwhile whether it has any left.
    ///
    /// A commit wakes the watches that it concerns before it is answered. So a watch that has found
    /// nothing, and has not been woken since, has delivered every change.
    pub(super) fn follow<S: Stream + Send + Unpin>(
        self: Arc<Self>,
        resource: GroupResource,
        mut events: S,
    ) -> impl Stream<Item = S::Item> + Send + use<S> {
        let watch = Arc::new(Watch {
            resource,
            phase: AtomicU8::new(DUE),
            task: AtomicWaker::new(),
        });
        self.state.lock().watches.push(watch.clone());
        let waker = Waker::from(watch.clone());
        let open = OpenWatch {
            activity: self,
            watch,
        };
        stream::poll_fn(move |context| {
            let OpenWatch { activity, watch } = &open;
            watch.task.register(context.waker());
            watch.phase.store(LOOKING, SeqCst);
            let polled = events.poll_next_unpin(&mut Context::from_waker(&waker));
            if polled.is_ready() {
                activity.state.lock().last_active = Instant::now();
            } else {
                // This fails if it has been woken meanwhile.
                let _ = watch
                    .phase
                    .compare_exchange(LOOKING, WAITING, SeqCst, SeqCst);
            }
            polled
        })
    }
}

pub(super) struct OpenRequest(Arc<Activity>);

impl Drop for OpenRequest {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.requests_under_way -= 1;
        state.last_active = Instant::now();
    }
}

/// The phases of a watch.
const DUE: u8 = 0;
const LOOKING: u8 = 1;
const WAITING: u8 = 2;

struct Watch {
    resource: GroupResource,
    phase: AtomicU8,
    task: AtomicWaker,
}

impl Wake for Watch {
    fn wake(self: Arc<Self>) {
        self.phase.store(DUE, SeqCst);
        self.task.wake();
    }
}

struct OpenWatch {
    activity: Arc<Activity>,
    watch: Arc<Watch>,
}

impl Drop for OpenWatch {
    fn drop(&mut self) {
        let mut state = self.activity.state.lock();
        state.watches.retain(|one| !Arc::ptr_eq(one, &self.watch));
        state.last_active = Instant::now();
    }
}
