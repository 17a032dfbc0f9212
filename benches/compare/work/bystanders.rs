//! The server's CPU time for a write beside 1,000 watchers: when none of them selects it, and when all do.

use std::time::Duration;

use futures_util::future::try_join_all;

use crate::Result;
use crate::client::{Client, MERGE};
use crate::fixtures::Type;
use crate::multiplexed;
use crate::report::Column;
use crate::servers::{Server, Side};

const WATCHERS: usize = 1000;

/// How watchers pass a write by.
#[derive(Clone, Copy)]
pub enum By {
    Namespace,
    Label,
    Field,
}

impl By {
    pub const ALL: [(Self, &str); 3] = [
        (Self::Namespace, "namespace"),
        (Self::Label, "label"),
        (Self::Field, "field"),
    ];

    /// The collection and the query of one watcher. Those by label share one requirement, which the write meets.
    pub fn watched(self, of: &Type, number: usize) -> (String, String) {
        match self {
            Self::Namespace => (of.collection_in(&format!("other-{number}")), String::new()),
            Self::Label => (
                of.everywhere(),
                format!("labelSelector=app=bench,instance=other-{number}"),
            ),
            Self::Field => (
                of.everywhere(),
                format!("fieldSelector=spec.node=other-{number}"),
            ),
        }
    }
}

/// Patches one object, and changes it each time.
pub struct Patcher {
    client: Client,
    path: String,
    count: usize,
    /// The revision after the object was created.
    pub start: String,
}

impl Patcher {
    pub async fn new(server: &Server, of: &Type) -> Result<Self> {
        let mut client = server.access.connect().await?;
        of.define(&mut client).await?;
        of.create(&mut client, 0).await?;
        Ok(Self {
            start: client.revision(&of.collection()).await?,
            path: of.path(0),
            client,
            count: 0,
        })
    }

    pub async fn patch(&mut self) -> Result<()> {
        self.count += 1;
        let patch = format!(r#"{{"spec":{{"size":{}}}}}"#, self.count);
        let sent = self
            .client
            .send("PATCH", &self.path, MERGE, patch.as_bytes());
        sent.await
    }
}

pub async fn run(side: &Side, out: &mut Column<'_>) -> Result<()> {
    let server = side.start().await?;
    for (number, (by, name)) in By::ALL.into_iter().enumerate() {
        let kind = Type::labelled(&format!("Passed{number}"));
        let mut patcher = Patcher::new(&server, &kind).await?;
        let mut watches = Vec::new();
        for number in 0..WATCHERS {
            let (collection, query) = by.watched(&kind, number);
            let query = format!("{query}&resourceVersion={}", patcher.start);
            watches.push(server.access.watch(&collection, &query).await?);
        }
        let label = format!("CPU of a write beside 1,000 watchers of another {name}");
        out.time(
            &label,
            server.cpu_for_each(async || patcher.patch().await).await?,
        );
    }
    let label = "CPU of an event that 1,000 watchers get";
    out.time(
        &format!("{label}, on their own connections"),
        on_own_connections(&server).await?,
    );
    out.time(&format!("{label}, on HTTP/2"), on_streams(&server).await?);
    Ok(())
}

async fn on_own_connections(server: &Server) -> Result<Duration> {
    let kind = Type::labelled("Connected");
    let mut patcher = Patcher::new(server, &kind).await?;
    let query = format!("resourceVersion={}", patcher.start);
    let mut watches = Vec::new();
    for _ in 0..WATCHERS {
        watches.push(server.access.watch(&kind.collection(), &query).await?);
    }
    let step = async || {
        let heard = try_join_all(watches.iter_mut().map(|watch| watch.until("MODIFIED")));
        tokio::try_join!(patcher.patch(), heard).map(drop)
    };
    server.cpu_for_each(step).await
}

async fn on_streams(server: &Server) -> Result<Duration> {
    let kind = Type::labelled("Streamed");
    let mut patcher = Patcher::new(server, &kind).await?;
    let path = format!(
        "{}?watch=true&resourceVersion={}",
        kind.collection(),
        patcher.start
    );
    let mut streams = multiplexed::watch(&server.access, &vec![path; WATCHERS]).await?;
    let step = async || {
        let heard = try_join_all(streams.iter_mut().map(multiplexed::Stream::next_event));
        tokio::try_join!(patcher.patch(), heard).map(drop)
    };
    server.cpu_for_each(step).await
}
