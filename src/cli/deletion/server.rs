//! Where the questions go: to crdlite's own routes, or to another cluster through the plain API.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::admin::Page;
use crate::admin::source::Unread;
use crate::cli::Failure;
use crate::cli::client::Client;
use crate::cli::cluster::Cluster;
use crate::http::questions;

pub(super) struct Server {
    pub client: Arc<Client>,
    /// None for crdlite.
    pub other: Option<Cluster>,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Answer<T> {
    #[serde(flatten)]
    pub content: T,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unread: Vec<Unread>,
}

impl Server {
    pub(super) async fn open(client: Client) -> Result<Self, Failure> {
        let client = Arc::new(client);
        let mut other = None;
        if !client.is_crdlite().await? {
            other = Some(Cluster::open(client.clone()).await?);
        }
        Ok(Self { client, other })
    }

    pub(super) async fn ask<T: DeserializeOwned>(
        &mut self,
        question: &str,
        query: &[(&str, &str)],
    ) -> Result<Answer<T>, Failure> {
        let Some(cluster) = &mut self.other else {
            return super::fetch(&self.client, question, query).await;
        };
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(query)
            .finish();
        let answer = questions::answer(cluster, question, &query).await?;
        Ok(serde_json::from_value(answer)?)
    }

    pub(super) async fn ask_for_all<T: DeserializeOwned>(
        &mut self,
        question: &str,
        query: &[(&str, &str)],
    ) -> Result<Answer<Page<T>>, Failure> {
        let query = [query, &[("limit", "10000")]].concat();
        let mut all: Answer<Page<T>> = self.ask(question, &query).await?;
        while let Some(token) = all.content.next.take() {
            let query = [&query[..], &[("continue", &token)]].concat();
            let page: Page<T> = self.ask(question, &query).await?.content;
            all.content.items.extend(page.items);
            all.content.next = page.next;
        }
        Ok(all)
    }
}
