//! Relays the lines of a watch to a connection that has become a WebSocket, one text message each.
//!
//! The lines are the body that the watch would have over HTTP, so the same limits count them. A chunk is
//! kept until it has been written, and goes out in small frames, so that no copy of it piles up.

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use http_body_util::BodyExt;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{CloseCode, Data, OpCode};
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

use super::activity::FollowedBody;

const FRAME_BYTES: usize = 16 << 10;
/// A watcher has nothing to say beyond pings and its goodbye.
const MAX_INCOMING_BYTES: usize = 4 << 10;

pub(super) async fn relay(upgrade: OnUpgrade, lines: FollowedBody) {
    let Ok(stream) = upgrade.await else {
        return;
    };
    let config = WebSocketConfig::default()
        .read_buffer_size(MAX_INCOMING_BYTES)
        .max_frame_size(Some(MAX_INCOMING_BYTES))
        .max_message_size(Some(MAX_INCOMING_BYTES))
        .write_buffer_size(FRAME_BYTES)
        .max_write_buffer_size(4 * FRAME_BYTES);
    let socket = WebSocketStream::from_raw_socket(TokioIo::new(stream), Role::Server, Some(config));
    let mut relay = Relay {
        socket: socket.await,
        is_within_message: false,
    };
    if let Err(cause) = relay.run(lines).await {
        tracing::debug!(%cause, "a WebSocket broke off");
    }
}

struct Relay {
    socket: WebSocketStream<TokioIo<Upgraded>>,
    is_within_message: bool,
}

impl Relay {
    async fn run(&mut self, lines: FollowedBody) -> Result<(), Error> {
        let mut chunks = lines.into_data_stream();
        loop {
            tokio::select! {
                // Reading is what answers a ping or a close.
                incoming = self.socket.next() => if incoming.transpose()?.is_none() {
                    return Ok(());
                },
                chunk = chunks.next() => match chunk {
                    Some(Ok(chunk)) => self.send(&chunk).await?,
                    Some(Err(_)) | None => break,
                },
            }
        }
        let goodbye = CloseFrame {
            code: CloseCode::Normal,
            reason: "".into(),
        };
        self.socket.send(Message::Close(Some(goodbye))).await
    }

    async fn send(&mut self, chunk: &Bytes) -> Result<(), Error> {
        let lines = chunk.split_inclusive(|byte| *byte == b'\n');
        for part in lines.flat_map(|line| line.chunks(FRAME_BYTES)) {
            let data = if self.is_within_message {
                Data::Continue
            } else {
                Data::Text
            };
            let is_last = part.ends_with(b"\n");
            self.is_within_message = !is_last;
            let frame = Frame::message(chunk.slice_ref(part), OpCode::Data(data), is_last);
            self.socket.feed(Message::Frame(frame)).await?;
        }
        self.socket.flush().await
    }
}
