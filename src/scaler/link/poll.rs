//! Polls `/queue` on an interceptor that has no stream, such as the add-on's.

use std::{borrow::Cow, collections::HashMap, time::Duration};

use http_body_util::BodyExt as _;
use serde::Deserialize;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, MissedTickBehavior},
};

use super::{
    Link,
    connection::{Connection, with_deadline},
};
use crate::net::BoxError;
use crate::scaler::tracker::{Polled, Update, check_key};

/// Room for about 100,000 routes.
const MAX_REPLY: usize = 8 << 20;
/// Bytes of all replies that are being read, so that a large fleet cannot fill the pod.
static BUFFERED: Semaphore = Semaphore::const_new(2 * MAX_REPLY);

#[derive(Deserialize, PartialEq, Eq, Hash)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

/// Add-on 0.8 to 0.13 has `RPS`, and later versions have `RequestCount`.
#[derive(Deserialize)]
struct Counts {
    #[serde(rename = "Concurrency", alias = "concurrency")]
    concurrency: u32,
    #[serde(rename = "RequestCount", alias = "requestCount")]
    total: Option<u64>,
    #[serde(rename = "RPS", alias = "rps", default)]
    rate: f64,
}

impl Link {
    /// Polls at least once, and returns when a poll is due after `span`.
    pub(super) async fn poll(&mut self, span: Duration) -> Result<(), BoxError> {
        let mut ticks = tokio::time::interval(self.scaler.options.poll_interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut connection = with_deadline(Connection::open(self.address)).await?;
        let until = ticks.tick().await + span;
        loop {
            let started = Instant::now();
            if connection.sender.is_closed() {
                connection = with_deadline(Connection::open(self.address)).await?;
            }
            self.poll_once(&mut connection).await?;
            self.fetched(started, "poll");
            if ticks.tick().await >= until {
                return Ok(());
            }
        }
    }

    async fn poll_once(&self, connection: &mut Connection) -> Result<(), BoxError> {
        let (reply, _room) = with_deadline(fetch(connection)).await?;
        // All of it is checked first, so that a bad reply changes nothing.
        let routes = parse(&reply)?;
        self.scaler.update(|state| -> Result<(), BoxError> {
            state.tracker.begin(self.replica, None, false);
            for (Key(key), counts) in &routes {
                let polled = Polled { key, concurrency: counts.concurrency, total: counts.total, rate: counts.rate };
                state.record(self.replica, Update::Poll(polled))?;
            }
            state.tracker.complete(self.replica);
            Ok(())
        })
    }
}

async fn fetch(connection: &mut Connection) -> Result<(Vec<u8>, SemaphorePermit<'static>), BoxError> {
    let response = connection.get("/queue").await?;
    if !response.status().is_success() {
        return Err(format!("/queue answered {}", response.status()).into());
    }
    let mut body = response.into_body();
    let mut reply = Vec::new();
    let mut room = BUFFERED.try_acquire_many(0)?;
    while let Some(frame) = body.frame().await.transpose()? {
        let Some(data) = frame.data_ref() else {
            continue;
        };
        if reply.len() + data.len() > MAX_REPLY {
            return Err(format!("the reply is larger than {} MiB", MAX_REPLY >> 20).into());
        }
        let more = BUFFERED.try_acquire_many(u32::try_from(data.len())?);
        room.merge(more.map_err(|_| "too many large replies at once")?);
        reply.extend_from_slice(data);
    }
    Ok((reply, room))
}

fn parse(reply: &[u8]) -> Result<HashMap<Key<'_>, Counts>, BoxError> {
    let routes: HashMap<Key<'_>, Counts> = serde_json::from_slice(reply)?;
    for (Key(key), counts) in &routes {
        check_key(key)?;
        if !(0.0..=f64::from(u32::MAX)).contains(&counts.rate) {
            return Err(format!("the rate of {key:?} is {:e}", counts.rate).into());
        }
    }
    Ok(routes)
}
