//! Each interceptor's last counts with their time, and what they add up to.
//!
//! Requests go into one window for each route, whichever replica took them, so the rate is not
//! disturbed by replicas that come, go or restart.

mod replica;
#[cfg(test)]
mod tests;
mod update;

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use super::{
    announcer::{Demand, Signal},
    wire::{self, Report},
};
use crate::counts::{Moment, Window, WindowSpec};
pub use replica::{Presence, ReplicaId};
use replica::{Replica, Standing};
pub use update::{Polled, Update};

/// The key for all routes together. No route has it, as theirs hold a slash.
pub const FLEET: &str = "*";

const UNTOUCHED: Duration = Duration::from_hours(1);
const MAX_ROUTES: usize = 200_000;
/// Above the longest that Kubernetes' names allow.
const MAX_KEY: usize = 512;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0:?} is not a key of the form namespace/name")]
    Key(String),
    #[error("more than {MAX_ROUTES} routes have counts")]
    TooManyRoutes,
}

pub fn check_key(key: &str) -> Result<(), Refusal> {
    if key.len() <= MAX_KEY && key.contains('/') { Ok(()) } else { Err(Refusal::Key(format!("{key:.80}"))) }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Read {
    /// From every replica that may have requests.
    Fresh(Counts),
    /// A lower bound: this many replicas are missing from it.
    Stale(Counts, usize),
    /// No replica is fresh.
    Unknown,
}

#[derive(Debug, Default, Clone, Copy, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Counts {
    pub concurrency: u64,
    /// Requests per second.
    pub rate: f64,
    /// Something is in flight, or was a short while ago.
    pub active: bool,
    /// The route has had requests, and has not been watched for long enough to tell its rate.
    pub rate_is_young: bool,
    /// Nor for long enough to tell that none of them is recent.
    pub activity_is_young: bool,
    /// A fresh replica reports this key.
    pub listed: bool,
}

/// How many replicas are in each state.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub struct Census {
    pub all: usize,
    pub fresh: usize,
    pub stale: usize,
    pub unreachable: usize,
}

/// One replica's last word on one route.
#[derive(Debug, Clone, Copy)]
struct Entry {
    replica: ReplicaId,
    round: u64,
    touched: Instant,
    in_flight: u32,
    total: u64,
    /// The replica's own figure, from one that has no total.
    own_rate: f64,
    kept: bool,
    cold: bool,
}

impl Entry {
    fn is_busy(&self) -> bool {
        self.in_flight > 0 || self.kept
    }
}

#[derive(Debug, Default)]
struct Route {
    entries: Vec<Entry>,
    /// Made for the first request.
    window: Option<Box<Window>>,
    last_active: Option<Instant>,
    /// When it was found to have had requests of unknown age, and the length of its window.
    undated: Option<(Instant, Duration)>,
}

#[derive(Debug)]
pub struct Tracker {
    stale_after: Duration,
    /// How long a route stays active after a request.
    memory: Duration,
    replicas: HashMap<ReplicaId, Replica>,
    /// Only routes that have had requests, and the backends of Ingresses.
    routes: HashMap<Box<str>, Route>,
    last_active: Option<Instant>,
    /// When any route was last found to have had requests of unknown age.
    undated: Option<Instant>,
    next_id: u32,
}

impl Tracker {
    pub fn new(stale_after: Duration, memory: Duration) -> Self {
        Self {
            stale_after,
            memory,
            replicas: HashMap::new(),
            routes: HashMap::new(),
            last_active: None,
            undated: None,
            next_id: 0,
        }
    }

    /// Adds a replica; a `newcomer` is one that the first listing did not have.
    pub fn join(&mut self, presence: Presence, newcomer: bool) -> ReplicaId {
        let id = ReplicaId(self.next_id);
        self.next_id = self.next_id.wrapping_add(1);
        let replica =
            Replica { on_duty: (presence != Presence::Unready).then(Instant::now), newcomer, ..Replica::default() };
        self.replicas.insert(id, replica);
        id
    }

