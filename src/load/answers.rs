//! The memory of answers, from reading their objects until the connection has written them.
//!
//! A streamed answer repeats three steps: [`wait_until_sent`], [`reserve`] room for the next batch, and
//! [`send`] its chunks. A chunk is counted until its last byte is written, over HTTP/1 and HTTP/2 alike.
//! Bytes that several answers share, such as one large event, are counted once.
//!
//! Three rules keep slow readers from starving the others:
//! - The fuller the buffer, the smaller the batches, down to a size that is not counted.
//! - When large objects fill it all the same, the connections that have left a chunk unread for longest
//!   are closed.
//! - Room goes first to an answer that is being read, and then to the latest to ask.

use std::collections::{BTreeMap, HashMap};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::{Capacity, Kind, TICKET, Ticket, current_ticket};
use crate::meta::ApiError;

/// A chunk up to this size is not counted. The limits on requests and watches bound their number.
pub(crate) const UNCOUNTED_BYTES: usize = 32 << 10;
/// The size of a batch while the buffer is nearly empty. The store reads about as much at a time.
pub(crate) const FULL_BATCH_BYTES: usize = 2 << 20;
const MEDIUM_BATCH_BYTES: usize = 128 << 10;
const SMALL_BATCH_BYTES: usize = UNCOUNTED_BYTES / 2;

pub(super) struct Buffer {
    limit: usize,
    patience: Duration,
    /// Bytes of batches that are being made. Like `unread`, it only grows under the ledger's lock.
    reserved: AtomicUsize,
    /// Bytes of the chunks in the ledger.
    unread: AtomicUsize,
    ledger: Mutex<Ledger>,
    room_freed: Notify,
}

#[derive(Default)]
struct Ledger {
    /// By serial number, so the oldest comes first.
    chunks: BTreeMap<u64, Entry>,
    next_serial: u64,
    /// How many entries hold the bytes at each address and length.
    holders: HashMap<(usize, usize), usize>,
}

struct Entry {
    address: usize,
    /// Zero for a small chunk, which is listed only because its request holds a place for reads.
    counted_bytes: usize,
    kind: Kind,
    since: Instant,
    hang_up: Arc<Notify>,
}

impl Buffer {
    pub(super) fn new(limit: usize, patience: Duration) -> Self {
        Self {
            limit,
            patience: patience.max(Duration::from_millis(1)),
            reserved: AtomicUsize::new(0),
            unread: AtomicUsize::new(0),
            ledger: Mutex::default(),
            room_freed: Notify::new(),
        }
    }

    pub(super) fn used(&self) -> usize {
        self.reserved.load(SeqCst) + self.unread.load(SeqCst)
    }

    /// The last quarter is kept for answers that are being read.
    fn limit_for_newcomers(&self) -> usize {
        self.limit - self.limit / 4
    }

    fn try_reserve(&self, bytes: usize, limit: usize) -> bool {
        let _ledger = self.ledger.lock();
        let has_room = self.used() <= limit;
        if has_room {
            self.reserved.fetch_add(bytes, SeqCst);
        }
        has_room
    }

    /// Wakes one waiter, which wakes the next if there is still room.
    fn offer_room(&self) {
        if self.used() <= self.limit_for_newcomers() {
            self.room_freed.notify_last();
        }
    }

    fn enter(&self, entry: Entry) -> u64 {
        let mut ledger = self.ledger.lock();
        let bytes = entry.counted_bytes;
        let holders = ledger.holders.entry((entry.address, bytes)).or_default();
        *holders += 1;
        if *holders == 1 {
            self.unread.fetch_add(bytes, SeqCst);
        }
        // The answer to a write can neither wait nor be refused, so this is the bound of last resort.
        self.evict(
            &mut ledger,
            self.limit.saturating_mul(2) + bytes,
            Duration::ZERO,
        );
        let serial = ledger.next_serial;
        ledger.next_serial += 1;
        ledger.chunks.insert(serial, entry);
        serial
    }

