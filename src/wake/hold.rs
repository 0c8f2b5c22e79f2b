//! One caller's wait: for its app to wake, for a pod to listen, or for room on a pod.
//!
//! A protocol first tries [`Hold::lease_now`]. If that fails it loops: [`Hold::demand`] and [`Hold::review`], then
//! [`Hold::poll_turn`] until the next review is due. Between those calls it may answer the caller in its own way.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;

use super::admission::{Pass, Place};
use super::line::Turn;
use super::{App, Held, RouteCounts, Wake, WakeCause, WakeOutcome};
use crate::clock::Moment;
use crate::net::BoxError;
use crate::telemetry::trace::{ColdStartSpan, RequestSpan};
use crate::upstream::{Choice, Fault, Lease};

/// How long a caller without a deadline keeps dialling pods that are ready and yet refuse.
pub const DIAL_FOR: Duration = Duration::from_mins(1);
/// How long a caller waits for a missing Service or port, which may have been applied just after its route.
const FAULT_GRACE: Duration = Duration::from_secs(5);
/// Only a free pod wakes a held caller, so it looks for other changes this often.
const REVIEW_WHILE_AWAKE: Duration = Duration::from_secs(1);
const REVIEW_WHILE_ASLEEP: Duration = Duration::from_secs(2);
const REVIEW_WHILE_HOPELESS: Duration = Duration::from_millis(250);

/// How often a caller that has already waited asks again for the memory to be forwarded.
const MEMORY_RECHECK: Duration = Duration::from_millis(20);

/// The limits that one caller waits under.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub choice: Choice,
    /// The line is in order of this.
    pub arrived: Moment,
    /// The most callers that the route may hold while the app has no ready pod.
    pub max_held_asleep: u32,
    /// The most that it may hold at any time.
    pub max_held: u32,
    /// How long the app may take to get a ready pod. Zero is no limit.
    pub readiness_timeout: Duration,
    /// When the protocol will end the wait by itself, if ever.
    pub deadline: Option<Moment>,
    /// The memory that waiting takes, besides the caller's connection.
    pub memory: usize,
}

/// Why a caller may not wait, or not any longer.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("too many callers are waiting for this app")]
    RouteFull,
    #[error("the proxy can hold no more callers")]
    ProcessFull,
    #[error("the app had no ready pod within the readiness timeout")]
    NotReady,
    /// Pods are ready, and none has accepted a connection for a long time.
    #[error("no pod accepts a connection")]
    Unreachable(Option<BoxError>),
    #[error("{0}")]
    NoBackend(Fault),
    /// The wake cannot heal by itself.
    #[error("the app cannot start")]
    Hopeless,
}

/// It keeps the caller's place in the limits from one wait to the next.
pub struct Hold<'a> {
    app: &'a App,
    counts: &'a Arc<RouteCounts>,
    terms: Terms,
    /// Boxed, because most callers never wait.
    waiting: Option<Box<Waiting>>,
}

#[derive(Default)]
struct Waiting {
    place: Option<(Held, Place)>,
    turn: Option<Turn>,
    /// The wake that the last call of [`Hold::demand`] found.
    wake: Option<Arc<Wake>>,
    /// The last wake that it was held for.
    awaited: Option<Arc<Wake>>,
    /// When it first found the app asleep.
    asleep_since: Option<Moment>,
    cold_start: Option<ColdStart>,
    faulty_since: Option<Moment>,
    /// When it began to find pods ready and out of reach.
    refused_since: Option<Moment>,
    refusal: Option<BoxError>,
    /// The lease on a pod that has refused. It is kept until the caller is back in line, so that nobody passes.
    refused_lease: Option<Lease>,
}

impl<'a> Hold<'a> {
    pub fn new(app: &'a App, counts: &'a Arc<RouteCounts>, terms: Terms) -> Self {
        Self { app, counts, terms, waiting: None }
    }

