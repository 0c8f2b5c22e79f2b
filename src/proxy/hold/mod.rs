//! A request's wait: for its app to wake, for a pod to listen, or for room on a pod.

mod asleep;

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::Version;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::sleep_until;

pub(super) use self::asleep::Asleep;
use self::asleep::ColdWait;
use super::error::Error;
use super::exchange::Exchange;
use super::forward::Outcome;
use crate::counts::{Held, Moment};
use crate::net::{BoxError, Memory, Reservation};
use crate::routing::{PodLimits, Route};
use crate::upstream::{Backend, Choice, Lease};

/// How long a request without a deadline keeps dialling pods that are ready and refuse.
pub(super) const DIAL_FOR: Duration = Duration::from_mins(1);
/// A waiting request is woken only by a pod for it, so it looks for other changes this often.
const RECHECK_AWAKE: Duration = Duration::from_secs(1);
/// The last eighth of the process's holds is for routes that hold fewer requests than this.
const FEW_HELD: u32 = 8;
/// A client's goodbye queues behind its body, so up to this much of a body is read in order to hear it.
const READ_AHEAD_BYTES: usize = 2 * 1024 * 1024;
pub(super) const READ_AHEAD_BYTES_IN_ALL: usize = 2 * READ_AHEAD_BYTES;

/// A request's dealings with its route's target. It keeps its place in the limits from one wait to the next.
pub(super) struct Hold<'r> {
    pub(super) route: &'r Route,
    pub(super) target: &'r Backend,
    asleep: Asleep,
    waiting: Option<Box<Waiting>>,
}

#[derive(Default)]
struct Waiting {
    place: Option<(Held, OwnedSemaphorePermit, Reservation)>,
    /// When it first found the app asleep.
    cold_since: Option<Moment>,
    cold: Option<ColdWait>,
    /// When it began to find pods ready and out of reach.
    refused_since: Option<Moment>,
    refusal: Option<BoxError>,
    read_ahead: Option<OwnedSemaphorePermit>,
    has_read_enough: bool,
}

enum Verdict {
    WaitUntil(Moment),
    Over(Outcome),
}

impl<'r> Hold<'r> {
    pub(super) fn new(route: &'r Route, asleep: Asleep) -> Result<Self, Error> {
        Ok(Self { route, target: route.target.as_ref().ok_or(Error::UnusableRoute)?, asleep, waiting: None })
    }

    pub(super) fn choice(&self, exchange: &Exchange) -> Choice {
        Choice { direct: exchange.session.options().direct_pod_routing, per_pod: self.limits().per_pod }
    }

    /// A place on a pod that needs no wait. A request that has been held goes at the crowd's pace, and
    /// while every pod refuses it keeps the place that was `refused`, and so its turn.
    pub(super) fn lease(&self, choice: Choice, now: Moment, refused: Option<Lease>) -> Option<Lease> {
        if self.waiting.as_ref().is_none_or(|waiting| waiting.place.is_none()) {
            drop(refused);
            return self.target.lease(choice, now);
        }
        let refused = refused?;
        self.target.lease_again(choice, now).or_else(|| (!self.target.is_reachable(choice)).then_some(refused))
    }

    fn limits(&self) -> PodLimits {
        self.route.policy.as_ref().and_then(|policy| policy.limits).unwrap_or_default()
    }

    pub(super) fn has_waited(&self) -> bool {
        self.waiting.is_some()
    }

    pub(super) fn note_refusal(&mut self, error: BoxError) {
        self.waiting.get_or_insert_default().refusal = Some(error);
    }

    /// A pod has taken the request, so the time until now was not spent out of reach.
    pub(super) fn note_acceptance(&mut self) {
        if let Some(waiting) = &mut self.waiting {
            waiting.refused_since = None;
        }
    }

    /// Gives up on pods that have been ready and out of reach for too long.
    pub(super) fn check_patience(&mut self, exchange: &Exchange, now: Moment) -> Result<(), Error> {
        // Waiting for room under a limit is the limit at work, and no failure.
        let is_limited = self.limits().per_pod.is_some();
        if is_limited
            && self.target.is_reachable(self.choice(exchange))
            && let Some(waiting) = &mut self.waiting
        {
            (waiting.refused_since, waiting.refusal) = (None, None);
        }
        let waiting = self.waiting.as_mut().filter(|waiting| !is_limited || waiting.refusal.is_some());
        match waiting.map(|waiting| (*waiting.refused_since.get_or_insert(now), &mut waiting.refusal)) {
            Some((since, refusal)) if now >= since + DIAL_FOR && exchange.deadline().is_none() => {
                Err(Error::Unreachable(refusal.take()))
            }
            _ => Ok(()),
        }
    }