    fn remove(&self, ledger: &mut Ledger, serial: u64) -> Option<Entry> {
        let entry = ledger.chunks.remove(&serial)?;
        let key = (entry.address, entry.counted_bytes);
        let holders = ledger.holders.get_mut(&key)?;
        *holders -= 1;
        if *holders == 0 {
            ledger.holders.remove(&key);
            self.unread.fetch_sub(entry.counted_bytes, SeqCst);
            self.offer_room();
        }
        Some(entry)
    }

    /// Closes connections, of those that have left a chunk unread for `age`, until `target` bytes are left.
    fn evict(&self, ledger: &mut Ledger, target: usize, age: Duration) {
        while self.unread.load(SeqCst) > target
            && self.close_oldest(ledger, age, |entry| entry.counted_bytes > 0)
        {}
    }

    fn close_oldest(&self, ledger: &mut Ledger, age: Duration, test: fn(&Entry) -> bool) -> bool {
        let oldest = ledger.chunks.iter().find(|(_, entry)| test(entry));
        let stale = oldest.filter(|(_, entry)| entry.since.elapsed() >= age);
        let serial = stale.map(|(serial, _)| *serial);
        let Some(entry) = serial.and_then(|serial| self.remove(ledger, serial)) else {
            return false;
        };
        tracing::debug!("a connection is closed because others need what its unread answer holds");
        entry.hang_up.notify_one();
        true
    }

    fn evict_slow_readers(&self) {
        self.evict(&mut self.ledger.lock(), self.limit / 2, self.patience);
    }
}

impl Capacity {
    /// Frees a place for reads, if a client that has stopped reading holds one.
    pub(crate) fn evict_stalled_read(&self) {
        let buffer = &self.answers;
        let is_read = |entry: &Entry| entry.kind == Kind::Read;
        buffer.close_oldest(&mut buffer.ledger.lock(), buffer.patience, is_read);
    }
}

/// What one request has in the buffer.
#[derive(Default)]
pub(super) struct Account {
    reserved: AtomicUsize,
    has_had_room: AtomicBool,
    has_sent: AtomicBool,
    backlog: Arc<Backlog>,
}

/// The bytes that a request has handed to its connection and that are not yet written.
#[derive(Default)]
struct Backlog {
    bytes: AtomicUsize,
    shrunk: AtomicWaker,
}

/// Bytes on their way to a client. The connection drops them once they are written.
struct Chunk {
    bytes: Bytes,
    backlog: Arc<Backlog>,
    entry: Option<(Arc<Capacity>, u64)>,
}

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        if let Some((capacity, serial)) = &self.entry {
            let buffer = &capacity.answers;
            buffer.remove(&mut buffer.ledger.lock(), *serial);
        }
        self.backlog.bytes.fetch_sub(self.bytes.len(), SeqCst);
        self.backlog.shrunk.wake();
    }
}

impl Ticket {
    /// Whether the answer waits for its client to read.
    pub(crate) fn is_backed_up(&self) -> bool {
        self.answer.backlog.bytes.load(SeqCst) > UNCOUNTED_BYTES
    }

    /// Whether the handler has called [`send`], and so counts its own chunks.
    pub(crate) fn has_sent(&self) -> bool {
        self.answer.has_sent.load(Relaxed)
    }

    /// Counts an answer that is complete. A read has changed nothing, so it is refused if there is no room.
    pub(crate) fn send_whole(&self, bytes: Bytes) -> Result<Bytes, ApiError> {
        let buffer = &self.capacity.answers;
        if buffer.used() > buffer.limit {
            buffer.evict_slow_readers();
        }
        let may_refuse = self.kind == Kind::Read && !self.answer.has_had_room.load(Relaxed);
        if may_refuse && buffer.used() > buffer.limit {
            self.capacity.refusals.inc();
            return Err(ApiError::Overloaded);
        }
        Ok(self.send(bytes))
    }

