//! One route's counts. They outlive edits of the route and rebuilds of the table.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use http::{Method, StatusCode};
use parking_lot::Mutex;
use tokio::sync::broadcast;

use super::clients::{ClientId, Clients};
use super::series::{Histogram, SeriesList};
use super::{FrequentClient, HistogramSnapshot, RequestSeries, WakeOutcome, Window, WindowSpec};
use crate::clock::Moment;
use crate::wake::demand::{ABANDONED_AFTER, Wake};
use crate::wake::stall::Stall;

/// How long a request shows in `Concurrency`, so that a scaler polling every 500 ms cannot miss it.
const PULSE: Duration = Duration::from_secs(1);
/// The stock scaler adds pulses up over replicas and routes, so an awake route has few.
const PULSE_INTERVAL_WHILE_AWAKE: Duration = Duration::from_secs(10);
/// How long after a request began its route keeps its followers active.
const LEAD: Duration = Duration::from_secs(2);
/// The first request after this long without one is signalled, for its route and the route's followers.
pub const QUIET: Duration = Duration::from_secs(10);
const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
const SIGNAL_INTERVAL: Duration = Duration::from_millis(100);

/// What the counts of all routes share.
#[derive(Debug)]
pub(super) struct Common {
    pub(super) activity_pulse: bool,
    pub(super) signals: broadcast::Sender<Arc<RouteCounts>>,
}

impl Common {
    fn signal(&self, counts: Arc<RouteCounts>) {
        // This fails only when no scaler is listening.
        let _ = self.signals.send(counts);
    }
}

#[derive(Debug)]
pub struct RouteCounts {
    in_flight: AtomicU32,
    held: AtomicU32,
    history: OnceLock<Box<History>>,
    traffic: Mutex<Traffic>,
    series: SeriesList,
    key: Arc<str>,
    common: Arc<Common>,
    /// How many routes in the table have these counts.
    routes: AtomicU32,
}

/// What every counted request touches.
#[derive(Debug, Default)]
struct Traffic {
    total: u64,
    window: Window,
    last_began: Moment,
    last_pulse: Moment,
    last_sampled: Moment,
    scales_on_rate: bool,
}

/// What a route needs only once it has been used.
#[derive(Debug, Default)]
struct History {
    rejections: AtomicU64,
    waits: [OnceLock<Box<Histogram>>; WakeOutcome::ALL.len()],
    notes: Mutex<Notes>,
}

#[derive(Debug, Default)]
struct Notes {
    /// The last wake of its app that this route had a part in, and when the route last wanted it.
    wake: Option<(Arc<Wake>, Moment)>,
    wakes_joined: u64,
    clients: Clients,
    last_signal: Moment,
    kept_by: Option<Arc<str>>,
    followers: Vec<Weak<RouteCounts>>,
    leaders: Vec<Weak<RouteCounts>>,
}

impl Notes {
    fn is_waking(&self, now: Moment, is_holding: bool) -> bool {
        self.wake.as_ref().is_some_and(|(wake, wanted)| {
            wake.is_under_way(now) && (is_holding || now.since(*wanted) < ABANDONED_AFTER)
        })
    }
}

/// A route's counts as read at one time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Snapshot {
    /// Exact, held requests included.
    pub in_flight: u32,
    /// Waiting for a pod, or for room on one.
    pub held: u32,
    pub total: u64,
    pub rate: f64,
    /// When the last counted request began; [`Moment::LONG_AGO`] if none has.
    pub last_began: Moment,
    /// This route is waiting for its app to wake.
    pub waking: bool,
    /// How often it has begun to do so.
    pub wakes_begun: u64,
    /// Its policy keeps it active, or a route that names it in `wakeWith` is active.
    pub led: bool,
    /// What `/queue` calls `Concurrency`: `in_flight`, raised to 1 by a pulse or a leader.
    pub concurrency: u32,
}

