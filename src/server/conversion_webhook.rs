//! A server that does nothing but answer ConversionReviews, for `crdlite conversion-webhook`.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, Request, StatusCode};
use axum::response::{IntoResponse, Response};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{Error, Server, listener, tls};
use crate::schema::conversion::Converters;

const MAX_CONNECTIONS: usize = 1024;
/// kube-apiserver sends a whole list in one review.
const MAX_REVIEW_BYTES: usize = 256 << 20;
/// The memory for reviews. One that does not state its length counts as the largest.
const BUFFER_BYTES: usize = 2 * MAX_REVIEW_BYTES;
/// kube-apiserver waits no longer for an answer.
const PATIENCE: Duration = Duration::from_secs(30);
/// Longer than Go's clients keep an idle connection, so that they close first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct ConversionWebhook {
    listener: TcpListener,
    shared: Arc<Shared>,
}

struct Shared {
    converters: Converters,
    certificate: Certificate,
    buffer: Arc<Semaphore>,
    workers: Arc<Semaphore>,
    shutdown: CancellationToken,
}

/// The served certificate. It is read again when its files change, as they do when a Secret is renewed.
struct Certificate {
    files: [PathBuf; 2],
    loaded: Mutex<([Option<SystemTime>; 2], TlsAcceptor)>,
}

impl Certificate {
    fn read(files: [PathBuf; 2]) -> Result<Self, Error> {
        let loaded = (modified(&files), tls::acceptor(&files[0], &files[1])?);
        Ok(Self {
            files,
            loaded: Mutex::new(loaded),
        })
    }

    fn acceptor(&self) -> TlsAcceptor {
        let times = modified(&self.files);
        let mut loaded = self.loaded.lock();
        if loaded.0 != times {
            loaded.0 = times;
            match tls::acceptor(&self.files[0], &self.files[1]) {
                Ok(acceptor) => loaded.1 = acceptor,
                Err(error) => tracing::warn!(%error, "the earlier certificate stays in use"),
            }
        }
        loaded.1.clone()
    }
}

fn modified(files: &[PathBuf; 2]) -> [Option<SystemTime>; 2] {
    (files.each_ref()).map(|file| file.metadata().and_then(|own| own.modified()).ok())
}

impl ConversionWebhook {
    pub(crate) async fn open(
        converters: Converters,
        listen: &str,
        certificate: PathBuf,
        key: PathBuf,
    ) -> Result<Self, Error> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let shared = Shared {
            converters,
            certificate: Certificate::read([certificate, key])?,
            buffer: Arc::new(Semaphore::new(BUFFER_BYTES)),
            workers: Arc::new(Semaphore::new(2 * cores)),
            shutdown: CancellationToken::new(),
        };
        Ok(Self {
            listener: listener::open(&Server::builder().listen(listen)).await?,
            shared: Arc::new(shared),
        })
    }

    pub(crate) fn address(&self) -> Result<SocketAddr, Error> {
        self.listener.local_addr().map_err(Error::system)
    }

    /// Serves until `stop`, and then answers the reviews that are under way.
    pub(crate) async fn serve(self, stop: impl Future<Output = ()>) {
        let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let connections = TaskTracker::new();
        let accept = async {
            while let Ok(slot) = slots.clone().acquire_owned().await {
                match self.listener.accept().await {
                    Ok((stream, _)) => {
                        let connection = self.shared.clone().serve(stream);
                        connections.spawn(async move {
                            connection.await;
                            drop(slot);
                        });
                    }
                    Err(cause) => {
                        tracing::warn!(%cause, "cannot accept a connection");
                        tokio::time::sleep(ACCEPT_PAUSE).await;
                    }
                }
            }
        };
        tokio::select! {
            () = stop => {}
            () = accept => {}
        }
        drop(self.listener);
        self.shared.shutdown.cancel();
        connections.close();
        let _ = timeout(PATIENCE, connections.wait()).await;
    }
}

impl Shared {
    async fn serve(self: Arc<Self>, stream: TcpStream) {
        // This fails only on a connection that is gone already.
        let _ = stream.set_nodelay(true);
        let handshake = timeout(PATIENCE, self.certificate.acceptor().accept(stream));
        let stream = match self.shutdown.run_until_cancelled(handshake).await {
            Some(Ok(Ok(stream))) => stream,
            Some(Ok(Err(cause))) => return tracing::debug!(%cause, "a TLS handshake failed"),
            Some(Err(_)) | None => return,
        };
        let service = service_fn(|request| {
            let shared = self.clone();
            async move { Ok::<_, Infallible>(shared.answer(request).await) }
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .serve_connection(TokioIo::new(stream), service);
        let mut connection = std::pin::pin!(connection);
        if self
            .shutdown
            .run_until_cancelled(connection.as_mut())
            .await
            .is_none()
        {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Response {
        match (request.uri().path(), request.method()) {
            ("/convert", &Method::POST) => {
                let late = (
                    StatusCode::REQUEST_TIMEOUT,
                    "the review took too long".to_owned(),
                );
                let review = timeout(PATIENCE, self.review(request.into_body())).await;
                review.unwrap_or(Err(late)).into_response()
            }
            ("/convert", _) => {
                (StatusCode::METHOD_NOT_ALLOWED, "POST a ConversionReview").into_response()
            }
            ("/healthz" | "/livez" | "/readyz", _) => "ok".into_response(),
            _ => (StatusCode::NOT_FOUND, "the webhook is at /convert").into_response(),
        }
    }

    async fn review(self: Arc<Self>, body: Incoming) -> Result<Response, (StatusCode, String)> {
        let too_large = || {
            let why = format!("a review may have {MAX_REVIEW_BYTES} bytes");
            (StatusCode::PAYLOAD_TOO_LARGE, why)
        };
        let stated = hyper::body::Body::size_hint(&body).exact();
        let length = stated.unwrap_or(MAX_REVIEW_BYTES as u64);
        if length > MAX_REVIEW_BYTES as u64 {
            return Err(too_large());
        }
        let room = self.buffer.clone().acquire_many_owned(length as u32).await;
        let read = Limited::new(body, MAX_REVIEW_BYTES).collect().await;
        let bytes = match read {
            Ok(collected) => collected.to_bytes(),
            Err(cause) if cause.is::<LengthLimitError>() => return Err(too_large()),
            Err(cause) => return Err((StatusCode::BAD_REQUEST, cause.to_string())),
        };
        let worker = self.workers.clone().acquire_owned().await;
        let answered = tokio::task::spawn_blocking(move || {
            // The thread keeps them, because it runs on if the client goes away.
            let _permits = (room, worker);
            self.converters.review(&bytes)
        });
        let answer = answered
            .await
            .map_err(|cause| (StatusCode::INTERNAL_SERVER_ERROR, cause.to_string()))?
            .map_err(|why| (StatusCode::BAD_REQUEST, why))?;
        Ok(([(CONTENT_TYPE, "application/json")], answer).into_response())
    }
}
