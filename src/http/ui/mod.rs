//! The read-only page: its files, and the link that signs a browser in.

mod pass;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, SET_COOKIE,
    X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use jiff::Timestamp;
use serde_json::json;

pub(super) use self::pass::Passes;
use self::pass::Purpose;
use super::gate::Login;
use super::query::Query;
use super::{AppState, respond};
use crate::meta::ApiError;

const HOME: &str = "/crdlite/ui/";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 4] = [
    (
        "page.css",
        "text/css; charset=utf-8",
        include_str!("page.css"),
    ),
    ("page.js", SCRIPT, include_str!("page.js")),
    ("elements.js", SCRIPT, include_str!("elements.js")),
    ("drawing.js", SCRIPT, include_str!("drawing.js")),
];
/// Nothing from elsewhere, and no way for a script to turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

pub(super) fn routes() -> Router<AppState> {
    let routes = Router::new()
        .route("/crdlite/v1/ui-link", post(link))
        .route("/crdlite/ui", get(async || Redirect::to("ui/")))
        .route(HOME, get(home));
    FILES
        .into_iter()
        .fold(routes, |routes, (name, media, content)| {
            routes.route(
                &format!("{HOME}{name}"),
                get(async move || file(media, content)),
            )
        })
}

async fn link(
    State(state): State<AppState>,
    Extension(login): Extension<Login>,
) -> Result<Response, ApiError> {
    let passes = state.authenticator.passes();
    let ticket = passes.issue(Purpose::Ticket, login, Timestamp::now())?;
    let link = json!({"path": format!("{HOME}?ticket={ticket}"), "validSeconds": Purpose::Ticket.seconds()});
    let headers = [(CACHE_CONTROL, "no-store")];
    Ok((headers, respond::json(StatusCode::OK, &link)).into_response())
}

async fn home(
    State(state): State<AppState>,
    Extension(login): Extension<Login>,
    query: Query<'static>,
) -> Result<Response, ApiError> {
    if query.get("ticket").is_none() {
        return Ok(file("text/html; charset=utf-8", include_str!("index.html")));
    }
    let passes = state.authenticator.passes();
    let cookie = format!(
        "{}={}; Path=/crdlite/; Max-Age={}; Secure; HttpOnly; SameSite=Lax",
        passes.cookie_name(),
        passes.issue(Purpose::Session, login, Timestamp::now())?,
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