    pub fn app(&self) -> &'a App {
        self.app
    }

    pub fn has_waited(&self) -> bool {
        self.waiting.is_some()
    }

    /// When the caller was first held for want of a ready pod, if it has been.
    pub fn asleep_since(&self) -> Option<Moment> {
        self.waiting.as_ref()?.asleep_since
    }

    /// A place on a pod, if the caller can have one without waiting. One that is held must wait for its turn.
    pub fn lease_now(&mut self, now: Moment) -> Option<Lease> {
        match &mut self.waiting {
            Some(waiting) if waiting.place.is_some() => return None,
            Some(waiting) => waiting.refused_lease = None,
            None => {}
        }
        self.app.lease(self.terms.choice, now)
    }

    /// Asks for the app to be woken. Returns when its wake began, or `None` if it has a ready pod.
    pub fn demand(&mut self, now: Moment, cause: impl FnOnce() -> WakeCause) -> Option<Moment> {
        let wake = self.app.demand(now, cause).inspect(|wake| self.counts.join_wake(wake, now));
        let started = wake.as_ref().map(|wake| wake.started);
        self.waiting.get_or_insert_default().wake = wake;
        started
    }

    /// Decides whether the caller may go on waiting, and returns when to ask again.
    pub fn review(&mut self, pass: &Pass, now: Moment, span: Option<&RequestSpan>) -> Result<Moment, Refusal> {
        let Terms { readiness_timeout, deadline, .. } = self.terms;
        let wake = self.waiting.get_or_insert_default().wake.clone();
        self.take_place(pass, wake.is_some())?;
        let fault_due = self.check_fault(now)?;
        let waiting = self.waiting.get_or_insert_default();
        waiting.cold_start.take_if(|cold| wake.as_ref().is_none_or(|wake| !Arc::ptr_eq(wake, &cold.wake)));
        let Some(wake) = wake else {
            self.check_patience(now)?;
            return Ok(now + REVIEW_WHILE_AWAKE);
        };

        (waiting.refused_since, waiting.refusal) = (None, None);
        let hopeless_as_of = waiting.awaited.insert(Arc::clone(&wake)).hopeless_as_of();
        let cold_start = waiting.cold_start.get_or_insert_with(|| ColdStart {
            counts: Arc::clone(self.counts),
            began: now,
            wake,
            deadline,
            span: span.map(RequestSpan::cold_start),
        });
        let asleep_since = *waiting.asleep_since.get_or_insert(now);
        let timeout = (!readiness_timeout.is_zero()).then(|| asleep_since + readiness_timeout);
        if timeout.is_some_and(|timeout| now >= timeout) {
            cold_start.deadline = Some(now);
            return Err(Refusal::NotReady);
        }
        // A finding from before the caller came may have been put right since.
        if hopeless_as_of.is_some_and(|as_of| as_of >= asleep_since) {
            cold_start.deadline = Some(now);
            return Err(Refusal::Hopeless);
        }
        let confirmation_due = hopeless_as_of.map(|_| now + REVIEW_WHILE_HOPELESS);
        Ok([timeout, fault_due, confirmation_due].into_iter().flatten().fold(now + REVIEW_WHILE_ASLEEP, Moment::min))
    }

    /// Stands in line until a pod has room for the caller.
    pub fn poll_turn(&mut self, cx: &mut Context<'_>) -> Poll<Lease> {
        let waiting = self.waiting.get_or_insert_default();
        let turn = waiting.turn.get_or_insert_with(|| self.app.join_line(self.terms.choice, self.terms.arrived));
        waiting.refused_lease = None;
        let lease = ready!(turn.poll_unpin(cx));
        waiting.turn = None;
        Poll::Ready(lease)
    }

    /// Gets the caller `bytes` more of memory in order to be forwarded. One that has already waited goes on waiting
    /// for them, and for any other this returns false if there is no room.
    pub async fn until_room(&self, pass: &Pass, bytes: usize) -> bool {
        while !pass.may_forward(bytes, self.counts) {
            if !self.has_waited() {
                return false;
            }
            Box::pin(tokio::time::sleep(MEMORY_RECHECK)).await;
        }
        true
    }

    /// The pod of this lease has refused the caller's connection.
    pub fn note_refusal(&mut self, lease: Lease, error: BoxError) {
        lease.note_refusal(Moment::now());
        let waiting = self.waiting.get_or_insert_default();
        (waiting.refused_lease, waiting.refusal) = (Some(lease), Some(error));
    }

    /// A pod has taken the caller, so the time until now does not count as spent out of reach.
    pub fn note_acceptance(&mut self) {
        if let Some(waiting) = &mut self.waiting {
            waiting.refused_since = None;
        }
    }

    /// The app has answered the caller. Returns whether that was its first answer since the wake that was awaited.
    pub fn note_reply(&mut self) -> bool {
        let awaited = self.waiting.as_mut().and_then(|waiting| waiting.awaited.take());
        awaited.is_some_and(|wake| wake.note_reply(Moment::now()))
    }

    /// The caller goes elsewhere. It still counts as held until [`Self::release`].
    pub fn leave_line(&mut self) {
        if let Some(waiting) = &mut self.waiting {
            waiting.turn = None;
        }
    }

    /// The caller has a connection to a pod, and is held no longer.
    pub fn release(&mut self) {
        if let Some(waiting) = &mut self.waiting {
            (waiting.place, waiting.turn, waiting.cold_start, waiting.refusal) = (None, None, None, None);
        }
    }

    /// Gives up on pods that have been ready and out of reach for too long.
    pub fn check_patience(&mut self, now: Moment) -> Result<(), Refusal> {
        let Some(waiting) = &mut self.waiting else { return Ok(()) };
        // Waiting for room under a limit is the limit at work, and no failure.
        if self.terms.choice.per_pod.is_some()
            && (waiting.refusal.is_none() || self.app.backend().is_reachable(self.terms.choice))
        {
            (waiting.refused_since, waiting.refusal) = (None, None);
        } else if now >= *waiting.refused_since.get_or_insert(now) + DIAL_FOR && self.terms.deadline.is_none() {
            return Err(Refusal::Unreachable(waiting.refusal.take()));
        }
        Ok(())
    }

    /// While the Service or its port is missing, returns when the caller gives up on it.
    fn check_fault(&mut self, now: Moment) -> Result<Option<Moment>, Refusal> {
        let waiting = self.waiting.get_or_insert_default();
        let Some(fault) = self.app.backend().outline().fault else {
            waiting.faulty_since = None;
            return Ok(None);
        };
        let due = *waiting.faulty_since.get_or_insert(now) + FAULT_GRACE;
        if now < due { Ok(Some(due)) } else { Err(Refusal::NoBackend(fault)) }
    }

    /// Counts the caller as held, unless its route or the process is full. A caller that is held already stays.
    fn take_place(&mut self, pass: &Pass, is_asleep: bool) -> Result<(), Refusal> {
        let (counts, terms, waiting) = (self.counts, &self.terms, self.waiting.get_or_insert_default());
        if waiting.place.is_none() {
            let limit = if is_asleep { terms.max_held.min(terms.max_held_asleep) } else { terms.max_held };
            let held = counts.hold(limit).ok_or(Refusal::RouteFull);
            let place = held.and_then(|held| Ok((held, pass.hold(terms.memory).ok_or(Refusal::ProcessFull)?)));
            waiting.place = Some(place.inspect_err(|_| counts.observe_rejection())?);
        }
        Ok(())
    }
}

/// One wait for a ready pod. It is recorded when it drops, so that every way of ending is counted.
struct ColdStart {
    counts: Arc<RouteCounts>,
    began: Moment,
    wake: Arc<Wake>,
    /// A wait that is dropped after this moment has timed out.
    deadline: Option<Moment>,
    span: Option<ColdStartSpan>,
}

impl Drop for ColdStart {
    fn drop(&mut self) {
        let now = Moment::now();
        let (outcome, ended) = match self.wake.succeeded() {
            Some(woke) => (WakeOutcome::Ready, woke),
            None if self.deadline.is_some_and(|deadline| now >= deadline) => (WakeOutcome::Timeout, now),
            None => (WakeOutcome::Cancelled, now),
        };
        self.counts.observe_wait(outcome, self.began, ended);
        if let Some(mut span) = self.span.take() {
            for step in self.wake.steps().filter(|step| step.at >= self.began) {
                span.add_phase(step.phase.label(), now.since(step.at));
            }
            if let Some(stall) = self.wake.stall() {
                span.set_stall(stall.reason.to_string());
            }
            span.finish(outcome.label());
        }
    }
}
