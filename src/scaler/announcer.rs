//! Decides when each `StreamIsActive` stream says `true`.
//!
//! Every message costs KEDA a call to the API server. So a wake is announced at once and repeated
//! with back-off, while routes that are being served take turns under one budget. A quiet stream
//! has no timer, and the others share one.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll},
    time::Duration,
};

use futures_util::task::AtomicWaker;
use tokio::time::Instant;

use super::{
    demand::{Demand, Signal},
    metrics::METRICS,
};

/// KEDA drops a `true` that comes before it has recorded the trigger's metric names.
const FIRST_REPEAT: Duration = Duration::from_secs(1);
const SLOWEST_REPEAT: Duration = Duration::from_mins(1);
/// The least time between two messages for a route that is being served.
const SERVED_INTERVAL: Duration = Duration::from_secs(10);
/// The least time between any two such messages: five a second.
const TURN_SPACING: Duration = Duration::from_millis(200);

/// The link from the announcer to one stream's response body.
#[derive(Debug, Default)]
pub struct Notifier {
    // A flag and not a queue: a client that reads slowly gets one message for many activations.
    pending: AtomicBool,
    closed: AtomicBool,
    waker: AtomicWaker,
}

impl Notifier {
    /// `Some` when a `true` is due, and `None` when the stream should end.
    pub fn poll(&self, cx: &mut Context<'_>) -> Poll<Option<()>> {
        self.waker.register(cx.waker());
        if self.pending.swap(false, Ordering::AcqRel) {
            Poll::Ready(Some(()))
        } else if self.closed.load(Ordering::Acquire) {
            Poll::Ready(None)
        } else {
            Poll::Pending
        }
    }

    fn raise(&self, flag: &AtomicBool) {
        flag.store(true, Ordering::Release);
        self.waker.wake();
    }
}

pub type StreamId = u64;

#[derive(Debug, Clone, Copy)]
enum Plan {
    /// Send `true` again at this time, if the wake is still going on.
    Repeat(Instant),
    /// From this time on, wait for a turn in the budget that served routes share.
    Turn(Instant),
}

#[derive(Debug)]
struct Stream {
    key: Arc<str>,
    notifier: Arc<Notifier>,
    last_sent: Option<Instant>,
    repeat_after: Duration,
    /// The most urgent signal since the last message.
    unsent: Option<Signal>,
    plan: Option<Plan>,
}

impl Stream {
    fn send(&mut self, reason: &str, now: Instant) {
        METRICS.activations.with_label_values(&[reason]).inc();
        self.last_sent = Some(now);
        self.unsent = None;
        self.notifier.raise(&self.notifier.pending);
    }

    fn after_last(&self, gap: Duration, now: Instant) -> Instant {
        self.last_sent.map_or(now, |sent| now.max(sent + gap))
    }
}

/// The streams' plans, in order of time.
#[derive(Debug, Default)]
struct Schedule {
    repeats: BTreeSet<(Instant, StreamId)>,
    turns: BTreeSet<(Instant, StreamId)>,
}

impl Schedule {
    fn set(&mut self, id: StreamId, stream: &mut Stream, plan: Option<Plan>) {
        match std::mem::replace(&mut stream.plan, plan) {
            Some(Plan::Repeat(at)) => self.repeats.remove(&(at, id)),
            Some(Plan::Turn(at)) => self.turns.remove(&(at, id)),
            None => false,
        };
        match plan {
            Some(Plan::Repeat(at)) => self.repeats.insert((at, id)),
            Some(Plan::Turn(at)) => self.turns.insert((at, id)),
            None => false,
        };
    }

    fn signal(&mut self, id: StreamId, stream: &mut Stream, signal: Signal, now: Instant) {
        stream.unsent = stream.unsent.max(Some(signal));
        let long_silent = stream.after_last(2 * SLOWEST_REPEAT, now) == now;
        let plan = match (signal, stream.plan) {
            (Signal::Served, Some(_)) | (Signal::Cold, Some(Plan::Repeat(_))) => return,
            (Signal::Served, None) => Plan::Turn(stream.after_last(SERVED_INTERVAL, now)),
            (Signal::Cold, _) if !long_silent => Plan::Repeat(stream.after_last(stream.repeat_after, now)),
            (Signal::Cold | Signal::Wake, _) => {
                stream.send("wake", now);
                stream.repeat_after = FIRST_REPEAT;
                Plan::Repeat(now + FIRST_REPEAT)
            }
        };
        self.set(id, stream, Some(plan));
    }
}

