//! `/queue`: every route's counts, as the add-on's scalers read them.

use serde::Serialize;

use super::reply::{self, Reply};
use crate::clock::Moment;
use crate::wake::Registry;

/// Scalers up to 0.13 read `RPS`, and later ones `RequestCount`.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    concurrency: u32,
    request_count: u64,
    #[serde(rename = "RPS")]
    rps: f64,
}

pub fn reply(counts: &Registry) -> Reply {
    reply::json_items(b"{".into(), counts.all(), "}\n", |out, route| {
        let now = route.snapshot(Moment::now());
        serde_json::to_writer(&mut *out, route.key())?;
        out.push(b':');
        serde_json::to_writer(out, &Entry { concurrency: now.concurrency, request_count: now.total, rps: now.rate })
    })
}
