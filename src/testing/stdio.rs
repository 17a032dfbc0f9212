//! The controls of a test server on standard input and output, for a client that has no TLS.
//!
//! A line such as `{"id": 1, "method": "POST", "control": "advance", "body": {"seconds": 5}}` is answered with
//! `{"id": 1, "result": null}`, or with `{"id": 1, "error": {"code": 400, "message": "..."}}`. Controls run side
//! by side, so the answers come in any order.

use std::io::{BufRead, Read, Write};
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::Harness;
use super::controls::{MAX_BODY_BYTES, parse};

const MAX_UNDER_WAY: usize = 1024;

#[derive(Deserialize)]
struct Call {
    id: u64,
    method: String,
    control: String,
    #[serde(default)]
    body: Value,
}

/// Returns when standard input ends, without waiting for the controls that are under way.
pub(crate) async fn serve(harness: Arc<Harness>) {
    let (sender, mut lines) = mpsc::channel(1);
    let (open, ended) = tokio::sync::oneshot::channel::<()>();
    std::thread::spawn(move || {
        let _open = open;
        let mut input = std::io::stdin().lock();
        loop {
            let mut line = Vec::new();
            let read = (&mut input)
                .take(MAX_BODY_BYTES as u64)
                .read_until(b'\n', &mut line);
            if !matches!(read, Ok(1..)) || sender.blocking_send(line).is_err() {
                return;
            }
        }
    });
    let lines = stream::poll_fn(|context| lines.poll_recv(context));
    let answering = lines.for_each_concurrent(MAX_UNDER_WAY, |line| answer(&harness, line));
    tokio::select! {
        () = answering => {}
        _ = ended => {}
    }
}

async fn answer(harness: &Harness, line: Vec<u8>) {
    let (id, outcome) = match parse::<Call>(&line) {
        Ok(call) => {
            let body = call.body.to_string();
            let outcome = harness.control(&call.method, &call.control, body.as_bytes());
            (Some(call.id), Box::pin(outcome).await)
        }
        Err(malformed) => (None, Err(malformed)),
    };
    let answer = match outcome {
        Ok(result) => json!({"id": id, "result": result}),
        Err(error) => {
            let code = error.to_status().code;
            json!({"id": id, "error": {"code": code, "message": error.to_string()}})
        }
    };
    // If the reader has gone, the input ends too.
    let _ = writeln!(std::io::stdout(), "{answer}");
}
