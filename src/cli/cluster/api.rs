//! Requests to another cluster: their paths, their patience, and paging.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::http::Method;
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::discovery::{Discovery, Served};
use crate::cli::client::{Client, JSON, Refusal};
use crate::meta::{ApiError, GroupResource, ObjectKey, Reason, Status};

/// How many requests are under way at once.
pub(super) const CONCURRENCY: usize = 8;
/// Longer than the 30 s for which a server waits for a webhook, so that its own message arrives.
const TIMEOUT: Duration = Duration::from_secs(45);
const MOST_ATTEMPTS: u32 = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const PAGE_OBJECTS: &str = "500";
const MAX_ANSWER_BYTES: usize = 1 << 30;
const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extent {
    Metadata,
    Whole,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Freshness {
    /// From the server's watch cache, which costs it a tenth as much and may be a moment behind.
    Cached,
    Latest,
}

pub(super) struct Call<'a> {
    pub method: Method,
    /// What follows the path of the object or the collection: a subresource, a query, or nothing.
    pub suffix: &'a str,
    pub accept: &'a str,
    pub body: Option<(&'a str, &'a Value)>,
}

impl<'a> Call<'a> {
    pub(super) fn get(suffix: &'a str, accept: &'a str) -> Self {
        Self {
            method: Method::GET,
            suffix,
            accept,
            body: None,
        }
    }

    /// Its answer is metadata alone.
    pub(super) fn write(method: Method, suffix: &'a str, body: &'a Value) -> Self {
        let is_patch = method == Method::PATCH;
        let media = if is_patch {
            "application/merge-patch+json"
        } else {
            JSON
        };
        Self {
            method,
            suffix,
            accept: METADATA,
            body: Some((media, body)),
        }
    }
}

pub(super) struct Api {
    pub client: Arc<Client>,
    pub discovery: Discovery,
    /// For each type whose conversion webhook has failed a request, the server's message.
    conversion_faults: Mutex<HashMap<GroupResource, String>>,
}

impl Api {
    pub(super) async fn discover(client: Arc<Client>) -> Result<Self, Box<Status>> {
        Ok(Self {
            discovery: Discovery::read(&client).await?,
            client,
            conversion_faults: Mutex::default(),
        })
    }

    pub(super) fn conversion_faults(&self) -> HashMap<GroupResource, String> {
        self.conversion_faults.lock().clone()
    }

    pub(super) fn served(&self, resource: &GroupResource) -> Result<&Served, Box<Status>> {
        let served = self.discovery.types.get(resource);
        let message = "the server does not serve it".to_owned();
        served.ok_or_else(|| Status::failure(Reason::NotFound, message, None).into())
    }

    /// A request about an object, or about a collection if the key has no name. If the preferred version
    /// needs a conversion that fails, another may be the stored one and need none.
    pub(super) async fn call(
        &self,
        key: &ObjectKey,
        call: &Call<'_>,
    ) -> Result<Bytes, Box<Status>> {
        let mut answer = Err(Box::default());
        let mut versions = self.served(&key.resource)?.known.versions.clone();
        if self.conversion_faults.lock().contains_key(&key.resource) {
            versions.rotate_left(1);
        }
        for version in &versions {
            answer = self.call_in(version, key, call).await;
            match &answer {
                Err(status) if is_conversion_fault(status) => {
                    let mut faults = self.conversion_faults.lock();
                    faults.insert(key.resource.clone(), status.message.clone());
                }
                _ => break,
            }
        }
        answer
    }

    pub(super) async fn call_in(
        &self,
        version: &str,
        key: &ObjectKey,
        call: &Call<'_>,
    ) -> Result<Bytes, Box<Status>> {
        let mut path = root_of(key.resource.group(), version);
        if !key.namespace.is_empty() {
            path += &format!("/namespaces/{}", segment(key, &key.namespace)?);
        }
        path += &format!("/{}", segment(key, key.resource.plural())?);
        if !key.name.is_empty() {
            path += &format!("/{}", segment(key, &key.name)?);
        }
        send(&self.client, &path, call).await
    }

    /// None if there is no such object.
    pub(super) async fn get(
        &self,
        key: &ObjectKey,
        extent: Extent,
    ) -> Result<Option<Value>, Box<Status>> {
        if key.name.is_empty() {
            return Ok(None);
        }
        let accept = if extent == Extent::Whole {
            JSON
        } else {
            METADATA
        };
        match self.call(key, &Call::get("", accept)).await {
            Err(status) if status.code == 404 => Ok(None),
            answer => parse(&answer?).map(Some),
        }
    }
}

/// The pages of a list.
pub(super) struct Pages<'a> {
    api: &'a Api,
    /// A key without a name.
    place: &'a ObjectKey,
    extent: Extent,
    pub freshness: Freshness,
    /// Such as a selector, for every page.
    pub parameters: Vec<(&'a str, &'a str)>,
    /// Without one, any version that can be read.
    pub version: Option<&'a str>,
    /// Empty before the first page, and none after the last.
    token: Option<String>,
}

