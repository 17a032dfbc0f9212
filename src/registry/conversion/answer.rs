//! The answer to a write, converted before the commit.
//!
//! Invariant: a conversion that fails does so while nothing has changed, so a client that gets an error
//! need not wonder whether its write took effect.

use super::Converter;
use crate::meta::ApiError;
use crate::registry::{Endpoint, Part};
use crate::store::{Document, Stored, Transaction};

/// An answer that lacks only the `resourceVersion`, which the commit assigns.
pub(crate) struct PreparedAnswer {
    /// None if the stored bytes are the answer.
    converted: Option<Document>,
}

impl PreparedAnswer {
    /// Takes what the commit stored. Gives none if it stored nothing, as a removal does.
    pub(crate) fn complete(self, written: Vec<Stored>) -> Result<Option<Document>, ApiError> {
        let Some(stored) = written.into_iter().next() else {
            return Ok(None);
        };
        Ok(Some(match self.converted {
            Some(converted) => converted.at(stored.revision)?,
            None => stored.document,
        }))
    }
}

impl Converter {
    /// Converts what a transaction of one write would store to the version and the part of the request.
    pub(crate) async fn prepare_answer(
        &self,
        endpoint: &Endpoint,
        part: Part,
        transaction: &Transaction,
    ) -> Result<PreparedAnswer, ApiError> {
        let mut converted = None;
        if let Some(write) = transaction.writes.first()
            && write
                .draft()
                .is_some_and(|draft| draft.form() != endpoint.form || part == Part::Scale)
            && let Some(unstored) = write.uncommitted_result()
        {
            let whole = Box::pin(self.serve_one(endpoint, &unstored)).await?;
            converted = Some(endpoint.view(part, whole)?);
        }
        Ok(PreparedAnswer { converted })
    }
}
