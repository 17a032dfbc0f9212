//! Replaces a controller that panics. The runner sees a failed step, so it logs it and backs off.

use std::any::Any;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;

use super::runner::{Controller, Next};
use crate::meta::ApiError;

/// A controller's work is a query on the store, so a new one carries on where the old one stopped.
pub(super) struct Restarting<C, F> {
    make: F,
    /// None after a panic, which may have left its state half changed.
    controller: Option<C>,
    /// A panic during a wait, which the next step reports.
    unreported: Option<ApiError>,
}

impl<C: Controller, F: Fn() -> C> Restarting<C, F> {
    pub(super) fn new(make: F) -> Self {
        Self {
            controller: Some(make()),
            make,
            unreported: None,
        }
    }

    fn discard(&mut self, panic: &(dyn Any + Send)) -> ApiError {
        self.controller = None;
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let cause = formatted
            .or(panic.downcast_ref::<&str>().copied())
            .unwrap_or_default();
        tracing::error!(
            controller = C::NAME,
            cause,
            "a controller panicked and will be restarted"
        );
        ApiError::Internal("the controller panicked".to_owned())
    }
}

impl<C: Controller, F: Fn() -> C + Send + 'static> Controller for Restarting<C, F> {
    const NAME: &'static str = C::NAME;

    async fn step(&mut self) -> Result<Next, ApiError> {
        if let Some(error) = self.unreported.take() {
            return Err(error);
        }
        let (controller, make) = (&mut self.controller, &mut self.make);
        let step = async move { controller.get_or_insert_with(make).step().await };
        let outcome = AssertUnwindSafe(step).catch_unwind().await;
        outcome.unwrap_or_else(|panic| Err(self.discard(&*panic)))
    }

    async fn woken(&mut self) {
        let Some(controller) = &mut self.controller else {
            // The end of the back-off brings the next step.
            return std::future::pending().await;
        };
        let outcome = AssertUnwindSafe(controller.woken()).catch_unwind().await;
        if let Err(panic) = outcome {
            self.unreported = Some(self.discard(&*panic));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::time::Duration;

    use tokio::sync::{mpsc, oneshot};

    use super::*;
    use crate::meta::Clock;

    /// The first one that is made panics in its step, and the second in its wait.
    struct Flaky(usize);

    impl Controller for Flaky {
        const NAME: &'static str = "flaky";

        async fn step(&mut self) -> Result<Next, ApiError> {
            assert_ne!(self.0, 0);
            Ok(Next::WhenWoken)
        }

        async fn woken(&mut self) {
            assert_ne!(self.0, 1);
            std::future::pending().await
        }
    }

    #[tokio::test]
    async fn a_controller_that_panics_is_made_anew_after_a_pause() {
        let (made, clock) = (Arc::new(AtomicUsize::new(0)), Clock::manual());
        let counter = made.clone();
        let controller = Restarting::new(move || Flaky(counter.fetch_add(1, Ordering::SeqCst)));
        let (requests, received) = mpsc::channel(1);
        tokio::spawn(crate::controllers::runner::run(
            controller,
            clock.clone(),
            received,
        ));
        for (milliseconds, expected) in [(0, 1), (49, 1), (1, 2), (0, 2), (50, 3), (60_000, 3)] {
            clock.advance(Duration::from_millis(milliseconds));
            let (reply, idle) = oneshot::channel();
            requests.send(reply).await.unwrap();
            idle.await.unwrap();
            assert_eq!(made.load(Ordering::SeqCst), expected);
        }
    }
}
