//! The audit log, in Kubernetes' format.
//!
//! Invariant: a request that the policy selects gets its last event however it ends, and a write's event is in
//! the file before the write is answered. No event holds a Secret's value or a token.

mod bodies;
mod event;
mod file;
mod policy;
mod queue;

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use axum::body::{Body, HttpBody};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use axum::response::Response;
use http_body_util::BodyExt;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;

use self::bodies::BodyCopy;
use self::event::{Event, ObjectReference, UserInfo};
pub(crate) use self::file::{LogFile, Rotation};
pub(crate) use self::policy::Policy;
use self::policy::{Decision, Level, Stage};
use self::queue::Queue;
use super::gate::Impersonation;
use super::request_info::{RequestInfo, Verb};
use super::respond::FailureText;
use crate::access::User;
use crate::meta::Lookup;

const AUDIT_ID: &str = "audit-id";
/// Text that the caller chooses is cut at this length, so that no one fills the disk with a few requests.
const MAX_TEXT_CHARS: usize = 2048;
const MAX_FORWARDERS: usize = 16;
/// The text of a larger failure is not parsed.
const MAX_STATUS_BYTES: usize = 64 << 10;

/// An extension of an audited request. The route of a create puts the name there that its body gives.
#[derive(Clone, Default)]
pub(super) struct CreatedName(pub Arc<OnceLock<String>>);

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
        info: &RequestInfo,
        user: Option<&User>,
        source: Option<IpAddr>,
    ) -> Option<Box<Record>> {
        let created_name = CreatedName::default();
        if info.verb == Verb::Create {
            head.extensions.insert(created_name.clone());
        }
        let impersonation = head.extensions.get::<Impersonation>();
        let caller = impersonation.map(|found| &*found.caller).or(user);
        let method = head.method.as_str().to_ascii_lowercase();
        let asked = info.attributes(&method, head.uri.path());
        let decision = self.policy.decide(caller, &asked)?;
        // A log that is stuck must not make the server look dead.
        if info.is_public && self.queue.is_full() {
            return None;
        }
        let received = Timestamp::now();
        self.queue.wait_for_room().await;

        let header = |name| Some(abridge(head.headers.get(name)?.to_str().ok()?));
        let audit_id = header(AUDIT_ID).filter(|id| !id.is_empty());
        // The link that signs a browser in has a credential in its query.
        let uri = match head.uri.path_and_query() {
            Some(uri) if !uri.path().starts_with("/crdlite/ui") => uri.as_str(),
            _ => head.uri.path(),
        };
        let event = Event {
            kind: "Event",
            api_version: "audit.k8s.io/v1",
            level: decision.level,
            audit_id: audit_id.unwrap_or_else(|| uuid::Uuid::new_v4().to_string()),
            stage: Stage::RequestReceived,
            request_uri: abridge(uri),
            verb: abridge(asked.verb),
            user: caller.map(UserInfo::from).unwrap_or_default(),
            impersonated_user: impersonation.map(|found| user.unwrap_or(&found.asked).into()),
            source_ips: source_ips(head, source),
            user_agent: header("user-agent").unwrap_or_default(),
            object_ref: info.target.as_ref().map(|target| ObjectReference {
                resource: abridge(asked.resource),
                namespace: abridge(asked.namespace),
                name: abridge(asked.name),
                api_group: abridge(asked.group),
                api_version: abridge(&target.version),
                subresource: abridge(asked.subresource),
            }),
            response_status: None,
            request_object: None,
            response_object: None,
            request_received_timestamp: received,
            stage_timestamp: received,
            annotations: Default::default(),
        };
        let is_confidential = bodies::is_confidential(&asked);
        let copies_request = decision.level >= Level::Request && !is_confidential;
        let mut record = Box::new(Record {
            auditor: self.clone(),
            event,
            created_name,
            is_confidential,
            is_watch: info.verb == Verb::Watch,
            is_write: !head.method.is_safe(),
            request_body: copies_request.then(|| BodyCopy::of(body, &head.headers)),
            response_body: None,
            decision,
            is_complete: false,
        });
        if caller.is_some() {
            record.write(Stage::RequestReceived, None);
        }
        Some(record)
    }
}

