//! One connection: its handshake, its requests and its end.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::header::ACCEPT;
use axum::http::{Request, StatusCode};
use axum::response::{IntoResponse, Response};
use http_body_util::Either;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;

use super::Limits;
use super::activity::Activity;
use super::coalescing::Coalescing;
use super::overload::{self, Load};
use super::upload::Upload;
use super::{download, websocket};
use crate::http::audit::{Auditor, Record};
use crate::http::authenticate::Peer;
use crate::http::gate::Gate;
use crate::http::request_info::RequestInfo;
use crate::http::respond::encode_failure;
use crate::load::Ticket;
use crate::meta::ApiError;

/// The time for the TLS handshake, and again for the head of the first request.
const OPENING: Duration = Duration::from_secs(10);

/// The time that requests under way get when their connection has to close.
const CLOSING: Duration = Duration::from_millis(500);

/// HTTP/2 pings find peers that have vanished while their watches are quiet.
const PING_INTERVAL: Duration = Duration::from_secs(60);
const MAX_STREAMS: u32 = 1000;
const MAX_HEADER_BYTES: u32 = 256 * 1024;
const TLS_HANDSHAKE_RECORD: u8 = 0x16;

/// What all connections of a server share.
pub(super) struct Connections {
    pub routes: Router,
    /// Gets the requests that their caller may not make.
    pub refusals: Router,
    pub acceptor: Option<TlsAcceptor>,
    pub auditor: Option<Arc<Auditor>>,
    pub gate: Gate,
    pub limits: Limits,
    pub load: Load,
    pub tracker: TaskTracker,
    pub shutdown: CancellationToken,
}

impl Connections {
    pub(super) async fn serve(self: Arc<Self>, stream: TcpStream) {
        // This fails only on a connection that is gone already.
        let _ = stream.set_nodelay(true);
        let source = stream
            .peer_addr()
            .ok()
            .map(|address| address.ip().to_canonical());
        let Some(acceptor) = &self.acceptor else {
            return Box::pin(self.speak_http(stream, Peer::Plain, source)).await;
        };
        let opening = timeout(self.opening_time(), handshake(acceptor, stream));
        match Box::pin(self.shutdown.run_until_cancelled(opening)).await {
            Some(Ok(Ok(stream))) => {
                let peer = Peer::with_tls(stream.get_ref().1.peer_certificates());
                let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
                let stream = Coalescing::new(stream, is_http2);
                Box::pin(self.speak_http(stream, peer, source)).await;
            }
            Some(Ok(Err(cause))) => tracing::debug!(%cause, "a TLS handshake failed"),
            Some(Err(_)) | None => {}
        }
    }

