//! The POSTs whose body is answered but never stored: reviews, bindings, evictions and token requests.

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::Response;
use serde_json::Value;

use super::options::{Deletion, Writing};
use super::request_info::{Target, Verb};
use super::resources::Call;
use super::{accept, body};
use crate::codec::Decoded;
use crate::meta::{ApiError, Object, ObjectKey, Status, names};
use crate::registry::Endpoint;
use crate::schema::builtin::{self, BuiltinKind};

pub(super) fn review_kind(target: &Target) -> Option<&'static BuiltinKind> {
    let named = (&*target.plural, &*target.group, &*target.version);
    let mut kinds = builtin::reviews().iter();
    kinds.find(|kind| (&*kind.plural, &*kind.group, &*kind.version) == named)
}

impl Call<'_> {
    pub(super) async fn review(
        &mut self,
        kind: &BuiltinKind,
        body: Body,
    ) -> Result<Response, ApiError> {
        let target = self.target;
        if !target.subresource.is_empty() || kind.namespaced == target.namespace.is_empty() {
            return Err(ApiError::NoRoute);
        }
        if kind.kind == "ComponentStatus" {
            return self.component_statuses().await;
        }
        if !target.name.is_empty() {
            return Err(ApiError::NoRoute);
        }
        if kind.kind == "Binding" {
            return self.bind(body).await;
        }
        let body = self.read_payload(&kind.kind, body).await?;
        let authenticator = &self.state.authenticator;
        let token = body.value["spec"]["token"]
            .as_str()
            .filter(|_| kind.kind == "TokenReview");
        let mut holder = token.and_then(|token| authenticator.holder_of(token));
        if let (Some(token), None) = (token, &holder) {
            // An issuer that is away says nothing about the caller's own credentials.
            let signed_in = authenticator.signed_in_with(token).await;
            holder = signed_in.map_err(|away| ApiError::Unavailable(away.to_status().message))?;
        }
        let answer = self.registry().reviewer.review(
            kind,
            &self.target.namespace,
            body,
            &self.request,
            holder,
        );
        self.answer_payload(&answer.await?)
    }

    pub(super) async fn evict(
        &mut self,
        pods: &Endpoint,
        key: &ObjectKey,
        body: Body,
    ) -> Result<Response, ApiError> {
        let (registry, body) = (self.registry(), self.read_payload("Eviction", body).await?);
        let options = registry
            .deleter
            .admit_eviction(pods, key, body, &self.request)
            .await?;
        let options = Deletion::from_body(&options)?.check(&mut self.request)?;
        registry
            .deleter
            .evict(pods, key, &options, &self.request)
            .await?;
        self.answer_text(Status::success_text("code", &201))
    }

    /// Sent to `bindings`, it names the Pod in its body alone.
    pub(super) async fn bind(&mut self, body: Body) -> Result<Response, ApiError> {
        let (registry, target) = (self.registry(), self.target);
        let body = self.read_payload("Binding", body).await?;
        let pods = registry.catalog.endpoint(&"pods".into(), "v1").await?;
        let pods = pods.ok_or(ApiError::NoRoute)?;
        let name = match &*target.name {
            "" => body.value.meta_str("name"),
            name => name,
        };
        let key = pods.key(&target.namespace, name);
        target.check_names()?;
        if !names::dns_subdomain(name).is_empty() {
            return Err(ApiError::NotFound(key));
        }
        registry
            .writer
            .bind(&pods, &key, body, &self.request)
            .await?;
        self.answer_text(Status::success_text("code", &201))
    }

    pub(super) async fn issue_token(
        &mut self,
        accounts: &Endpoint,
        key: &ObjectKey,
        body: Body,
    ) -> Result<Response, ApiError> {
        let body = self.read_payload("TokenRequest", body).await?;
        self.answer_payload(
            &self
                .registry()
                .reviewer
                .issue_token(accounts, key, body, &self.request)
                .await?,
        )
    }

    async fn read_payload(&mut self, kind: &str, body: Body) -> Result<Decoded, ApiError> {
        if self.verb != Verb::Create {
            return Err(ApiError::MethodNotAllowed);
        }
        // What cannot be answered must not be carried out.
        accept::negotiate(self.headers, &self.query)?;
        let bytes = body::read(body).await?;
        self.read_write_options(Writing::Create)?;
        body::object(self.headers, &bytes, kind)
    }

    fn answer_payload(&self, answer: &Value) -> Result<Response, ApiError> {
        self.answer_text(answer.to_string())
    }

    fn answer_text(&self, json: String) -> Result<Response, ApiError> {
        let encoding = accept::negotiate(self.headers, &self.query)?.encoding;
        Ok(encoding.response(StatusCode::CREATED, encoding.transcode(json.into())?))
    }
}
