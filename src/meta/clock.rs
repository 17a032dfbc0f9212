//! The server's time: the system's, or a manual one that a test moves.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

/// Monotonic time since the clock was made. Jumps of the wall clock do not move it.
pub(crate) type Moment = Duration;

#[derive(Clone, Debug)]
pub(crate) struct Clock {
    source: Arc<Source>,
    /// The least that the wall clock was ever ahead of the monotonic one, in milliseconds.
    least_offset: Arc<AtomicI64>,
}

#[derive(Debug)]
enum Source {
    System {
        origin: Instant,
    },
    Manual {
        origin: Mutex<Timestamp>,
        elapsed: watch::Sender<Duration>,
        /// If it is set, real time passes on top of `elapsed`.
        running_since: Option<Instant>,
    },
}

impl Clock {
    fn new(source: Source) -> Self {
        let clock = Self {
            source: Arc::new(source),
            least_offset: Arc::new(AtomicI64::new(i64::MAX)),
        };
        // Jumps are measured from here.
        clock.steady_now();
        clock
    }

    pub(crate) fn system() -> Self {
        let origin = Instant::now();
        Self::new(Source::System { origin })
    }

    /// A clock that starts at the current second and stands still until it is advanced.
    pub(crate) fn manual() -> Self {
        Self::new(Source::Manual {
            origin: Mutex::new(whole_second(Timestamp::now())),
            elapsed: watch::Sender::new(Duration::ZERO),
            running_since: None,
        })
    }

    /// A clock that runs, and that can be advanced as well.
    pub(crate) fn running() -> Self {
        Self::new(Source::Manual {
            origin: Mutex::new(Timestamp::now()),
            elapsed: watch::Sender::new(Duration::ZERO),
            running_since: Some(Instant::now()),
        })
    }

    /// Whether time passes only when the clock is advanced.
    pub(crate) fn stands_still(&self) -> bool {
        matches!(
            *self.source,
            Source::Manual {
                running_since: None,
                ..
            }
        )
    }

    /// Moves a manual clock. Returns false for the system's, which cannot be moved.
    pub(crate) fn advance(&self, by: Duration) -> bool {
        let Source::Manual { elapsed, .. } = &*self.source else {
            return false;
        };
        elapsed.send_modify(|elapsed| *elapsed = elapsed.saturating_add(by));
        true
    }

    /// Sets a manual clock's wall time forward or back, as an administrator or NTP would.
    #[cfg(test)]
    pub(crate) fn shift_wall(&self, seconds: i64) {
        if let Source::Manual { origin, .. } = &*self.source {
            *origin.lock() += SignedDuration::from_secs(seconds);
        }
    }

    /// The wall time in whole seconds, which is all that Kubernetes' timestamps hold.
    pub(crate) fn now(&self) -> Timestamp {
        whole_second(self.wall_time())
    }

    /// As `now`, less the jumps forward that the wall clock has made. It never runs faster than time does.
    pub(crate) fn steady_now(&self) -> Timestamp {
        let elapsed = i64::try_from(self.moment().as_millis()).unwrap_or(i64::MAX);
        let now = self.wall_time();
        let offset = now.as_millisecond().saturating_sub(elapsed);
        let least = self
            .least_offset
            .fetch_min(offset, Ordering::Relaxed)
            .min(offset);
        let jumped =
            SignedDuration::from_secs(offset.saturating_sub(least).saturating_add(500) / 1000);
        whole_second(now.saturating_sub(jumped).unwrap_or(now))
    }

    /// As `now`, with the fraction of the second.
    pub(crate) fn wall_time(&self) -> Timestamp {
        match &*self.source {
            Source::System { .. } => Timestamp::now(),
            Source::Manual { origin, .. } => origin
                .lock()
                .saturating_add(self.moment())
                .unwrap_or(Timestamp::MAX),
        }
    }

    pub(crate) fn moment(&self) -> Moment {
        match &*self.source {
            Source::System { origin } => origin.elapsed(),
            Source::Manual {
                elapsed,
                running_since,
                ..
            } => {
                let run = running_since.map_or(Duration::ZERO, |start| start.elapsed());
                elapsed.borrow().saturating_add(run)
            }
        }
    }

    pub(crate) async fn sleep_until(&self, deadline: Moment) {
        match &*self.source {
            Source::System { origin } => {
                tokio::time::sleep(deadline.saturating_sub(origin.elapsed())).await;
            }
            Source::Manual {
                elapsed,
                running_since,
                ..
            } => {
                let mut advanced = elapsed.subscribe();
                while self.moment() < deadline {
                    let left = deadline.saturating_sub(self.moment());
                    tokio::select! {
                        // The sender lives as long as `self`, so the wait cannot fail.
                        _ = advanced.changed() => {}
                        () = tokio::time::sleep(left), if running_since.is_some() => {}
                    }
                }
            }
        }
    }
}

fn whole_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// A time as Kubernetes writes it: RFC 3339, UTC, whole seconds.
pub(crate) fn format_time(time: Timestamp) -> String {
    whole_second(time).to_string()
}
