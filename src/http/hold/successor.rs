//! Follows a held request's route through edits, replacement and deletion.

use std::sync::Arc;

use crate::http::error::Error;
use crate::http::exchange::{Exchange, Inbound};
use crate::http::filters::access;
use crate::routing::{Route, Table};

/// The route to wait on instead, if nothing would wake the app for this one any more. That is the route's new
/// version with another Service, or the route that has taken its place in front of the same Service.
pub(super) fn follow(exchange: &mut Exchange, route: &Route) -> Result<Option<Arc<Route>>, Error> {
    let Some(successor) = admitted_successor(exchange, route)? else { return Ok(None) };
    Ok((!has_same_app(&successor, route) || !Arc::ptr_eq(&successor.counts, &route.counts)).then_some(successor))
}

/// Applies the access rules that are in force when a request's wait ends. If its route has only just been deleted,
/// it goes on under the rules that it came in with.
pub(super) fn check_access(exchange: &mut Exchange, route: &Route) -> Result<(), Error> {
    match admitted_successor(exchange, route) {
        Ok(_) | Err(Error::RouteGone) => Ok(()),
        Err(refusal) => Err(refusal),
    }
}

/// `None` while the route itself is in the table.
fn admitted_successor(exchange: &mut Exchange, route: &Route) -> Result<Option<Arc<Route>>, Error> {
    let table = exchange.session.options().table.load();
    let on_port = route.port.as_ref().map(|port| table.on_port(&port.name).ok_or(Error::RouteGone)).transpose()?;
    if table.rivals(route).chain(on_port).any(|rival| std::ptr::eq(Arc::as_ptr(rival), route)) {
        return Ok(None);
    }
    let successor = on_port.map_or_else(|| by_rules(&table, &exchange.request, route), Ok)?.clone();
    access::check_again(&mut exchange.request, &exchange.session, &successor)?;
    Ok(Some(successor))
}

fn by_rules<'t>(table: &'t Table, request: &Inbound, route: &Route) -> Result<&'t Arc<Route>, Error> {
    let has_app = |other: &Route| has_same_app(other, route);
    let has_name = |other: &Route| (&other.id.namespace, &other.id.name) == (&route.id.namespace, &route.id.name);
    let (host, head) = (request.normalized_host(), &request.head);
    let found = table.find(&host, head.uri.path(), &head.headers).map_err(|_| Error::AmbiguousPath)?;
    // The head has been rewritten for the app, so a rule's headers may no longer match it.
    found
        .map(|found| found.route)
        .filter(|other| has_name(other) || has_app(other))
        .or_else(|| table.find_for_any_headers(&host, head.uri.path(), has_name))
        .or_else(|| table.find_for_any_headers(&host, head.uri.path(), has_app))
        .ok_or(Error::RouteGone)
}

fn has_same_app(one: &Route, other: &Route) -> bool {
    one.target.as_ref().zip(other.target.as_ref()).is_some_and(|(one, other)| Arc::ptr_eq(one, other))
}