    /// Only turning ready matters: a pod that turns unready or drains keeps its requests.
    pub fn set_presence(&mut self, id: ReplicaId, presence: Presence) {
        if presence == Presence::Ready {
            self.edit(id, |replica| replica.on_duty = Some(Instant::now()));
        }
    }

    pub fn leave(&mut self, id: ReplicaId) {
        self.retain_entries(|_, entry| entry.replica != id);
        self.replicas.remove(&id);
    }

    /// The replica has drained. Its totals stay, in case it is heard from once more.
    pub fn goodbye(&mut self, id: ReplicaId) {
        self.edit(id, |replica| replica.on_duty = None);
    }

    /// The replica says that it has no table yet. So it has no requests, whatever its endpoint says.
    pub fn starting(&mut self, id: ReplicaId) {
        let Some(replica) = self.replicas.get_mut(&id) else {
            return;
        };
        replica.newcomer = true;
        if replica.on_duty.take().is_some() {
            // They belong to an earlier process.
            self.retain_entries(|_, entry| entry.replica != id);
        }
    }

    /// Notes a failed fetch, and tells whether the replica should have answered.
    pub fn fail(&mut self, id: ReplicaId) -> bool {
        self.replicas.get_mut(&id).is_some_and(|replica| {
            replica.failing = true;
            replica.on_duty.is_some()
        })
    }

    /// Starts a listing of all the replica's routes, by the process `instance` if it has a name.
    pub fn begin(&mut self, id: ReplicaId, instance: Option<String>) {
        self.edit(id, |replica| {
            replica.round += 1;
            if instance.is_some() && replica.instance.is_some() && instance != replica.instance {
                replica.first_round = replica.round;
            }
            replica.instance = instance;
        });
    }

    /// Ends the listing: routes that it did not name have nothing on this replica.
    pub fn complete(&mut self, id: ReplicaId) {
        let Some(replica) = self.replicas.get_mut(&id) else {
            return;
        };
        replica.failing = false;
        replica.on_duty.get_or_insert_with(Instant::now);
        let round = replica.round;
        self.retain_entries(|_, entry| entry.replica != id || entry.round == round);
        self.confirm(id);
    }

    /// What the replica last said still holds.
    pub fn confirm(&mut self, id: ReplicaId) {
        self.edit(id, |replica| replica.heard = Some(Instant::now()));
    }

    pub fn remove(&mut self, id: ReplicaId, key: &str) {
        if let (Some(route), Some(replica)) = (self.routes.get_mut(key), self.replicas.get_mut(&id))
            && let Some(entry) = route.take(id)
        {
            replica.in_flight -= u64::from(entry.in_flight);
        }
    }

