//! An app: one port of one Service, with its wakes and the callers that wait for it.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::demand::{Wake, WakeCause, Wakes};
use super::line::{Line, Turn};
use super::selection::PodSelection;
use crate::clock::Moment;
use crate::upstream::{Backend, Choice, Endpoints, Lease};

const ANNOUNCE_INTERVAL: Duration = Duration::from_secs(1);

/// Carries the apps that are waking to whoever follows their pods.
pub type WakeSender = tokio::sync::mpsc::Sender<Weak<App>>;

/// All routes that lead to the same Service port share one. It outlives their edits, so waiting callers and open
/// connections do too.
#[derive(Debug)]
pub struct App {
    backend: Arc<Backend>,
    /// The backend's readiness changes only under this lock, so no wake can begin after a pod has become ready.
    state: Mutex<State>,
    line: Line,
    /// How many routes to the app have a policy against using its pods early.
    objections: AtomicU32,
}

#[derive(Debug, Default)]
struct State {
    wakes: Wakes,
    selection: Option<PodSelection>,
    early: Option<Box<Early>>,
    /// Where to announce that the app is wanted, and the app itself.
    monitor: Option<(WakeSender, Weak<App>)>,
    announced: Moment,
}

/// Pods that are in use before an EndpointSlice lists them as ready.
#[derive(Debug)]
struct Early {
    pods: Vec<SocketAddr>,
    /// What the EndpointSlices say.
    listed: Endpoints,
}

impl App {
    /// A new app has no ready pod.
    pub fn new(namespace: &str, service: &str) -> Self {
        Self {
            backend: Arc::new(Backend::new(namespace, service)),
            state: Mutex::default(),
            line: Line::default(),
            objections: AtomicU32::new(0),
        }
    }

    pub fn announce_wakes_to(self: &Arc<Self>, monitor: WakeSender) {
        self.state.lock().monitor = Some((monitor, Arc::downgrade(self)));
    }

    pub fn backend(&self) -> &Backend {
        &self.backend
    }

    /// `<service>.<namespace>`
    pub fn name(&self) -> &Arc<str> {
        self.backend.name()
    }

    pub fn is_ready(&self) -> bool {
        self.backend.is_ready()
    }

    pub fn endpoints(&self) -> Endpoints {
        self.backend.endpoints()
    }

    /// Replaces the pods that the EndpointSlices list. If one is ready, this ends the wake and lets the line move.
    pub fn set_endpoints(&self, endpoints: Endpoints) {
        let mut state = self.state.lock();
        let early = state.early.take().map(|early| early.pods).unwrap_or_default();
        self.publish(&mut state, endpoints, early);
    }

    /// Replaces the pods that are known to be ready ahead of the EndpointSlices. The Service must select them.
    pub fn set_early_pods(&self, pods: Vec<SocketAddr>) {
        let mut state = self.state.lock();
        let listed = state.early.take().map_or_else(|| self.endpoints(), |early| early.listed);
        self.publish(&mut state, listed, pods);
    }

    /// Once the slices list a pod, it is no longer early, so it goes when they drop it.
    fn publish(&self, state: &mut State, mut endpoints: Endpoints, mut early: Vec<SocketAddr>) {
        early.retain(|pod| !endpoints.pods.contains(pod));
        if !early.is_empty() {
            let listed = endpoints.clone();
            endpoints.ready += early.len();
            endpoints.pods.extend(&early);
            state.early = Some(Box::new(Early { pods: early, listed }));
        }
        if endpoints.ready > 0 {
            state.wakes.end(Moment::now());
        }
        self.backend.set(endpoints);
    }

    pub fn has_early_pods(&self) -> bool {
        self.state.lock().early.is_some()
    }

    /// Routes share the app's pods, so one objection is enough.
    pub fn allows_early_pods(&self) -> bool {
        self.objections.load(Relaxed) == 0
    }

    pub fn add_objection_to_early_pods(&self) {
        self.objections.fetch_add(1, Relaxed);
    }

    pub fn remove_objection_to_early_pods(&self) {
        self.objections.fetch_sub(1, Relaxed);
    }

    /// `None` unless the Service exists, has the port, and has a selector.
    pub fn pod_selection(&self) -> Option<PodSelection> {
        self.state.lock().selection.clone()
    }

    pub fn set_pod_selection(&self, selection: Option<PodSelection>) {
        self.state.lock().selection = selection;
    }

