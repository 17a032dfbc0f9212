//! Sits in front of the API: logs each request, applies faults and follows watches.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tower::ServiceExt;

use super::activity::Users;
use super::trap::{Trap, Verdict};
use super::watches::Watches;
use super::{Fault, Request};
use crate::registry::User;

const REQUESTS_KEPT: usize = 100_000;

#[derive(Default)]
pub(super) struct Interceptor {
    faults: Mutex<Vec<Pending>>,
    log: Mutex<Log>,
    pub watches: Watches,
    pub users: Users,
    pub trap: Mutex<Option<Trap>>,
}

/// A fault that is not used up.
struct Pending {
    fault: Fault,
    /// How many requests have matched it, the skipped ones too.
    matched: u64,
}

impl Pending {
    fn times_fired(&self) -> u64 {
        self.matched.saturating_sub(self.fault.skip.into())
    }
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
    pub(super) fn inject(&self, fault: Fault) {
        self.faults.lock().push(Pending { fault, matched: 0 });
    }

    pub(super) fn clear_faults(&self) {
        self.faults.lock().clear();
    }

    pub(super) fn unfired_faults(&self) -> Vec<Fault> {
        let faults = self.faults.lock();
        let unfired = faults.iter().filter(|pending| pending.times_fired() == 0);
        unfired.map(|pending| pending.fault.clone()).collect()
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
        let user = request.extensions().get::<Arc<User>>();
        let fault = user.and_then(|_| self.take_fault(&seen));
        // A leader renews its Lease for as long as it lives, which is no sign of work.
        let activity = user.and_then(|user| self.users.note(user));
        let activity = activity.filter(|_| seen.resource != "leases");
        let _under_way = activity.as_ref().map(|activity| activity.begin_request());
        let follow = (seen.verb == "watch").then(|| self.watches.admit(seen.clone(), activity));
        let number = self.log.lock().push(seen.clone());

        let fault = fault.unwrap_or_default();
        if !fault.delay.is_zero() {
            tokio::time::sleep(fault.delay).await;
        }
        let trapped = Trap::spring(&mut self.trap.lock(), &seen);
        let serve = async { api.oneshot(request).await.into_response() };
        let response = match (fault.error(&seen), trapped) {
            (Some(error), _) => error.into_response(),
            (None, Some(verdict)) => obey(verdict.await.ok(), &seen, Box::pin(serve)).await,
            (None, None) => serve.await,
        };
        let status = response.status();
        if let Some(seen) = self.log.lock().get(number) {
            seen.code = Some(status.as_u16());
        }
        if fault.lose_reply {
            return broken_off();
        }
        match follow {
            Some(follow) if status.is_success() || status.is_informational() => {
                response.map(follow)
            }
            _ => response,
        }
    }

    /// Each fault that still skips counts the request. Of the others, the oldest acts.
    fn take_fault(&self, request: &Request) -> Option<Fault> {
        let mut faults = self.faults.lock();
        let mut acting = None;
        for pending in faults.iter_mut().filter(|one| one.fault.matches(request)) {
            if pending.matched < u64::from(pending.fault.skip) {
                pending.matched += 1;
            } else if acting.is_none() {
                pending.matched += 1;
                acting = Some(pending.fault.clone());
            }
        }
        faults.retain(|pending| pending.times_fired() < u64::from(pending.fault.times));
        acting
    }
}

async fn obey(
    verdict: Option<Verdict>,
    seen: &Request,
    serve: impl Future<Output = Response>,
) -> Response {
    let conflict = || {
        Fault::fail(409)
            .error(seen)
            .map_or_else(broken_off, IntoResponse::into_response)
    };
    match verdict {
        None => broken_off(),
        Some(Verdict::Proceed) => serve.await,
        Some(Verdict::Conflict) => conflict(),
        Some(Verdict::CommitAndConflict) => match serve.await {
            response if response.status().is_success() => conflict(),
            refusal => refusal,
        },
        Some(Verdict::CommitAndBreak(committed)) => {
            drop(serve.await);
            let (guard, dropped) = oneshot::channel();
            drop(committed.send(guard));
            let _ = dropped.await;
            broken_off()
        }
    }
}

/// An answer that breaks its connection, or its stream of HTTP/2. If its head gets out, that tells of no success.
fn broken_off() -> Response {
    let lost = std::io::Error::other("a test lost this reply");
    let body = Body::from_stream(stream::iter([Err::<Bytes, _>(lost)]));
    (StatusCode::GATEWAY_TIMEOUT, body).into_response()
}
