//! The routes of every type: find the endpoint, read the options, call the registry once, render.

use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};

use super::accept;
use super::audit::CreatedName;
use super::options::{self, Deletion, Writing};
use super::query::Query;
use super::render::Renderer;
use super::request_info::{RequestInfo, Target, Verb};
use super::{AppState, body, collection, payloads, respond, watch};
use crate::lifecycle::DeleteOptions;
use crate::load;
use crate::meta::{ApiError, Details, Object, ObjectKey, Reason, RequestLabels, Status};
use crate::registry::{Deleted, Endpoint, Input, Part, Registry, Request, User, Written};
use crate::schema::builtin;
use crate::store::Document;

pub(super) async fn handle(
    State(state): State<AppState>,
    request: axum::extract::Request,
) -> Response {
    let (started, (mut head, body)) = (Instant::now(), request.into_parts());
    let Some(user) = head.extensions.remove::<Arc<User>>() else {
        return ApiError::Unauthorized.into_response();
    };
    let info = head.extensions.get::<Arc<RequestInfo>>();
    let Some(RequestInfo {
        verb,
        target: Some(target),
        ..
    }) = info.map(Arc::as_ref)
    else {
        return respond::page_not_found();
    };
    if !state
        .registry
        .control_plane
        .serves(&target.group, &target.version)
    {
        return respond::page_not_found();
    }
    let query = Query::parse(head.uri.query());
    let verb = *verb;
    let mut call = Call {
        state: &state,
        headers: &head.headers,
        created_name: head.extensions.get(),
        target,
        query,
        verb,
        request: Request::by(user),
    };
    call.request.warn(call.query.warnings());
    let mut response = match call.dispatch(body).await {
        Ok(response) => response,
        Err(ApiError::NoRoute)
            if !builtin::kinds()
                .iter()
                .any(|kind| kind.group == call.target.group) =>
        {
            respond::page_not_found()
        }
        Err(error) => as_addressed(error, target).into_response(),
    };
    respond::add_warnings(&mut response, &call.request.take_warnings());
    let (labels, elapsed) = (
        RequestLabels {
            verb: verb.as_str(),
            code: response.status().as_u16(),
        },
        started.elapsed(),
    );
    state
        .registry
        .metrics
        .request_seconds
        .get_or_create(&labels)
        .observe(elapsed.as_secs_f64());
    tracing::debug!(
        verb = labels.verb,
        path = head.uri.path(),
        code = labels.code,
        user = call.request.user.name,
        ?elapsed,
        "request"
    );
    response
}

pub(super) struct Call<'a> {
    pub state: &'a AppState,
    pub headers: &'a HeaderMap,
    /// Present if this is a create that is audited.
    created_name: Option<&'a CreatedName>,
    pub target: &'a Target,
    pub query: Query<'a>,
    pub verb: Verb,
    pub request: Request,
}

