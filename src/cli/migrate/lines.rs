//! Answers that come as lines of JSON.

use axum::http::Method;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::Value;

use crate::admin::text::printable;
use crate::cli::Failure;
use crate::cli::client::Client;
use crate::cli::report::Bar;
use crate::meta::Lookup;

pub(super) struct Lines {
    body: Incoming,
    unread: Vec<u8>,
}

impl Lines {
    pub(super) async fn open(
        client: &Client,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Self, Failure> {
        let method = body.map_or(Method::GET, |_| Method::POST);
        let answer = client
            .send(method, path, body.map(|body| ("application/json", body)))
            .await?;
        Ok(Self {
            body: answer.into_body(),
            unread: Vec::new(),
        })
    }

    /// None at the end, orderly or not.
    pub(super) async fn next(&mut self) -> Result<Option<Value>, Failure> {
        let mut searched = 0;
        loop {
            if let Some(end) = self.unread[searched..]
                .iter()
                .position(|byte| *byte == b'\n')
            {
                let line: Vec<u8> = self.unread.drain(..=searched + end).collect();
                return Ok(Some(serde_json::from_slice(&line)?));
            }
            searched = self.unread.len();
            match self.body.frame().await {
                Some(Ok(frame)) => self.unread.extend(frame.into_data().unwrap_or_default()),
                Some(Err(_)) | None => return Ok(None),
            }
        }
    }
}

/// Calls a route that reports its progress, and gives its result.
pub(super) async fn ask(
    client: &Client,
    stage: &'static str,
    path: &str,
    body: Option<&Value>,
) -> Result<Value, Failure> {
    let (mut lines, bar) = (Lines::open(client, path, body).await?, Bar::new(stage));
    while let Some(mut line) = lines.next().await? {
        if line.has("error") {
            return Err(printable(line.text("error.message")).into());
        }
        if let Some(result) = line.unset("result") {
            return Ok(result);
        }
        bar.show(
            stage,
            line.int("done").unsigned_abs(),
            line.int("total").unsigned_abs(),
        );
    }
    Err("the server's answer broke off".into())
}
