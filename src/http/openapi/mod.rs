//! `/openapi/v2` and `/openapi/v3`. Documents are streamed from fragments that are built on demand.

mod builtin;
mod cache;
mod custom;
mod dialect;
mod fragment;
mod gnostic;
mod paths;
mod source;

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE, ETAG, IF_NONE_MATCH, VARY};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde_json::{Map, json};

use self::cache::Fragments;
use self::fragment::{Form, Section};
use self::source::Source;
use super::query::Query;
use super::respond;
use crate::meta::{ApiError, KubernetesVersion, digest};
use crate::registry::{Definition, Registry};

struct Documents {
    registry: Arc<Registry>,
    fragments: Fragments,
}

type Shared = State<Arc<Documents>>;

pub(super) fn routes<S>(registry: Arc<Registry>) -> Router<S> {
    let fragments = Fragments::new(registry.store.clone());
    Router::new()
        .route("/openapi/v2", get(v2))
        .route("/openapi/v3", get(v3_index))
        .route("/openapi/v3/{*root}", get(v3))
        .with_state(Arc::new(Documents {
            registry,
            fragments,
        }))
}

async fn v2(State(documents): Shared, headers: HeaderMap) -> Result<Response, ApiError> {
    let accept = headers.get(ACCEPT).and_then(|accept| accept.to_str().ok());
    let form = if accept
        .is_some_and(|accept| accept.starts_with("application/com.github.proto-openapi.spec.v2"))
    {
        Form::V2Protobuf
    } else {
        Form::V2Json
    };
    let sources = source::all(&documents.definitions().await?, documents.kubernetes());
    Ok(documents.respond(form, sources, &headers, None))
}

async fn v3_index(State(documents): Shared) -> Result<Response, ApiError> {
    let roots = source::by_root(&documents.definitions().await?, documents.kubernetes());
    let entries = roots.into_iter().map(|(root, sources)| {
        let url = format!("/openapi/v3/{root}?hash={}", hash(Form::V3Json, &sources));
        (root, json!({"serverRelativeURL": url}))
    });
    Ok(respond::json(
        StatusCode::OK,
        &json!({"paths": Map::from_iter(entries)}),
    ))
}

async fn v3(
    State(documents): Shared,
    Path(root): Path<String>,
    headers: HeaderMap,
    uri: Uri,
) -> Result<Response, ApiError> {
    let Some(sources) =
        source::by_root(&documents.definitions().await?, documents.kubernetes()).remove(&root)
    else {
        return Ok(respond::page_not_found());
    };
    Ok(documents.respond(
        Form::V3Json,
        sources,
        &headers,
        Query::parse(uri.query()).get("hash"),
    ))
}

fn hash(form: Form, sources: &[Source]) -> String {
    let stamps = sources
        .iter()
        .flat_map(|source| source.stamp().to_be_bytes());
    format!(
        "{:016X}",
        digest(&Vec::from_iter(stamps.chain(form.content_type().bytes())))
    )
}

impl Documents {
    fn kubernetes(&self) -> KubernetesVersion {
        self.registry.catalog.features().version
    }

    async fn definitions(&self) -> Result<Vec<Arc<Definition>>, ApiError> {
        self.registry.catalog.refresh().await?;
        Ok(self.registry.catalog.definitions())
    }

    /// A URL that names the document's own hash may be cached for good.
    fn respond(
        self: Arc<Self>,
        form: Form,
        sources: Vec<Source>,
        request: &HeaderMap,
        asked: Option<&str>,
    ) -> Response {
        let hash = hash(form, &sources);
        let caching = if asked == Some(&hash) {
            "private, max-age=31536000, immutable"
        } else {
            "no-cache, private"
        };
        let tag = format!("\"{hash}\"");
        let headers = [
            (ETAG, tag.as_str()),
            (CACHE_CONTROL, caching),
            (VARY, "Accept"),
            (CONTENT_TYPE, form.content_type()),
        ];
        if request
            .get(IF_NONE_MATCH)
            .is_some_and(|known| *known == tag)
        {
            return (StatusCode::NOT_MODIFIED, headers).into_response();
        }
        (headers, self.body(form, sources)).into_response()
    }

    fn body(self: Arc<Self>, form: Form, sources: Vec<Source>) -> Body {
        let (separator, end) = form.punctuation();
        let mut pieces = Vec::new();
        for section in [Section::Definitions, Section::Paths] {
            pieces.push(Piece::Text(form.opening(section)));
            let described = sources
                .iter()
                .filter(|source| section == Section::Definitions || !source.types().is_empty());
            for (index, source) in described.enumerate() {
                pieces.extend((index > 0).then(|| Piece::Text(separator.into())));
                pieces.push(Piece::Fragment(section, source.clone()));
            }
        }
        pieces.push(Piece::Text(end.into()));
        Body::from_stream(stream::iter(pieces).then(move |piece| {
            let documents = self.clone();
            async move {
                match piece {
                    Piece::Text(text) => Ok(text),
                    Piece::Fragment(section, source) => {
                        documents.fragments.get(form, section, source).await
                    }
                }
            }
        }))
    }
}

enum Piece {
    Text(Bytes),
    Fragment(Section, Source),
}
