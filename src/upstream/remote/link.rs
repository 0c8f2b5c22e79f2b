//! The connections to one peer, and how long it has been out of reach.

use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::Duration;

use http::Request;
use parking_lot::Mutex;

use super::connection::{Answer, Connection, Target, prohibited};
use super::{RemoteFailure, Setback};
use crate::clock::Moment;
use crate::net::h2::link::MAX_STREAMS;
use crate::upstream::dialer::Dialer;

/// Callers are held through a break of up to this length.
const SHORT_BREAK: Duration = Duration::from_secs(10);
/// A failure stands for this long, so that a crowd makes one attempt.
const FAILURE_LASTS: Duration = Duration::from_millis(250);
/// After this long without an attempt, the peer may have been back, so the next failure begins a new break.
const BREAK_FORGOTTEN_AFTER: Duration = Duration::from_secs(5);

/// The RemoteServices of one namespace share a link if they name the same peer with the same certificates.
#[derive(Debug)]
pub struct Link {
    /// An error says why nothing can be dialled.
    target: Result<Target, RemoteFailure>,
    /// A connection belongs to the event loop that made it, so each thread has a lane.
    lanes: Mutex<Vec<(ThreadId, Arc<Lane>)>>,
}

#[derive(Debug, Default)]
struct Lane {
    connections: Mutex<Vec<Arc<Connection>>>,
    dialling: tokio::sync::Mutex<()>,
    outage: Mutex<Option<Outage>>,
}

#[derive(Debug)]
struct Outage {
    began: Moment,
    /// When the last attempt ended, and how.
    last: (Moment, RemoteFailure),
}

impl Link {
    pub fn new(target: Result<Target, RemoteFailure>) -> Self {
        Self { target, lanes: Mutex::default() }
    }

    pub fn target(&self) -> &Result<Target, RemoteFailure> {
        &self.target
    }

    /// Sends a request on a connection with room for it. The result has that connection too.
    pub(super) async fn ask(
        &self,
        request: Request<()>,
        dialer: &Dialer,
    ) -> Result<(Answer, Arc<Connection>), Setback> {
        let (lane, began) = (self.lane(), Moment::now());
        let connection = self.connection(&lane, dialer, began).await?;
        // Another namespace may have begun to guard the address since the connection was made.
        if let Ok(target) = &self.target {
            let checked = dialer.egress.check_guard(&target.namespace, connection.address);
            checked.map_err(|why| Setback::Lasting(prohibited(why)))?;
        }
        let answer = connection.ask(request).await.map_err(|failure| self.note_failure(&lane, began, failure))?;
        *lane.outage.lock() = None;
        Ok((answer, connection))
    }

    async fn connection(&self, lane: &Lane, dialer: &Dialer, began: Moment) -> Result<Arc<Connection>, Setback> {
        if let Some(connection) = lane.with_room() {
            return Ok(connection);
        }
        let _turn = lane.dialling.lock().await;
        if let Some(connection) = lane.with_room() {
            return Ok(connection);
        } else if let Some(outage) = lane.outage.lock().as_ref().filter(|outage| began < outage.last.0 + FAILURE_LASTS)
        {
            return Err(outage.setback());
        }
        let dialled = match &self.target {
            Ok(target) => Connection::dial(target, dialer).await,
            Err(failure) => Err(failure.clone()),
        };
        let connection = Arc::new(dialled.map_err(|failure| self.note_failure(lane, began, failure))?);
        lane.connections.lock().push(Arc::clone(&connection));
        Ok(connection)
    }

    /// A break that another lane has met first, such as that of the checks, has begun for this one too.
    fn note_failure(&self, lane: &Lane, attempted: Moment, failure: RemoteFailure) -> Setback {
        let began_of = |lane: &Lane| {
            let outage = lane.outage.lock();
            outage
                .as_ref()
                .filter(|outage| attempted < outage.last.0 + BREAK_FORGOTTEN_AFTER)
                .map(|outage| outage.began)
        };
        let began = began_of(lane).or_else(|| self.lanes.lock().iter().filter_map(|(_, lane)| began_of(lane)).min());
        let outage = Outage { began: began.unwrap_or(attempted), last: (Moment::now(), failure) };
        lane.outage.lock().insert(outage).setback()
    }

    fn lane(&self) -> Arc<Lane> {
        let (mut lanes, thread) = (self.lanes.lock(), thread::current().id());
        let known = lanes.iter().find(|(owner, _)| *owner == thread).map(|(_, lane)| Arc::clone(lane));
        known.unwrap_or_else(|| Arc::clone(&lanes.push_mut((thread, Arc::default())).1))
    }
}

impl Lane {
    /// The first connection stays open while it is idle, so that a wake does not wait for a handshake.
    fn with_room(&self) -> Option<Arc<Connection>> {
        let (mut connections, mut has_one) = (self.connections.lock(), false);
        connections.retain(|it| it.is_open() && (!std::mem::replace(&mut has_one, true) || it.streams() > 0));
        connections.iter().find(|connection| connection.streams() < MAX_STREAMS as usize).cloned()
    }
}

impl Outage {
    fn setback(&self) -> Setback {
        let (at, failure) = self.last.clone();
        if at < self.began + SHORT_BREAK { Setback::Brief(failure) } else { Setback::Lasting(failure) }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;
    use crate::upstream::Reason;

    fn is_brief(link: &Link, lane: &Lane) -> bool {
        matches!(link.note_failure(lane, Moment::now(), Reason::Unreachable.because("")), Setback::Brief(_))
    }

    #[tokio::test(start_paused = true)]
    async fn a_break_is_brief_for_ten_seconds_on_all_lanes_together_and_again_after_a_pause() {
        let link = Link::new(Err(Reason::Invalid.because("")));
        let mut are_brief = Vec::new();
        for pause in [0, 4, 4, 4, 4, 6] {
            advance(Duration::from_secs(pause)).await;
            are_brief.push([is_brief(&link, &link.lane()), is_brief(&link, &Lane::default())]);
        }
        assert_eq!(are_brief, [true, true, true, false, false, true].map(|is_brief| [is_brief; 2]));
    }
}