impl RouteCounts {
    pub(super) fn new(key: Arc<str>, common: Arc<Common>) -> Self {
        Self {
            key,
            common,
            in_flight: AtomicU32::new(0),
            held: AtomicU32::new(0),
            routes: AtomicU32::new(0),
            traffic: Mutex::default(),
            series: SeriesList::default(),
            history: OnceLock::new(),
        }
    }

    /// `namespace/name`.
    pub fn key(&self) -> &Arc<str> {
        &self.key
    }

    pub fn namespace_and_name(&self) -> (&str, &str) {
        self.key.split_once('/').unwrap_or(("", &self.key))
    }

    /// A route that has these counts has entered the table.
    pub fn add_route(&self) {
        self.routes.fetch_add(1, Relaxed);
    }

    pub fn remove_route(&self) {
        self.routes.fetch_sub(1, Relaxed);
    }

    pub fn has_routes(&self) -> bool {
        self.routes.load(Relaxed) > 0
    }

    pub fn configure(&self, window: WindowSpec, scales_on_rate: bool) {
        let mut traffic = self.traffic.lock();
        traffic.scales_on_rate = scales_on_rate;
        if traffic.window.spec() != window {
            traffic.window.resize(window, Moment::now());
        }
    }

    /// Replaces the routes that this one keeps active. The caller works out the transitive closure.
    pub fn set_followers(self: &Arc<Self>, followers: &[Arc<Self>]) {
        if followers.is_empty() && self.history.get().is_none() {
            return;
        }
        let followers = followers.iter().filter(|follower| !Arc::ptr_eq(follower, self));
        let this = Arc::downgrade(self);
        let former = std::mem::replace(
            &mut self.history().notes.lock().followers,
            followers.clone().map(Arc::downgrade).collect(),
        );
        // Add before removing, so that a follower which stays is never without this leader.
        for follower in followers {
            follower.history().notes.lock().leaders.push(this.clone());
        }
        for follower in former.iter().filter_map(Weak::upgrade) {
            let leaders = &mut follower.history().notes.lock().leaders;
            if let Some(index) = leaders.iter().position(|leader| leader.ptr_eq(&this)) {
                leaders.swap_remove(index);
            }
        }
    }

    /// Keeps the route active without any request, for the reason given, or lets it go.
    pub fn set_kept_by(self: &Arc<Self>, reason: Option<Arc<str>>) {
        if reason.is_none() && self.history.get().is_none() {
            return;
        }
        let mut notes = self.history().notes.lock();
        let former = std::mem::replace(&mut notes.kept_by, reason);
        if former.is_some() != notes.kept_by.is_some() {
            self.common.signal(Arc::clone(self));
            self.signal_followers(&notes);
        }
    }

    /// What in its policy keeps the route active, in words.
    pub fn kept_by(&self) -> Option<Arc<str>> {
        self.history.get()?.notes.lock().kept_by.clone()
    }

    /// Counts a request until the guard drops. `client` is asked at most once a second.
    pub fn begin<'a>(
        self: &Arc<Self>,
        now: Moment,
        awake: bool,
        client: impl FnOnce() -> (IpAddr, &'a [u8]),
    ) -> InFlight {
        self.in_flight.fetch_add(1, Relaxed);
        let mut guard = InFlight(Arc::clone(self), None);
        let mut traffic = self.traffic.lock();
        traffic.total += 1;
        traffic.window.record(now, 1);
        let previous = std::mem::replace(&mut traffic.last_began, now);
        if !awake || now >= traffic.last_pulse + PULSE_INTERVAL_WHILE_AWAKE {
            traffic.last_pulse = now;
        }
        if now >= traffic.last_sampled + SAMPLE_INTERVAL {
            traffic.last_sampled = now;
            drop(traffic);
            let (address, user_agent) = client();
            let mut notes = self.history().notes.lock();
            guard.1 = Some(notes.clients.begin(now, address, user_agent));
            if now >= previous + QUIET {
                self.common.signal(Arc::clone(self));
                self.signal_followers(&notes);
            }
        }
        guard
    }

