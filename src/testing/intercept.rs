//! Sits in front of the API: logs each request, applies faults and can end watches.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::{Fault, Request};
use crate::Error;

const REQUESTS_KEPT: usize = 100_000;

#[derive(Default)]
pub(super) struct Interceptor {
    faults: Mutex<Vec<Fault>>,
    log: Mutex<Log>,
    /// Ends the watches that are open now.
    watches: Mutex<CancellationToken>,
}

#[derive(Default)]
struct Log {
    requests: VecDeque<Request>,
    /// The number of the first one, counted from the start.
    first: usize,
}

impl Log {
    fn push(&mut self, request: Request) -> usize {
        if self.requests.len() == REQUESTS_KEPT {
            self.requests.pop_front();
            self.first += 1;
        }
        self.requests.push_back(request);
        self.first + self.requests.len() - 1
    }

    fn get(&mut self, number: usize) -> Option<&mut Request> {
        self.requests.get_mut(number.checked_sub(self.first)?)
    }
}

impl Interceptor {
    pub(super) fn inject(&self, fault: Fault) -> Result<(), Error> {
        fault.check()?;
        self.faults.lock().push(fault);
        Ok(())
    }

    pub(super) fn clear_faults(&self) {
        self.faults.lock().clear();
    }

    pub(super) fn drop_watches(&self) {
        std::mem::take(&mut *self.watches.lock()).cancel();
    }

    pub(super) fn requests(&self) -> Vec<Request> {
        self.log.lock().requests.iter().cloned().collect()
    }

    pub(super) fn clear_requests(&self) {
        let mut log = self.log.lock();
        log.first += std::mem::take(&mut log.requests).len();
    }

    pub(super) fn wrap(self: &Arc<Self>, api: Router) -> Router {
        let interceptor = self.clone();
        Router::new().fallback(async move |request| interceptor.answer(api, request).await)
    }

    async fn answer(&self, api: Router, request: axum::extract::Request) -> Response {
        let seen = Request::of(&request);
        let (fault, dropped) = (self.take_fault(&seen), self.watches.lock().clone());
        let error = fault.as_ref().and_then(|fault| fault.error(&seen));
        let is_watch = seen.verb == "watch";
        let number = self.log.lock().push(seen);
        if let Some(fault) = fault {
            tokio::time::sleep(fault.delay).await;
        }
        let response = match error {
            Some(error) => error.into_response(),
            None => api.oneshot(request).await.into_response(),
        };
        if let Some(seen) = self.log.lock().get(number) {
            seen.code = Some(response.status().as_u16());
        }
        if !is_watch || !response.status().is_success() {
            return response;
        }
        let dropped = dropped.cancelled_owned();
        response.map(|events| Body::from_stream(events.into_data_stream().take_until(dropped)))
    }

    fn take_fault(&self, request: &Request) -> Option<Fault> {
        let mut faults = self.faults.lock();
        let fault = faults.iter_mut().find(|fault| fault.matches(request))?;
        fault.times -= 1;
        let fault = fault.clone();
        faults.retain(|fault| fault.times > 0);
        Some(fault)
    }
}
