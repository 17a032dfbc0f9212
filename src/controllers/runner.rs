//! The loop that every controller runs in.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::leader_only::LeaderOnly;
use super::restarting::Restarting;
use crate::meta::{ApiError, Clock, Moment};
use crate::registry::Registry;
use crate::store::Actor;

pub(super) trait Controller: Send + 'static {
    const NAME: &'static str;
    const ACTOR: Actor = Actor::Controller(Self::NAME);

    /// Does a bounded amount of work.
    fn step(&mut self) -> impl Future<Output = Result<Next, ApiError>> + Send;

    /// Waits for a change that may have made work since the last step began.
    fn woken(&mut self) -> impl Future<Output = ()> + Send;
}

/// When a controller wants its next step, if nothing wakes it sooner. The order is that of urgency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Next {
    Now,
    At(Moment),
    WhenWoken,
}

/// Pauses that double after each failure in a row.
#[derive(Debug, Default)]
pub(super) struct Backoff {
    failures: u32,
    until: Moment,
}

impl Backoff {
    const FIRST: Duration = Duration::from_millis(50);
    const LONGEST: Duration = Duration::from_secs(30);

    /// Gives the end of the pause.
    pub(super) fn fail(&mut self, now: Moment) -> Moment {
        self.until =
            now.saturating_add(Self::LONGEST.min(Self::FIRST * (1 << self.failures.min(16))));
        self.failures = self.failures.saturating_add(1);
        self.until
    }

    pub(super) fn paused_until(&self, now: Moment) -> Option<Moment> {
        (now < self.until).then_some(self.until)
    }
}

pub(super) struct Runner<'a> {
    pub registry: &'a Arc<Registry>,
    pub tasks: &'a TaskTracker,
    pub stop: &'a CancellationToken,
}

/// Asks a controller to answer when it next has nothing to do.
pub(super) type IdleRequests = mpsc::Sender<oneshot::Sender<()>>;

impl Runner<'_> {
    /// Runs a controller on only one of the servers that share a database.
    pub(super) fn spawn_on_leader<C: Controller>(
        &self,
        make: impl Fn(&Arc<Registry>) -> C + Clone + Send + 'static,
    ) -> IdleRequests {
        self.spawn(move |registry| LeaderOnly::new(registry, make.clone()))
    }

    /// Runs a controller on every server. `make` is called again after each panic.
    pub(super) fn spawn<C: Controller>(
        &self,
        make: impl Fn(&Arc<Registry>) -> C + Send + 'static,
    ) -> IdleRequests {
        let (requests, idle_requests) = mpsc::channel(8);
        let registry = self.registry.clone();
        let controller = Restarting::new(move || make(&registry));
        let work = Box::pin(run(controller, self.registry.clock.clone(), idle_requests));
        self.tasks
            .spawn(self.stop.clone().run_until_cancelled_owned(work));
        requests
    }
}

pub(super) async fn run<C: Controller>(
    mut controller: C,
    clock: Clock,
    mut idle_requests: mpsc::Receiver<oneshot::Sender<()>>,
) {
    let mut backoff = Backoff::default();
    let mut asker = None;
    loop {
        let next = match backoff.paused_until(clock.moment()) {
            Some(until) => Next::At(until),
            None => match controller.step().await {
                Ok(next) => {
                    backoff = Backoff::default();
                    next
                }
                Err(error) => {
                    tracing::warn!(controller = C::NAME, %error, "background work failed and will be tried again");
                    Next::At(backoff.fail(clock.moment()))
                }
            },
        };
        let deadline = match next {
            Next::Now => {
                tokio::task::yield_now().await;
                continue;
            }
            Next::At(deadline) => deadline,
            Next::WhenWoken => Moment::MAX,
        };
        if let Some(asker) = asker.take() {
            let _ = oneshot::Sender::send(asker, ());
        }
        tokio::select! {
            () = controller.woken() => {}
            () = clock.sleep_until(deadline) => {}
            Some(request) = idle_requests.recv() => asker = Some(request),
        }
    }
}