    /// Notes that a counted request is waiting for `wake`, and tells the subscribers.
    pub fn join_wake(self: &Arc<Self>, wake: &Arc<Wake>, now: Moment) {
        let mut notes = self.history().notes.lock();
        let is_new = !notes.wake.as_ref().is_some_and(|(own, _)| Arc::ptr_eq(own, wake))
            || !notes.is_waking(now, self.held() > 0);
        notes.wakes_joined += u64::from(is_new);
        if is_new {
            wake.add_route(&self.key);
        }
        notes.wake = Some((Arc::clone(wake), now));
        if is_new || now >= notes.last_signal + SIGNAL_INTERVAL {
            notes.last_signal = now;
            self.common.signal(Arc::clone(self));
            self.signal_followers(&notes);
        }
    }

    /// Why the last wake that this route asked for is not getting on.
    pub fn stall(&self) -> Option<Arc<Stall>> {
        self.history.get()?.notes.lock().wake.as_ref()?.0.stall()
    }

    fn signal_followers(&self, notes: &Notes) {
        for follower in notes.followers.iter().filter_map(Weak::upgrade) {
            self.common.signal(follower);
        }
    }

    /// Counts a request as held until the guard drops, unless `limit` are held already.
    pub fn hold(self: &Arc<Self>, limit: u32) -> Option<Held> {
        self.held.fetch_update(Relaxed, Relaxed, |held| (held < limit).then(|| held + 1)).ok()?;
        Some(Held(Arc::clone(self)))
    }

    pub fn held(&self) -> u32 {
        self.held.load(Relaxed)
    }

    pub fn in_flight(&self) -> u32 {
        self.in_flight.load(Relaxed)
    }

    pub fn snapshot(&self, now: Moment) -> Snapshot {
        let held = self.held();
        let (leaders, waking, wakes_begun) = self.history.get().map_or_else(Default::default, |history| {
            let notes = history.notes.lock();
            (notes.leaders.clone(), notes.is_waking(now, held > 0), notes.wakes_joined)
        });
        let led =
            self.kept_by().is_some() || leaders.iter().filter_map(Weak::upgrade).any(|leader| leader.is_leading(now));
        let mut traffic = self.traffic.lock();
        // A scaler that looks only at the rate sees a follower as active only if its window holds a request.
        if led && traffic.scales_on_rate && traffic.window.rate(now) <= 0.0 {
            traffic.total += 1;
            traffic.window.record(now, 1);
        }
        let pulse = self.common.activity_pulse && now < traffic.last_pulse + PULSE;
        let in_flight = self.in_flight();
        Snapshot {
            in_flight,
            held,
            last_began: traffic.last_began,
            waking,
            wakes_begun,
            total: traffic.total,
            rate: traffic.window.rate(now),
            led,
            concurrency: in_flight.max(u32::from(pulse || led)),
        }
    }

    fn is_leading(&self, now: Moment) -> bool {
        self.in_flight() > 0 || self.kept_by().is_some() || now < self.traffic.lock().last_began + LEAD
    }

    /// Records a finished request, counted or not.
    pub fn observe(&self, status: StatusCode, method: &Method, duration: Duration) {
        self.series.observe(status, method, duration);
    }

    /// Records one request's wait for a ready pod.
    pub fn observe_wait(&self, outcome: WakeOutcome, began: Moment, now: Moment) {
        self.history().waits[outcome as usize].get_or_init(Box::default).observe(now.since(began));
    }

    pub fn observe_rejection(&self) {
        self.history().rejections.fetch_add(1, Relaxed);
    }

    pub fn requests(&self) -> impl Iterator<Item = RequestSeries> {
        self.series.snapshots()
    }

