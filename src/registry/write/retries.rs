//! The bound on a write that keeps losing races.

use std::time::Duration;

use tokio::time::Instant;

use crate::meta::{ApiError, Reason, Status};

/// As long as kube-apiserver gives a request.
const PATIENCE: Duration = Duration::from_secs(60);

/// Each lost round is another writer's success, so the bound is a time and not a count.
#[derive(Default)]
pub(crate) struct Retries {
    deadline: Option<Instant>,
}

impl Retries {
    pub(crate) fn begin_round(&mut self) -> Result<(), ApiError> {
        let now = Instant::now();
        if now <= *self.deadline.get_or_insert(now + PATIENCE) {
            return Ok(());
        }
        let message = "Timeout: other writes kept changing what this one depends on".to_owned();
        Err(Status::failure(Reason::Timeout, message, None).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_end_at_the_deadline() {
        let mut retries = Retries::default();
        retries.begin_round().unwrap();
        retries.begin_round().unwrap();
        retries.deadline = Some(Instant::now() - Duration::from_millis(1));
        assert_eq!(retries.begin_round().unwrap_err().to_status().code, 504);
    }
}
