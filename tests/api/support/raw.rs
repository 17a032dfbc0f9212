//! HTTP/1.1 by hand, for clients that stop half-way.

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};

use super::{Client, soon};

/// A connection that takes in little, so that the server soon notices when it is not read.
pub async fn connect(api: &Client) -> TcpStream {
    let (_, address) = api.url.split_once("://").unwrap();
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(64 << 10).unwrap();
    socket.connect(address.parse().unwrap()).await.unwrap()
}

/// One connection to a server with plain HTTP.
pub struct Raw(BufReader<TcpStream>);

impl Raw {
    /// Sends a request's head. `line` is such as `GET /livez`, and each of `headers` such as `A: b`.
    pub async fn begin(api: &Client, line: &str, headers: &[&str]) -> Self {
        let mut raw = Self(BufReader::new(connect(api).await));
        let headers: String = headers.iter().map(|one| format!("{one}\r\n")).collect();
        raw.send(format!(
            "{line} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n"
        ))
        .await;
        raw
    }

    /// Begins a POST of so many bytes, and returns once the server is waiting for them.
    pub async fn begin_post(api: &Client, path: &str, length: usize) -> Self {
        let headers = [&format!("Content-Length: {length}"), "Expect: 100-continue"];
        let mut raw = Self::begin(api, &format!("POST {path}"), &headers).await;
        assert_eq!(raw.code().await, 100);
        raw
    }

    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        soon(self.0.write_all(bytes.as_ref())).await.unwrap();
    }

    /// Reads the head of an answer.
    pub async fn code(&mut self) -> u16 {
        let mut head = String::new();
        while soon(self.0.read_line(&mut head)).await.unwrap() > 2 {}
        head.split(' ').nth(1).expect("no answer").parse().unwrap()
    }

    /// What the server sends until it closes the connection.
    pub async fn rest(mut self) -> String {
        let mut rest = String::new();
        soon(self.0.read_to_string(&mut rest)).await.unwrap();
        rest
    }
}
