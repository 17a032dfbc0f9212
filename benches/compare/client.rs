//! An HTTP/1.1 client over TLS. It is minimal because it shares the cores with the server that it measures.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::Result;

pub const JSON: &str = "application/json";
pub const MERGE: &str = "application/merge-patch+json";
pub const APPLY: &str = "application/apply-patch+yaml";

/// Where a server listens, and its administrator's credentials.
#[derive(Clone)]
pub struct Access {
    pub address: String,
    pub token: String,
    headers: String,
    tls: TlsConnector,
}

impl Access {
    pub fn from_kubeconfig(text: &str) -> Result<Self> {
        let config: Value = serde_saphyr::from_str(text)?;
        let field = |pointer| {
            config
                .pointer(pointer)
                .and_then(Value::as_str)
                .ok_or(pointer)
        };
        let authority =
            BASE64_STANDARD.decode(field("/clusters/0/cluster/certificate-authority-data")?)?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&authority).flatten());
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let tls =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let address = field("/clusters/0/cluster/server")?.replace("https://", "");
        let token = field("/users/0/user/token")?;
        Ok(Self {
            headers: format!(
                "Host: {address}\r\nAuthorization: Bearer {token}\r\nUser-Agent: bench\r\n"
            ),
            address,
            token: token.to_owned(),
            tls: Arc::new(tls.with_root_certificates(roots).with_no_client_auth()).into(),
        })
    }

    /// `protocol` is the one to ask for by ALPN.
    pub async fn handshake(&self, protocol: Option<&[u8]>) -> Result<TlsStream<TcpStream>> {
        let tcp = TcpStream::connect(&self.address).await?;
        tcp.set_nodelay(true)?;
        let tls = self
            .tls
            .with_alpn(Vec::from_iter(protocol.map(<[u8]>::to_vec)));
        Ok(tls.connect(ServerName::try_from("127.0.0.1")?, tcp).await?)
    }

    pub async fn connect(&self) -> Result<Client> {
        let stream = self.handshake(None).await?;
        Ok(Client {
            stream: BufReader::with_capacity(16 << 10, stream),
            headers: self.headers.clone(),
            line: String::new(),
            body: Vec::new(),
        })
    }

    pub async fn watch(&self, collection: &str, query: &str) -> Result<Watch> {
        let mut client = self.connect().await?;
        let path = format!("{collection}?watch=true&{query}");
        match client.open("GET", &path, JSON, b"").await? {
            (200, None) => Ok(Watch { client, taken: 0 }),
            (code, _) => Err(format!("GET {path}: {code}").into()),
        }
    }
}

/// One connection.
pub struct Client {
    stream: BufReader<TlsStream<TcpStream>>,
    headers: String,
    line: String,
    /// The last answer.
    pub body: Vec<u8>,
}

impl Client {
    /// Gives the status code.
    pub async fn try_send(
        &mut self,
        method: &str,
        path: &str,
        media: &str,
        body: &[u8],
    ) -> Result<u16> {
        let (code, length) = self.open(method, path, media, body).await?;
        match length {
            Some(length) => self.read_body(length).await?,
            None => while self.read_chunk().await? {},
        }
        Ok(code)
    }

    /// Anything but success ends the run: a refused request would be a fast one.
    pub async fn send(&mut self, method: &str, path: &str, media: &str, body: &[u8]) -> Result<()> {
        match self.try_send(method, path, media, body).await? {
            200..300 => Ok(()),
            code => Err(format!(
                "{method} {path}: {code} {}",
                String::from_utf8_lossy(&self.body)
            )
            .into()),
        }
    }

    pub async fn get(&mut self, path: &str) -> Result<()> {
        self.send("GET", path, JSON, b"").await
    }

    pub async fn post(&mut self, path: &str, object: &Value) -> Result<()> {
        self.send("POST", path, JSON, object.to_string().as_bytes())
            .await
    }

    pub async fn delete(&mut self, path: &str) -> Result<()> {
        self.send("DELETE", path, JSON, b"").await
    }

