//! Each interceptor's last counts with their time, and what they add up to.
//!
//! Requests go into one window for each route, whichever replica took them, so the rate is not
//! disturbed by replicas that come, go or restart.

mod entry;
mod replica;
mod sighting;
#[cfg(test)]
mod tests;
mod update;

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use super::demand::{Demand, Signal};
use crate::admin::wire::{self, Report};
use crate::clock::Moment;
use crate::wake::{Window, WindowSpec};
use entry::{ENTRY_TTL, Entry};
use replica::{Freshness, Replica, STALE_LIMIT};
pub use replica::{Presence, ReplicaId};
pub use sighting::Sighting;
pub use update::{Polled, Update};

/// The key for all routes together. No route has it, as theirs hold a slash.
pub const FLEET: &str = "*";

/// KEDA's default `cooldownPeriod`. Where no interceptor tells whether a route has pods, it is taken to have some
/// for this long after it was active.
const ASSUMED_COOLDOWN: Duration = Duration::from_mins(5);
const MAX_ROUTES: usize = 200_000;
/// Above the longest that Kubernetes' names allow.
const MAX_KEY: usize = 512;

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error("{0:?} is not a key of the form namespace/name")]
    Key(String),
    #[error("more than {MAX_ROUTES} routes have counts")]
    TooManyRoutes,
}

pub fn check_key(key: &str) -> Result<(), RecordError> {
    if key.len() <= MAX_KEY && key.contains('/') { Ok(()) } else { Err(RecordError::Key(format!("{key:.80}"))) }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Read {
    /// Every replica that may have requests has answered lately.
    Fresh(Counts),
    /// This many replicas are stale, and their last counts stand in for their present ones.
    Stale(Counts, usize),
    /// There are no counts to go by.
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
    /// The route has had requests, and has been tracked too briefly to tell its rate.
    pub rate_unknown: bool,
    /// The route has had requests, and has been tracked too briefly to call it idle.
    pub activity_unknown: bool,
    /// A replica reports this key.
    pub listed: bool,
    /// The route has no pods, so a zero cannot scale anything down. Only worked out while counts are missing.
    pub asleep: bool,
}

/// How many replicas are in each state.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub struct FleetHealth {
    pub all: usize,
    pub fresh: usize,
    pub stale: usize,
    pub unreachable: usize,
}

#[derive(Debug, Default)]
struct Route {
    entries: Vec<Entry>,
    /// Made for the first request.
    window: Option<Box<Window>>,
    last_active: Option<Instant>,
    /// When it was found to have had requests of unknown age, and the length of its window.
    undated: Option<(Instant, Duration)>,
    /// When the last entry that said `awake` was dropped.
    last_awake: Option<Instant>,
    /// The rate when it was last read with no replica stale.
    last_full_rate: Option<(Instant, f64)>,
}

