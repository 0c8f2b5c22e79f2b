//! A request's wait for its route's app.

use std::future::poll_fn;
use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::pin;
use std::task::{Context, Poll, ready};

use http_body::Body as _;
use tokio::time::sleep_until;

use super::asleep::{self, Asleep, Diversion};
use super::read_ahead::ReadAhead;
use super::successor;
use crate::clock::Moment;
use crate::http::affinity;
use crate::http::error::Error;
use crate::http::exchange::{Exchange, Inbound};
use crate::net::memory::cost;
use crate::routing::Route;
use crate::upstream::{Choice, Lease};
use crate::wake::{Hold, Terms};

pub struct Waiter<'r> {
    pub route: &'r Route,
    pub hold: Hold<'r>,
    asleep: Asleep,
    read_ahead: ReadAhead,
}

impl<'r> Waiter<'r> {
    pub fn new(exchange: &Exchange, route: &'r Route, asleep: Asleep) -> Result<Self, Error> {
        let (app, options) = (route.target.as_ref().ok_or(Error::UnusableRoute)?, exchange.session.options());
        let limits = route.policy.as_ref().and_then(|policy| policy.limits).unwrap_or_default();
        let terms = Terms {
            choice: Choice {
                direct: options.direct_pod_routing || route.must_dial_pods(),
                per_pod: limits.per_pod,
                pod: affinity::wanted_pod(&exchange.request.head.headers, route, app.backend()),
            },
            arrived: exchange.record.began,
            max_held_asleep: asleep::max_pending(exchange, route).unwrap_or(u32::MAX),
            max_held: limits.max_queued.unwrap_or(u32::MAX),
            readiness_timeout: exchange.limits.timeouts.readiness,
            deadline: exchange.deadline(),
            memory: memory_for_body(&exchange.request),
        };
        Ok(Self { route, hold: Hold::new(app, &route.counts, terms), asleep, read_ahead: ReadAhead::default() })
    }

    /// Waits until some pod is ready, without taking a place on one.
    pub async fn until_ready(&mut self, exchange: &mut Exchange) -> Result<Result<(), Diversion>, Error> {
        if self.hold.app().is_ready() {
            return Ok(Ok(()));
        }
        let mut ready = pin!(self.hold.app().backend().ready());
        self.wait(exchange, |_, cx| ready.as_mut().poll(cx)).await
    }

    pub async fn until_lease(&mut self, exchange: &mut Exchange) -> Result<Result<Lease, Diversion>, Error> {
        self.wait(exchange, Hold::poll_turn).await
    }

    async fn wait<T>(
        &mut self,
        exchange: &mut Exchange,
        mut awaited: impl FnMut(&mut Hold<'r>, &mut Context<'_>) -> Poll<T>,
    ) -> Result<Result<T, Diversion>, Error> {
        let mut timer = pin!(sleep_until(exchange.record.began.instant()));
        let mut must_review = true;
        poll_fn(|cx| {
            loop {
                if std::mem::take(&mut must_review) {
                    match self.review(exchange, Moment::now())? {
                        Continue(next) => timer.as_mut().reset(next.instant()),
                        Break(diversion) => return Poll::Ready(Ok(Err(diversion))),
                    }
                }
                if let Poll::Ready(value) = awaited(&mut self.hold, cx) {
                    successor::check_access(exchange, self.route)?;
                    return Poll::Ready(Ok(Ok(value)));
                }
                self.read_ahead.poll(&mut exchange.request, &exchange.session.proxy, cx)?;
                ready!(timer.as_mut().poll(cx));
                must_review = true;
            }
        })
        .await
    }

    /// Decides whether the request goes on waiting, and until when.
    fn review(&mut self, exchange: &mut Exchange, now: Moment) -> Result<ControlFlow<Diversion, Moment>, Error> {
        if !self.hold.app().is_ready() {
            if let Some(answer) = self.asleep.answer(exchange, self.route)? {
                return Ok(Break(Diversion::answer(answer)));
            }
            if let Some(successor) = successor::follow(exchange, self.route)? {
                return Ok(Break(Diversion::OtherRoute(successor)));
            }
        }
        asleep::review(exchange, self.route, &mut self.hold, self.asleep, now)
    }
}

/// A body goes on arriving while its request is held, up to about a window or a socket's buffer.
fn memory_for_body(request: &Inbound) -> usize {
    let stated = usize::try_from(request.body.size_hint().lower()).unwrap_or(usize::MAX);
    match request.head.version {
        _ if !request.has_body => 0,
        http::Version::HTTP_2 => stated.clamp(cost::CHUNKS, cost::STALLED),
        // The socket charges for its own buffer.
        _ => cost::CHUNKS,
    }
}