impl<'a> Call<'a> {
    pub(super) fn registry(&self) -> &'a Registry {
        &self.state.registry
    }

    async fn dispatch(&mut self, body: Body) -> Result<Response, ApiError> {
        let (target, verb) = (self.target, self.verb);
        if let Some(kind) = payloads::review_kind(target) {
            return Box::pin(self.review(kind, body)).await;
        }
        let endpoint = self
            .registry()
            .catalog
            .endpoint(&target.resource(), &target.version)
            .await?;
        let endpoint = endpoint.ok_or_else(|| not_served(self.registry(), target))?;
        let is_in_scope = if target.namespace.is_empty() {
            !endpoint.namespaced
                || (target.name.is_empty() && matches!(verb, Verb::List | Verb::Watch))
        } else {
            endpoint.namespaced
        };
        if !is_in_scope {
            let is_collection_route =
                !endpoint.is_custom() && target.namespace.is_empty() && target.name.is_empty();
            return Err(if is_collection_route {
                ApiError::MethodNotAllowed
            } else {
                ApiError::NoRoute
            });
        }
        target.check_names()?;
        self.request.warn(endpoint.deprecation.clone());
        let (user, agent) = (&self.request.user.name, accept::user_agent(self.headers));
        let usage = &self.registry().converter.usage;
        usage.note(&endpoint, user, agent, self.registry().clock.now());
        let key = endpoint.key(&target.namespace, &target.name);
        if !endpoint.is_custom() {
            self.registry().seeder.seed(&key.resource).await?;
            match (key.resource.as_str(), &*target.subresource) {
                ("pods", "binding") => return Box::pin(self.bind(body)).await,
                ("pods", "eviction") => return Box::pin(self.evict(&endpoint, &key, body)).await,
                ("serviceaccounts", "token") => {
                    return Box::pin(self.issue_token(&endpoint, &key, body)).await;
                }
                _ => {}
            }
        }
        let part = endpoint.part(&target.subresource).ok_or_else(|| {
            if endpoint.is_custom() {
                ApiError::NotFound(key.clone())
            } else {
                ApiError::NoRoute
            }
        })?;
        let out = Renderer::negotiate(endpoint, part, verb, self.headers, &self.query)?;
        out.check_shape(matches!(verb, Verb::List | Verb::DeleteCollection))?;
        // The larger futures are boxed, so that a get does not pay for moving them.
        match (verb, part, key.name.is_empty()) {
            (Verb::Get, ..) => self.get(&out, &key, part).await,
            (Verb::List, ..) => Box::pin(self.list(out)).await,
            (Verb::Watch, Part::Whole, _) => Box::pin(self.watch(out)).await,
            (Verb::Create, _, true) => Box::pin(self.create(&out, body)).await,
            (Verb::Update | Verb::Patch, _, false) => {
                Box::pin(self.update(&out, &key, part, body)).await
            }
            (Verb::Update | Verb::Patch, _, true) if out.endpoint.is_custom() => {
                Err(ApiError::BadRequest("name must be provided".to_owned()))
            }
            (Verb::Delete, Part::Whole, _) => Box::pin(self.delete(&out, &key, body)).await,
            (Verb::DeleteCollection, ..) if !key.resource.is_namespaces() => {
                Box::pin(self.delete_collection(out, body)).await
            }
            _ => Err(unsupported(&out.endpoint, verb)),
        }
    }

    fn namespace(&self) -> Option<&str> {
        Some(&*self.target.namespace).filter(|namespace| !namespace.is_empty())
    }

    async fn answer(
        &self,
        out: &Renderer,
        code: StatusCode,
        document: &Document,
    ) -> Result<Response, ApiError> {
        load::spend(out.cost(document)).await;
        let json = out.object(document, true, self.registry().clock.now())?;
        let encoding = out.format.encoding;
        Ok(encoding.response(code, encoding.transcode(json)?))
    }

    async fn answer_write(&self, out: &Renderer, written: &Written) -> Result<Response, ApiError> {
        self.answer(
            out,
            if written.created {
                StatusCode::CREATED
            } else {
                StatusCode::OK
            },
            &written.document,
        )
        .await
    }

    async fn get(&self, out: &Renderer, key: &ObjectKey, part: Part) -> Result<Response, ApiError> {
        let not_older_than = options::revision(&self.query)?;
        self.registry().reader.reach(not_older_than).await?;
        self.answer(
            out,
            StatusCode::OK,
            &self.registry().reader.get(&out.endpoint, key, part).await?,
        )
        .await
    }

    async fn list(&self, out: Renderer) -> Result<Response, ApiError> {
        let listing = self
            .registry()
            .reader
            .list(&out.endpoint, self.namespace(), options::list(&self.query)?)
            .await?;
        collection::respond(
            listing,
            out,
            &self.registry().clock,
            collection::LIST_HEAD_START,
        )
        .await
    }

    async fn watch(&self, out: Renderer) -> Result<Response, ApiError> {
        let options = options::watch(&self.query, &self.target.name)?;
        let watch = self
            .registry()
            .reader
            .watch(&out.endpoint, self.namespace(), options)
            .await?;
        watch::respond(watch, out, self.state, self.headers)
    }

    pub(super) fn read_write_options(&mut self, writing: Writing) -> Result<(), ApiError> {
        options::write(
            writing,
            &self.query,
            accept::user_agent(self.headers),
            &mut self.request,
        )
    }

    async fn create(&mut self, out: &Renderer, body: Body) -> Result<Response, ApiError> {
        let bytes = body::read(body).await?;
        self.read_write_options(Writing::Create)?;
        let object = body::object(self.headers, &bytes, &out.endpoint.kind)?;
        if let Some(CreatedName(name)) = self.created_name {
            name.get_or_init(|| object.value.meta_str("name").to_owned());
        }
        let written = self
            .registry()
            .writer
            .create(&out.endpoint, &self.target.namespace, object, &self.request)
            .await?;
        self.answer_write(out, &written).await
    }

    async fn update(
        &mut self,
        out: &Renderer,
        key: &ObjectKey,
        part: Part,
        body: Body,
    ) -> Result<Response, ApiError> {
        let bytes = body::read(body).await?;
        let input = if self.verb == Verb::Update {
            self.read_write_options(Writing::Update)?;
            Input::Replace(body::object(self.headers, &bytes, &out.endpoint.kind)?)
        } else {
            let kind = body::patch_type(&body::media_type(self.headers), &out.endpoint)?;
            self.read_write_options(if kind.is_some() {
                Writing::Patch
            } else {
                Writing::Apply
            })?;
            body::patch(kind, &bytes, self.query.flag("force") == Some(true))?
        };
        let written = self
            .registry()
            .writer
            .update(&out.endpoint, key, part, input, &self.request)
            .await?;
        self.answer_write(out, &written).await
    }

    /// With any body, the options in the query are not read. The flag is for `orphanDependents: false`.
    async fn read_delete_options(&mut self, body: Body) -> Result<(DeleteOptions, bool), ApiError> {
        let deletion = match &body::read(body).await?[..] {
            [] => Deletion::from_query(&self.query)?,
            bytes => {
                Deletion::from_body(&body::object(self.headers, bytes, "DeleteOptions")?.value)?
            }
        };
        let asks_for_cascade = deletion.orphan_dependents == Some(false);
        Ok((deletion.check(&mut self.request)?, asks_for_cascade))
    }

    async fn delete(
        &mut self,
        out: &Renderer,
        key: &ObjectKey,
        body: Body,
    ) -> Result<Response, ApiError> {
        let (options, asks_for_cascade) = self.read_delete_options(body).await?;
        match self
            .registry()
            .deleter
            .delete(&out.endpoint, key, &options, &self.request)
            .await?
        {
            Deleted::Terminating(document) if asks_for_cascade => {
                self.answer(out, StatusCode::ACCEPTED, &document).await
            }
            Deleted::Terminating(document)
            | Deleted::Gone {
                last: Some(document),
                ..
            } => self.answer(out, StatusCode::OK, &document).await,
            Deleted::Gone { uid, last: None } => {
                let details = Details {
                    uid: uid.to_string(),
                    ..Details::of(&out.endpoint.resource, &key.name)
                };
                let status = Status::success_text("details", &details);
                let encoding = out.format.encoding;
                Ok(encoding.response(StatusCode::OK, encoding.transcode(status.into())?))
            }
        }
    }

    async fn delete_collection(&mut self, out: Renderer, body: Body) -> Result<Response, ApiError> {
        let selection = options::list(&self.query)?;
        let (options, _) = self.read_delete_options(body).await?;
        let listing = self
            .registry()
            .reader
            .list(&out.endpoint, self.namespace(), selection)
            .await?;
        let deleting = listing.deleting(&self.registry().deleter, options, &self.request);
        collection::respond(
            deleting,
            out,
            &self.registry().clock,
            collection::DELETE_HEAD_START,
        )
        .await
    }
}