    /// Reads a streamed answer without keeping it, and gives its size.
    pub async fn drain(&mut self, path: &str) -> Result<usize> {
        let (200, None) = self.open("GET", path, JSON, b"").await? else {
            return Err(format!("GET {path} was not streamed").into());
        };
        let mut size = 0;
        while self.read_chunk().await? {
            size += self.body.len();
            self.body.clear();
        }
        Ok(size)
    }

    /// Reads an answer and keeps only its end. Gives the status code and the size.
    pub async fn skim(&mut self, path: &str) -> Result<(u16, usize)> {
        const KEPT: usize = 2048;
        let (code, length) = self.open("GET", path, JSON, b"").await?;
        if let Some(length) = length {
            self.read_body(length).await?;
            return Ok((code, length));
        }
        let mut dropped = 0;
        while self.read_chunk().await? {
            dropped += self
                .body
                .drain(..self.body.len().saturating_sub(KEPT))
                .len();
        }
        Ok((code, dropped + self.body.len()))
    }

    pub fn json(&self) -> Result<Value> {
        Ok(serde_json::from_slice(&self.body)?)
    }

    /// The revision of a collection now, to watch from.
    pub async fn revision(&mut self, collection: &str) -> Result<String> {
        self.get(&format!("{collection}?limit=1")).await?;
        let list = self.json()?;
        Ok(list["metadata"]["resourceVersion"]
            .as_str()
            .ok_or("a list has no revision")?
            .to_owned())
    }

    /// Sends a request, and reads the status code and the length of the answer; none if it is chunked.
    pub async fn open(
        &mut self,
        method: &str,
        path: &str,
        media: &str,
        body: &[u8],
    ) -> Result<(u16, Option<usize>)> {
        let (headers, length) = (&self.headers, body.len());
        let head = format!(
            "{method} {path} HTTP/1.1\r\n{headers}Content-Type: {media}\r\nContent-Length: {length}\r\n\r\n"
        );
        self.stream
            .write_all(&[head.as_bytes(), body].concat())
            .await?;
        self.stream.flush().await?;
        self.body.clear();
        let code = self
            .read_line()
            .await?
            .get(9..12)
            .ok_or("no status line")?
            .parse()?;
        let mut length = None;
        while let Some((name, value)) = self.read_line().await?.split_once(": ") {
            if name.eq_ignore_ascii_case("content-length") {
                length = Some(value.parse()?);
            }
        }
        Ok((code, length))
    }

    async fn read_line(&mut self) -> Result<&str> {
        self.line.clear();
        match self.stream.read_line(&mut self.line).await? {
            0 => Err("the server closed the connection".into()),
            _ => Ok(self.line.trim_end()),
        }
    }

    async fn read_body(&mut self, length: usize) -> Result<()> {
        let start = self.body.len();
        self.body.resize(start + length, 0);
        self.stream.read_exact(&mut self.body[start..]).await?;
        Ok(())
    }

    /// Adds a chunk to the body. False for the last one.
    async fn read_chunk(&mut self) -> Result<bool> {
        let length = usize::from_str_radix(self.read_line().await?, 16)?;
        self.read_body(length).await?;
        self.read_line().await?;
        Ok(length > 0)
    }
}

pub struct Watch {
    client: Client,
    /// How much of the client's body has been handed out.
    taken: usize,
}

impl Watch {
    /// Reads up to and including the next event of a type, such as `DELETED`.
    pub async fn until(&mut self, kind: &str) -> Result<()> {
        loop {
            let unread = &self.client.body[self.taken..];
            let Some(end) = memchr::memchr(b'\n', unread) else {
                self.client.body.drain(..self.taken);
                self.taken = 0;
                if !self.client.read_chunk().await? {
                    return Err("the watch ended".into());
                }
                continue;
            };
            self.taken += end + 1;
            match unread[..end].strip_prefix(br#"{"type":""#) {
                Some(rest) if rest.starts_with(kind.as_bytes()) => return Ok(()),
                Some(rest) if !rest.starts_with(b"ERROR") => {}
                _ => return Err(String::from_utf8_lossy(&unread[..end]).into()),
            }
        }
    }
}
