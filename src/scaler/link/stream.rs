//! Reads an interceptor's stream of counts.

use http::{StatusCode, header::CONTENT_TYPE};
use http_body_util::BodyExt as _;
use tokio::time::Instant;
use tracing::info;

use super::{
    Link,
    connection::{Connection, with_deadline},
};
use crate::{
    admin::wire::{self, Line},
    net::BoxError,
    scaler::tracker::Update,
};

const MAX_INSTANCE: usize = 64;

pub enum End {
    Goodbye,
    /// The interceptor has no table yet.
    Starting,
    /// It cannot serve a stream just now.
    Busy,
    /// The interceptor has no stream, or none that this scaler can read.
    NotOffered,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Hello,
    Snapshot,
    Changes,
}

impl Link {
    pub(super) async fn stream(&mut self) -> Result<End, BoxError> {
        let started = Instant::now();
        let mut connection = with_deadline(Connection::open(self.address)).await?;
        let target = format!("/queue/stream?version={}", wire::VERSION);
        let response = with_deadline(connection.get(&target)).await?;
        if response.status() == StatusCode::SERVICE_UNAVAILABLE {
            let is_starting = response.headers().contains_key(wire::STARTING_HEADER);
            return Ok(if is_starting { End::Starting } else { End::Busy });
        }
        let content_type = response.headers().get(CONTENT_TYPE);
        if !response.status().is_success() || content_type.is_none_or(|given| given != wire::CONTENT_TYPE) {
            return Ok(End::NotOffered);
        }

        let mut body = response.into_body();
        let mut phase = Phase::Hello;
        let mut partial = Vec::new();
        loop {
            let frame = with_deadline(async { body.frame().await.transpose() }).await?;
            let frame = frame.ok_or("the stream ended without a goodbye")?;
            let Some(data) = frame.data_ref() else {
                continue;
            };
            for piece in data.split_inclusive(|byte| *byte == b'\n') {
                if partial.len() + piece.len() > wire::MAX_LINE {
                    return Err(format!("a line is longer than {} bytes", wire::MAX_LINE).into());
                }
                partial.extend_from_slice(piece);
                if piece.ends_with(b"\n") {
                    let line = serde_json::from_slice(&partial)?;
                    partial.clear();
                    if let Some(end) = self.apply(line, &mut phase, started)? {
                        return Ok(end);
                    }
                }
            }
        }
    }

    fn apply(&mut self, line: Line, phase: &mut Phase, started: Instant) -> Result<Option<End>, BoxError> {
        let (scaler, replica) = (&self.scaler, self.replica);
        match (*phase, line) {
            (Phase::Hello, Line::Hello { version, .. }) if version != wire::VERSION => {
                return Ok(Some(End::NotOffered));
            }
            // The redial after a goodbye can reach the same process, which may exit before it says another.
            (Phase::Hello, Line::Hello { instance, .. }) if self.drained.as_ref() == Some(&instance) => {
                return Ok(Some(End::Goodbye));
            }
            (Phase::Hello, Line::Hello { instance, reports_awake, .. }) if instance.len() <= MAX_INSTANCE => {
                self.instance = Some(instance.clone());
                scaler.update(|state| state.tracker.begin(replica, Some(instance), reports_awake));
                *phase = Phase::Snapshot;
            }
            (Phase::Hello, _) => return Err("the stream does not begin with a hello".into()),
            (_, Line::Hello { .. }) | (Phase::Changes, Line::Synced) => {
                return Err("the stream repeats its beginning".into());
            }
            (Phase::Snapshot, Line::Route(report)) => {
                scaler.update(|state| state.record(replica, Update::Snapshot(&report)))?;
            }
            (Phase::Changes, Line::Route(report)) => {
                scaler.update(|state| state.record(replica, Update::Change(&report)))?;
            }
            (Phase::Snapshot, Line::Synced) => {
                scaler.update(|state| state.tracker.complete(replica));
                self.fetched(started, "stream");
                *phase = Phase::Changes;
            }
            (_, Line::Removed { key }) => scaler.update(|state| state.tracker.remove(replica, &key)),
            (_, Line::Goodbye) => {
                scaler.update(|state| state.tracker.goodbye(replica));
                scaler.fleet_changed.notify_one();
                self.drained = self.instance.take();
                info!(address = %self.address, "an interceptor has drained");
                return Ok(Some(End::Goodbye));
            }
            (_, Line::Heartbeat | Line::Unknown) => {}
        }
        if *phase == Phase::Changes {
            self.scaler.update(|state| state.tracker.confirm(replica));
        }
        Ok(None)
    }
}