    fn send(&self, bytes: Bytes) -> Bytes {
        let is_counted = bytes.len() > UNCOUNTED_BYTES;
        let entry = (is_counted || self.kind == Kind::Read).then(|| {
            let serial = self.capacity.answers.enter(Entry {
                address: bytes.as_ptr().addr(),
                counted_bytes: if is_counted { bytes.len() } else { 0 },
                kind: self.kind,
                since: Instant::now(),
                hang_up: self.hang_up.clone(),
            });
            (self.capacity.clone(), serial)
        });
        self.hold(0);
        self.answer.has_sent.store(true, Relaxed);
        let backlog = self.answer.backlog.clone();
        backlog.bytes.fetch_add(bytes.len(), SeqCst);
        Bytes::from_owner(Chunk {
            bytes,
            backlog,
            entry,
        })
    }

    pub(super) fn hold(&self, bytes: usize) {
        let before = self.answer.reserved.swap(bytes, Relaxed);
        let buffer = &self.capacity.answers;
        if bytes > before {
            let _ledger = buffer.ledger.lock();
            buffer.reserved.fetch_add(bytes - before, SeqCst);
        } else if bytes < before {
            buffer.reserved.fetch_sub(before - bytes, SeqCst);
            buffer.offer_room();
        }
    }
}

/// Waits for room to read a full batch. It is held until [`hold`] or [`send`] says what became of it.
pub(crate) async fn reserve() {
    let Some(ticket) = current_ticket() else {
        return;
    };
    let buffer = &ticket.capacity.answers;
    let before = ticket.answer.reserved.swap(0, Relaxed);
    buffer.reserved.fetch_sub(before, SeqCst);
    let mut limit = buffer.limit_for_newcomers();
    if ticket.answer.has_had_room.swap(true, Relaxed) {
        limit = buffer.limit;
    }
    while !buffer.try_reserve(FULL_BATCH_BYTES, limit) {
        limit = buffer.limit_for_newcomers();
        let mut freed = pin!(buffer.room_freed.notified());
        freed.as_mut().enable();
        // Room that came free since the attempt would otherwise go unnoticed.
        buffer.offer_room();
        buffer.evict_slow_readers();
        while timeout(buffer.patience, freed.as_mut()).await.is_err() {
            buffer.evict_slow_readers();
        }
    }
    ticket.answer.reserved.store(FULL_BATCH_BYTES, Relaxed);
    buffer.offer_room();
}

/// Corrects the reservation to what the batch really takes; zero gives it back.
pub(crate) fn hold(bytes: usize) {
    let _ = TICKET.try_with(|ticket| ticket.hold(bytes));
}

/// How many bytes of objects the next batch should have. It has at least one object, whatever its size.
pub(crate) fn batch_bytes() -> usize {
    let size = TICKET.try_with(|ticket| {
        let buffer = &ticket.capacity.answers;
        let own = ticket.answer.reserved.load(Relaxed);
        if buffer.used().saturating_sub(own) <= buffer.limit / 4 {
            FULL_BATCH_BYTES
        } else if buffer.unread.load(SeqCst) <= buffer.limit / 8 * 3 {
            MEDIUM_BATCH_BYTES
        } else {
            SMALL_BATCH_BYTES
        }
    });
    size.unwrap_or(FULL_BATCH_BYTES)
}

/// The same bytes, counted in place of the reservation until the connection has written them.
pub(crate) fn send(bytes: Bytes) -> Bytes {
    match current_ticket() {
        Some(ticket) => ticket.send(bytes),
        None => bytes,
    }
}

/// Waits until the connection has written what was sent, but for an uncounted rest.
pub(crate) async fn wait_until_sent() {
    let Some(ticket) = current_ticket().filter(|ticket| ticket.is_backed_up()) else {
        return;
    };
    poll_fn(|context| {
        ticket.answer.backlog.shrunk.register(context.waker());
        if ticket.is_backed_up() {
            Poll::Pending
        } else {
            Poll::Ready(())
        }
    })
    .await;
}
