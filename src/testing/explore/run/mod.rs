//! One run: a fresh server, the operator, the steps, and at most one fault.
//!
//! A step is over when the operator rests and the state is right. A wrong state is reported only once it has
//! stayed unchanged for the whole patience, so a slow operator or a busy machine costs time and gives no finding.

mod fault;

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::baseline::{Baseline, stuck_deletions};
use super::normalize::Objects;
use super::operator::{Operator, Running};
use super::pace::{MAX_CHANGES_OF_ONE, Pace};
use super::trial::{Trial, Write, writes_in};
use super::{Exploration, Finding, Problem};
use crate::Error;
use crate::admin::text::printable;
use crate::meta::{ObjectKey, Revision};
use crate::registry::Registry;
use crate::store::Actor;
use crate::testing::timeline::{SHOWN_CHANGES, is_noise, last_changes, read_log};
use crate::testing::trap::Caught;
use crate::testing::waiting::TICK;
use crate::testing::{Kubeconfig, TestServer};

/// How long an operator may take to send its first request. `go run` compiles it first.
const START_LIMIT: Duration = Duration::from_secs(300);
/// How often an operator that ends by itself is started again.
const MAX_RESTARTS: usize = 5;
/// The least time for which an operator rests on stale caches.
const SHORTEST_HOLD: Duration = Duration::from_millis(100);

/// Where a step of a clean run ended, and how it got there.
pub(super) struct StepEnd {
    pub objects: Objects,
    pub writes: Vec<Write>,
    pub changes: usize,
    pub watches: usize,
    /// The longest silence after which the operator went on.
    pub longest_pause: Duration,
}

/// What a run is measured against.
#[derive(Clone, Copy)]
pub(super) enum Goal<'a> {
    /// A step is over after a silence of this length.
    Rest(Duration),
    Match(&'a Baseline, &'a Trial),
}

pub(super) enum Ending {
    /// The steps are kept only if the run was clean.
    Passed(Vec<StepEnd>),
    NotReached,
    Found(Box<Finding>),
}

pub(super) struct Run<'a> {
    exploration: &'a Exploration,
    operator: &'a dyn Operator,
    goal: Goal<'a>,
    /// Before the server, so that it is killed first.
    running: Option<Box<dyn Running>>,
    /// Set until the operator is ready.
    starting_since: Option<Instant>,
    restarts: usize,
    server: TestServer,
    registry: Arc<Registry>,
    kubeconfig: Kubeconfig,
    objects: Objects,
    /// `objects` reflects every change up to this revision.
    seen: Revision,
    /// The steps and the fault, each after the revision that was then the latest.
    marks: Vec<(Revision, String)>,
    trap: Option<oneshot::Receiver<Caught>>,
    /// What was done to the operator, once the trap has sprung.
    fault: Option<String>,
    is_holding: bool,
}

impl<'a> Run<'a> {
    pub(super) async fn make(
        exploration: &'a Exploration,
        operator: &'a dyn Operator,
        goal: Goal<'a>,
    ) -> Result<Ending, Error> {
        let server = exploration.server.clone().start().await?;
        let kubeconfig = match &exploration.account {
            Some(account) => server.kubeconfig_for(account).await?,
            None => server.administrator.clone(),
        };
        let mut run = Self {
            exploration,
            operator,
            goal,
            running: None,
            starting_since: None,
            restarts: 0,
            registry: server.harness.registry().await?,
            server,
            kubeconfig,
            objects: Objects::new(),
            seen: Revision::ZERO,
            marks: Vec::new(),
            trap: None,
            fault: None,
            is_holding: false,
        };
        run.take_steps().await
    }

    async fn take_steps(&mut self) -> Result<Ending, Error> {
        let exploration = self.exploration;
        let harness = self.server.harness.clone();
        // Every object, even if a snapshot has brought it without its history.
        harness.settle().await?;
        self.read_everything().await?;
        let mut ends = Vec::new();
        for number in 0..=exploration.steps.len() {
            let step = number.checked_sub(1).map(|index| &exploration.steps[index]);
            let title = step.map_or("the start of the operator".to_owned(), |step| {
                format!("step {number}, {step}")
            });
            self.mark(title.clone());
            harness.interceptor.clear_requests();
            self.set_trap(number);
            match step {
                Some(step) => step.take(&harness).await?,
                None => self.start_operator()?,
            }
            let mut pace = Pace::new();
            let problems = self.await_end(number, &mut pace).await?;
            if !problems.is_empty() {
                return Ok(Ending::Found(Box::new(
                    self.finding(title, problems).await?,
                )));
            }
            if self.trap.is_some() {
                return Ok(Ending::NotReached);
            }
            if let Goal::Rest(_) = self.goal {
                ends.push(StepEnd {
                    objects: self.objects.clone(),
                    writes: writes_in(&harness.interceptor.requests()),
                    changes: pace.total_changes(),
                    watches: self.open_watches(),
                    longest_pause: pace.longest_pause,
                });
            }
        }
        Ok(Ending::Passed(ends))
    }