    async fn speak_http<S>(self: Arc<Self>, stream: S, peer: Peer, source: Option<IpAddr>)
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let client = Arc::new((self.clone(), peer));
        let activity = Arc::new(Activity::default());
        let hang_up = Arc::new(Notify::new());
        let upgraded = Arc::new(Mutex::new(None));
        let service = service_fn(|mut request: Request<Incoming>| {
            let upgraded = upgraded.clone();
            let upgrade = hyper::upgrade::on(&mut request);
            let accept = request.headers().get(ACCEPT).cloned();
            let client = client.clone();
            let hang_up = hang_up.clone();
            let open = activity.begin();
            async move {
                let (server, peer) = &*client;
                let mut record = None;
                let answer = server
                    .answer(peer, source, request, hang_up, &mut record)
                    .await;
                let (mut response, ticket) = match answer {
                    Ok(answer) => answer,
                    Err(refusal) => (
                        encode_failure(refusal.into_response(), accept.as_ref()).await,
                        None,
                    ),
                };
                if let Some(record) = record {
                    response = Box::pin(record.finish(response)).await;
                }
                let is_upgrade = response.status() == StatusCode::SWITCHING_PROTOCOLS;
                Ok::<_, Infallible>(response.map(|body| {
                    let body = open.follow(body, ticket);
                    if !is_upgrade {
                        return Either::Left(body);
                    }
                    *upgraded.lock() = Some((upgrade, body));
                    Either::Right(Body::empty())
                }))
            }
        });
        let mut builder = auto::Builder::new(Spawner(self.tracker.clone()));
        builder
            .http1()
            .header_read_timeout(None)
            .max_buf_size(MAX_HEADER_BYTES as usize)
            .http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(MAX_HEADER_BYTES);
        let mut connection =
            pin!(builder.serve_connection_with_upgrades(TokioIo::new(stream), service));
        // A token of its own, so that connections do not contend for one lock on every poll.
        let shutdown = self.shutdown.child_token();
        let mut must_close = pin!(async {
            let stalled = activity.stalled(self.opening_time(), self.limits.idle_timeout);
            shutdown.run_until_cancelled(stalled).await;
        });
        tokio::select! {
            biased;
            () = &mut must_close => {
                connection.as_mut().graceful_shutdown();
                let _ = timeout(CLOSING, connection).await;
                return;
            }
            _ = connection.as_mut() => {}
            () = hang_up.notified() => return,
        }
        let Some((upgrade, lines)) = upgraded.lock().take() else {
            return;
        };
        let mut relay = Box::pin(websocket::relay(upgrade, lines));
        tokio::select! {
            () = &mut relay => {}
            () = hang_up.notified() => {}
            () = must_close => drop(timeout(CLOSING, relay).await),
        }
    }

    fn opening_time(&self) -> Duration {
        OPENING.min(self.limits.idle_timeout)
    }

    /// The response, and the request's ticket if the response is streamed. `record` is set if it is audited.
    async fn answer(
        &self,
        peer: &Peer,
        source: Option<IpAddr>,
        request: Request<Incoming>,
        hang_up: Arc<Notify>,
        record: &mut Option<Box<Record>>,
    ) -> Result<(Response, Option<Arc<Ticket>>), ApiError> {
        let (mut head, body) = request.into_parts();
        let (mut body, _buffer) = Upload::wrap(&head, body, &self.load, self.limits.body_timeout);
        let info = Arc::new(RequestInfo::parse(&head));
        let user = self.gate.identify(peer, &mut head).await;
        if let Some(auditor) = &self.auditor {
            let user = user.as_deref().ok();
            *record = Box::pin(auditor.begin(&mut head, &mut body, &info, user, source)).await;
        }
        #[cfg(feature = "ui")]
        if matches!(user, Err(ApiError::Unauthorized)) && crate::http::ui::is_visit(&head) {
            return Ok((crate::http::ui::signed_out(), None));
        }
        let user = match user {
            Ok(user) => user,
            Err(refusal) => {
                head.extensions.insert(refusal);
                head.extensions.insert(info);
                let accept = head.headers.get(ACCEPT).cloned();
                let refusing = self
                    .refusals
                    .clone()
                    .oneshot(Request::from_parts(head, body));
                let Ok(response) = Box::pin(refusing).await;
                let response = Box::pin(encode_failure(response, accept.as_ref())).await;
                return Ok((response, None));
            }
        };
        let authorization = self.gate.authorize(&user, &info, &head).await;
        if let Some(record) = record {
            record.note_authorization(authorization.is_ok());
        }
        let routes = match authorization {
            Ok(()) => &self.routes,
            Err(refusal) => {
                head.extensions.insert(refusal);
                &self.refusals
            }
        };
        head.extensions.insert(user);
        let ticket = self
            .load
            .admit(overload::kind_of(&info, &head.method), hang_up)?;
        head.extensions.insert(info);
        let accept = head.headers.get(ACCEPT).cloned();
        let routing = routes.clone().oneshot(Request::from_parts(head, body));
        let responding = async move {
            let Ok(response) = routing.await;
            encode_failure(response, accept.as_ref()).await
        };
        let response = ticket.run(responding).await;
        download::count(response, ticket).await
    }
}

async fn handshake(
    acceptor: &TlsAcceptor,
    mut stream: TcpStream,
) -> std::io::Result<TlsStream<TcpStream>> {
    let mut first = [TLS_HANDSHAKE_RECORD];
    stream.peek(&mut first).await?;
    if first == [TLS_HANDSHAKE_RECORD] {
        return acceptor.accept(stream).await;
    }
    let hint = "HTTP/1.0 400 Bad Request\r\n\r\nThis port serves HTTPS. For HTTP, start crdlite with --plain-http.\n";
    stream.write_all(hint.as_bytes()).await?;
    stream.shutdown().await?;
    // Closing with input unread would reset the connection before the client has the hint.
    let mut rest = stream.take(MAX_HEADER_BYTES.into());
    tokio::io::copy(&mut rest, &mut tokio::io::sink()).await?;
    Err(std::io::Error::other("the client spoke plain HTTP"))
}

/// Runs the streams of HTTP/2 as tasks that shutdown waits for. They end with their connection.
#[derive(Clone)]
struct Spawner(TaskTracker);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Spawner {
    fn execute(&self, stream: F) {
        self.0.spawn(stream);
    }
}
