//! Keeps costly work off the threads of the async runtime.
//!
//! A request starts on the runtime. Before a step that may take long it calls [`spend`] with an estimate.
//! If that is high, the request's whole future is handed to a blocking thread and polled there until it
//! next has to wait; then it returns to the runtime. So cheap requests never change threads, costly code
//! can borrow as usual, and no thread is held while a request waits for the database or a webhook.
//!
//! A cost is counted in bytes of JSON that could be parsed in the same time.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::sync::Semaphore;

use super::{TICKET, Ticket, current_ticket};
use crate::meta::ApiError;

/// Work from this cost on leaves the runtime: about a millisecond.
pub(crate) const COSTLY: usize = 64 << 10;
/// Work from this cost on has a queue of its own, so that it does not delay work of a few milliseconds.
pub(crate) const VERY_COSTLY: usize = 8 << 20;

/// Where work runs, from the cheapest to the most costly.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Tier {
    #[default]
    Runtime,
    Short,
    Long,
}

/// Where a request is being polled, and where it has asked to be.
#[derive(Default)]
pub(super) struct Whereabouts {
    current: Tier,
    wanted: Tier,
}

pub(super) struct Workers {
    short: Arc<Semaphore>,
    long: Arc<Semaphore>,
}

impl Workers {
    pub(super) fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            short: Arc::new(Semaphore::new(4 * cores)),
            long: Arc::new(Semaphore::new(cores)),
        }
    }
}

/// Announces work that follows at once. It covers the code up to the next `await` that has to wait.
pub(crate) async fn spend(cost: usize) {
    let tier = match cost {
        ..COSTLY => return,
        COSTLY..VERY_COSTLY => Tier::Short,
        _ => Tier::Long,
    };
    let Some(ticket) = current_ticket() else {
        return;
    };
    poll_fn(|context| {
        let mut thread = ticket.thread.lock();
        if thread.current >= tier {
            return Poll::Ready(());
        }
        if thread.wanted < tier {
            thread.wanted = tier;
        }
        // A combinator such as `join_all` polls only those of its futures that were woken.
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// As [`spend`] followed by `work`, but costly work leaves the runtime outside a request too.
pub(crate) async fn compute<T: Send + 'static>(
    cost: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, ApiError> {
    if cost < COSTLY || current_ticket().is_some() {
        spend(cost).await;
        return Ok(work());
    }
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|error| ApiError::Internal(error.to_string()))
}

/// Why polling a request's future stopped, other than to wait.
enum Step<T> {
    Done(T),
    Move(Tier),
}

impl Ticket {
    /// Runs a part of the request: its handler, or the making of one chunk of its answer.
    pub(crate) async fn run<F>(self: &Arc<Self>, future: F) -> F::Output
    where
        F: Future + Send + 'static,
        F::Output: Send,
    {
        let mut future = Box::pin(future);
        let mut moving = None;
        loop {
            let step = match moving.take() {
                None => {
                    let poll =
                        poll_fn(|context| self.poll(Tier::Runtime, future.as_mut(), context));
                    Poll::Ready(poll.await)
                }
                Some(tier) => {
                    let step;
                    (future, step) = Box::pin(self.poll_on_worker(tier, future)).await;
                    step
                }
            };
            match step {
                Poll::Ready(Step::Done(output)) => return output,
                Poll::Ready(Step::Move(tier)) => moving = Some(tier),
                // It may have been woken while it was away, so the runtime polls it once in any case.
                Poll::Pending => {}
            }
        }
    }

    async fn poll_on_worker<F>(
        self: &Arc<Self>,
        tier: Tier,
        mut future: Pin<Box<F>>,
    ) -> (Pin<Box<F>>, Poll<Step<F::Output>>)
    where
        F: Future + Send + 'static,
        F::Output: Send,
    {
        let Workers { short, long } = &self.capacity.workers;
        let threads = if tier == Tier::Long { long } else { short };
        let permit = threads.clone().acquire_owned().await;
        let waker = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
        let ticket = self.clone();
        let polled = tokio::task::spawn_blocking(move || {
            // The thread keeps the permit, because it runs on if the client goes away.
            let _permit = permit;
            let step = ticket.poll(tier, future.as_mut(), &mut Context::from_waker(&waker));
            (future, step)
        });
        match polled.await.map_err(|error| error.try_into_panic()) {
            Ok(polled) => polled,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and drops this task next.
            Err(Err(_)) => std::future::pending().await,
        }
    }

    fn poll<F: Future>(
        self: &Arc<Self>,
        current: Tier,
        future: Pin<&mut F>,
        context: &mut Context<'_>,
    ) -> Poll<Step<F::Output>> {
        *self.thread.lock() = Whereabouts {
            current,
            wanted: current,
        };
        match TICKET.sync_scope(self.clone(), || future.poll(context)) {
            Poll::Ready(output) => Poll::Ready(Step::Done(output)),
            Poll::Pending => match self.thread.lock().wanted {
                wanted if wanted > current => Poll::Ready(Step::Move(wanted)),
                _ => Poll::Pending,
            },
        }
    }
}