#[derive(Debug)]
pub struct Tracker {
    stale_after: Duration,
    /// How long a route stays active after a request.
    memory: Duration,
    replicas: HashMap<ReplicaId, Replica>,
    /// Holds only routes that have pods or have had requests, and Services.
    routes: HashMap<Box<str>, Route>,
    last_active: Option<Instant>,
    /// When any route was last found to have had requests of unknown age.
    undated: Option<Instant>,
    /// When any replica last answered.
    last_heard: Option<Instant>,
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
            last_heard: None,
            next_id: 0,
        }
    }

    /// Adds a replica; a `newcomer` is one that the first listing did not have.
    pub fn join(&mut self, presence: Presence, newcomer: bool) -> ReplicaId {
        let id = ReplicaId(self.next_id);
        self.next_id = self.next_id.wrapping_add(1);
        let replica = Replica {
            serving_since: (presence != Presence::Unready).then(Instant::now),
            newcomer,
            ..Replica::default()
        };
        self.replicas.insert(id, replica);
        id
    }

    /// Only turning ready matters: a pod that turns unready or drains keeps its requests.
    pub fn set_presence(&mut self, id: ReplicaId, presence: Presence) {
        if presence == Presence::Ready {
            self.edit(id, |replica| replica.serving_since = Some(Instant::now()));
        }
    }

    pub fn leave(&mut self, id: ReplicaId) {
        self.retain_entries(|_, entry| entry.replica != id);
        self.replicas.remove(&id);
    }

    /// The replica has drained. Its totals stay, in case it is heard from once more.
    pub fn goodbye(&mut self, id: ReplicaId) {
        self.edit(id, |replica| replica.serving_since = None);
    }

    /// The replica says that it has no table yet. So it has no requests, whatever its endpoint says.
    pub fn starting(&mut self, id: ReplicaId) {
        let Some(replica) = self.replicas.get_mut(&id) else {
            return;
        };
        replica.newcomer = true;
        if replica.serving_since.take().is_some() {
            // They belong to an earlier process.
            self.retain_entries(|_, entry| entry.replica != id);
        }
    }

    /// Notes a failed fetch, and tells whether the replica should have answered.
    pub fn fail(&mut self, id: ReplicaId) -> bool {
        self.replicas.get_mut(&id).is_some_and(|replica| {
            replica.failing = true;
            replica.serving_since.is_some()
        })
    }

    /// Starts a listing of all the replica's routes, by the process `instance` if it has a name.
    pub fn begin(&mut self, id: ReplicaId, instance: Option<String>, reports_awake: bool) {
        self.edit(id, |replica| {
            replica.round += 1;
            if instance.is_some() && replica.instance.is_some() && instance != replica.instance {
                replica.first_round = replica.round;
            }
            replica.instance = instance;
            replica.reports_awake = reports_awake;
        });
    }

    /// Ends the listing: routes that it did not name have nothing on this replica.
    pub fn complete(&mut self, id: ReplicaId) {
        let Some(replica) = self.replicas.get_mut(&id) else {
            return;
        };
        replica.failing = false;
        replica.serving_since.get_or_insert_with(Instant::now);
        let round = replica.round;
        self.retain_entries(|_, entry| entry.replica != id || entry.round == round);
        self.confirm(id);
    }

    /// What the replica last said still holds.
    pub fn confirm(&mut self, id: ReplicaId) {
        self.last_heard = Some(Instant::now());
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
    ) -> Result<Option<Signal>, RecordError> {
        let (key, now) = (update.key(), Instant::now());
        check_key(key)?;
        let mut entry = Entry {
            replica: id,
            round: 0,
            updated: now,
            in_flight: 0,
            total: 0,
            own_rate: 0.0,
            kept: false,
            cold: false,
            awake: false,
            pods: 0,
        };
        update.fill(&mut entry);
        if !self.routes.contains_key(key) {
            let blank = !entry.is_busy() && !entry.cold && !entry.awake && entry.total == 0;
            if blank && entry.own_rate <= 0.0 && !wire::is_service_key(key) {
                return Ok(None);
            }
            if self.routes.len() >= MAX_ROUTES {
                return Err(RecordError::TooManyRoutes);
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

    /// How urgent the requests in `update` are, if it has any. Call this before `update` is applied.
    fn urgency(&self, id: ReplicaId, update: Update<'_>) -> Signal {
        // A poll and `wakeWith` do not tell whether the route has a pod. But KEDA removes the last pod
        // only after `IsActive` was false, so only an idle route can be asleep.
        let watched = self.replicas.get(&id).is_some_and(|it| it.newcomer || it.heard.is_some());
        let may_sleep = watched && self.demand(update.key()) == Demand::Idle;
        let (Update::Snapshot(report) | Update::Change(report)) = update else {
            return if may_sleep { Signal::Wake } else { Signal::Served };
        };
        // Each replica begins a wake of its own, and only the first is announced at once.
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
        let FleetHealth { fresh, stale, .. } = self.fleet_health();
        let is_complete = fresh > 0 && stale == 0;
        let mut counts = self.sum(key);
        counts.asleep = !is_complete && self.is_asleep(key);
        if let Some(route) = self.routes.get_mut(key) {
            if is_complete {
                route.last_full_rate = Some((Instant::now(), counts.rate));
            } else if let Some((at, rate)) = route.last_full_rate
                && at.elapsed() < ASSUMED_COOLDOWN
                && !counts.asleep
            {
                // The window misses the stale replicas' requests. It must not fall for that reason alone.
                counts.rate = counts.rate.max(rate);
            }
        }
        if is_complete {
            Read::Fresh(counts)
        } else if self.counted_replicas().next().is_some() {
            Read::Stale(counts, stale)
        } else if counts.asleep && self.was_heard_lately() {
            // The only interceptor is restarting, or being replaced.
            Read::Stale(Counts { listed: self.routes.contains_key(key), ..counts }, stale)
        } else {
            Read::Unknown
        }
    }

    /// Adds up the last counts of the fresh and the stale replicas.
    fn sum(&mut self, key: &str) -> Counts {
        let mut counts = Counts::default();
        let mut kept = false;
        for entry in self.entries_of(key, |replica| self.is_counted(replica)) {
            counts.listed = true;
            counts.concurrency += u64::from(entry.in_flight);
            counts.rate += entry.own_rate;
            kept |= entry.kept;
        }
        // `wakeWith` adds at most one, however many replicas report it.
        counts.concurrency = counts.concurrency.max(u64::from(kept));
        if key == FLEET {
            counts.concurrency = self.fleet_in_flight();
            counts.activity_unknown = self.undated.is_some_and(|at| at.elapsed() < self.memory);
        } else if let Some(route) = self.routes.get_mut(key) {
            let window = route.window.as_mut();
            counts.rate += window.map_or(0.0, |window| window.rate(Moment::now()));
            if let Some((at, length)) = route.undated {
                counts.rate_unknown = at.elapsed() < length;
                counts.activity_unknown = at.elapsed() < self.memory;
            }
        }
        counts.active = counts.concurrency > 0 || self.demand(key) > Demand::Idle;
        counts
    }

    /// Whether the route has no pods. Every interceptor sees the same pods, so any fresh one can tell.
    pub fn is_asleep(&self, key: &str) -> bool {
        if key == FLEET {
            return false;
        }
        for freshness in [Freshness::Fresh, Freshness::Stale] {
            let can_tell = |replica: &Replica| {
                replica.reports_awake && replica.heard.is_some() && self.freshness(replica) == freshness
            };
            if self.replicas.values().any(can_tell) {
                return !self.entries_of(key, can_tell).any(|entry| entry.awake);
            }
        }
        !self.routes.get(key).is_some_and(|route| route.may_have_pods(self.memory))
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

    pub fn is_kept_on(&self, key: &str, id: ReplicaId) -> bool {
        self.entries_of(key, |replica| self.is_counted(replica)).any(|entry| entry.replica == id && entry.kept)
    }

    /// The fresh replicas on which the route is waiting for a first pod.
    pub fn waking_replicas(&self, key: &str) -> impl Iterator<Item = ReplicaId> {
        self.fresh_entries(key).filter(|entry| entry.cold).map(|entry| entry.replica)
    }

    /// A way to read many routes cheaply. There is none unless a fresh replica tells which routes have pods.
    pub fn census(&self) -> Option<impl Fn(&str) -> Sighting> {
        let can_tell = |replica: &Replica| replica.reports_awake && self.freshness(replica) == Freshness::Fresh;
        let witnesses: Vec<_> = self.replicas.iter().filter(|(_, it)| can_tell(it)).map(|(id, _)| *id).collect();
        let now = Instant::now();
        (!witnesses.is_empty()).then_some(move |key: &str| {
            let Some(route) = self.routes.get(key) else { return Sighting::default() };
            let has_traffic = route.last_active.is_some_and(|at| now < at + ASSUMED_COOLDOWN);
            let entries = route.entries.iter().filter(|entry| witnesses.contains(&entry.replica));
            entries.fold(Sighting { has_traffic, ..Sighting::default() }, Sighting::with)
        })
    }

    /// The keys of the Services that a replica lists.
    pub fn services(&self) -> impl Iterator<Item = &str> {
        let listed = self.routes.iter().filter(|(key, route)| !route.entries.is_empty() && wire::is_service_key(key));
        listed.map(|(key, _)| &**key)
    }

    pub fn fleet_health(&self) -> FleetHealth {
        let mut fleet_health = FleetHealth::default();
        let now = Instant::now();
        for replica in self.replicas.values() {
            let freshness = replica.freshness(self.stale_after, now);
            fleet_health.all += 1;
            fleet_health.fresh += usize::from(freshness == Freshness::Fresh);
            fleet_health.stale += usize::from(freshness == Freshness::Stale);
            fleet_health.unreachable += usize::from(replica.failing && replica.serving_since.is_some());
        }
        fleet_health
    }

    /// Drops idle entries that have not been updated for an hour, and routes with nothing left to remember.
    pub fn prune(&mut self) {
        let now = Instant::now();
        let counted: Vec<_> = self.counted_replicas().map(|(id, _)| id).collect();
        if counted.is_empty() && self.was_heard_lately() {
            // Until an interceptor is back, the routes are all that tells which apps are asleep.
            return;
        }
        // A stream is silent about what does not change, such as a WebSocket that stays open.
        self.retain_entries(|key, entry| {
            now < entry.updated + ENTRY_TTL
                || (entry.is_busy() || entry.awake || wire::is_service_key(key)) && counted.contains(&entry.replica)
        });
        self.routes.retain(|_, route| {
            (route.window).take_if(|window| window.rate(Moment::now()) <= 0.0);
            !route.entries.is_empty() || route.window.is_some() || route.may_have_pods(self.memory)
        });
    }

    fn edit(&mut self, id: ReplicaId, change: impl FnOnce(&mut Replica)) {
        self.replicas.get_mut(&id).map(change);
    }

    fn freshness(&self, replica: &Replica) -> Freshness {
        replica.freshness(self.stale_after, Instant::now())
    }

    /// Whether the replica's counts are in the sums: it is fresh, or stale with an earlier answer.
    fn is_counted(&self, replica: &Replica) -> bool {
        replica.heard.is_some() && self.freshness(replica) != Freshness::Absent
    }

    fn was_heard_lately(&self) -> bool {
        self.last_heard.is_some_and(|at| at.elapsed() < self.stale_after + STALE_LIMIT)
    }

    fn counted_replicas(&self) -> impl Iterator<Item = (ReplicaId, &Replica)> {
        let all = self.replicas.iter().map(|(id, replica)| (*id, replica));
        all.filter(|(_, replica)| self.is_counted(replica))
    }

    fn entries_of(&self, key: &str, wanted: impl Fn(&Replica) -> bool) -> impl Iterator<Item = &Entry> {
        let entries = self.routes.get(key).into_iter().flat_map(|it| &it.entries);
        entries.filter(move |entry| self.replicas.get(&entry.replica).is_some_and(&wanted))
    }

    fn fresh_entries(&self, key: &str) -> impl Iterator<Item = &Entry> {
        self.entries_of(key, |replica| self.freshness(replica) == Freshness::Fresh)
    }

    fn fleet_in_flight(&self) -> u64 {
        self.counted_replicas().map(|(_, it)| it.in_flight).sum()
    }

    fn retain_entries(&mut self, keep: impl Fn(&str, &Entry) -> bool) {
        let now = Instant::now();
        for (key, route) in &mut self.routes {
            for entry in route.entries.extract_if(.., |entry| !keep(key, entry)) {
                if let Some(replica) = self.replicas.get_mut(&entry.replica) {
                    replica.in_flight -= u64::from(entry.in_flight);
                    if entry.awake {
                        route.last_awake = Some(now);
                    }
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
    /// A guess, for when no interceptor tells.
    fn may_have_pods(&self, memory: Duration) -> bool {
        let last_sign = self.last_active.max(self.last_awake).max(self.undated.map(|(at, _)| at));
        last_sign.is_some_and(|at| at.elapsed() < memory + ASSUMED_COOLDOWN)
    }

    fn take(&mut self, id: ReplicaId) -> Option<Entry> {
        let index = self.entries.iter().position(|entry| entry.replica == id)?;
        Some(self.entries.swap_remove(index))
    }
}
