//! Holds a connection until one of its app's pods has accepted a connection for it.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Poll, ready};

use tokio::time::sleep_until;

use super::access::admitted_route;
use super::options::Options;
use super::record::{Error, Record};
use super::relay::Direction;
use crate::clock::Moment;
use crate::net::io::{Socket, promised_receive_buffer};
use crate::net::memory::cost;
use crate::routing::Route;
use crate::upstream::{Choice, DialError, Lease};
use crate::wake::{App, Hold, Pass, Terms, WakeCause};

pub(super) struct Caller<'r, 'c> {
    pub route: &'r Route,
    pub app: &'r App,
    pub pass: &'r Pass,
    pub may_wake: bool,
    pub client: &'c mut Socket,
    /// It keeps what the client sends while it waits.
    pub up: &'c mut Direction,
}

/// Nothing has been sent to a pod that refuses, so any number of pods may be tried.
pub(super) async fn until_connected<'r>(
    options: &Options,
    mut caller: Caller<'r, '_>,
    record: &mut Record<'_>,
) -> Result<(Socket, Lease, Hold<'r>), Error> {
    let Caller { route, app, pass, .. } = caller;
    let (timeouts, backend) = ((options.timeouts)(), app.backend());
    let limits = route.policy.as_ref().and_then(|policy| policy.limits).unwrap_or_default();
    let terms = Terms {
        choice: Choice {
            direct: options.direct_pod_routing || route.must_dial_pods(),
            per_pod: limits.per_pod,
            pod: None,
        },
        arrived: record.began,
        max_held_asleep: options.max_held.unwrap_or(u32::MAX),
        max_held: limits.max_queued.unwrap_or(u32::MAX),
        readiness_timeout: route.timeouts.as_ref().and_then(|own| own.readiness).unwrap_or(timeouts.readiness),
        deadline: None,
        memory: cost::CONNECTION,
    };
    let (mut hold, mut has_memory) = (Hold::new(app, &route.counts, terms), false);
    loop {
        let lease = match hold.lease_now(Moment::now()) {
            Some(lease) => lease,
            None => wait_for_turn(options, &mut hold, &mut caller, record).await?,
        };
        let memory = options.dialer.capacity.memory;
        let promised = promised_receive_buffer(memory);
        if !has_memory && !hold.until_room(pass, cost::CONNECTION + cost::CHUNKS + promised).await {
            return Err(Error::Overloaded);
        }
        has_memory = true;
        let _promise = memory.charge_kernel(promised);
        // The rules may have changed during the wait, and a pod must see nothing of a client that they now keep out.
        if hold.has_waited() {
            admitted_route(options, record)?;
        }
        match backend.connect(&lease, &options.dialer, timeouts.connect).await {
            Ok(socket) => {
                hold.release();
                return Ok((socket, lease, hold));
            }
            Err(DialError::Gone) => {}
            Err(DialError::Prohibited(reason)) => return Err(reason.into()),
            Err(DialError::Remote(failure)) => return Err(Error::Remote(failure)),
            Err(error) => hold.note_refusal(lease, error.into()),
        }
        hold.check_patience(Moment::now()).map_err(Error::Refused)?;
    }
}

/// A client that has closed only its sending side may still want the answer, so it stays held. If it has left for
/// good, its kernel answers the next keep-alive probe with a reset.
async fn wait_for_turn(
    options: &Options,
    hold: &mut Hold<'_>,
    Caller { route, app, pass, may_wake, client, up }: &mut Caller<'_, '_>,
    record: &mut Record<'_>,
) -> Result<Lease, Error> {
    let socket = client.share();
    let (mut failed, mut review) = (socket.failed(), pin!(sleep_until(record.began.instant())));
    let mut must_review = true;
    poll_fn(|cx| {
        loop {
            if std::mem::take(&mut must_review) {
                let now = Moment::now();
                if options.table.load().on_port(record.port).is_none() {
                    return Poll::Ready(Err(Error::NoRoute));
                } else if *may_wake {
                    let port = route.port.as_ref().map_or(0, |port| port.number);
                    hold.demand(now, || WakeCause::new("TCP", &format!("port {port}"), &[]));
                } else if !app.is_ready() {
                    return Poll::Ready(Err(Error::DontWake));
                }
                let next = hold.review(pass, now, None);
                record.waited |= hold.asleep_since().is_some();
                review.as_mut().reset(next.map_err(Error::Refused)?.instant());
            }
            if let Poll::Ready(lease) = hold.poll_turn(cx) {
                return Poll::Ready(Ok(lease));
            }
            if up.read_ahead(cx, client).is_err() || failed.as_mut().poll(cx).is_ready() {
                return Poll::Ready(Err(Error::ClientLeft));
            }
            ready!(review.as_mut().poll(cx));
            must_review = true;
        }
    })
    .await
}