    /// Gives what is wrong when the step is over.
    async fn await_end(&mut self, step: usize, pace: &mut Pace) -> Result<Vec<Problem>, Error> {
        let Exploration {
            patience, quiet, ..
        } = *self.exploration;
        let usual_changes = match self.goal {
            Goal::Rest(_) => 0,
            Goal::Match(baseline, _) => baseline.steps[step].changes,
        };
        // How many changes the step had seen when a write was carried out unknown to the operator.
        let mut unanswered_at = None;
        loop {
            if let Some(caught) = self.next_tick().await {
                self.disturb(caught).await?;
                pace.note(self.catch_up().await?, Duration::ZERO, false);
                pace.start_over();
                unanswered_at = self.has_lost_reply().then(|| pace.total_changes());
            }
            if let Some(problem) = self.keep_alive().await? {
                return Ok(vec![problem]);
            }
            let changed = self.catch_up().await?;
            let is_computing = self
                .running
                .as_ref()
                .is_some_and(|running| running.is_computing());
            pace.note(changed, self.quiet_for(), is_computing);
            if self.is_starting(pace)? {
                pace.began = Instant::now();
                pace.longest_pause = Duration::ZERO;
                continue;
            }
            if let Some(problem) = pace.endless_writing(patience, usual_changes) {
                return Ok(vec![problem]);
            }
            let window = self.quiet_window(step, pace, unanswered_at);
            // An operator that polls is never silent.
            let is_busy =
                pace.rested < window && pace.unchanged < window.saturating_mul(4).max(quiet);
            // One that misses its own write may repeat it for as long as its cache is stale.
            let has_held_enough = self.is_holding && pace.total_changes() > 2 * usual_changes;
            if is_busy && !has_held_enough {
                continue;
            }
            if std::mem::take(&mut self.is_holding) {
                self.mark("its watches are released".to_owned());
                self.server.release_watches();
                pace.start_over();
                continue;
            }
            if pace.problems.is_none() {
                self.server.harness.settle().await?;
                let changed = self.catch_up().await?;
                if !changed.is_empty() {
                    pace.note(changed, Duration::ZERO, false);
                    continue;
                }
                pace.problems = Some(match self.goal {
                    Goal::Rest(_) => stuck_deletions(&self.objects)?,
                    Goal::Match(baseline, _) => baseline.compare(step, &self.objects)?,
                });
            }
            if pace.problems.as_ref().is_some_and(Vec::is_empty) || pace.unchanged >= patience {
                // In a clean run, a later step may be what a deletion waits for.
                let may_wait =
                    matches!(self.goal, Goal::Rest(_)) && step < self.exploration.steps.len();
                return Ok(pace
                    .problems
                    .take()
                    .filter(|_| !may_wait)
                    .unwrap_or_default());
            }
        }
    }

    /// How long the operator must rest for the step to be over.
    fn quiet_window(&self, step: usize, pace: &Pace, unanswered_at: Option<usize>) -> Duration {
        let usual = match self.goal {
            Goal::Rest(window) => window,
            Goal::Match(baseline, _) => baseline.window,
        };
        if self.is_holding {
            usual.max(SHORTEST_HOLD)
        } else if unanswered_at == Some(pace.total_changes()) {
            // The state may be right already, and the operator yet to spoil it by trying again.
            usual.max(self.exploration.quiet)
        } else if pace.rested >= TICK && self.has_repeated_clean_step(step) {
            TICK
        } else {
            usual
        }
    }

    /// Before the fault, a step that has made all the writes of a clean run has nothing more to show.
    fn has_repeated_clean_step(&self, step: usize) -> bool {
        let Goal::Match(baseline, trial) = self.goal else {
            return false;
        };
        let made = || writes_in(&self.server.harness.interceptor.requests()).len();
        step < trial.step && made() >= baseline.steps[step].writes.len()
    }

    fn start_operator(&mut self) -> Result<(), Error> {
        self.running = None;
        self.server.harness.interceptor.users.forget();
        self.running = Some(self.operator.start(&self.kubeconfig)?);
        self.starting_since = Some(Instant::now());
        Ok(())
    }

    /// The next life need not wait for the Lease of the last one to run out.
    async fn restart_operator(&mut self) -> Result<(), Error> {
        let store = &self.registry.store;
        let mut leases = Vec::new();
        let resource = "leases.coordination.k8s.io".into();
        let scan = store.scan(&resource, None, store.revision(), |stored, _| {
            leases.push(stored.clone())
        });
        scan.await.map_err(Error::database)?;
        let options = Default::default();
        let actor = Actor::Controller("explore");
        let deleted = self
            .registry
            .editor
            .delete_each(actor, &leases, &options)
            .await;
        deleted.map_err(Error::database)?;
        self.start_operator()
    }

