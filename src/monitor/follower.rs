//! Follows one app for as long as it is waking, or is using a pod that no EndpointSlice lists yet.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use super::report::Report;
use super::shared::{Run, Shared};
use super::trial::{Finding, Setting, Trial};
use crate::clock::Moment;
use crate::model::Key;
use crate::wake::{App, Phase, PodSelection, Stall, StallReason, Wake};
use crate::workload::{Container, Error, Pod, Pods, follow_pods, stall_of_all, stall_of_pod};

const TICK: Duration = Duration::from_millis(250);
/// A healthy wake has a pod by then, so it never costs a look at its ScaledObject.
const NO_POD_AFTER: Duration = Duration::from_secs(1);
/// The least time between two such looks, and the time between them while nobody asks for the app.
const INSPECT_EVERY: Duration = Duration::from_secs(1);
const INSPECT_UNASKED_EVERY: Duration = Duration::from_secs(5);
/// How long a step of an ordinary start may take before it counts as a stall.
const SLOW_AFTER: Duration = Duration::from_secs(3);
/// The time that the kubelet's verdict may take to reach us.
const STATUS_LAG: Duration = Duration::from_secs(2);
/// Held callers and waiting pages ask more often than this.
const UNWANTED_AFTER: Duration = Duration::from_secs(10);

/// The last look at an app without pods: when it began, and what it found.
type Inspection = Option<(Moment, Option<Stall>)>;

/// Fails if the pods may not be read.
pub(super) async fn follow(shared: &Arc<Shared>, app: &App, selection: &PodSelection) -> Result<(), Error> {
    let ((pod_sender, pods), (inspector, inspection)) = (watch::channel(None), watch::channel(None));
    let mut follower = Follower {
        shared,
        app,
        selection,
        pods: pods.clone(),
        inspection,
        candidates: HashMap::new(),
        passed: Arc::default(),
        offered: Vec::new(),
        report: None,
    };
    let result = tokio::select! {
        Err(error) = follow_pods(&shared.api, app.backend().namespace(), &selection.labels, &pod_sender) => Err(error),
        never = inspect(shared, app, &pods, &inspector) => match never {},
        () = follower.run() => Ok(()),
    };
    app.set_early_pods(Vec::new());
    result
}

/// Looks at the ScaledObject and the workload while the app is wanted and has no pod.
async fn inspect(
    shared: &Shared,
    app: &App,
    pods: &watch::Receiver<Option<Pods>>,
    found: &watch::Sender<Inspection>,
) -> Infallible {
    let (mut name, mut last) = (None, Moment::LONG_AGO);
    loop {
        sleep(TICK).await;
        let now = Moment::now();
        let has_no_pod = pods.borrow().as_ref().is_some_and(|pods| pods.live().next().is_none() && !pods.is_partial);
        let Some(wake) = app.wake(now).filter(|wake| has_no_pod && now >= wake.started + NO_POD_AFTER) else {
            found.send_replace(None);
            continue;
        };
        if now >= last + if wake.last_demand() > last { INSPECT_EVERY } else { INSPECT_UNASKED_EVERY } {
            last = now;
            let routes = wake.routes();
            let keys = routes.iter().filter_map(|key| key.split_once('/'));
            let subjects: Vec<_> = keys.map(|(namespace, name)| Key::new(namespace, name)).collect();
            let stall = shared.inspector.why_no_pod(&subjects, &mut name).await.unwrap_or_else(|error| {
                Some(StallReason::NoPod.because(format!("the app has no pod, and the cause cannot be read: {error}")))
            });
            found.send_replace(Some((now, stall)));
        }
    }
}

/// A pod of the app, in one of its runs.
struct Candidate {
    first_seen: Moment,
    running_since: Option<Moment>,
    trial: Option<Trial>,
    /// The kubelet has called it ready, so from then on only the kubelet's word counts.
    was_ready: bool,
}

struct Follower<'a> {
    shared: &'a Arc<Shared>,
    app: &'a App,
    selection: &'a PodSelection,
    pods: watch::Receiver<Option<Pods>>,
    inspection: watch::Receiver<Inspection>,
    candidates: HashMap<Run, Candidate>,
    passed: Arc<Notify>,
    /// The pods that the app was last told it may use early.
    offered: Vec<SocketAddr>,
    report: Option<Report<'a>>,
}

