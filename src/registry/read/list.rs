//! Listing a collection, a chunk at a time, and deleting one.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use super::filter::Filter;
use super::shared::{Labels, Served};
use crate::lifecycle::DeleteOptions;
use crate::load;
use crate::meta::{ApiError, Cause, Details, Reason, Status};
use crate::registry::deletion::collection::CollectionDeletion;
use crate::registry::{Deleter, Endpoint, Reader, Request, Selectors};
use crate::store::{Cursor, Document, Revision, StoreError, Stored};

/// How long a request waits for a revision that has not happened yet.
const FUTURE_PATIENCE: Duration = Duration::from_secs(1);

/// How many objects a list first reads at a time when memory is short.
const FIRST_STRIDE: usize = 16;

#[derive(Clone, Debug, Default)]
pub(crate) struct ListOptions {
    pub selectors: Selectors,
    pub limit: Option<usize>,
    pub snapshot: Snapshot,
}

#[derive(Clone, Debug, Default)]
pub(crate) enum Snapshot {
    #[default]
    Latest,
    NotOlderThan(Revision),
    Exact(Revision),
    Continue(String),
}

/// The metadata of a list, which is known once its items have been read.
#[derive(Clone, Debug)]
pub(crate) struct ListEnd {
    pub revision: Revision,
    pub continue_token: Option<String>,
    pub remaining: Option<i64>,
}

#[derive(Deserialize, Serialize)]
struct Token {
    /// None goes on from the present, after the snapshot has expired.
    revision: Option<Revision>,
    namespace: String,
    name: String,
    /// How many objects are left, so that no later page has to count them.
    remaining: Option<i64>,
}

impl Token {
    fn encode(&self) -> String {
        URL_SAFE_NO_PAD.encode(serde_json::to_vec(self).unwrap_or_default())
    }

    fn decode(text: &str) -> Result<Self, ApiError> {
        let token = URL_SAFE_NO_PAD
            .decode(text)
            .ok()
            .and_then(|bytes| serde_json::from_slice(&bytes).ok());
        token.ok_or_else(|| {
            ApiError::BadRequest("invalid continue token: continue key is not valid".to_owned())
        })
    }

    fn expired(self) -> ApiError {
        let message = "The provided continue parameter is too old to display a consistent list result. You can start a \
            new list without the continue parameter, or use the continue token in this response to retrieve the remainder \
            of the results. Continuing with the provided token results in an inconsistent list - objects that were \
            created, modified, or deleted between the time the first chunk was returned and now may show up in the list.";
        let token = Self {
            revision: None,
            remaining: None,
            ..self
        }
        .encode();
        Status {
            continue_token: Some(token),
            ..Status::failure(Reason::Expired, message.to_owned(), None)
        }
        .into()
    }
}

/// A list under way. It holds no more than a chunk in memory.
pub(crate) struct Listing {
    reader: Reader,
    endpoint: Endpoint,
    filter: Filter,
    cursor: Cursor,
    /// How many more items the limit allows.
    room: usize,
    /// How many objects were left when this page began, if that is known.
    total: Option<i64>,
    given: i64,
    /// How many objects to read at a time when memory is short. It follows how many the last batch took.
    stride: usize,
    /// Set once the limit is reached with objects still unseen.
    is_cut: bool,
    is_done: bool,
    deletion: Option<Box<CollectionDeletion>>,
}

impl Reader {
    pub(crate) async fn list(
        &self,
        endpoint: &Endpoint,
        namespace: Option<&str>,
        options: ListOptions,
    ) -> Result<Listing, ApiError> {
        let filter = Filter::new(endpoint, namespace, options.selectors)?;
        let mut cursor = Cursor::new(filter.range.clone(), self.store.revision());
        let mut total = None;
        match options.snapshot {
            Snapshot::Latest => {}
            Snapshot::NotOlderThan(revision) => cursor.revision = self.reach(revision).await?,
            Snapshot::Exact(revision) => {
                cursor.revision = self.reach(revision).await.map(|_| revision)?
            }
            Snapshot::Continue(token) => {
                let token = Token::decode(&token)?;
                cursor.revision = token.revision.unwrap_or(cursor.revision);
                self.reach(cursor.revision).await?;
                match self.store.check_history(cursor.revision).await {
                    Err(StoreError::Expired { .. }) => return Err(token.expired()),
                    checked => checked?,
                }
                (cursor.after, total) =
                    ((token.namespace.into(), token.name.into()), token.remaining);
            }
        }
        let is_first_page = cursor.after.1.is_empty();
        if is_first_page && options.limit.is_some() && filter.selects_all() {
            total = Some(self.store.count(&cursor.range, cursor.revision).await?);
        }
        Ok(Listing {
            reader: self.clone(),
            endpoint: endpoint.clone(),
            total: total.filter(|_| filter.selects_all()),
            filter,
            cursor,
            room: options.limit.unwrap_or(usize::MAX),
            given: 0,
            stride: FIRST_STRIDE,
            is_cut: false,
            is_done: false,
            deletion: None,
        })
    }

    /// Waits briefly for a revision, and gives the latest one.
    pub(crate) async fn reach(&self, revision: Revision) -> Result<Revision, ApiError> {
        if revision <= self.store.revision()
            || tokio::time::timeout(FUTURE_PATIENCE, self.store.reach(revision))
                .await
                .is_ok()
        {
            return Ok(self.store.revision());
        }
        let cause = Cause {
            reason: "ResourceVersionTooLarge".to_owned(),
            message: "Too large resource version".to_owned(),
            field: String::new(),
        };
        let details = Details {
            causes: vec![cause],
            retry_after_seconds: Some(1),
            ..Details::default()
        };
        let message = format!(
            "Timeout: Too large resource version: {revision}, current: {}",
            self.store.revision()
        );
        Err(Status::failure(Reason::Timeout, message, Some(details)).into())
    }
}

