//! Enters a request in the process's limits.

use std::sync::Arc;

use http::Version;

use crate::http::error::Error;
use crate::http::exchange::Exchange;
use crate::net::memory::cost;
use crate::routing::Route;
use crate::wake::Ticket;

pub fn admit(Exchange { request, limits, session, .. }: &mut Exchange) -> Result<(), Error> {
    if session.client.is_surplus() {
        return Err(Error::Overloaded("connections"));
    }
    if request.head.version == Version::HTTP_2 {
        // Whether there is room for it is decided once its route is known.
        limits.memory.stream = Some(session.options().capacity.memory.charge(cost::STREAM + request.survey.bytes));
    }
    Ok(())
}

/// Enters a request that is to be held or forwarded in its route's share. Returns the ticket that can evict it.
pub fn enter(Exchange { request, limits, record, session }: &mut Exchange, route: &Route) -> Arc<Ticket> {
    let own = if request.head.version == Version::HTTP_2 { cost::STREAM } else { cost::CONNECTION + cost::HTTP1 };
    let bytes = own + request.survey.bytes;
    let pass = session.options().admission.enter(session.client.worker(), route.counts.key(), record.began, bytes);
    Arc::clone(limits.pass.insert(pass).ticket())
}
