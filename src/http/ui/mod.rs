//! The read-only page: its files, and the link that signs a browser in.

mod pass;

use axum::body::Body;
use axum::extract::State;
use axum::http::header::{
    ACCEPT, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, SET_COOKIE,
    X_CONTENT_TYPE_OPTIONS,
};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use jiff::Timestamp;
use serde_json::{Value, json};

pub(super) use self::pass::Passes;
use self::pass::{Commands, Purpose};
use super::gate::Login;
use super::query::Query;
use super::{AppState, body, respond};
use crate::meta::ApiError;

const HOME: &str = "/crdlite/ui/";
const HTML: &str = "text/html; charset=utf-8";
const SCRIPTS: [(&str, &str); 8] = [
    ("page.js", include_str!("page.js")),
    ("server.js", include_str!("server.js")),
    ("elements.js", include_str!("elements.js")),
    ("lists.js", include_str!("lists.js")),
    ("explanation.js", include_str!("explanation.js")),
    ("drawing.js", include_str!("drawing.js")),
    ("object.js", include_str!("object.js")),
    ("trash.js", include_str!("trash.js")),
];
/// The commands travel in a cookie, which a browser drops beyond 4,096 bytes.
const MAX_COMMANDS_BYTES: usize = 1024;
/// Nothing from elsewhere, and no way for a script to turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

pub(super) fn routes() -> Router<AppState> {
    let routes = Router::new()
        .route("/crdlite/v1/ui-link", post(link))
        .route("/crdlite/v1/about", get(about))
        .route("/crdlite/ui", get(async || Redirect::to("ui/")))
        .route(HOME, get(home));
    let names = SCRIPTS.into_iter().map(|(name, _)| name);
    names.chain(["page.css"]).fold(routes, |routes, name| {
        let serve = async move || file_named(name).ok_or(ApiError::NoRoute);
        routes.route(&format!("{HOME}{name}"), get(serve))
    })
}

/// One of the page's files. The page itself has no name.
pub(crate) fn file_named(name: &str) -> Option<Response> {
    Some(match name {
        "" => file(HTML, include_str!("index.html")),
        "page.css" => file("text/css; charset=utf-8", include_str!("page.css")),
        _ => {
            let (_, script) = SCRIPTS.into_iter().find(|(own, _)| *own == name)?;
            file("text/javascript; charset=utf-8", script)
        }
    })
}

/// Whether a request is a browser's for the page, which gets `signed_out` in place of a `Status`.
pub(crate) fn is_visit(head: &Parts) -> bool {
    let accept = head.headers.get(ACCEPT);
    let wants_html = accept.is_some_and(|accept| accept.as_bytes().starts_with(b"text/html"));
    wants_html && head.uri.path().trim_end_matches('/') == HOME.trim_end_matches('/')
}

/// It needs no other file, because the browser would be refused those too.
pub(crate) fn signed_out() -> Response {
    let policy = [(
        CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:",
    )];
    let page = file(HTML, include_str!("signed-out.html"));
    (StatusCode::UNAUTHORIZED, policy, page).into_response()
}

async fn link(
    State(state): State<AppState>,
    Extension(login): Extension<Login>,
    request: Body,
) -> Result<Response, ApiError> {
    let request = body::read(request).await?;
    let mut commands = Commands::default();
    if !request.is_empty() && request.len() <= MAX_COMMANDS_BYTES {
        let malformed =
            |cause| ApiError::BadRequest(format!("the body does not ask for a link: {cause}"));
        let given: Option<Commands> = serde_json::from_slice(&request).map_err(malformed)?;
        commands = given.unwrap_or_default();
    }
    let passes = state.authenticator.passes();
    let ticket = passes.issue(Purpose::Ticket, login, commands, Timestamp::now())?;
    let link = json!({"path": format!("{HOME}?ticket={ticket}"), "validSeconds": Purpose::Ticket.seconds()});
    Ok(uncached(&link))
}

/// How the commands that the page offers reach this server.
async fn about(State(state): State<AppState>, headers: HeaderMap) -> Response {
    let session = state.authenticator.passes().session_in(&headers);
    uncached(&json!(
        session.map(|claims| claims.commands).unwrap_or_default()
    ))
}

fn uncached(answer: &Value) -> Response {
    let headers = [(CACHE_CONTROL, "no-store")];
    (headers, respond::json(StatusCode::OK, answer)).into_response()
}

async fn home(
    State(state): State<AppState>,
    Extension(login): Extension<Login>,
    query: Query<'static>,
) -> Result<Response, ApiError> {
    let Some(ticket) = query.get("ticket") else {
        return file_named("").ok_or(ApiError::NoRoute);
    };
    let passes = state.authenticator.passes();
    let claims = passes.open(Purpose::Ticket, ticket, Timestamp::now());
    let commands = claims.map(|claims| claims.commands).unwrap_or_default();
    let cookie = format!(
        "{}={}; Path=/crdlite/; Max-Age={}; Secure; HttpOnly; SameSite=Lax",
        passes.cookie_name(),
        passes.issue(Purpose::Session, login, commands, Timestamp::now())?,
        Purpose::Session.seconds(),
    );
    let headers = [(CACHE_CONTROL, "no-store".to_owned()), (SET_COOKIE, cookie)];
    // The redirect takes the ticket out of the address bar.
    Ok((headers, Redirect::to("./")).into_response())
}

fn file(media: &'static str, content: &'static str) -> Response {
    let headers = [
        (CONTENT_TYPE, media),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
        (CACHE_CONTROL, "no-store"),
    ];
    (headers, content).into_response()
}