    /// Notes that a caller wants the app, and returns the wake that is under way. `None` if a pod is ready.
    pub fn demand(&self, now: Moment, cause: impl FnOnce() -> WakeCause) -> Option<Arc<Wake>> {
        let mut state = self.state.lock();
        let wake = (!self.is_ready()).then(|| state.wakes.demand(now, cause))?;
        if now >= state.announced + ANNOUNCE_INTERVAL || wake.started > state.announced {
            state.announced = now;
            // A full queue loses little, because held callers ask again every few seconds.
            let _ = state.monitor.as_ref().map(|(monitor, this)| monitor.try_send(this.clone()));
        }
        Some(wake)
    }

    /// The wake that is under way.
    pub fn wake(&self, now: Moment) -> Option<Arc<Wake>> {
        self.state.lock().wakes.under_way(now).cloned()
    }

    pub fn is_waking(&self, now: Moment) -> bool {
        self.wake(now).is_some()
    }

    /// Ends the wake, unless a caller has asked for the app within `time`.
    pub fn abandon_wake_unwanted_for(&self, time: Duration, now: Moment) {
        let state = self.state.lock();
        if state.wakes.under_way(now).is_some_and(|wake| now >= wake.last_demand() + time) {
            state.wakes.abandon();
        }
    }

    /// The last few wakes, newest first.
    pub fn wakes(&self) -> Vec<Arc<Wake>> {
        self.state.lock().wakes.newest_first()
    }

    /// The median length of the last few wakes.
    pub fn usual_wake(&self) -> Option<Duration> {
        let mut took: Vec<_> = self.wakes().iter().filter_map(|wake| wake.took()).collect();
        took.sort_unstable();
        took.get(took.len() / 2).copied()
    }

    /// A place on a pod for a caller that need not wait: a pod has room, and nobody is in line for it.
    pub(super) fn lease(&self, choice: Choice, now: Moment) -> Option<Lease> {
        if self.line.is_empty(choice) { self.backend.lease(choice, now) } else { None }
    }

    pub(super) fn join_line(&self, choice: Choice, arrived: Moment) -> Turn {
        self.line.join(&self.backend, choice, arrived)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::task::yield_now;

    use super::*;

    const DIRECT: Choice = Choice { direct: true, per_pod: None, pod: None };
    const LIMITED: Choice = Choice { direct: true, per_pod: Some(1), pod: None };

    fn pods(count: u16) -> Endpoints {
        let pods: Vec<_> = (1..=count).map(|port| SocketAddr::from(([127, 0, 0, 1], port))).collect();
        Endpoints { ready: pods.len(), pods, ..Endpoints::default() }
    }

    #[tokio::test(start_paused = true)]
    async fn callers_go_in_order_of_arrival_and_no_newcomer_passes_them() {
        let (app, now) = (App::new("a", "b"), Moment::now());
        let mut second = app.join_line(LIMITED, now + Duration::from_secs(1));
        let first = app.join_line(LIMITED, now);
        app.set_endpoints(pods(1));
        assert!(app.lease(LIMITED, now).is_none());
        let lease = first.await;
        assert!((&mut second).now_or_never().is_none());
        assert!(app.lease(DIRECT, now).is_some(), "a route without a limit does not wait for one that has");
        drop(lease);
        assert!(app.lease(LIMITED, now).is_none());
        drop(second.await);
        assert!(app.lease(LIMITED, now).is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_caller_that_leaves_gives_up_its_place_and_its_lease() {
        let (app, now) = (App::new("a", "b"), Moment::now());
        let [left_early, left_late, stayed] = [(); 3].map(|()| app.join_line(LIMITED, now));
        drop(left_early);
        app.set_endpoints(pods(1));
        yield_now().await;
        drop(left_late);
        stayed.await;
    }

    #[test]
    fn an_early_pod_lasts_until_it_is_withdrawn_or_the_slices_take_it_over() {
        let app = App::new("a", "b");
        app.set_early_pods(pods(1).pods);
        app.set_endpoints(pods(0));
        assert_eq!(app.endpoints(), pods(1));
        app.set_early_pods(Vec::new());
        assert!(!app.is_ready());

        app.set_early_pods(pods(2).pods);
        app.set_endpoints(pods(1));
        assert_eq!(app.endpoints(), pods(2));
        app.set_endpoints(pods(2));
        app.set_endpoints(pods(0));
        assert!(!app.is_ready() && !app.has_early_pods());
    }

    #[test]
    fn no_wake_begins_while_a_pod_is_ready() {
        let (app, now) = (App::new("a", "b"), Moment::now());
        let wake = app.demand(now, WakeCause::default).unwrap();
        app.set_endpoints(pods(1));
        assert!(wake.succeeded().is_some() && app.demand(now, WakeCause::default).is_none());
    }
}
