//! Probes one running pod until all its containers pass.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use super::probe::{Failure, Prober};
use super::shared::{Run, Shared};
use crate::clock::Moment;
use crate::wake::{Phase, Stall, StallReason, Wake};
use crate::workload::{Container, Pods};

const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// As a start goes on, the pause grows to this fraction of it, so it never adds much to the wait.
const PAUSE_DIVISOR: u32 = 200;

#[derive(Clone, Default)]
pub(super) enum Finding {
    /// No probe has run, or only the kubelet can run the next one.
    #[default]
    Unknown,
    /// The probes have been failing since this moment.
    Failing(Stall, Moment),
    Passed(Moment),
}

/// Dropping it stops the probes.
pub(super) struct Trial {
    finding: Arc<Mutex<Finding>>,
    _task: AbortOnDropHandle<()>,
}

/// What a trial works with.
pub(super) struct Setting {
    pub shared: Arc<Shared>,
    pub pods: watch::Receiver<Option<Pods>>,
    pub wake: Arc<Wake>,
    pub passed: Arc<Notify>,
}

impl Trial {
    pub(super) fn start(setting: Setting, run: Run) -> Self {
        let finding = Arc::<Mutex<Finding>>::default();
        let task = tokio::spawn(probe_until_passed(setting, run, Arc::clone(&finding)));
        Self { finding, _task: AbortOnDropHandle::new(task) }
    }

    pub(super) fn finding(&self) -> Finding {
        self.finding.lock().clone()
    }
}

async fn probe_until_passed(setting: Setting, run: Run, finding: Arc<Mutex<Finding>>) {
    let (began, mut progress) = (Moment::now(), Vec::new());
    loop {
        // The pod is read afresh each time, because the kubelet may have vouched for a container that we cannot probe.
        let current = setting.pods.borrow().as_ref().and_then(|pods| {
            let pod = pods.live().find(|pod| Run::of(pod) == run)?;
            Some((pod.metadata.name.clone(), pod.ip()?, pod.running()?))
        });
        let Some((name, ip, containers)) = current else { return };
        // With every container ready, what keeps the pod unready is something else, such as a lost node.
        if containers.iter().any(|container| !container.is_ready) {
            let first_sight = containers.iter().skip(progress.len()).map(|it| Progress::new(it, began));
            progress.extend(first_sight);
            let round = progress
                .iter_mut()
                .zip(&containers)
                .map(|(progress, container)| progress.advance(&setting.shared.prober, ip, container, &setting.wake));
            let (results, now) = (join_all(round).await, Moment::now());
            let mut finding = finding.lock();
            if results.iter().all(|result| matches!(result, Ok(true))) {
                *finding = Finding::Passed(now);
                return setting.passed.notify_one();
            }
            *finding = match results.into_iter().find_map(Result::err) {
                Some((reason, message)) => {
                    let since = if let Finding::Failing(_, since) = *finding { since } else { now };
                    Finding::Failing(reason.because(format!("pod {name}: {message}")), since)
                }
                None => Finding::Unknown,
            };
        }
        tokio::time::sleep((Moment::now().since(began) / PAUSE_DIVISOR).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }
}

/// How far one container has come.
struct Progress {
    /// Its age when the trial began, and that moment. Only this first reading depends on the node's clock.
    age: (Duration, Moment),
    has_started: bool,
    has_listened: bool,
    /// Passes of the readiness probe in a row.
    passes: u32,
}

impl Progress {
    fn new(container: &Container, now: Moment) -> Self {
        Self { age: (container.age, now), has_started: false, has_listened: false, passes: 0 }
    }

    /// Runs the probes that are due, and returns whether the container is ready.
    async fn advance(
        &mut self,
        prober: &Prober,
        ip: IpAddr,
        container: &Container,
        wake: &Wake,
    ) -> Result<bool, (StallReason, String)> {
        let startup = container.startup.as_ref().filter(|_| !self.has_started);
        for (is_startup, probe) in [(true, startup), (false, container.readiness.as_ref())] {
            let Some(probe) = probe else { continue };
            let is_due = self.age.0 + Moment::now().since(self.age.1) >= probe.initial_delay;
            let Some((port, action)) = probe.action.as_ref().filter(|_| is_due) else { return Ok(false) };
            let began = Moment::now();
            let result = prober.run(SocketAddr::new(ip, *port), action, probe.timeout).await;
            if !matches!(result, Err(Failure::Closed(_))) && !std::mem::replace(&mut self.has_listened, true) {
                wake.mark(Phase::Listening, began);
            }
            if let Err(failure) = result {
                self.passes = 0;
                let (name, kind) = (&container.name, if is_startup { "startup" } else { "readiness" });
                return Err(match failure {
                    Failure::Closed(why) => (
                        StallReason::NotListening,
                        format!("container {name} takes no connection on port {port}: {why}"),
                    ),
                    Failure::Answer(why) => {
                        (StallReason::ProbeFailed, format!("the {kind} probe of container {name} fails: {why}"))
                    }
                });
            }
            if is_startup {
                self.has_started = true;
            } else {
                self.passes = self.passes.saturating_add(1);
                return Ok(self.passes >= probe.success_threshold);
            }
        }
        Ok(true)
    }
}
