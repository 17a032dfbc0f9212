//! `crdlite ui` against another cluster: the page on loopback, answered with the user's own credentials.
//!
//! Invariant: every address starts with a secret, so no other user of the machine and no web site can ask.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::http::header::CACHE_CONTROL;
use axum::http::{Method, Request, StatusCode};
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, Semaphore};

use super::Cluster;
use crate::cli::client::Client;
use crate::cli::{Failure, say, stop};
use crate::http::questions::{self, QUESTIONS};
use crate::http::{respond, ui};
use crate::meta::ApiError;

/// Every look lists the cluster's types, so the page asks seldom and its questions share what was read.
const REFRESH: Duration = Duration::from_secs(15);
const SHARED_FOR: Duration = Duration::from_secs(5);
const MOST_CONNECTIONS: usize = 64;

struct Page {
    client: Arc<Client>,
    secret: String,
    about: Value,
    snapshot: Mutex<Option<Snapshot>>,
}

struct Snapshot {
    cluster: Cluster,
    /// Time spent on answers does not count, or a large cluster would be read again for each of them.
    until: Instant,
}

/// Serves until the process is told to stop.
pub(in crate::cli) async fn serve(client: Client, port: u16) -> Result<(), Failure> {
    let stopped = stop::requested(false)?;
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    let listener = TcpListener::bind(address).await;
    let listener = listener.map_err(|cause| format!("cannot listen on {address}: {cause}"))?;
    let page = Arc::new(Page {
        about: json!({
            "cluster": client.context.server(),
            "program": crate::cli::program(),
            "flags": client.context.flags_from_anywhere(),
            "refreshSeconds": REFRESH.as_secs(),
        }),
        client: Arc::new(client),
        secret: uuid::Uuid::new_v4().simple().to_string(),
        snapshot: Mutex::new(None),
    });
    // Wrong credentials are better reported here than in the browser.
    Cluster::open(page.client.clone()).await?;
    say(format_args!(
        "http://{}/{}/ui/",
        listener.local_addr()?,
        page.secret
    ));
    eprintln!(
        "Serving the page for {} until you press Ctrl-C.",
        page.client.context.server()
    );
    tokio::select! {
        () = stopped => Ok(()),
        outcome = accept(listener, page) => outcome,
    }
}

async fn accept(listener: TcpListener, page: Arc<Page>) -> Result<(), Failure> {
    let room = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    loop {
        let place = room.clone().acquire_owned().await?;
        let (stream, _) = listener.accept().await?;
        let page = page.clone();
        let service = service_fn(move |request| page.clone().respond(request));
        tokio::spawn(async move {
            let mut http = http1::Builder::new();
            // The timer ends connections that stay idle.
            let _ = http
                .timer(TokioTimer::new())
                .serve_connection(TokioIo::new(stream), service)
                .await;
            drop(place);
        });
    }
}

impl Page {
    async fn respond(self: Arc<Self>, request: Request<Incoming>) -> Result<Response, Infallible> {
        let (head, _) = request.into_parts();
        let (secret, path) = head
            .uri
            .path()
            .trim_start_matches('/')
            .split_once('/')
            .unwrap_or_default();
        if verify_slices_are_equal(secret.as_bytes(), self.secret.as_bytes()).is_err() {
            return Ok(ui::signed_out());
        }
        if head.method != Method::GET {
            return Ok(ApiError::MethodNotAllowed.into_response());
        }
        let answer = match path.split_once('/') {
            Some(("ui", name)) if let Some(file) = ui::file_named(name) => return Ok(file),
            Some(("v1", "about")) => Ok(self.about.clone()),
            Some(("v1", question)) if QUESTIONS.contains(&question) => {
                self.answer(question, head.uri.query().unwrap_or_default())
                    .await
            }
            _ => Err(ApiError::NoRoute),
        };
        let answer = answer.map(|answer| respond::json(StatusCode::OK, &answer));
        Ok(([(CACHE_CONTROL, "no-store")], answer).into_response())
    }

    async fn answer(&self, question: &str, query: &str) -> Result<Value, ApiError> {
        let mut kept = self.snapshot.lock().await;
        let snapshot = match kept
            .take()
            .filter(|snapshot| Instant::now() < snapshot.until)
        {
            Some(snapshot) => kept.insert(snapshot),
            None => {
                let mut cluster = Cluster::open(self.client.clone()).await?;
                cluster.shows_progress = false;
                let until = Instant::now() + SHARED_FOR;
                kept.insert(Snapshot { cluster, until })
            }
        };
        let started = Instant::now();
        let answer = questions::answer(&mut snapshot.cluster, question, query).await;
        snapshot.until += started.elapsed();
        answer
    }
}
