use std::pin::pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::sync::{mpsc, oneshot};

use super::*;
use crate::meta::ApiError;

const MIB: usize = 1 << 20;
const NEVER: Duration = Duration::from_secs(3600);

fn capacity(buffer_bytes: usize, patience: Duration) -> Arc<Capacity> {
    Capacity::new(1, buffer_bytes, patience, Counter::default())
}

fn ticket(capacity: &Arc<Capacity>, kind: Kind) -> Arc<Ticket> {
    capacity.ticket(kind, None, Arc::default())
}

fn was_closed(ticket: &Ticket) -> bool {
    ticket.hang_up.notified().now_or_never().is_some()
}

async fn send_batch(ticket: &Arc<Ticket>, bytes: Bytes) -> Bytes {
    let batch = async {
        reserve().await;
        send(bytes)
    };
    ticket.run(batch).await
}

#[tokio::test]
async fn only_costly_work_changes_threads_and_it_returns_when_it_waits() {
    let runtime = thread::current().id();
    let is_on_runtime = move || thread::current().id() == runtime;
    let work = async move {
        spend(COSTLY - 1).await;
        let cheap = is_on_runtime();
        spend(COSTLY).await;
        let costly = is_on_runtime();
        tokio::task::yield_now().await;
        [cheap, costly, is_on_runtime()]
    };
    let ticket = ticket(&capacity(MIB, NEVER), Kind::Write);
    assert_eq!(ticket.run(work).await, [true, false, true]);
}

#[tokio::test]
async fn very_costly_work_takes_one_thread_a_core_and_lets_lighter_work_pass() {
    let capacity = capacity(MIB, NEVER);
    let cores = thread::available_parallelism().unwrap().get();
    let running = Arc::new(AtomicUsize::new(0));
    let (started, mut starts) = mpsc::unbounded_channel();
    let jobs = (0..3 * cores).map(|_| {
        let ticket = ticket(&capacity, Kind::Write);
        let (running, started) = (running.clone(), started.clone());
        let work = async move {
            spend(VERY_COSTLY).await;
            let at_once = running.fetch_add(1, SeqCst) + 1;
            let (finish, finished) = std::sync::mpsc::channel::<()>();
            started.send(finish).unwrap();
            let _ = finished.recv();
            running.fetch_sub(1, SeqCst);
            at_once
        };
        tokio::spawn(async move { ticket.run(work).await })
    });
    let jobs: Vec<_> = jobs.collect();
    let mut blocked = Vec::new();
    for _ in 0..cores {
        blocked.push(starts.recv().await);
    }
    ticket(&capacity, Kind::Read).run(spend(COSTLY)).await;
    drop((blocked, started));
    while starts.recv().await.is_some() {}
    let most = join_all(jobs).await.into_iter().map(Result::unwrap).max();
    assert_eq!(most, Some(cores));
}

#[tokio::test]
async fn shared_bytes_count_once_and_until_their_last_holder_has_sent_them() {
    let capacity = capacity(8 * MIB, NEVER);
    let event = Bytes::from(vec![0; MIB]);
    let mut unread = Vec::new();
    for _ in 0..100 {
        unread.push(send_batch(&ticket(&capacity, Kind::Watch), event.clone()).await);
    }
    unread.truncate(1);
    assert_eq!(capacity.answers.used(), MIB);
    unread.clear();
    assert_eq!(capacity.answers.used(), 0);
}

#[tokio::test]
async fn batches_shrink_so_that_any_number_of_stalled_readers_fit() {
    let capacity = capacity(32 * MIB, NEVER);
    let mut unread = Vec::new();
    for _ in 0..1000 {
        let batch = async {
            reserve().await;
            send(vec![0; batch_bytes()].into())
        };
        unread.push(ticket(&capacity, Kind::Watch).run(batch).await);
    }
    assert!(capacity.answers.used() < 16 * MIB);
    assert_eq!(unread[0].len(), FULL_BATCH_BYTES);
    assert!(unread[999].len() <= UNCOUNTED_BYTES);
}

#[tokio::test]
async fn a_full_buffer_makes_a_stream_wait_and_refuses_a_whole_read() {
    let capacity = capacity(MIB, NEVER);
    let [slow, next] = [Kind::Watch; 2].map(|kind| ticket(&capacity, kind));
    let unread = send_batch(&slow, vec![0; 2 * MIB].into()).await;
    let mut waiting = pin!(send_batch(&next, Bytes::new()));
    assert!(waiting.as_mut().now_or_never().is_none());
    let refused = ticket(&capacity, Kind::Read).send_whole(vec![0; MIB].into());
    assert!(matches!(refused, Err(ApiError::Overloaded)));
    drop(unread);
    waiting.await;
    assert!(!was_closed(&slow));
}

#[tokio::test]
async fn the_slowest_reader_is_closed_to_make_room() {
    let capacity = capacity(4 * MIB, Duration::ZERO);
    let tickets = [Kind::Watch; 3].map(|kind| ticket(&capacity, kind));
    let mut unread = Vec::new();
    for ticket in &tickets {
        unread.push(send_batch(ticket, vec![0; 2 * MIB].into()).await);
    }
    assert_eq!(tickets.map(|one| was_closed(&one)), [true, false, false]);
}

#[tokio::test]
async fn unread_answers_to_writes_are_bounded_too() {
    let capacity = capacity(2 * MIB, NEVER);
    let answer = |_| ticket(&capacity, Kind::Write).send_whole(vec![0; MIB].into());
    let _unread: Vec<_> = (0..20).map(answer).map(Result::unwrap).collect();
    assert_eq!(capacity.answers.used(), 5 * MIB);
}

#[tokio::test]
async fn a_wait_for_a_hook_frees_the_place_and_is_bounded_for_each_hook() {
    let capacity = capacity(MIB, NEVER);
    let places = Pool::new(1, &Counter::default());
    let place = places.share();
    place.grow(1).unwrap();
    let first = capacity.ticket(Kind::Write, Some(place), Arc::default());
    let (answer, answered) = oneshot::channel::<()>();
    let mut waiting = pin!(first.run(wait_for("hanging", 0, answered)));
    assert!(waiting.as_mut().now_or_never().is_none());
    assert!(places.share().grow(1).is_ok());

    let other = ticket(&capacity, Kind::Write);
    assert!(other.run(wait_for("hanging", 0, async {})).await.is_err());
    assert!(other.run(wait_for("healthy", 0, async {})).await.is_ok());
    drop(answer);
    assert!(waiting.await.is_ok());
    assert!(places.share().grow(1).is_err());
    assert!(other.run(wait_for("hanging", 0, async {})).await.is_ok());
}