    /// The request has a connection, and is held no longer.
    pub(super) fn release(&mut self) {
        if let Some(waiting) = &mut self.waiting {
            (waiting.place, waiting.cold, waiting.refusal) = (None, None, None);
        }
    }

    /// `None` once a pod is ready.
    pub(super) async fn until_ready(&mut self, exchange: &mut Exchange) -> Result<Option<Outcome>, Error> {
        if self.target.is_ready() {
            return Ok(None);
        }
        let ready = pin!(self.target.ready());
        Ok(self.wait(exchange, ready).await?.err())
    }

    pub(super) async fn until_lease(
        &mut self,
        exchange: &mut Exchange,
        choice: Choice,
    ) -> Result<Result<Lease, Outcome>, Error> {
        let turn = pin!(self.target.lease_in_turn(choice));
        self.wait(exchange, turn).await
    }

    async fn wait<T>(
        &mut self,
        exchange: &mut Exchange,
        mut awaited: Pin<&mut impl Future<Output = T>>,
    ) -> Result<Result<T, Outcome>, Error> {
        let mut timer = pin!(sleep_until(exchange.began.instant()));
        let mut must_review = true;
        poll_fn(|cx| {
            loop {
                if std::mem::take(&mut must_review) {
                    match self.review(exchange, Moment::now())? {
                        Verdict::WaitUntil(moment) => timer.as_mut().reset(moment.instant()),
                        Verdict::Over(outcome) => return Poll::Ready(Ok(Err(outcome))),
                    }
                }
                if let Poll::Ready(value) = awaited.as_mut().poll(cx) {
                    return Poll::Ready(Ok(Ok(value)));
                }
                if let Poll::Ready(Err(error)) = self.waiting.get_or_insert_default().poll_read_ahead(exchange, cx) {
                    return Poll::Ready(Err(error));
                }
                ready!(timer.as_mut().poll(cx));
                must_review = true;
            }
        })
        .await
    }

    /// Decides whether the request goes on waiting.
    fn review(&mut self, exchange: &mut Exchange, now: Moment) -> Result<Verdict, Error> {
        let outline = self.target.outline();
        if outline.port_missing {
            return Err(Error::NO_SUCH_PORT);
        } else if !outline.is_ready {
            return self.review_asleep(exchange, now);
        }
        self.take_place(exchange, self.limits().max_queued.unwrap_or(u32::MAX))?;
        self.waiting.get_or_insert_default().cold = None;
        self.check_patience(exchange, now)?;
        Ok(Verdict::WaitUntil(now + RECHECK_AWAKE))
    }

    /// Counts the request as held, unless the route or the process is full. One that is held already stays.
    fn take_place(&mut self, exchange: &Exchange, route_limit: u32) -> Result<(), Error> {
        let (counts, waiting) = (&self.route.counts, self.waiting.get_or_insert_default());
        if waiting.place.is_some() {
            return Ok(());
        }
        let (holds, capacity) = (&exchange.session.proxy.holds, &exchange.session.options().capacity);
        let place = || -> Result<_, Error> {
            let is_nearly_full = holds.available_permits() <= capacity.max_held / 8;
            let permit =
                Arc::clone(holds).try_acquire_owned().ok().filter(|_| !is_nearly_full || counts.held() < FEW_HELD);
            let memory = capacity.memory.reserve_to_wait(if exchange.has_body { Memory::CHUNKS } else { 0 });
            let (permit, memory) = permit.zip(memory).ok_or(Error::Overloaded("held requests"))?;
            Ok((counts.hold(route_limit).ok_or(Error::TooManyWaiting)?, permit, memory))
        };
        waiting.place = Some(place().inspect_err(|_| counts.observe_rejection())?);
        Ok(())
    }
}

impl Waiting {
    /// HTTP/2 hears of a client's leaving in any case, and a client that expects a 100 has sent nothing yet.
    fn poll_read_ahead(&mut self, exchange: &mut Exchange, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if exchange.head.version == Version::HTTP_2 || exchange.survey.expects_continue {
            return Poll::Ready(Ok(()));
        }
        while !self.has_read_enough {
            let Some(size) = ready!(exchange.body.poll_read_ahead(cx)).map_err(|_| Error::ClientBody)? else { break };
            // The piece that finds no room is covered by what a held request with a body reserves.
            let room = Arc::clone(&exchange.session.proxy.read_ahead)
                .try_acquire_many_owned(u32::try_from(size).unwrap_or(u32::MAX));
            match (room, &mut self.read_ahead) {
                (Ok(room), Some(taken)) if taken.num_permits() < READ_AHEAD_BYTES => taken.merge(room),
                (Ok(room), None) => self.read_ahead = Some(room),
                _ => self.has_read_enough = true,
            }
        }
        Poll::Ready(Ok(()))
    }
}
