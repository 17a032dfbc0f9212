//! The audit log, in Kubernetes' format.
//!
//! Invariant: a request that the policy selects gets its last event however it ends, and a write's event is in
//! the file before the write is answered. No event holds a Secret's value or a token.

mod arrival;
mod bodies;
mod event;
mod file;
mod policy;
mod queue;

use std::net::IpAddr;
use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use axum::response::Response;
use http_body_util::BodyExt;
use serde_json::Value;
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;

pub(super) use self::arrival::CreatedName;
use self::arrival::{AUDIT_ID, Arrival};
use self::bodies::BodyCopy;
use self::event::{Annotations, Event, ResponseStatus, abridge};
pub(crate) use self::file::{LogFile, Rotation};
pub(crate) use self::policy::Policy;
use self::policy::{Decision, Level, Stage};
use self::queue::Queue;
use super::request_info::{RequestInfo, Verb};
use super::respond::FailureText;
use crate::access::User;
use crate::meta::Lookup;

/// The text of a larger failure is not parsed.
const MAX_STATUS_BYTES: usize = 64 << 10;

pub(crate) struct Auditor {
    policy: Policy,
    queue: Queue,
}

impl Auditor {
    pub(crate) fn start(policy: Policy, file: LogFile, tasks: &TaskTracker) -> Arc<Self> {
        let queue = Queue::start(file, tasks);
        Arc::new(Self { policy, queue })
    }

    /// None if the policy leaves the request out. `user` is whom it is served as, if anyone.
    pub(crate) async fn begin(
        self: &Arc<Self>,
        head: &mut Parts,
        body: &mut Body,
        info: &Arc<RequestInfo>,
        user: Option<&Arc<User>>,
        source: Option<IpAddr>,
    ) -> Option<Box<Record>> {
        let caller = arrival::caller(head, user).map(|caller| &**caller);
        let is_signed_in = caller.is_some();
        let method = head.method.as_str().to_ascii_lowercase();
        let asked = info.attributes(&method, head.uri.path());
        let decision = self.policy.decide(caller, &asked)?;
        // A log that is stuck must not make the server look dead.
        if info.is_public && self.queue.is_full() {
            return None;
        }
        let is_confidential = bodies::is_confidential(&asked);
        let copies_request = decision.level >= Level::Request && !is_confidential;
        let arrival = Arrival::of(head, info, method, user, source);
        self.queue.wait_for_room().await;
        let record = Box::new(Record {
            auditor: self.clone(),
            arrival,
            status: None,
            annotations: Annotations::default(),
            is_confidential,
            is_write: !head.method.is_safe(),
            request_body: copies_request.then(|| BodyCopy::of(body, &head.headers)),
            response_body: None,
            decision,
            is_complete: false,
        });
        if is_signed_in {
            record.write(Stage::RequestReceived);
        }
        Some(record)
    }
}

/// One request under audit. Dropping it writes its last event, if nothing else has.
pub(crate) struct Record {
    auditor: Arc<Auditor>,
    decision: Decision,
    arrival: Arrival,
    status: Option<ResponseStatus>,
    annotations: Annotations,
    is_confidential: bool,
    is_write: bool,
    request_body: Option<BodyCopy>,
    response_body: Option<BodyCopy>,
    is_complete: bool,
}

impl Record {
    pub(crate) fn note_authorization(&mut self, is_allowed: bool) {
        let decision = if is_allowed { "allow" } else { "forbid" };
        self.annotations.decision = Some(decision);
        self.annotations.reason = Some("");
    }