    /// Takes in one route's counts, and tells what KEDA should hear of them.
    pub fn record(
        &mut self,
        id: ReplicaId,
        update: Update<'_>,
        window: impl Fn() -> WindowSpec,
    ) -> Result<Option<Signal>, Refusal> {
        let (key, now) = (update.key(), Instant::now());
        check_key(key)?;
        let mut entry = Entry {
            replica: id,
            round: 0,
            touched: now,
            in_flight: 0,
            total: 0,
            own_rate: 0.0,
            kept: false,
            cold: false,
        };
        update.fill(&mut entry);
        if !self.routes.contains_key(key) {
            let blank = !entry.is_busy() && !entry.cold && entry.total == 0;
            if blank && entry.own_rate <= 0.0 && !wire::is_service_key(key) {
                return Ok(None);
            }
            if self.routes.len() >= MAX_ROUTES {
                return Err(Refusal::TooManyRoutes);
            }
            self.routes.insert(key.into(), Route::default());
        }
        let urgency = self.urgency(id, update);
        let (Some(route), Some(replica)) = (self.routes.get_mut(key), self.replicas.get_mut(&id)) else {
            return Ok(None);
        };

        let before = route.take(id);
        let comparable = before.filter(|before| before.round >= replica.first_round);
        let arrivals = update.arrivals(comparable.as_ref(), replica, now);
        entry.round = replica.round;
        route.entries.reserve_exact(1);
        route.entries.push(entry);
        replica.in_flight += u64::from(entry.in_flight);
        replica.in_flight -= before.map_or(0, |before| u64::from(before.in_flight));
        if !arrivals.batches.is_empty() {
            let window = route.window.get_or_insert_with(|| Box::new(Window::new(window())));
            arrivals.batches.iter().for_each(|batch| batch.add_to(window));
        }
        if arrivals.undated {
            route.undated = Some((now, window().length()));
            self.undated = Some(now);
        }

        // A long request is activity until it ends.
        let active = if entry.is_busy() || before.is_some_and(|before| before.is_busy()) {
            Some(now)
        } else {
            arrivals.latest.and_then(|age| now.checked_sub(age))
        };
        route.last_active = route.last_active.max(active);
        self.last_active = self.last_active.max(active);
        let wanted = entry.is_busy() || arrivals.latest.is_some_and(|age| age < self.memory);
        let woken = matches!(update, Update::Change(Report { wake: true, .. }));
        Ok((wanted || woken).then_some(urgency))
    }

    /// What the requests in `update` amount to, if it has any. Asked before it is applied.
    fn urgency(&self, id: ReplicaId, update: Update<'_>) -> Signal {
        // KEDA can have taken a route's last pod away only after `IsActive` was false. For a poll
        // and for `wakeWith`, which do not tell whether there is a pod, that is all to go by.
        let watched = self.replicas.get(&id).is_some_and(|it| it.newcomer || it.heard.is_some());
        let may_sleep = watched && self.demand(update.key()) == Demand::Idle;
        let (Update::Snapshot(report) | Update::Change(report)) = update else {
            return if may_sleep { Signal::Wake } else { Signal::Served };
        };
        // Each replica begins a wake of its own, and only the first is news.
        let under_way = || self.fresh_entries(&report.key).any(|other| other.replica != id && other.cold);
        if (may_sleep && (report.cold || report.kept)) || (report.wake && !under_way()) {
            Signal::Wake
        } else if report.wake || report.cold {
            Signal::Cold
        } else {
            Signal::Served
        }
    }

    /// Follows an edit of the route's window.
    pub fn resize(&mut self, key: &str, spec: WindowSpec) {
        let Some(route) = self.routes.get_mut(key) else {
            return;
        };
        if let Some((_, length)) = &mut route.undated {
            *length = spec.length();
        }
        if let Some(window) = &mut route.window {
            window.resize(spec, Moment::now());
        }
    }

    pub fn read(&mut self, key: &str) -> Read {
        let now = Instant::now();
        let mut counts = Counts { active: self.demand(key) > Demand::Idle, ..Counts::default() };
        let mut kept = false;
        for entry in self.fresh_entries(key) {
            counts.listed = true;
            counts.concurrency += u64::from(entry.in_flight);
            counts.rate += entry.own_rate;
            kept |= entry.kept;
        }
        // `wakeWith` adds at most one, however many replicas report it.
        counts.concurrency = counts.concurrency.max(u64::from(kept));
        if key == FLEET {
            counts.concurrency = self.fleet_in_flight();
            counts.activity_is_young = self.undated.is_some_and(|at| now - at < self.memory);
        } else if let Some(route) = self.routes.get_mut(key) {
            let window = route.window.as_mut();
            counts.rate += window.map_or(0.0, |window| window.rate(Moment::now()));
            if let Some((at, length)) = route.undated {
                counts.rate_is_young = now - at < length;
                counts.activity_is_young = now - at < self.memory;
            }
        }
        match self.census() {
            Census { fresh: 0, .. } => Read::Unknown,
            Census { stale: 0, .. } => Read::Fresh(counts),
            Census { stale, .. } => Read::Stale(counts, stale),
        }
    }

