//! Watches as client-go opens them: many streams on few HTTP/2 connections.

use bytes::Bytes;
use futures_util::future::try_join_all;
use http_body_util::{BodyExt, Empty};
use hyper::Request;
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};

use crate::Result;
use crate::client::Access;

/// kube-apiserver allows no more.
const STREAMS_PER_CONNECTION: usize = 100;

/// Its connection closes with the last stream on it.
pub struct Stream(Incoming);

pub async fn watch(access: &Access, paths: &[String]) -> Result<Vec<Stream>> {
    let mut streams = Vec::new();
    for paths in paths.chunks(STREAMS_PER_CONNECTION) {
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .initial_stream_window_size(4 << 20)
            .initial_connection_window_size(1 << 30)
            .handshake(TokioIo::new(access.handshake(Some(b"h2")).await?))
            .await?;
        tokio::spawn(connection);
        let open = async |path: &String| {
            let request = Request::get(format!("https://{}{path}", access.address))
                .header("authorization", format!("Bearer {}", access.token))
                .body(Empty::<Bytes>::new())?;
            let response = sender.clone().send_request(request).await?;
            match response.status().as_u16() {
                200 => Result::Ok(Stream(response.into_body())),
                code => Err(format!("GET {path}: {code}").into()),
            }
        };
        streams.extend(try_join_all(paths.iter().map(&open)).await?);
    }
    Ok(streams)
}

impl Stream {
    /// Reads up to the end of a line. The caller causes one event at a time.
    pub async fn next_event(&mut self) -> Result<()> {
        loop {
            let frame = self.0.frame().await.ok_or("the watch ended")??;
            let data = frame.into_data().unwrap_or_default();
            if data.starts_with(br#"{"type":"ERROR"#) {
                return Err(String::from_utf8_lossy(&data).into());
            }
            if data.ends_with(b"\n") {
                return Ok(());
            }
        }
    }
}