    /// Starts an operator that has ended again, as a kubelet would. In a clean run it must not end.
    async fn keep_alive(&mut self) -> Result<Option<Problem>, Error> {
        let Some(ending) = self.running.as_mut().and_then(|running| running.ending()) else {
            return Ok(None);
        };
        if self.fault.is_none() {
            return Err(self.failure(&format!("the operator ended before any fault ({ending})")));
        }
        if self.restarts == MAX_RESTARTS {
            let details = vec![format!("it keeps ending ({ending})")];
            return Ok(Some(Problem::new(
                Problem::CRASH_LOOP,
                "the operator".to_owned(),
                details,
            )));
        }
        self.restarts += 1;
        self.mark(format!(
            "the operator has ended ({ending}), and is started again"
        ));
        self.restart_operator().await.map(|()| None)
    }

    /// An operator is ready once it has its watches. One that has none is given the patience to open any.
    fn is_starting(&mut self, pace: &mut Pace) -> Result<bool, Error> {
        let Some(since) = self.starting_since else {
            return Ok(false);
        };
        if self.server.harness.interceptor.users.all().is_empty() {
            if since.elapsed() > START_LIMIT {
                return Err(
                    self.failure("the operator has sent no request; does it read KUBECONFIG?")
                );
            }
            pace.start_over();
            return Ok(true);
        }
        let wanted = match self.goal {
            Goal::Rest(_) => 1,
            Goal::Match(baseline, _) => baseline.watches,
        };
        let patience = self.exploration.patience;
        if self.open_watches() >= wanted
            || pace.unchanged > patience
            || pace.total_changes() > MAX_CHANGES_OF_ONE
        {
            self.starting_since = None;
            pace.start_over();
        }
        Ok(true)
    }

    /// Every request is the operator's, because the steps do not pass through HTTP.
    fn quiet_for(&self) -> Duration {
        let users = self.server.harness.interceptor.users.all();
        users
            .iter()
            .map(|user| user.quiet_for())
            .min()
            .unwrap_or_default()
    }

    fn open_watches(&self) -> usize {
        let users = self.server.harness.interceptor.users.all();
        users.iter().map(|user| user.open_watches()).sum()
    }

    async fn read_everything(&mut self) -> Result<(), Error> {
        let store = &self.registry.store;
        self.seen = store.revision();
        let objects = &mut self.objects;
        for (resource, _) in store.counts(None).await.map_err(Error::database)? {
            let scan = store.scan(&resource, None, self.seen, |stored, _| {
                objects.insert(stored.key.clone(), stored.clone());
            });
            scan.await.map_err(Error::database)?;
        }
        objects.retain(|key, _| !is_noise(&key.resource));
        Ok(())
    }

    /// Gives the key of each change since the last call.
    async fn catch_up(&mut self) -> Result<Vec<ObjectKey>, Error> {
        let mut changed = Vec::new();
        let objects = &mut self.objects;
        let reading = read_log(&self.registry.store, self.seen, |event| {
            match event.new {
                Some(new) => objects.insert(event.key.clone(), new),
                None => objects.remove(&event.key),
            };
            changed.push(event.key);
        });
        self.seen = reading.await.map_err(Error::database)?;
        Ok(changed)
    }

    fn mark(&mut self, words: String) {
        self.marks.push((self.registry.store.revision(), words));
    }

    fn output(&self) -> Vec<String> {
        self.running
            .as_ref()
            .map(|running| running.output())
            .unwrap_or_default()
    }

    fn failure(&self, problem: &str) -> Error {
        let output = self.output().into_iter().map(|line| printable(&line));
        let lines = Vec::from_iter([problem.to_owned()].into_iter().chain(output));
        Error::Settings(lines.join("\n  "))
    }

    async fn finding(&mut self, step: String, problems: Vec<Problem>) -> Result<Finding, Error> {
        let output = self.output();
        self.running = None;
        let start = self
            .marks
            .first()
            .map_or(Revision::ZERO, |(revision, _)| *revision);
        let mut marks = self.marks.iter().peekable();
        let mut timeline = Vec::new();
        for mut change in last_changes(&self.registry.store, start, SHOWN_CHANGES).await? {
            while let Some((_, words)) = marks.next_if(|(revision, _)| *revision < change.revision)
            {
                timeline.push(format!("-- {words}"));
            }
            if change.author == "admin" {
                change.author = "the operator".to_owned();
            }
            if change.author != "crdlite" {
                timeline.extend(change.lines());
            }
        }
        timeline.extend(marks.map(|(_, words)| format!("-- {words}")));
        Ok(Finding {
            id: match self.goal {
                Goal::Rest(_) => super::sweep::CLEAN.to_owned(),
                Goal::Match(_, trial) => trial.to_string(),
            },
            kind: problems.first().map_or("", |problem| problem.kind),
            fault: self.fault.clone().unwrap_or_else(|| "none".to_owned()),
            step,
            problems,
            timeline,
            output,
        })
    }
}
