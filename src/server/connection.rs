//! One connection: its handshake, its requests and its end.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::http::header::{ACCEPT, CONNECTION};
use axum::http::{HeaderValue, Request, StatusCode, Version};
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
use super::tls::{ClientCertificate, CurrentTls};
use super::unescaped::Escaping;
use super::upload::Upload;
use super::{download, websocket};
use crate::http::audit::{Auditor, Record};
use crate::http::authenticate::Peer;
use crate::http::gate::Gate;
use crate::http::metrics::requests::{Observed, RequestMetrics};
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
    pub tls: Option<CurrentTls>,
    pub metrics: RequestMetrics,
    pub is_draining: Arc<AtomicBool>,
    pub auditor: Option<Arc<Auditor>>,
    pub gate: Gate,
    pub limits: Limits,
    pub load: Load,
    pub tracker: TaskTracker,
    pub shutdown: CancellationToken,
}

/// The other end of one connection.
struct Caller {
    peer: Peer,
    certificate: Option<ClientCertificate>,
    source: Option<IpAddr>,
}

impl Caller {
    fn peer(&self) -> &Peer {
        let is_trusted = self
            .certificate
            .as_ref()
            .is_none_or(ClientCertificate::is_trusted);
        if is_trusted {
            &self.peer
        } else {
            &Peer::Unknown
        }
    }
}

impl Connections {
    pub(super) async fn serve(self: Arc<Self>, stream: TcpStream) {
        // This fails only on a connection that is gone already.
        let _ = stream.set_nodelay(true);
        let source = stream
            .peer_addr()
            .ok()
            .map(|address| address.ip().to_canonical());
        let mut caller = Caller {
            peer: Peer::Plain,
            certificate: None,
            source,
        };
        let Some(tls) = &self.tls else {
            return Box::pin(self.speak_http(stream, caller)).await;
        };
        let handshakes = tls.read().clone();
        let acceptor = handshakes.acceptor.clone();
        let opening = timeout(self.opening_time(), handshake(&acceptor, stream));
        match Box::pin(self.shutdown.run_until_cancelled(opening)).await {
            Some(Ok(Ok(stream))) => {
                let chain = stream.get_ref().1.peer_certificates();
                caller.peer = Peer::with_tls(chain);
                caller.certificate =
                    chain.map(|chain| ClientCertificate::new(chain, handshakes, tls));
                let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
                let stream = Coalescing::new(stream, is_http2);
                Box::pin(self.speak_http(stream, caller)).await;
            }
            Some(Ok(Err(cause))) => tracing::debug!(%cause, "a TLS handshake failed"),
            Some(Err(_)) | None => {}
        }
    }

    async fn speak_http<S>(self: Arc<Self>, stream: S, caller: Caller)
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let client = Arc::new((self.clone(), caller));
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
                let (server, caller) = &*client;
                let started = Instant::now();
                let (head, body) = request.into_parts();
                let is_http1 = head.version < Version::HTTP_2;
                let info = Arc::new(RequestInfo::parse(&head));
                let observed = Observed::new(&info, &head);
                let request = Request::from_parts(head, body);
                let mut record = None;
                let answer = server
                    .answer(caller, info, request, hang_up, &mut record)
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
                server
                    .metrics
                    .observe(&observed, response.status().as_u16(), started.elapsed());
                // The client's next request then goes through the load balancer, and so to another server.
                if is_http1 && !is_upgrade && server.is_draining.load(Ordering::Relaxed) {
                    response
                        .headers_mut()
                        .insert(CONNECTION, HeaderValue::from_static("close"));
                }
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
        let mut connection = pin!(
            builder.serve_connection_with_upgrades(TokioIo::new(Escaping::new(stream)), service)
        );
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
        caller: &Caller,
        info: Arc<RequestInfo>,
        request: Request<Incoming>,
        hang_up: Arc<Notify>,
        record: &mut Option<Box<Record>>,
    ) -> Result<(Response, Option<Arc<Ticket>>), ApiError> {
        let (mut head, body) = request.into_parts();
        let (mut body, _buffer) = Upload::wrap(&head, body, &self.load, self.limits.body_timeout);
        let user = self.gate.identify(caller.peer(), &mut head).await;
        if let Some(auditor) = &self.auditor {
            let user = user.as_ref().ok();
            *record =
                Box::pin(auditor.begin(&mut head, &mut body, &info, user, caller.source)).await;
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
