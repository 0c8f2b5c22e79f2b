//! One request's state, in three parts: what was asked, which limits apply, and what is recorded.
//!
//! The exchange moves into the response's body or the tunnel, and its record is written when it drops. So every way
//! of ending is counted exactly once.

mod inbound;
mod limits;
mod record;

use std::sync::Arc;

use http::Request;

pub(super) use self::inbound::Inbound;
use self::limits::Limits;
pub(super) use self::record::CLIENT_LEFT;
use self::record::Record;
use super::proxy::Session;
use crate::clock::Moment;
use crate::routing::Route;
use crate::upstream::ClientBody;
use crate::wake::IdleCount;

pub(super) struct Exchange {
    pub(super) request: Inbound,
    pub(super) limits: Limits,
    pub(super) record: Record,
    pub(super) session: Arc<Session>,
}

impl Exchange {
    pub(super) fn begin(session: &Arc<Session>, request: Request<ClientBody>) -> Box<Self> {
        let span = session.options().tracer.as_ref().map(|tracer| tracer.start(&request));
        let request = Inbound::new(request, session);
        let mut exchange = Self::internal(session, request);
        exchange.record.open(&exchange.request, session, span);
        exchange
    }

    /// A request that wakegate makes by itself, and that no client is waiting for.
    pub(super) fn internal(session: &Arc<Session>, request: Inbound) -> Box<Self> {
        let (limits, record) = (Limits::new(**session.proxy.defaults.load()), Record::new());
        Box::new(Self { request, limits, record, session: Arc::clone(session) })
    }

    pub(super) fn belong_to(&mut self, route: &Route) {
        if let Some(timeouts) = &route.timeouts {
            self.limits.apply(timeouts);
            timeouts.send.inspect(|timeout| self.request.body.set_send_timeout(*timeout));
        }
        self.pass_to(route);
    }

    /// From now on it is recorded under this route. It keeps the timeouts that it came in with.
    pub(super) fn pass_to(&mut self, route: &Route) {
        self.record.set_route(&route.counts);
        self.limits.idle_rule = route.idle_rule().map(|(app, after)| (Arc::clone(app), after));
        if route.has_fallback() {
            self.limits.expect_fallback();
        }
    }

    /// Hands the request's count over to a stream, if the route has a rule for idle ones.
    pub(super) fn take_idle_count(&mut self) -> Option<IdleCount> {
        let (app, after) = self.limits.idle_rule.take().filter(|_| self.record.cause.is_none())?;
        Some(IdleCount::new(self.record.in_flight.take()?, &app, self.request.origin.client, after))
    }

    pub(super) fn deadline(&self) -> Option<Moment> {
        let timeout = self.limits.timeouts.request;
        (!timeout.is_zero()).then(|| self.record.began + timeout)
    }
}
