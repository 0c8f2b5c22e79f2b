//! Finds a connection's route, and applies its access rules.

use std::sync::Arc;

use super::options::Options;
use super::record::{Error, Record};
use crate::routing::Route;

pub(super) fn admitted_route(options: &Options, record: &Record<'_>) -> Result<Arc<Route>, Error> {
    let route = options.table.load().on_port(record.port).cloned().ok_or(Error::NoRoute)?;
    route.refusal_for_tcp(record.client).map_or(Ok(route), |reason| Err(Error::Forbidden(reason)))
}