    pub fn demand(&self, key: &str) -> Demand {
        let (last_active, present) = if key == FLEET {
            let busy = self.fleet_in_flight() > 0;
            (self.last_active, busy.then_some(Demand::InFlight))
        } else {
            let busy = self.fresh_entries(key).filter(|entry| entry.is_busy());
            let demands = busy.map(|it| if it.cold { Demand::Held } else { Demand::InFlight });
            let route = self.routes.get(key);
            (route.and_then(|route| route.last_active), demands.max())
        };
        let recent = last_active.is_some_and(|at| at.elapsed() < self.memory);
        present.unwrap_or(if recent { Demand::Recent } else { Demand::Idle })
    }

    pub fn census(&self) -> Census {
        let mut census = Census::default();
        let now = Instant::now();
        for replica in self.replicas.values() {
            let standing = replica.standing(self.stale_after, now);
            census.all += 1;
            census.fresh += usize::from(standing == Standing::Fresh);
            census.stale += usize::from(standing == Standing::Stale);
            census.unreachable += usize::from(replica.failing && replica.on_duty.is_some());
        }
        census
    }

    /// Drops what has been untouched for an hour.
    pub fn prune(&mut self) {
        let now = Instant::now();
        let fresh: Vec<_> = self.fresh_replicas().map(|(id, _)| id).collect();
        // A stream is silent about what does not change, such as a WebSocket that stays open.
        self.retain_entries(|key, entry| {
            now < entry.touched + UNTOUCHED
                || (entry.is_busy() || wire::is_service_key(key)) && fresh.contains(&entry.replica)
        });
        self.routes.retain(|_, route| {
            (route.window).take_if(|window| window.rate(Moment::now()) <= 0.0);
            !route.entries.is_empty()
                || route.window.is_some()
                || route.last_active.is_some_and(|at| now < at + self.memory)
        });
    }

    fn edit(&mut self, id: ReplicaId, change: impl FnOnce(&mut Replica)) {
        self.replicas.get_mut(&id).map(change);
    }

    fn is_fresh(&self, replica: &Replica) -> bool {
        replica.standing(self.stale_after, Instant::now()) == Standing::Fresh
    }

    fn fresh_replicas(&self) -> impl Iterator<Item = (ReplicaId, &Replica)> {
        let all = self.replicas.iter().map(|(id, replica)| (*id, replica));
        all.filter(|(_, replica)| self.is_fresh(replica))
    }

    fn fresh_entries(&self, key: &str) -> impl Iterator<Item = &Entry> {
        let entries = self.routes.get(key).into_iter().flat_map(|it| &it.entries);
        entries.filter(|entry| (self.replicas.get(&entry.replica)).is_some_and(|it| self.is_fresh(it)))
    }

    fn fleet_in_flight(&self) -> u64 {
        self.fresh_replicas().map(|(_, it)| it.in_flight).sum()
    }

    fn retain_entries(&mut self, keep: impl Fn(&str, &Entry) -> bool) {
        let now = Instant::now();
        for (key, route) in &mut self.routes {
            for entry in route.entries.extract_if(.., |entry| !keep(key, entry)) {
                if let Some(replica) = self.replicas.get_mut(&entry.replica) {
                    replica.in_flight -= u64::from(entry.in_flight);
                    if entry.is_busy() {
                        // The requests lasted at least as long as the replica was heard.
                        let until = replica.heard.unwrap_or(now);
                        route.last_active = route.last_active.max(Some(until));
                    }
                }
            }
        }
    }
}

impl Route {
    fn take(&mut self, id: ReplicaId) -> Option<Entry> {
        let index = self.entries.iter().position(|entry| entry.replica == id)?;
        Some(self.entries.swap_remove(index))
    }
}
