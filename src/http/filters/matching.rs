//! Finds a request's route.

use std::sync::Arc;

use crate::http::error::Error;
use crate::http::exchange::Exchange;
use crate::routing::{Route, normalize_host};

pub struct Matched {
    pub route: Arc<Route>,
    /// An index into the route's `static_routes`.
    pub static_route: Option<usize>,
    /// The percent-decoded path. Only a policy looks at it, so it is empty on a route without one.
    pub path: Vec<u8>,
}

/// From here on, the route's timeouts apply to the request and it is recorded under that route.
pub fn find(exchange: &mut Exchange) -> Result<Option<Matched>, Error> {
    let (request, table) = (&exchange.request, exchange.session.options().table.load());
    let path = request.head.uri.path();
    let found = if let Some(port) = &exchange.session.port {
        table.find_on_port(port, path)
    } else {
        let host = request.host.to_str().ok().and_then(normalize_host).ok_or(Error::BadRequest("an invalid host"))?;
        table.find(&host, path, &request.head.headers)
    };
    let Some(found) = found.map_err(|_| Error::AmbiguousPath)? else { return Ok(None) };
    let path = if found.route.policy.is_some() { found.path.into_owned() } else { Vec::new() };
    let matched = Matched { route: Arc::clone(found.route), static_route: found.static_route, path };
    exchange.belong_to(&matched.route);
    Ok(Some(matched))
}
