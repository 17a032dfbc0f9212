//! Concurrent clients, and the statistics of their requests.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;

use crate::Result;
use crate::client::{Access, Client};

pub const CLIENTS: usize = 32;

#[derive(Default)]
pub struct Timings(pub Vec<Duration>);

impl Timings {
    /// Runs a step so many times. Each run says how long its measured part took.
    pub async fn of(
        runs: usize,
        mut step: impl AsyncFnMut(usize) -> Result<Duration>,
    ) -> Result<Self> {
        let mut timings = Vec::new();
        for run in 0..runs {
            timings.push(step(run).await?);
        }
        Ok(Self(timings))
    }

    pub fn median(&self) -> Duration {
        self.percentile(50)
    }

    pub fn percentile(&self, percent: usize) -> Duration {
        let mut sorted = self.0.clone();
        sorted.sort();
        sorted[sorted.len() * percent / 100]
    }
}

pub async fn timed(work: impl Future<Output = Result<()>>) -> Result<Duration> {
    let started = Instant::now();
    work.await.map(|()| started.elapsed())
}

pub struct Load {
    pub per_second: f64,
    pub latencies: Timings,
}

/// Does the requests numbered `0..count` from 32 connections, spread over the servers.
pub async fn load(
    servers: &[&Access],
    count: usize,
    request: impl AsyncFn(&mut Client, usize) -> Result<()>,
) -> Result<Load> {
    let connections = servers
        .iter()
        .cycle()
        .take(CLIENTS)
        .map(|server| server.connect());
    let clients = try_join_all(connections).await?;
    let (next, started) = (Cell::new(0), Instant::now());
    let work = async |mut client: Client| {
        let mut latencies = Vec::new();
        while let number = next.replace(next.get() + 1)
            && number < count
        {
            latencies.push(timed(request(&mut client, number)).await?);
        }
        Result::Ok(latencies)
    };
    let latencies = try_join_all(clients.into_iter().map(&work)).await?.concat();
    Ok(Load {
        per_second: count as f64 / started.elapsed().as_secs_f64(),
        latencies: Timings(latencies),
    })
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
