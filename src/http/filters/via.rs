//! Marks each forwarded request in `Via`, and refuses one that comes back.
//!
//! The mark depends on the process, the route and the URL. An app may pass its request's headers on when it calls
//! another URL through wakegate, and that is no loop.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use foldhash::quality::RandomState;
use http::header::VIA;
use http::{HeaderValue, Version};

use crate::http::error::Error;
use crate::http::exchange::Inbound;
use crate::http::headers::members;
use crate::routing::Route;

/// This ends a loop that changes the URL on each lap, or that meets a new replica each time.
const MAX_LAPS: usize = 10;
const TEMPLATE: &[u8; 21] = b"1.1 wakegate-00000000";
const NAME: &[u8] = b" wakegate-";

static PROCESS: LazyLock<RandomState> = LazyLock::new(RandomState::default);

pub fn refuse_loop(request: &Inbound, route: &Route) -> Result<(), Error> {
    if !request.survey.has_via {
        return Ok(());
    }
    let own = mark(request, route);
    let laps =
        || members(&request.head.headers, &VIA).filter_map(|hop| hop.get(hop.iter().position(|&byte| byte == b' ')?..));
    let is_loop =
        laps().any(|lap| own.ends_with(lap)) || laps().filter(|lap| lap.starts_with(NAME)).count() >= MAX_LAPS;
    if is_loop { Err(Error::Loop) } else { Ok(()) }
}

pub(super) fn append(request: &mut Inbound, route: &Route) {
    if let Ok(mark) = HeaderValue::from_bytes(&mark(request, route)) {
        request.head.headers.append(VIA, mark);
    }
}

fn mark(request: &Inbound, route: &Route) -> [u8; TEMPLATE.len()] {
    let head = &request.head;
    let target = head.uri.path_and_query().map(http::uri::PathAndQuery::as_str);
    let hash = PROCESS.hash_one((route.counts.key(), head.method.as_str(), request.host.as_bytes(), target));
    let mut mark = *TEMPLATE;
    match head.version {
        Version::HTTP_10 => mark[..3].copy_from_slice(b"1.0"),
        Version::HTTP_2 => mark[..3].copy_from_slice(b"2.0"),
        _ => {}
    }
    for (digit, byte) in mark.iter_mut().rev().zip(hash.to_le_bytes()) {
        *digit = b"0123456789abcdef"[usize::from(byte % 16)];
    }
    mark
}
