//! `/version`, `/api` and `/apis`: which types are served.

mod documents;
mod published;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::header::{ACCEPT, CONTENT_TYPE, HOST, VARY};
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri};
use axum::response::Response;
use axum::routing::get;
use serde_json::{Value, json};

pub(crate) use self::published::{GroupVersionKind, Published, subresource_facts};
use super::query::Query;
use super::{AppState, accept, respond};
use crate::meta::ApiError;

type Answer = Result<Response, ApiError>;

pub(super) fn routes() -> Router<AppState> {
    let routes = [
        ("/version", get(version)),
        ("/api", get(core_group)),
        ("/api/{version}", get(core_resources)),
        ("/apis", get(groups)),
        ("/apis/{group}", get(group)),
        ("/apis/{group}/{version}", get(resources)),
    ];
    let root = Router::new().route("/", get(paths));
    routes.into_iter().fold(root, |router, (path, route)| {
        let route = route.fallback(async || ApiError::MethodNotAllowed);
        router
            .route(path, route.clone())
            .route(&format!("{path}/"), route)
    })
}

/// Hands the served types whose group passes `in_group` to `describe`, in discovery order.
async fn with_types<T>(
    state: &AppState,
    in_group: impl Fn(&str) -> bool,
    describe: impl FnOnce(Vec<Published<'_>>) -> T,
) -> Result<T, ApiError> {
    let catalog = &state.registry.catalog;
    catalog.refresh().await?;
    let definitions = catalog.definitions();
    let custom = definitions
        .iter()
        .filter(|crd| in_group(crd.resource.group()));
    let mut types: Vec<_> = Published::builtins(catalog.features().version)
        .filter(|published| in_group(published.group))
        .filter(|published| {
            state
                .registry
                .control_plane
                .serves(published.group, published.version)
        })
        .collect();
    types.extend(custom.flat_map(|crd| Published::versions_of(crd)));
    documents::sort(&mut types);
    Ok(describe(types))
}

fn answer(headers: &HeaderMap, uri: &Uri, document: &Value) -> Answer {
    let encoding = accept::negotiate(headers, &Query::parse(uri.query()))?.encoding;
    Ok(encoding.response(
        StatusCode::OK,
        encoding.transcode(document.to_string().into())?,
    ))
}

async fn version(State(state): State<AppState>) -> Response {
    let kubernetes = state.registry.catalog.features().version;
    respond::json(StatusCode::OK, &documents::version(kubernetes))
}

async fn paths(State(state): State<AppState>) -> Answer {
    let roots = with_types(
        &state,
        |_| true,
        |types| Vec::from_iter(types.iter().map(Published::root)),
    )
    .await?;
    let fixed = [
        "/api",
        "/apis",
        "/healthz",
        "/livez",
        "/metrics",
        "/openapi/v2",
        "/openapi/v3",
        "/readyz",
        "/version",
    ];
    let mut paths: Vec<_> = fixed.map(str::to_owned).into();
    paths.extend(roots.iter().map(|root| format!("/{root}")));
    paths.sort();
    paths.dedup();
    Ok(respond::json(StatusCode::OK, &json!({"paths": paths})))
}

async fn core_group(State(state): State<AppState>, headers: HeaderMap, uri: Uri) -> Answer {
    let host = headers.get(HOST).and_then(|host| host.to_str().ok());
    let address = host.or(uri.authority().map(|authority| authority.as_str()));
    let legacy = |_: &[Published<'_>]| documents::core_versions(address.unwrap_or_default());
    either_form(&state, &headers, &uri, str::is_empty, legacy).await
}

async fn groups(State(state): State<AppState>, headers: HeaderMap, uri: Uri) -> Answer {
    either_form(
        &state,
        &headers,
        &uri,
        |group| !group.is_empty(),
        documents::group_list,
    )
    .await
}

async fn either_form(
    state: &AppState,
    headers: &HeaderMap,
    uri: &Uri,
    in_group: fn(&str) -> bool,
    legacy: impl FnOnce(&[Published<'_>]) -> Value,
) -> Answer {
    let mut response = match aggregated_form(headers) {
        Some((form, content_type)) => {
            let document =
                with_types(state, in_group, |types| documents::aggregated(form, &types)).await?;
            let mut response = respond::json(StatusCode::OK, &document);
            response
                .headers_mut()
                .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
            response
        }
        None => answer(
            headers,
            uri,
            &with_types(state, in_group, |types| legacy(&types)).await?,
        )?,
    };
    response
        .headers_mut()
        .insert(VARY, HeaderValue::from_static("Accept"));
    Ok(response)
}

/// The version of `apidiscovery.k8s.io` that the client prefers to plain JSON, with its media type.
fn aggregated_form(headers: &HeaderMap) -> Option<(&'static str, &'static str)> {
    const FORMS: [(&str, &str); 2] = [
        (
            "v2",
            "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList",
        ),
        (
            "v2beta1",
            "application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList",
        ),
    ];
    let clauses = headers.get(ACCEPT)?.to_str().ok()?.split(',');
    let mut clauses = clauses
        .map(str::trim)
        .take_while(|clause| *clause != "application/json");
    clauses.find_map(|clause| {
        let has = |part: &str| clause.split(';').any(|own| own.trim() == part);
        FORMS
            .into_iter()
            .find(|(_, media_type)| media_type.split(';').all(has))
    })
}

async fn group(
    State(state): State<AppState>,
    Path(name): Path<String>,
    headers: HeaderMap,
    uri: Uri,
) -> Answer {
    let describe =
        |types: Vec<Published<'_>>| (!types.is_empty()).then(|| documents::group(&name, &types));
    match with_types(&state, |group| group == name, describe).await? {
        Some(document) => answer(&headers, &uri, &document),
        None => Ok(respond::page_not_found()),
    }
}

async fn core_resources(
    state: State<AppState>,
    Path(version): Path<String>,
    headers: HeaderMap,
    uri: Uri,
) -> Answer {
    resources(state, Path((String::new(), version)), headers, uri).await
}

async fn resources(
    State(state): State<AppState>,
    Path((name, version)): Path<(String, String)>,
    headers: HeaderMap,
    uri: Uri,
) -> Answer {
    let describe = |mut types: Vec<Published<'_>>| {
        let is_builtin = types.iter().any(|published| published.builtin.is_some());
        types.retain(|published| published.version == version);
        // kopf drops a type that does not list `patch`, and its finalizers would then hold the CRD for ever.
        if accept::user_agent(&headers).starts_with("kopf/") {
            types
                .iter_mut()
                .for_each(|published| published.keeps_updates = true);
        }
        if types.is_empty() {
            Err(is_builtin)
        } else {
            Ok(documents::resource_list(&name, &version, &types))
        }
    };
    match with_types(&state, |group| group == name, describe).await? {
        Ok(document) => answer(&headers, &uri, &document),
        Err(true) => Err(ApiError::NoRoute),
        Err(false) => Ok(respond::page_not_found()),
    }
}