/// One request under audit. Dropping it writes its last event, if nothing else has.
pub(crate) struct Record {
    auditor: Arc<Auditor>,
    decision: Decision,
    event: Event,
    created_name: CreatedName,
    is_confidential: bool,
    is_watch: bool,
    is_write: bool,
    request_body: Option<BodyCopy>,
    response_body: Option<BodyCopy>,
    is_complete: bool,
}

impl Record {
    pub(crate) fn note_authorization(&mut self, is_allowed: bool) {
        let decision = if is_allowed { "allow" } else { "forbid" };
        let annotations = &mut self.event.annotations;
        annotations.insert("authorization.k8s.io/decision", decision);
        annotations.insert("authorization.k8s.io/reason", "");
    }

    /// Gives the answer to send. If it is streamed, the last event is written when it ends.
    pub(crate) async fn finish(mut self: Box<Self>, response: Response) -> Response {
        let (mut head, mut body) = response.into_parts();
        if let Ok(id) = HeaderValue::from_str(&self.event.audit_id) {
            head.headers.insert(AUDIT_ID, id);
        }
        self.event.response_status = Some(self.status(head.status, head.extensions.get()));
        let copies_response = self.decision.level == Level::RequestResponse
            && self.event.object_ref.is_some()
            && !self.is_confidential
            && !self.is_watch;
        if body.size_hint().exact().is_none() {
            if self.is_watch {
                self.write(Stage::ResponseStarted, None);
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

    fn status(&self, code: StatusCode, failure: Option<&FailureText>) -> Value {
        let mut status = json!({"metadata": {}, "code": code.as_u16()});
        let text = failure.filter(|text| text.0.len() <= MAX_STATUS_BYTES);
        let Some(failure) = text.and_then(|text| serde_json::from_slice::<Value>(&text.0).ok())
        else {
            return status;
        };
        status["status"] = "Failure".into();
        status["reason"] = failure.text("reason").into();
        // Any other failure may quote the body, and so may a refusal by an admission plugin.
        let was_forbidden = self
            .event
            .annotations
            .values()
            .any(|value| *value == "forbid");
        let quotes_nothing = was_forbidden || matches!(code.as_u16(), 401 | 404 | 429);
        if quotes_nothing || !self.is_confidential {
            status["message"] = abridge(failure.text("message")).into();
            if let Some(details) = failure.get("details") {
                status["details"] = details.clone();
            }
        }
        status
    }

    fn complete(&mut self, stage: Stage, pending: Option<oneshot::Sender<()>>) {
        self.is_complete = true;
        let event = &mut self.event;
        if let (Some(reference), Some(name)) = (&mut event.object_ref, self.created_name.0.get()) {
            reference.name = abridge(name);
        }
        let bodies = [self.request_body.take(), self.response_body.take()];
        if bodies.iter().flatten().any(BodyCopy::is_too_large) {
            event.annotations.insert("audit.k8s.io/truncated", "true");
        }
        [event.request_object, event.response_object] =
            bodies.map(|body| body?.decode(self.decision.omits_managed_fields));
        self.write(stage, pending);
    }

    fn write(&mut self, stage: Stage, pending: Option<oneshot::Sender<()>>) {
        if !self.decision.records(stage) {
            return;
        }
        self.event.stage = stage;
        self.event.stage_timestamp = Timestamp::now();
        let mut line = Vec::with_capacity(1024);
        if serde_json::to_writer(&mut line, &self.event).is_ok() {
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
        self.event.response_status.get_or_insert_with(
            || json!({"metadata": {}, "status": "Failure", "message": why, "code": code}),
        );
        self.complete(stage, None);
    }
}

/// As in Kubernetes, the addresses that the headers claim come first. Only the last can be trusted.
fn source_ips(head: &Parts, source: Option<IpAddr>) -> Vec<IpAddr> {
    let headers = ["x-forwarded-for", "x-real-ip"].into_iter();
    let claims = headers.filter_map(|name| head.headers.get(name)?.to_str().ok());
    let claimed = claims.flat_map(|list| list.split(',')).take(MAX_FORWARDERS);
    let mut addresses: Vec<IpAddr> = claimed
        .filter_map(|text| text.trim().parse().ok())
        .collect();
    addresses.extend(source);
    addresses.dedup();
    addresses
}

fn abridge(text: &str) -> String {
    match text.char_indices().nth(MAX_TEXT_CHARS) {
        Some((end, _)) => format!("{}...TRUNCATED", &text[..end]),
        None => text.to_owned(),
    }
}
