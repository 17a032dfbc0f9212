//! 200 informers start at once on 10,000 objects, as after the restart of a cluster's controllers.

use std::time::Duration;

use futures_util::future::try_join_all;
use serde_json::Value;

use super::objects::OBJECTS;
use crate::Result;
use crate::client::{Access, Watch};
use crate::fixtures::Type;
use crate::load::{Timings, timed};
use crate::report::Column;
use crate::servers::Side;

const INFORMERS: usize = 200;

pub async fn run(side: &Side, runs: usize, out: &mut Column<'_>) -> Result<()> {
    let server = side.start().await?;
    let widgets = Type::new("Widget");
    widgets.define(&mut server.access.connect().await?).await?;
    widgets.fill(&[&server.access], 0..OBJECTS).await?;
    let start_all = async || {
        let informers = (0..INFORMERS).map(|_| start(&server.access, &widgets));
        try_join_all(informers).await.map(drop)
    };
    let timings = Timings::of(runs, async |_| timed(start_all()).await).await?;
    out.time(
        "200 informers start at once on 10,000 objects",
        timings.median(),
    );
    out.memory("Peak memory with those informers", server.peak_memory()?);
    Ok(())
}

/// As client-go's reflector: a list at any revision in pages of 500, and then a watch.
async fn start(access: &Access, of: &Type) -> Result<Watch> {
    let mut client = access.connect().await?;
    let mut position = ("resourceVersion", "0".to_owned());
    let mut bytes = 0;
    loop {
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("limit", "500"), (position.0, &position.1)])
            .finish();
        match client.skim(&format!("{}?{query}", of.collection())).await? {
            (200, size) => bytes += size,
            (429, _) => {
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
            (code, _) => return Err(format!("a list was answered with {code}").into()),
        }
        let metadata = list_metadata(&client.body)?;
        match metadata["continue"].as_str() {
            Some(token) if !token.is_empty() => position = ("continue", token.to_owned()),
            _ if bytes < OBJECTS * 1024 => return Err("the list is incomplete".into()),
            _ => {
                let revision = metadata["resourceVersion"].as_str().ok_or("no revision")?;
                let query = format!("resourceVersion={revision}");
                return access.watch(&of.collection(), &query).await;
            }
        }
    }
}

/// Both servers put it at the end of a list of custom resources.
fn list_metadata(end: &[u8]) -> Result<Value> {
    const KEY: &[u8] = br#""metadata":"#;
    let at = memchr::memmem::rfind(end, KEY).ok_or("a list has no metadata")?;
    let mut values = serde_json::Deserializer::from_slice(&end[at + KEY.len()..]).into_iter();
    Ok(values.next().ok_or("a list has no metadata")??)
}