    pub fn waits(&self) -> impl Iterator<Item = (WakeOutcome, HistogramSnapshot)> {
        WakeOutcome::ALL
            .into_iter()
            .filter_map(|outcome| Some((outcome, self.history.get()?.waits[outcome as usize].get()?.snapshot())))
    }

    pub fn rejections(&self) -> u64 {
        self.history.get().map_or(0, |history| history.rejections.load(Relaxed))
    }

    pub fn frequent_clients(&self, now: Moment) -> Vec<FrequentClient> {
        self.history.get().map(|history| history.notes.lock().clients.longest_first(now)).unwrap_or_default()
    }

    /// Requests per second in `slots` equal parts of the window, oldest first; empty while the window is.
    pub fn recent_rates(&self, now: Moment, slots: usize) -> Vec<f64> {
        self.traffic.lock().window.profile(now, slots)
    }

    /// See [`Window::history`].
    pub fn window_history(&self, now: Moment) -> Vec<(Moment, Moment, u32)> {
        self.traffic.lock().window.history(now)
    }

    fn history(&self) -> &History {
        self.history.get_or_init(Box::default)
    }
}

/// One request in flight, with its client if it is one of those whose time is measured.
#[derive(Debug)]
pub struct InFlight(Arc<RouteCounts>, Option<ClientId>);

impl InFlight {
    pub fn counts(&self) -> &Arc<RouteCounts> {
        &self.0
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Relaxed);
        if let Some(client) = self.1 {
            self.0.history().notes.lock().clients.end(Moment::now(), client);
        }
    }
}

/// One request waiting for a pod.
#[derive(Debug)]
pub struct Held(Arc<RouteCounts>);

impl Drop for Held {
    fn drop(&mut self) {
        self.0.held.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wake::Registry;

    fn request(counts: &Arc<RouteCounts>, now: Moment, awake: bool) -> InFlight {
        counts.begin(now, awake, || (IpAddr::from([127, 0, 0, 1]), b"test"))
    }

    #[test]
    fn a_quick_request_pulses_always_when_asleep_and_seldom_when_awake() {
        let start = Moment::now();
        let at = |millis| start + Duration::from_millis(millis);
        let counts = Registry::new(true).counts("a/b");
        for (millis, awake, pulse) in [(0, true, 1), (2000, true, 0), (4000, false, 1), (14_000, true, 1)] {
            drop(request(&counts, at(millis), awake));
            assert_eq!(counts.snapshot(at(millis + 999)).concurrency, pulse);
            assert_eq!(counts.snapshot(at(millis + 1000)).concurrency, 0);
        }
        let exact = Registry::new(false).counts("a/b");
        drop(request(&exact, start, false));
        assert_eq!(exact.snapshot(start).concurrency, 0);
    }

    #[test]
    fn followers_are_active_only_while_a_leader_has_requests_of_its_own() {
        let (registry, now) = (Registry::new(true), Moment::now());
        let (shop, cart) = (registry.counts("a/shop"), registry.counts("a/cart"));
        cart.configure(WindowSpec::default(), true);
        shop.set_followers(&[cart.clone(), shop.clone()]);
        cart.set_followers(std::slice::from_ref(&shop));
        let mut wakes = registry.subscribe();
        let requests = [request(&shop, now, true), request(&shop, now, true)];
        assert_eq!([wakes.try_recv().unwrap().key(), wakes.try_recv().unwrap().key()], [shop.key(), cart.key()]);
        let later = now + Duration::from_mins(10);
        assert_eq!(cart.snapshot(later).concurrency, 1);
        assert!(cart.snapshot(later).rate > 0.0);
        drop(requests);
        assert_eq!((shop.snapshot(later).concurrency, cart.snapshot(later).concurrency), (0, 0));
        shop.set_followers(&[]);
        let _request = request(&shop, later, true);
        assert!(!cart.snapshot(later).led);
    }
}