impl Listing {
    /// Makes it a deletecollection: each chunk is deleted before it is given.
    pub(crate) fn deleting(
        mut self,
        deleter: &Arc<Deleter>,
        options: DeleteOptions,
        request: &Request,
    ) -> Self {
        self.reader.converter = self.reader.converter.for_deletion();
        let deletion = CollectionDeletion::new(
            deleter,
            &self.endpoint,
            options,
            request,
            &self.cursor.range,
            self.cursor.revision,
        );
        Self {
            deletion: Some(Box::new(deletion)),
            ..self
        }
    }

    /// The next items; none at the end.
    pub(crate) async fn next(&mut self) -> Result<Option<Vec<Document>>, ApiError> {
        while !self.is_done {
            let is_first = self.given == 0;
            let (stored, documents): (Vec<_>, Vec<_>) =
                self.next_matches().await?.into_iter().unzip();
            if let Some(mut deletion) = self.deletion.take() {
                if is_first && !stored.is_empty() {
                    deletion.check(&stored).await?;
                    Box::pin(self.check_remaining(&mut deletion)).await?;
                }
                Box::pin(deletion.delete(stored)).await?;
                self.deletion = Some(deletion);
                // Deleting makes history, so one snapshot would expire under a large collection.
                self.cursor.revision = self.reader.store.revision();
            }
            if !documents.is_empty() {
                return Ok(Some(documents));
            }
        }
        load::hold(0);
        Ok(None)
    }

    async fn next_matches(&mut self) -> Result<Vec<(Stored, Document)>, ApiError> {
        // One more than there is room for shows whether another page follows.
        let mut wanted = if self.filter.selects_all() {
            self.room.saturating_add(1)
        } else {
            usize::MAX
        };
        load::reserve().await;
        let batch_bytes = load::batch_bytes();
        if batch_bytes < load::FULL_BATCH_BYTES {
            wanted = wanted.min(self.stride);
        }
        let mut ahead = self.cursor.clone();
        let page = self.reader.store.page(&mut ahead, wanted).await?;
        if page.is_empty() || self.room == 0 {
            (self.is_done, self.is_cut) = (true, !page.is_empty());
            return Ok(Vec::new());
        }
        let cost = page
            .iter()
            .map(|stored| self.filter.cost(&self.endpoint, stored))
            .sum();
        load::spend(cost).await;
        let candidates = self.take_candidates(page, batch_bytes, &mut ahead)?;
        let documents = self
            .reader
            .converter
            .serve(&self.endpoint, candidates.clone())
            .await?;
        let mut matches = Vec::with_capacity(documents.len());
        for (stored, document) in candidates.into_iter().zip(documents) {
            let served = Served::new(document);
            if matches.len() < self.room && self.filter.matches(&self.endpoint, &stored, &served)? {
                matches.push((stored, served.document));
            }
        }
        self.room -= matches.len();
        self.given += matches.len() as i64;
        match matches.last() {
            Some((last, _)) if self.room == 0 => {
                self.cursor.pass(&last.key);
                self.is_cut = self.cursor.after != ahead.after;
                self.is_done = self.is_cut;
            }
            _ => self.cursor = ahead,
        }
        Ok(matches)
    }

    /// The objects of a page that may match, as far as they fit into a batch. `cursor` is left before the rest.
    fn take_candidates(
        &mut self,
        page: Vec<Stored>,
        batch_bytes: usize,
        cursor: &mut Cursor,
    ) -> Result<Vec<Stored>, ApiError> {
        let mut candidates = Vec::with_capacity(page.len());
        let mut bytes = 0;
        self.stride = 2 * page.len();
        for (index, stored) in page.into_iter().enumerate() {
            if !self.filter.may_match(&stored, &Labels::default())? {
                continue;
            }
            bytes += stored.document.bytes().len();
            if bytes >= batch_bytes {
                cursor.pass(&stored.key);
                self.stride = index + 1;
                candidates.push(stored);
                break;
            }
            candidates.push(stored);
        }
        load::hold(bytes);
        Ok(candidates)
    }

    /// Converts and checks all later chunks, and then goes back to where the list was.
    async fn check_remaining(&mut self, deletion: &mut CollectionDeletion) -> Result<(), ApiError> {
        let position = (
            self.cursor.clone(),
            self.room,
            self.given,
            self.is_cut,
            self.is_done,
        );
        while !self.is_done {
            self.cursor.revision = self.reader.store.revision();
            let (chunk, _): (Vec<_>, Vec<_>) = self.next_matches().await?.into_iter().unzip();
            deletion.check(&chunk).await?;
        }
        (
            self.cursor,
            self.room,
            self.given,
            self.is_cut,
            self.is_done,
        ) = position;
        Ok(())
    }

    pub(crate) fn end(&self) -> ListEnd {
        let remaining = self
            .total
            .map(|total| total.saturating_sub(self.given))
            .filter(|_| self.is_cut);
        let token = || Token {
            revision: Some(self.cursor.revision),
            namespace: self.cursor.after.0.to_string(),
            name: self.cursor.after.1.to_string(),
            remaining,
        };
        ListEnd {
            revision: self.cursor.revision,
            continue_token: self.is_cut.then(|| token().encode()),
            remaining,
        }
    }
}
