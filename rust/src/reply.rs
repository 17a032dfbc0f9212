//! The result of a control, which can be awaited on any executor or waited for without one.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

/// A failure, with a message that is meant for the user as it is.
#[non_exhaustive]
pub enum Error {
    /// The test has made a mistake, such as a misspelt name or a bad manifest.
    Settings(String),
    /// A wait ran out of time. The message says what it was still waiting on.
    Timeout(String),
    /// What the test asserted does not hold.
    Assertion(String),
    /// The server did not start, has ended, or has failed.
    System(String),
}

impl Error {
    pub(crate) fn system(cause: impl fmt::Display) -> Self {
        Self::System(cause.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Settings(text)
        | Self::Timeout(text)
        | Self::Assertion(text)
        | Self::System(text)) = self;
        f.write_str(text)
    }
}

/// The message, so that `unwrap` and `?` in a test print lines and not escapes.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// A control that has yet to run. It is a future.
#[must_use = "a control does nothing until it is awaited or waited for"]
pub struct Reply<'a, T>(Pin<Box<dyn Future<Output = Result<T, Error>> + Send + 'a>>);

impl<'a, T> Reply<'a, T> {
    pub(crate) fn new(control: impl Future<Output = Result<T, Error>> + Send + 'a) -> Self {
        Self(Box::pin(control))
    }

    /// Blocks this thread until the control is done.
    pub fn wait(self) -> Result<T, Error> {
        pollster::block_on(self)
    }
}

impl<T> Future for Reply<'_, T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(context)
    }
}
