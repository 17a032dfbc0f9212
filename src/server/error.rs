//! Why a server did not start, or a control of it failed.

use std::path::{Path, PathBuf};
use std::{fmt, io};

/// A failure, with a message that is meant for the user as it is.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is malformed, or contradicts another.
    #[error("{0}")]
    Settings(String),
    /// The address cannot be listened on.
    #[error("cannot listen on {address}: {cause}")]
    Listen {
        /// The address as it was given.
        address: String,
        /// The operating system's reason.
        cause: io::Error,
    },
    /// A file cannot be read or written, or does not hold what it should.
    #[error("{}: {problem}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// A manifest is malformed or was refused. The message starts with its file and line.
    #[error("{0}")]
    Manifest(String),
    /// The database cannot be opened or used.
    #[error("{0}")]
    Database(String),
    /// A wait ran out of time. The message says what it was still waiting on.
    #[error("{0}")]
    Timeout(String),
    /// What a test asserted does not hold.
    #[error("{0}")]
    Assertion(String),
    /// The system refused a thread, a key or another resource.
    #[error("{0}")]
    System(String),
}

impl Error {
    pub(crate) fn file(path: &Path, problem: impl fmt::Display) -> Self {
        Self::File {
            path: path.to_owned(),
            problem: problem.to_string(),
        }
    }

    pub(crate) fn database(cause: impl fmt::Display) -> Self {
        Self::Database(cause.to_string())
    }

    pub(crate) fn system(cause: impl fmt::Display) -> Self {
        Self::System(cause.to_string())
    }
}

/// The message, so that `unwrap` and `?` in a test print lines and not escapes.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
