//! An app: one port of one Service, with its wakes and the callers that wait for it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::demand::{Wake, WakeCause, Wakes};
use super::line::{Line, Turn};
use crate::clock::Moment;
use crate::upstream::{Backend, Choice, Endpoints, Lease};

/// All routes that lead to the same Service port share one. It outlives their edits, so waiting callers and open
/// connections do too.
#[derive(Debug)]
pub struct App {
    backend: Arc<Backend>,
    /// The backend's readiness changes only under this lock, so no wake can begin after a pod has become ready.
    wakes: Mutex<Wakes>,
    line: Line,
}

impl App {
    /// A new app has no ready pod.
    pub fn new(namespace: &str, service: &str) -> Self {
        Self { backend: Arc::new(Backend::new(namespace, service)), wakes: Mutex::default(), line: Line::default() }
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

    /// Replaces the app's pods. If one is ready, this ends the wake and lets the line move.
    pub fn set_endpoints(&self, endpoints: Endpoints) {
        let wakes = self.wakes.lock();
        if endpoints.ready > 0 {
            wakes.end(Moment::now());
        }
        self.backend.set(endpoints);
    }

    /// Notes that a caller wants the app, and returns the wake that is under way. `None` if a pod is ready.
    pub fn demand(&self, now: Moment, cause: impl FnOnce() -> WakeCause) -> Option<Arc<Wake>> {
        let mut wakes = self.wakes.lock();
        (!self.is_ready()).then(|| wakes.demand(now, cause))
    }

    pub fn is_waking(&self, now: Moment) -> bool {
        self.wakes.lock().under_way(now).is_some()
    }

    /// The last few wakes, newest first.
    pub fn wakes(&self) -> Vec<Arc<Wake>> {
        self.wakes.lock().newest_first()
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
    use std::net::SocketAddr;

    use futures_util::FutureExt;
    use tokio::task::yield_now;

    use super::*;

    const DIRECT: Choice = Choice { direct: true, per_pod: None };
    const LIMITED: Choice = Choice { direct: true, per_pod: Some(1) };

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
    fn no_wake_begins_while_a_pod_is_ready() {
        let (app, now) = (App::new("a", "b"), Moment::now());
        let wake = app.demand(now, WakeCause::default).unwrap();
        app.set_endpoints(pods(1));
        assert!(wake.succeeded().is_some() && app.demand(now, WakeCause::default).is_none());
    }
}