    /// Gives the answer to send. If it is streamed, the last event is written when it ends.
    pub(crate) async fn finish(mut self: Box<Self>, response: Response) -> Response {
        let (mut head, mut body) = response.into_parts();
        if let Ok(id) = HeaderValue::from_str(&self.arrival.audit_id) {
            head.headers.insert(AUDIT_ID, id);
        }
        self.status = Some(self.status_of(head.status, head.extensions.get()));
        let is_watch = self.arrival.info.verb == Verb::Watch;
        let copies_response = self.decision.level == Level::RequestResponse
            && self.arrival.info.target.is_some()
            && !self.is_confidential
            && !is_watch;
        if body.size_hint().exact().is_none() {
            if is_watch {
                self.write(Stage::ResponseStarted);
            }
            self.response_body = copies_response.then(|| BodyCopy::of(&mut body, &head.headers));
            let holding_record = body.map_frame(move |frame| {
                let _ = &self;
                frame
            });
            return Response::from_parts(head, Body::new(holding_record));
        }
        if copies_response {
            // It is in memory, so collecting it neither waits nor fails.
            let whole = body.collect().await.unwrap_or_default().to_bytes();
            self.response_body = Some(BodyCopy::of_whole(&whole, &head.headers));
            body = whole.into();
        }
        // Kubernetes records a failed sign-in at this stage alone.
        let stage = match head.status {
            StatusCode::UNAUTHORIZED => Stage::ResponseStarted,
            _ => Stage::ResponseComplete,
        };
        let (pending, written) = self.is_write.then(oneshot::channel).unzip();
        self.complete(stage, pending);
        if let Some(written) = written {
            let _ = written.await;
        }
        Response::from_parts(head, body)
    }

    fn status_of(&self, code: StatusCode, failure: Option<&FailureText>) -> ResponseStatus {
        let mut status = ResponseStatus {
            code: code.as_u16(),
            ..ResponseStatus::default()
        };
        let text = failure.filter(|text| text.0.len() <= MAX_STATUS_BYTES);
        let Some(failure) = text.and_then(|text| serde_json::from_slice::<Value>(&text.0).ok())
        else {
            return status;
        };
        status.status = Some("Failure");
        status.reason = Some(failure.text("reason").to_owned());
        // Any other failure may quote the body, and so may a refusal by an admission plugin.
        let was_forbidden = self.annotations.decision == Some("forbid");
        let quotes_nothing = was_forbidden || matches!(code.as_u16(), 401 | 404 | 429);
        if quotes_nothing || !self.is_confidential {
            status.message = Some(abridge(failure.text("message")).into_owned());
            status.details = failure.get("details").cloned();
        }
        status
    }

    fn complete(&mut self, stage: Stage, pending: Option<oneshot::Sender<()>>) {
        self.is_complete = true;
        let bodies = [self.request_body.take(), self.response_body.take()];
        if bodies.iter().flatten().any(BodyCopy::is_too_large) {
            self.annotations.truncated = Some("true");
        }
        if let Some(mut event) = self.event(stage) {
            [event.request_object, event.response_object] =
                bodies.map(|body| body?.decode(self.decision.omits_managed_fields));
            self.send(&event, pending);
        }
    }

    fn write(&self, stage: Stage) {
        if let Some(event) = self.event(stage) {
            self.send(&event, None);
        }
    }

    /// None if the policy leaves the stage out.
    fn event(&self, stage: Stage) -> Option<Event<'_>> {
        self.decision.records(stage).then(|| Event {
            response_status: self.status.as_ref(),
            annotations: self.annotations,
            ..self.arrival.event(self.decision.level, stage)
        })
    }

    fn send(&self, event: &Event<'_>, pending: Option<oneshot::Sender<()>>) {
        let mut line = Vec::with_capacity(1024);
        if serde_json::to_writer(&mut line, event).is_ok() {
            line.push(b'\n');
            self.auditor.queue.push(line, pending);
        }
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        if self.is_complete {
            return;
        }
        let (stage, code, why) = if std::thread::panicking() {
            (Stage::Panic, 500, "the request made the server panic")
        } else {
            (
                Stage::ResponseComplete,
                504,
                "the client left before the answer",
            )
        };
        self.status.get_or_insert_with(|| ResponseStatus {
            status: Some("Failure"),
            message: Some(why.to_owned()),
            code,
            ..ResponseStatus::default()
        });
        self.complete(stage, None);
    }
}
