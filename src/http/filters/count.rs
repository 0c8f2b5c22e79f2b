//! Counts a request. From here to its end, it is demand for the app.

use crate::http::exchange::Exchange;
use crate::routing::Route;

pub fn count(Exchange { request, record, .. }: &mut Exchange, route: &Route, is_awake: bool) {
    let client = || (request.origin.client, request.user_agent());
    record.in_flight = Some(route.counts.begin(record.began, is_awake, client));
}