/// A kind that came with a later version says so.
fn not_served(registry: &Registry, target: &Target) -> ApiError {
    match registry.catalog.builtin(&target.resource()) {
        Some(kind) if kind.since > registry.catalog.features().version => {
            let message = format!("{} {}", ApiError::NoRoute, kind.since.advice());
            Status::failure(Reason::NotFound, message, Some(Details::default())).into()
        }
        _ => ApiError::NoRoute,
    }
}

/// Events are stored in the core group, but an error names the group that the request did.
fn as_addressed(mut error: ApiError, target: &Target) -> ApiError {
    if let ApiError::NotFound(key)
    | ApiError::AlreadyExists { key, .. }
    | ApiError::Conflict { key, .. } = &mut error
        && key.resource.as_str() == "events"
    {
        key.resource = target.resource();
    }
    error
}

fn unsupported(endpoint: &Endpoint, verb: Verb) -> ApiError {
    if !endpoint.is_custom() {
        return ApiError::MethodNotAllowed;
    }
    let message = format!(
        "{} is not supported on resources of kind {:?}",
        verb.as_str(),
        endpoint.resource.as_str()
    );
    Status::failure(
        Reason::MethodNotAllowed,
        message,
        Some(Details::of(&endpoint.resource, "")),
    )
    .into()
}
