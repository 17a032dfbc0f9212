//! Joins the frames of an HTTP/2 connection into few writes.
//!
//! The `h2` crate flushes after each frame of data. An event for many watchers on one connection would so cost
//! a TLS record and a system call for each, which is most of its cost. Here a flush only has the connection's
//! task polled again, after the tasks that are ready, and the bytes leave when those have added no more.
//!
//! This relies on an HTTP/2 connection trying to read whenever it is polled. HTTP/1 does not, and is passed through.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// With so many bytes waiting, a write sends them first.
const FULL_BYTES: usize = 64 << 10;
/// How often the bytes may be held back because more have just been added.
const MOST_DELAYS: u8 = 3;

pub(super) struct Coalescing<S> {
    stream: S,
    is_http2: bool,
    /// It has no capacity while the connection is quiet.
    waiting: Vec<u8>,
    /// How many of `waiting` the stream has taken.
    sent: usize,
    /// Whether there are bytes, here or in the stream, that have not been flushed.
    is_dirty: bool,
    has_grown: bool,
    delays: u8,
}

impl<S: AsyncWrite + Unpin> Coalescing<S> {
    pub(super) fn new(stream: S, is_http2: bool) -> Self {
        Self {
            stream,
            is_http2,
            waiting: Vec::new(),
            sent: 0,
            is_dirty: false,
            has_grown: false,
            delays: 0,
        }
    }

    fn poll_hand_over(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.sent < self.waiting.len() {
            let rest = &self.waiting[self.sent..];
            match ready!(Pin::new(&mut self.stream).poll_write(context, rest))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                taken => self.sent += taken,
            }
        }
        self.waiting.clear();
        self.sent = 0;
        Poll::Ready(Ok(()))
    }

    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_hand_over(context))?;
        self.waiting = Vec::new();
        ready!(Pin::new(&mut self.stream).poll_flush(context))?;
        self.is_dirty = false;
        self.delays = 0;
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Coalescing<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if std::mem::take(&mut self.has_grown) && self.delays < MOST_DELAYS {
            self.delays += 1;
            context.waker().wake_by_ref();
        } else if self.is_dirty {
            // If the stream is full, it wakes the task when it has room. Reading goes on meanwhile.
            let _ = self.poll_send(context)?;
        }
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Coalescing<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if !self.is_http2 {
            return Pin::new(&mut self.stream).poll_write(context, bytes);
        }
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if !self.is_http2 {
            return Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        }
        if self.waiting.len() >= FULL_BYTES {
            ready!(self.poll_hand_over(context))?;
        }
        let before = self.waiting.len();
        for slice in slices {
            let room = FULL_BYTES - self.waiting.len();
            self.waiting
                .extend_from_slice(&slice[..slice.len().min(room)]);
        }
        self.is_dirty = true;
        if !std::mem::replace(&mut self.has_grown, true) {
            context.waker().wake_by_ref();
        }
        Poll::Ready(Ok(self.waiting.len() - before))
    }

    fn is_write_vectored(&self) -> bool {
        self.is_http2 || self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.is_http2 {
            return Poll::Ready(Ok(()));
        }
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_hand_over(context))?;
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