#[derive(Deserialize)]
struct List<T> {
    #[serde(default)]
    metadata: ListMetadata,
    items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
struct ListMetadata {
    #[serde(rename = "continue")]
    token: Option<String>,
}

impl<'a> Pages<'a> {
    pub(super) fn new(api: &'a Api, place: &'a ObjectKey, extent: Extent) -> Self {
        Self {
            api,
            place,
            extent,
            freshness: Freshness::Latest,
            parameters: Vec::new(),
            version: None,
            token: Some(String::new()),
        }
    }

    pub(super) async fn next<T: DeserializeOwned>(
        &mut self,
    ) -> Result<Option<Vec<T>>, Box<Status>> {
        let Some(token) = self.token.take() else {
            return Ok(None);
        };
        let mut parameters = self.parameters.clone();
        parameters.push(("limit", PAGE_OBJECTS));
        if !token.is_empty() {
            parameters.push(("continue", &token));
        } else if self.freshness == Freshness::Cached {
            // The version 0 would do the same, but makes the server ignore the limit.
            parameters.push(("resourceVersion", "1"));
            parameters.push(("resourceVersionMatch", "NotOlderThan"));
        }
        let query = form_urlencoded::Serializer::for_suffix("?".to_owned(), 1)
            .extend_pairs(parameters)
            .finish();
        let accept = if self.extent == Extent::Whole {
            JSON
        } else {
            METADATA_LIST
        };
        let call = Call::get(&query, accept);
        let answer = match self.version {
            Some(version) => self.api.call_in(version, self.place, &call).await?,
            None => self.api.call(self.place, &call).await?,
        };
        let list: List<T> = parse(&answer)?;
        let next = list.metadata.token;
        self.token = next.filter(|next| !next.is_empty() && *next != token);
        Ok(Some(list.items.unwrap_or_default()))
    }
}

pub(super) fn root_of(group: &str, version: &str) -> String {
    let version = utf8_percent_encode(version, IN_PATH);
    match group {
        "" => format!("/api/{version}"),
        _ => format!("/apis/{}/{version}", utf8_percent_encode(group, IN_PATH)),
    }
}

/// An owner reference may hold any text. What cannot be a name must not lead to another route.
fn segment(key: &ObjectKey, text: &str) -> Result<String, Box<Status>> {
    if matches!(text, "." | "..") || text.contains(['/', '%', '\0']) {
        return Err(ApiError::NotFound(key.clone()).to_status().into());
    }
    Ok(utf8_percent_encode(text, IN_PATH).to_string())
}

pub(super) fn is_conversion_fault(status: &Status) -> bool {
    status.message.contains("conversion webhook for")
}

/// Waits and tries again while the server says that it is too busy.
pub(super) async fn send(
    client: &Client,
    path: &str,
    call: &Call<'_>,
) -> Result<Bytes, Box<Status>> {
    let path = format!("{path}{}", call.suffix);
    let mut attempts = 0;
    loop {
        let answer = tokio::time::timeout(TIMEOUT, send_once(client, &path, call)).await;
        let late = |_| unreachable(format!("no answer came in {} s", TIMEOUT.as_secs()));
        let status = match answer.map_err(late)? {
            Ok(body) => return Ok(body),
            Err(status) => status,
        };
        attempts += 1;
        if status.code != 429 || attempts == MOST_ATTEMPTS || is_conversion_fault(&status) {
            return Err(status);
        }
        let asked = status
            .details
            .and_then(|details| details.retry_after_seconds);
        let asked = Duration::from_secs(asked.unwrap_or(0).into());
        let pause = asked.max(FIRST_PAUSE * (1 << (attempts - 1)));
        tokio::time::sleep(pause.min(LONGEST_PAUSE)).await;
    }
}

async fn send_once(client: &Client, path: &str, call: &Call<'_>) -> Result<Bytes, Box<Status>> {
    let answer = client.exchange(call.method.clone(), path, call.accept, call.body);
    let answer = answer.await.map_err(|failure| match failure.downcast() {
        Ok(refusal) => {
            let Refusal(status) = *refusal;
            Box::new(status)
        }
        Err(other) => unreachable(other.to_string()),
    })?;
    match Limited::new(answer.into_body(), MAX_ANSWER_BYTES)
        .collect()
        .await
    {
        Ok(body) => Ok(body.to_bytes()),
        Err(cause) => Err(unreachable(format!("the answer broke off: {cause}"))),
    }
}

pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Box<Status>> {
    // The parser's own message could quote a Secret.
    let malformed = |_| unreachable("the answer is not what the Kubernetes API gives".to_owned());
    serde_json::from_slice(body).map_err(malformed)
}

pub(super) fn unreachable(why: String) -> Box<Status> {
    Status::failure(Reason::ServiceUnavailable, why, None).into()
}
