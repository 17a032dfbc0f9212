//! Runs a controller on only one of the servers that share a database.

use std::sync::Arc;

use tokio::sync::watch;

use super::runner::{Controller, Next};
use crate::meta::ApiError;
use crate::registry::Registry;

/// The controller is made anew each time this server takes the lead, as after a restart.
pub(super) struct LeaderOnly<C, F> {
    registry: Arc<Registry>,
    leading: watch::Receiver<bool>,
    make: F,
    controller: Option<C>,
}

impl<C, F: Fn(&Arc<Registry>) -> C> LeaderOnly<C, F> {
    pub(super) fn new(registry: &Arc<Registry>, make: F) -> Self {
        let leading = registry.store.leading();
        let controller = leading.borrow().then(|| make(registry));
        Self {
            registry: registry.clone(),
            leading,
            make,
            controller,
        }
    }
}

impl<C: Controller, F: Fn(&Arc<Registry>) -> C + Send + 'static> Controller for LeaderOnly<C, F> {
    const NAME: &'static str = C::NAME;

    async fn step(&mut self) -> Result<Next, ApiError> {
        let (has_changed, leads) = {
            let leading = self.leading.borrow_and_update();
            (leading.has_changed(), *leading)
        };
        if has_changed {
            self.controller = None;
        }
        if leads && self.controller.is_none() {
            self.registry.store.sync().await?;
            self.controller = Some((self.make)(&self.registry));
        }
        match &mut self.controller {
            Some(controller) => controller.step().await,
            None => Ok(Next::WhenWoken),
        }
    }

    async fn woken(&mut self) {
        let work = async {
            match &mut self.controller {
                Some(controller) => controller.woken().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            () = work => {}
            _ = self.leading.changed() => self.controller = None,
        }
    }
}
