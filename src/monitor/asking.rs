//! Asks the pods of an app without traffic whether it may sleep, and remembers what they said.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::probe::Prober;
use crate::clock::Moment;
use crate::routing::{Ask, Route};
use crate::telemetry::log::causes;
use crate::upstream::AppProtocol;
use crate::wake::App;

const ANSWER_WITHIN: Duration = Duration::from_secs(5);
const ROUND_WITHIN: Duration = Duration::from_secs(30);
const PODS_AT_ONCE: usize = 4;
/// A pod that is being stopped fails to answer a moment before the EndpointSlices drop it. Believing that answer would
/// wake the app that has just been put to sleep, so an objection counts only if its pod is still ready after this long.
const CONFIRM_AFTER: Duration = Duration::from_secs(2);
/// Pods are not asked until there has been no traffic for this long.
const QUIET: Duration = Duration::from_secs(1);

#[derive(Default)]
enum Answer {
    #[default]
    NoPods,
    /// There has been traffic since the last round, or there has been no round.
    Wanted,
    MaySleep,
    Busy {
        since: Moment,
        why: Arc<str>,
    },
}

#[derive(Default)]
pub(super) struct Asking {
    answer: Answer,
    last_traffic: Moment,
    /// When the last round that has ended began.
    pub last_round: Option<Moment>,
}

impl Asking {
    pub(super) fn observe(&mut self, has_pods: bool, last_traffic: Moment) {
        let has_news = std::mem::replace(&mut self.last_traffic, last_traffic) != last_traffic;
        if !has_pods {
            (self.answer, self.last_round) = (Answer::NoPods, None);
        } else if has_news || matches!(self.answer, Answer::NoPods) {
            self.answer = Answer::Wanted;
        }
    }

    pub(super) fn is_due(&self, ask: &Ask, now: Moment) -> bool {
        !matches!(self.answer, Answer::NoPods)
            && now >= self.last_traffic + QUIET
            && self.last_round.is_none_or(|last| now >= last + ask.every)
    }

    pub(super) fn record(&mut self, began: Moment, objection: Option<String>) {
        self.last_round = Some(began);
        self.answer = match (&self.answer, objection) {
            (Answer::NoPods, _) => return,
            // A request that came during the round may have started new work.
            _ if self.last_traffic >= began => return,
            (_, None) => Answer::MaySleep,
            (Answer::Busy { since, .. }, Some(why)) => Answer::Busy { since: *since, why: why.into() },
            (_, Some(why)) => Answer::Busy { since: began, why: why.into() },
        };
    }

    /// Why the app must stay awake, if it must.
    pub(super) fn reason(&self, ask: &Ask, now: Moment) -> Option<Arc<str>> {
        match &self.answer {
            Answer::NoPods | Answer::MaySleep => None,
            Answer::Wanted => Some("its pods, which are yet to be asked whether it may sleep".into()),
            Answer::Busy { since, why } => (now.since(*since) < ask.limit).then(|| Arc::clone(why)),
        }
    }
}

/// Asks each ready pod, until one does not agree. Returns who that was, and what it said.
pub(super) async fn first_objection(prober: &Prober, route: &Route, ask: &Ask) -> Option<String> {
    let app = route.target.as_deref()?;
    let endpoints = app.endpoints();
    if (route.is_raw_tcp() && ask.port.is_none()) || (endpoints.pods.is_empty() && endpoints.ready > 0) {
        return Some("idle.ask, which has no pod with an HTTP port to ask".into());
    }
    let asks_for_tls = route.policy.as_ref().is_some_and(|it| it.backend_https || it.backend_tls.is_some());
    let is_tls = ask.port.is_none() && (asks_for_tls || endpoints.protocol == AppProtocol::Https);
    let answers = stream::iter(endpoints.pods).map(|pod| objection(prober, app, pod, is_tls, ask));
    let mut objections = pin!(answers.buffer_unordered(PODS_AT_ONCE).filter_map(std::future::ready));
    let found = tokio::time::timeout(ROUND_WITHIN, objections.next()).await;
    found.unwrap_or_else(|_| Some(format!("its pods, which have not all answered within {ROUND_WITHIN:?}")))
}

async fn objection(prober: &Prober, app: &App, pod: SocketAddr, is_tls: bool, ask: &Ask) -> Option<String> {
    let address = SocketAddr::new(pod.ip(), ask.port.unwrap_or(pod.port()));
    let status = async {
        prober.egress.check_guard(app.backend().namespace(), pod.ip())?;
        prober.status(address, is_tls, &ask.path).await
    };
    let said = match tokio::time::timeout(ANSWER_WITHIN, Box::pin(status)).await {
        Ok(Ok(status)) if status.is_success() => return None,
        Ok(Ok(status)) => format!("answers {status}"),
        Ok(Err(error)) => format!("cannot be asked ({:.200})", causes(&*error)),
        Err(_) => format!("gives no answer within {ANSWER_WITHIN:?}"),
    };
    tokio::time::sleep(CONFIRM_AFTER).await;
    app.endpoints().pods.contains(&pod).then(|| format!("the pod at {address}, which {said} at {:.200}", ask.path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_pod_keeps_its_app_until_the_limit_and_traffic_starts_that_over() {
        let path = "/may-sleep".parse().unwrap();
        let ask = Ask { path, port: None, every: Duration::from_secs(30), limit: Duration::from_secs(100) };
        let (mut asking, start) = (Asking::default(), Moment::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        asking.observe(false, at(0));
        assert!(!asking.is_due(&ask, at(5)) && asking.reason(&ask, at(5)).is_none());
        asking.observe(true, at(0));
        assert!(asking.is_due(&ask, at(5)) && asking.reason(&ask, at(5)).is_some());
        for second in [5, 95] {
            asking.record(at(second), Some("busy".into()));
        }
        assert_eq!([124, 125].map(|second| asking.is_due(&ask, at(second))), [false, true]);
        assert_eq!([104, 105].map(|second| asking.reason(&ask, at(second)).is_some()), [true, false]);

        asking.observe(true, at(126));
        asking.record(at(125), None);
        assert!(asking.reason(&ask, at(127)).is_some(), "that answer is older than the request");
        asking.record(at(155), Some("busy".into()));
        assert!(asking.reason(&ask, at(250)).is_some());
    }
}
