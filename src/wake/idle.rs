//! Counts a long-lived connection only while it carries payload, so that a forgotten one lets its app sleep.

use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Sleep, sleep};

use super::{App, InFlight, RouteCounts};
use crate::clock::Moment;

/// How often a connection that is not counted looks at whether its app has gone to sleep.
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub struct IdleCount {
    app: Arc<App>,
    counts: Arc<RouteCounts>,
    client: IpAddr,
    idle_after: Duration,
    last_payload: Moment,
    in_flight: Option<InFlight>,
    /// It is not moved at each message. When it fires too early, it is set again.
    timer: Pin<Box<Sleep>>,
}

impl IdleCount {
    /// Takes over the count that the connection has had so far.
    pub fn new(in_flight: InFlight, app: &Arc<App>, client: IpAddr, idle_after: Duration) -> Self {
        Self {
            app: Arc::clone(app),
            counts: Arc::clone(in_flight.counts()),
            client,
            idle_after,
            last_payload: Moment::now(),
            in_flight: Some(in_flight),
            timer: Box::pin(sleep(idle_after)),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_none()
    }

    pub fn note_payload(&mut self) {
        self.last_payload = Moment::now();
        if self.is_idle() {
            self.in_flight = Some(self.counts.begin(self.last_payload, self.app.is_ready(), || (self.client, &[])));
        }
    }

    /// Resolves when the connection is idle and its app has no ready pod. It should then be closed in good order.
    pub fn poll_asleep(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            ready!(self.timer.as_mut().poll(cx));
            let (now, mut next) = (Moment::now(), self.last_payload + self.idle_after);
            if now >= next {
                self.in_flight = None;
                if !self.app.is_ready() {
                    return Poll::Ready(());
                }
                next = now + LOOK_EVERY;
            }
            self.timer.as_mut().reset(next.instant());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::time::timeout;

    use super::*;
    use crate::upstream::Endpoints;
    use crate::wake::Registry;

    #[tokio::test(start_paused = true)]
    async fn only_payload_keeps_the_count_and_only_an_idle_connection_is_closed() {
        let (app, counts) = (Arc::new(App::new("a", "b")), Registry::new(false).counts("a/b"));
        let client = IpAddr::from([10, 0, 0, 1]);
        let in_flight = counts.begin(Moment::now(), true, || (client, &[]));
        let mut idle = IdleCount::new(in_flight, &app, client, Duration::from_mins(10));
        let stays_for = async |idle: &mut IdleCount, minutes| {
            timeout(Duration::from_mins(minutes), poll_fn(|cx| idle.poll_asleep(cx))).await.is_err()
        };
        assert!(stays_for(&mut idle, 9).await, "a connection that counts outlives its pod's readiness");
        app.set_endpoints(Endpoints { ready: 1, ..Endpoints::default() });
        idle.note_payload();
        assert!(stays_for(&mut idle, 9).await && counts.in_flight() == 1);
        assert!(stays_for(&mut idle, 2).await && counts.in_flight() == 0);
        idle.note_payload();
        assert!(stays_for(&mut idle, 9).await && counts.in_flight() == 1);
        app.set_endpoints(Endpoints::default());
        assert!(!stays_for(&mut idle, 2).await && counts.in_flight() == 0);
    }
}
