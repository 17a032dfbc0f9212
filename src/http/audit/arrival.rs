//! What is known of a request when it arrives, which all its events repeat.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use axum::http::HeaderName;
use axum::http::header::USER_AGENT;
use axum::http::request::Parts;
use jiff::Timestamp;

use super::event::{Annotations, Event, ObjectReference, abridge};
use super::policy::{Level, Stage};
use crate::access::User;
use crate::http::gate::Impersonation;
use crate::http::request_info::{RequestInfo, Verb};

pub(super) const AUDIT_ID: HeaderName = HeaderName::from_static("audit-id");
const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");
const MAX_FORWARDERS: usize = 16;

/// An extension of an audited request. The route of a create puts the name there that its body gives.
#[derive(Clone, Default)]
pub(in crate::http) struct CreatedName(pub Arc<OnceLock<String>>);

pub(super) struct Arrival {
    pub audit_id: String,
    pub info: Arc<RequestInfo>,
    /// In lower case.
    method: String,
    uri: String,
    caller: Option<Arc<User>>,
    impersonated: Option<Arc<User>>,
    source_ips: Vec<IpAddr>,
    user_agent: String,
    created_name: Option<CreatedName>,
    time: Timestamp,
}

impl Arrival {
    /// `user` is whom the request is served as, if anyone.
    pub(super) fn of(
        head: &mut Parts,
        info: &Arc<RequestInfo>,
        method: String,
        user: Option<&Arc<User>>,
        source: Option<IpAddr>,
    ) -> Self {
        let created_name = (info.verb == Verb::Create).then(CreatedName::default);
        if let Some(name) = &created_name {
            head.extensions.insert(name.clone());
        }
        let impersonation = head.extensions.get::<Impersonation>();
        let served_as =
            |found: &Impersonation| user.cloned().unwrap_or_else(|| found.asked.clone().into());
        let header = |name| Some(abridge(head.headers.get(name)?.to_str().ok()?).into_owned());
        let audit_id = header(AUDIT_ID).filter(|id| !id.is_empty());
        // The link that signs a browser in has a credential in its query.
        let uri = match head.uri.path_and_query() {
            Some(uri) if !uri.path().starts_with("/crdlite/ui") => uri.as_str(),
            _ => head.uri.path(),
        };
        Self {
            audit_id: audit_id.unwrap_or_else(|| uuid::Uuid::new_v4().to_string()),
            info: info.clone(),
            method,
            uri: abridge(uri).into_owned(),
            caller: caller(head, user).cloned(),
            impersonated: impersonation.map(served_as),
            source_ips: source_ips(head, source),
            user_agent: header(USER_AGENT).unwrap_or_default(),
            created_name,
            time: Timestamp::now(),
        }
    }

    /// An event of this moment, which says nothing of the answer yet.
    pub(super) fn event(&self, level: Level, stage: Stage) -> Event<'_> {
        let asked = self.info.attributes(&self.method, &self.uri);
        let created = self.created_name.as_ref().and_then(|name| name.0.get());
        Event {
            kind: "Event",
            api_version: "audit.k8s.io/v1",
            level,
            audit_id: &self.audit_id,
            stage,
            request_uri: &self.uri,
            verb: abridge(asked.verb),
            user: self.caller.as_deref().map(Into::into).unwrap_or_default(),
            impersonated_user: self.impersonated.as_deref().map(Into::into),
            source_ips: &self.source_ips,
            user_agent: &self.user_agent,
            object_ref: self.info.target.as_ref().map(|target| ObjectReference {
                resource: abridge(asked.resource),
                namespace: abridge(asked.namespace),
                name: abridge(created.map_or(asked.name, String::as_str)),
                api_group: abridge(asked.group),
                api_version: abridge(&target.version),
                subresource: abridge(asked.subresource),
            }),
            response_status: None,
            request_object: None,
            response_object: None,
            request_received_timestamp: self.time,
            stage_timestamp: Timestamp::now(),
            annotations: Annotations::default(),
        }
    }
}

/// Who really sent a request that is served as `user`.
pub(super) fn caller<'a>(head: &'a Parts, user: Option<&'a Arc<User>>) -> Option<&'a Arc<User>> {
    let impersonation = head.extensions.get::<Impersonation>();
    impersonation.map(|found| &found.caller).or(user)
}

/// As in Kubernetes, the addresses that the headers claim come first. Only the last can be trusted.
fn source_ips(head: &Parts, source: Option<IpAddr>) -> Vec<IpAddr> {
    let headers = [FORWARDED_FOR, REAL_IP].into_iter();
    let claims = headers.filter_map(|name| head.headers.get(name)?.to_str().ok());
    let claimed = claims.flat_map(|list| list.split(',')).take(MAX_FORWARDERS);
    let mut addresses: Vec<IpAddr> = claimed
        .filter_map(|text| text.trim().parse().ok())
        .collect();
    addresses.extend(source);
    addresses.dedup();
    addresses
}
