//! The connection to one interceptor: its stream if it has one, and otherwise polls of `/queue`.

mod poll;
mod stream;

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, Response, header::HOST};
use http_body_util::Empty;
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpStream, sync::Notify, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, info, warn};

use super::{Failure, Scaler, metrics::METRICS, tracker::ReplicaId, wire};
use crate::telemetry::log::clipped_causes;

/// For a dial, a whole poll, or the next bytes of a stream: three missed heartbeats.
const DEADLINE: Duration = wire::HEARTBEAT.saturating_mul(3);
/// A parser's message may quote the whole of an interceptor's reply.
const LONGEST_CAUSE: usize = 200;
const FIRST_REDIAL: Duration = Duration::from_millis(25);
const SLOWEST_REDIAL: Duration = Duration::from_secs(1);
/// Short, so that the stream is open by the time that a starting interceptor gets its first request.
const STARTING_REDIAL: Duration = Duration::from_millis(100);
/// How long to poll before asking for the stream again: after a 503, and after any other refusal.
const POLL_WHILE_BUSY: Duration = Duration::from_secs(2);
const POLL_WHILE_NOT_OFFERED: Duration = Duration::from_secs(30);
const READ_BUFFER: usize = 64 * 1024;

pub struct Link {
    scaler: Arc<Scaler>,
    replica: ReplicaId,
    address: SocketAddr,
    /// Whether the present run of failures has been logged.
    reported: bool,
    /// When the present connection first delivered all counts.
    working_since: Option<Instant>,
    /// How the counts last came.
    by: &'static str,
    /// The process that last said hello, and the one that last said goodbye.
    instance: Option<String>,
    drained: Option<String>,
}

impl Link {
    pub fn new(scaler: Arc<Scaler>, replica: ReplicaId, address: SocketAddr) -> Self {
        Self { scaler, replica, address, reported: false, working_since: None, by: "", instance: None, drained: None }
    }

    /// Feeds the tracker until dropped. `redial` cuts a wait between attempts short.
    pub async fn run(mut self, redial: Arc<Notify>) -> Infallible {
        let mut pause = FIRST_REDIAL;
        loop {
            if let Err(failure) = self.follow().await {
                self.failed(&failure);
            }
            // A peer that fails just after each good start must not be redialled at full speed.
            if (self.working_since.take()).is_some_and(|since| since.elapsed() > SLOWEST_REDIAL) {
                pause = FIRST_REDIAL;
            }
            let _ = tokio::time::timeout(pause, redial.notified()).await;
            pause = SLOWEST_REDIAL.min(2 * pause);
        }
    }

    /// Returns `Ok` when the interceptor has said goodbye.
    async fn follow(&mut self) -> Result<(), Failure> {
        loop {
            match self.stream().await? {
                stream::End::Goodbye => return Ok(()),
                stream::End::Starting => {
                    self.working_since = None;
                    self.scaler.update(|state| state.tracker.starting(self.replica));
                    tokio::time::sleep(STARTING_REDIAL).await;
                }
                stream::End::Busy => self.poll(POLL_WHILE_BUSY).await?,
                stream::End::NotOffered => self.poll(POLL_WHILE_NOT_OFFERED).await?,
            }
        }
    }

    /// Records a complete set of counts, whose fetch began at `started`.
    fn fetched(&mut self, started: Instant, by: &'static str) {
        METRICS.fetch_duration.observe(started.elapsed().as_secs_f64());
        if self.working_since.is_none() || self.by != by {
            self.by = by;
            self.working_since = Some(Instant::now());
            self.reported = false;
            self.scaler.fleet_changed.notify_one();
            info!(address = %self.address, by, "following an interceptor");
        }
    }

    fn failed(&mut self, failure: &Failure) {
        let error = clipped_causes(failure.as_ref(), LONGEST_CAUSE);
        let expected = self.scaler.update(|state| state.tracker.fail(self.replica));
        if expected {
            METRICS.fetch_errors.inc();
        }
        if expected && !self.reported {
            self.reported = true;
            warn!(address = %self.address, error, "cannot get an interceptor's counts");
        } else {
            debug!(address = %self.address, error, "cannot get an interceptor's counts");
        }
    }
}

async fn in_time<T, E: Into<Failure>>(work: impl Future<Output = Result<T, E>>) -> Result<T, Failure> {
    match tokio::time::timeout(DEADLINE, work).await {
        Ok(result) => result.map_err(Into::into),
        Err(_) => Err(format!("no answer within {DEADLINE:?}").into()),
    }
}

/// An HTTP/1.1 connection that closes when dropped.
struct Connection {
    address: SocketAddr,
    sender: http1::SendRequest<Empty<Bytes>>,
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

impl Connection {
    async fn open(address: SocketAddr) -> Result<Self, Failure> {
        let socket = TcpStream::connect(address).await?;
        let (sender, driver) = http1::Builder::new().max_buf_size(READ_BUFFER).handshake(TokioIo::new(socket)).await?;
        Ok(Self { address, sender, _driver: AbortOnDropHandle::new(tokio::spawn(driver)) })
    }

    async fn get(&mut self, target: &str) -> Result<Response<Incoming>, Failure> {
        let request = Request::get(target).header(HOST, self.address.to_string()).body(Empty::new())?;
        self.sender.ready().await?;
        Ok(self.sender.send_request(request).await?)
    }
}