impl Follower<'_> {
    async fn run(&mut self) {
        while self.app.pod_selection().as_ref() == Some(self.selection) {
            let (now, receiver) = (Moment::now(), self.pods.clone());
            let wake = self.app.wake(now);
            self.report.take_if(|report| wake.as_ref().is_none_or(|wake| !Arc::ptr_eq(wake, &report.wake)));
            if let Some(pods) = &*receiver.borrow() {
                self.track(pods, wake.as_ref(), now);
                self.offer(pods, now);
                if let Some(wake) = wake.filter(|wake| wake.is_under_way(now)) {
                    self.diagnose(pods, wake, now);
                }
            }
            if !self.app.is_waking(now) && !self.app.has_early_pods() {
                return;
            }
            tokio::select! {
                _ = self.pods.changed() => {}
                () = self.passed.notified() => {}
                () = sleep(TICK) => {}
            }
        }
    }

    fn may_use_early(&self) -> bool {
        self.shared.direct_pod_routing && self.app.allows_early_pods()
    }

    /// Marks the timeline, and keeps a trial going for each pod that can have one.
    fn track(&mut self, pods: &Pods, wake: Option<&Arc<Wake>>, now: Moment) {
        let (may_use_early, mut former) = (self.may_use_early(), std::mem::take(&mut self.candidates));
        for pod in pods.live() {
            let (run, is_running) = (Run::of(pod), pod.ip().is_some() && pod.running().is_some());
            let new = || Candidate { first_seen: now, running_since: None, trial: None, was_ready: false };
            let mut candidate = former.remove(&run).unwrap_or_else(new);
            candidate.running_since = is_running.then(|| candidate.running_since.unwrap_or(now));
            candidate.was_ready |= pod.is_ready();
            let may_probe = may_use_early && is_running && !candidate.was_ready && !pod.has_readiness_gates();
            candidate.trial.take_if(|_| !may_probe);
            if let Some(wake) = wake {
                let phases =
                    [(Phase::Scaled, true), (Phase::Scheduled, pod.is_scheduled()), (Phase::Started, is_running)];
                phases.into_iter().filter(|(_, is_reached)| *is_reached).for_each(|(phase, _)| wake.mark(phase, now));
                if may_probe && candidate.trial.is_none() && !self.shared.is_distrusted(&run) {
                    let (shared, passed) = (Arc::clone(self.shared), Arc::clone(&self.passed));
                    let setting = Setting { shared, pods: self.pods.clone(), wake: Arc::clone(wake), passed };
                    candidate.trial = Some(Trial::start(setting, run.clone()));
                }
            }
            self.candidates.insert(run, candidate);
        }
    }

    /// Gives the app the pods that are ready, by our probes or by the kubelet's.
    fn offer(&mut self, pods: &Pods, now: Moment) {
        let mut usable = Vec::new();
        for pod in pods.live() {
            let run = Run::of(pod);
            let Some(candidate) = self.candidates.get_mut(&run) else { continue };
            let is_usable = match candidate.trial.as_ref().map(Trial::finding) {
                Some(Finding::Passed(at)) if now >= at + kubelet_lag(pod) => {
                    let (service, name) = (&**self.app.name(), &pod.metadata.name);
                    tracing::warn!(service, pod = name, "no longer using a pod that the kubelet has not called ready");
                    candidate.trial = None;
                    self.shared.distrust(run);
                    false
                }
                Some(Finding::Passed(_)) => true,
                _ => pod.is_ready() && !pods.is_stale && self.may_use_early(),
            };
            usable.extend(pod.endpoint(self.selection).filter(|_| is_usable));
        }
        if usable != self.offered {
            self.app.set_early_pods(usable.clone());
            self.offered = usable;
        }
    }

    fn diagnose(&mut self, pods: &Pods, wake: Arc<Wake>, now: Moment) {
        if pods.is_stale {
            return;
        }
        let (as_of, stall) = if pods.live().next().is_some() {
            (now, stall_of_all(pods, |pod| stall_of_pod(pod).or_else(|| self.slowness(pod, &wake, now))))
        } else {
            self.inspection.borrow().clone().unwrap_or((now, None))
        };
        let is_at_zero = stall.as_ref().is_some_and(|stall| stall.reason.is_at_zero());
        if is_at_zero && now >= wake.last_demand() + UNWANTED_AFTER {
            return self.app.abandon_wake_unwanted_for(UNWANTED_AFTER, now);
        }
        // An app that has been woken and has gone back to zero keeps the reason why its pod never became ready.
        if pods.live().next().is_none() && wake.has_reached(Phase::Scaled) && now >= wake.last_demand() + SLOW_AFTER {
            return;
        }
        self.report.get_or_insert_with(|| Report::new(self.app, wake)).set(stall, as_of);
    }

    /// Why a pod that has reported no failure is taking long.
    fn slowness(&self, pod: &Pod, wake: &Wake, now: Moment) -> Option<Stall> {
        let (candidate, name) = (self.candidates.get(&Run::of(pod))?, &pod.metadata.name);
        // An app that always takes its time to start is not stalled.
        let is_overdue = self.app.usual_wake().is_none_or(|usual| now >= wake.started + usual * 3 / 2);
        let Some(running_since) = candidate.running_since else {
            let message = || format!("pod {name} has not started its containers; its Events say what it waits for");
            return (is_overdue && now >= candidate.first_seen + SLOW_AFTER)
                .then(|| StallReason::Pending.because(message()));
        };
        if let Some(Finding::Failing(stall, since)) = candidate.trial.as_ref().map(Trial::finding) {
            return (now >= since + SLOW_AFTER && (is_overdue || stall.reason == StallReason::ProbeFailed))
                .then_some(stall);
        }
        let containers = pod.running()?;
        let probes = containers.iter().flat_map(|container| container.startup.iter().chain(&container.readiness));
        let delay = probes.map(|probe| probe.initial_delay).max().unwrap_or_default();
        let message = || format!("pod {name} is running, but Kubernetes does not call it ready; its Events say why");
        (is_overdue && now >= running_since + delay + kubelet_lag(pod))
            .then(|| StallReason::NotReady.because(message()))
    }
}

/// The longest that it takes to hear from the kubelet that the pod has begun to pass its probes.
fn kubelet_lag(pod: &Pod) -> Duration {
    let longest = pod.running().iter().flatten().map(Container::kubelet_lag).max();
    longest.unwrap_or_default().saturating_add(STATUS_LAG)
}