#[derive(Debug, Default)]
pub struct Announcer {
    streams: HashMap<StreamId, Box<Stream>>,
    by_key: HashMap<Arc<str>, Vec<StreamId>>,
    schedule: Schedule,
    last_turn: Option<Instant>,
    next_id: StreamId,
    closed: bool,
}

impl Announcer {
    /// Adds a stream for the route `key`, whose present demand it will be told.
    pub fn open(&mut self, key: &str, demand: Demand) -> (StreamId, Arc<Notifier>) {
        let id = self.next_id;
        self.next_id += 1;
        let notifier = Arc::new(Notifier::default());
        notifier.closed.store(self.closed, Ordering::Release);
        let mut stream = Box::new(Stream {
            key: key.into(),
            notifier: notifier.clone(),
            last_sent: None,
            repeat_after: FIRST_REPEAT,
            unsent: None,
            plan: None,
        });
        let signal = match demand {
            Demand::Idle => None,
            Demand::Recent | Demand::InFlight => Some(Signal::Served),
            Demand::Held => Some(Signal::Wake),
        };
        if let Some(signal) = signal {
            self.schedule.signal(id, &mut stream, signal, Instant::now());
        }
        self.by_key.entry(stream.key.clone()).or_default().push(id);
        self.streams.insert(id, stream);
        METRICS.streams.inc();
        (id, notifier)
    }

    /// Forgets a stream whose client has left.
    pub fn remove(&mut self, id: StreamId) {
        let Some(mut stream) = self.streams.remove(&id) else {
            return;
        };
        METRICS.streams.dec();
        self.schedule.set(id, &mut stream, None);
        if let Some(ids) = self.by_key.get_mut(&stream.key) {
            ids.retain(|other| *other != id);
            if ids.is_empty() {
                self.by_key.remove(&stream.key);
            }
        }
    }

    /// Ends every stream with status OK, which is what resets KEDA's reconnection delay.
    pub fn close(&mut self) {
        self.closed = true;
        for stream in self.streams.values() {
            stream.notifier.raise(&stream.notifier.closed);
        }
    }

    pub fn signal(&mut self, key: &str, signal: Signal) {
        for id in self.by_key.get(key).into_iter().flatten() {
            if let Some(stream) = self.streams.get_mut(id) {
                self.schedule.signal(*id, stream, signal, Instant::now());
            }
        }
    }

    /// When [`Self::send_due`] next has something to do.
    pub fn next_due(&self) -> Option<Instant> {
        let due = [self.schedule.repeats.first().copied(), self.next_turn()];
        due.into_iter().flatten().map(|(at, _)| at).min()
    }

    fn next_turn(&self) -> Option<(Instant, StreamId)> {
        let &(at, id) = self.schedule.turns.first()?;
        let slot = self.last_turn.map_or(at, |last| last + TURN_SPACING);
        Some((at.max(slot), id))
    }

    pub fn send_due(&mut self, demand_of: impl Fn(&str) -> Demand) {
        let now = Instant::now();
        let is_due = |(at, _): &(Instant, StreamId)| *at <= now;
        while let Some((_, id)) =
            (self.schedule.repeats.first().copied().filter(is_due)).or_else(|| self.next_turn().filter(is_due))
            && let Some(stream) = self.streams.get_mut(&id)
        {
            let demand = demand_of(&stream.key);
            if let Some(Plan::Repeat(_)) = stream.plan {
                if demand == Demand::Held || stream.unsent >= Some(Signal::Cold) {
                    stream.send("held", now);
                    stream.repeat_after = SLOWEST_REPEAT.min(2 * stream.repeat_after);
                }
            } else if demand == Demand::Idle {
                // The route fell idle while it waited for its turn.
                stream.unsent = None;
            } else {
                stream.send("served", now);
                self.last_turn = Some(now);
            }
            let plan = if demand == Demand::Held {
                Some(Plan::Repeat(now + stream.repeat_after))
            } else if demand == Demand::InFlight || stream.unsent.is_some() {
                Some(Plan::Turn(stream.after_last(SERVED_INTERVAL, now)))
            } else {
                None
            };
            self.schedule.set(id, stream, plan);
        }
    }
}

#[cfg(test)]
mod tests;
