//! Keeps apps active that have no traffic: in their policy's `awake` hours, and while a pod says that it is busy.
//!
//! Every replica decides for itself, and the scaler calls an app active if any of them does.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::MissedTickBehavior;

use super::asking::{Asking, first_objection};
use super::probe::Prober;
use super::shared::Options;
use crate::clock::Moment;
use crate::routing::{Ask, Hours, Route, Table};
use crate::wake::RouteCounts;

const TICK: Duration = Duration::from_millis(500);
/// How many apps are asked at once. The others keep their last answer meanwhile.
const MOST_ROUNDS: usize = 64;
/// One namespace's slow pods must leave room for the others'.
const MOST_IN_NAMESPACE: usize = 16;

/// What the routes that share some counts ask for.
struct Subject {
    counts: Arc<RouteCounts>,
    hours: Vec<Hours>,
    /// With the route whose pods are asked.
    ask: Option<(Arc<Route>, Ask)>,
    asking: Asking,
}

/// Runs until it is dropped.
pub async fn keep_awake(table: Arc<ArcSwap<Table>>, options: Options) -> Infallible {
    let prober = &Prober { egress: options.egress, tls: options.tls };
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut subjects, mut source) = (HashMap::<Arc<str>, Subject>::new(), Weak::new());
    let (mut rounds, mut being_asked) = (FuturesUnordered::new(), Vec::<Arc<RouteCounts>>::new());
    loop {
        let answered = tokio::select! {
            _ = ticks.tick() => None,
            Some(answer) = rounds.next() => Some(answer),
        };
        let now = Moment::now();
        if let Some((key, began, objection)) = answered {
            being_asked.retain(|counts| *counts.key() != key);
            if let Some(subject) = subjects.get_mut(&key) {
                subject.asking.record(began, objection);
            }
            // The next tick publishes the answer. Only a queue of apps is worth a pass before that.
            if being_asked.len() + 1 < MOST_IN_NAMESPACE {
                continue;
            }
        }
        if source.as_ptr() != Arc::as_ptr(&table.load()) {
            let current = table.load_full();
            source = Arc::downgrade(&current);
            subjects = subjects_of(&current, subjects);
        }
        let mut due = Vec::new();
        for subject in subjects.values_mut() {
            subject.update(now);
            due.extend(
                subject
                    .ask
                    .as_ref()
                    .filter(|(_, ask)| subject.asking.is_due(ask, now))
                    .map(|it| (subject.asking.last_round, it)),
            );
        }
        due.sort_by_key(|(last_round, _)| *last_round);
        for (_, (route, ask)) in due {
            let (key, namespace) = (route.counts.key(), route.counts.namespace_and_name().0);
            if being_asked.len() < MOST_ROUNDS
                && being_asked.iter().all(|other| other.key() != key)
                && being_asked.iter().filter(|it| it.namespace_and_name().0 == namespace).count() < MOST_IN_NAMESPACE
            {
                being_asked.push(Arc::clone(&route.counts));
                let (key, route, ask) = (Arc::clone(key), Arc::clone(route), ask.clone());
                rounds.push(Box::pin(async move { (key, now, first_objection(prober, &route, &ask).await) }));
            }
        }
    }
}

impl Subject {
    fn update(&mut self, now: Moment) {
        let time = jiff::Timestamp::now();
        let by_hours = self.hours.iter().find(|hours| hours.contains(time));
        let by_pods = self.ask.as_ref().and_then(|(route, ask)| {
            let seen = self.counts.snapshot(now);
            let last_traffic = if seen.in_flight > 0 { now } else { seen.last_began };
            self.asking.observe(route.target.as_ref().is_some_and(|app| app.is_ready()), last_traffic);
            self.asking.reason(ask, now)
        });
        self.counts.set_kept_by(by_hours.map(|hours| format!("its awake hours, {hours}").into()).or(by_pods));
    }
}

/// Subjects that stay keep their answers, and those that go are let go.
fn subjects_of(table: &Table, mut former: HashMap<Arc<str>, Subject>) -> HashMap<Arc<str>, Subject> {
    let mut routes = table.routes();
    routes.retain(|route| route.policy.as_ref().is_some_and(|it| it.ask.is_some() || !it.awake.is_empty()));
    // A Service's first HTTP port is the one that is asked.
    routes.sort_by_key(|route| (route.is_raw_tcp(), route.port.as_ref().map(|port| port.number), route.id.clone()));
    let mut subjects = HashMap::new();
    for route in routes {
        let (Some(policy), key) = (&route.policy, route.counts.key()) else { continue };
        let subject = subjects.entry(Arc::clone(key)).or_insert_with(|| {
            let known = former.remove(key).filter(|known| Arc::ptr_eq(&known.counts, &route.counts));
            let asking = known.map(|known| known.asking).unwrap_or_default();
            Subject { counts: Arc::clone(&route.counts), hours: Vec::new(), ask: None, asking }
        });
        subject.hours.extend_from_slice(&policy.awake);
        if subject.ask.is_none() {
            subject.ask = policy.ask.as_deref().map(|ask| (Arc::clone(&route), ask.clone()));
        }
    }
    for gone in former.values() {
        gone.counts.set_kept_by(None);
    }
    subjects
}
