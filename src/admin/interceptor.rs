//! The paths of the interceptor's admin port.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use http::{HeaderValue, StatusCode, Uri};
use tokio::sync::watch;

use super::ports::Listening;
use super::probes::Probes;
use super::reply::{self, Reply};
use super::status::Status;
use super::stream::Feed;
use super::{busy, metrics, queue, wire};
use crate::routing::Table;
use crate::wake::{Admission, Registry};

pub struct Admin {
    pub probes: Probes,
    pub counts: Arc<Registry>,
    pub admission: &'static Admission,
    pub table: Arc<ArcSwap<Table>>,
    pub feed: Feed,
    pub status: Status,
    pub listening: watch::Receiver<Listening>,
    /// The status page answers anyone, and not only on loopback.
    pub is_status_public: bool,
}

impl Admin {
    pub async fn answer(self: Arc<Self>, target: Uri, is_loopback: bool) -> Reply {
        let verbose = || parameters(&target).any(|(name, _)| name == "verbose");
        match target.path() {
            "/livez" => Probes::live(),
            "/readyz" => self.probes.ready(verbose()),
            "/healthz" => self.probes.healthy(verbose()),
            "/queue" | "/queue/stream" if !self.probes.source.is_synced() => starting(),
            "/queue" => queue::reply(&self.counts),
            "/queue/stream" => self.feed.respond(),
            "/ports" => json(&*self.listening.borrow()),
            "/busy" => {
                let long = parameters(&target).find(|(name, _)| *name == "ms").and_then(|(_, ms)| ms.parse().ok());
                json(&busy::pods(self.admission, &self.table.load(), Duration::from_millis(long.unwrap_or(0))))
            }
            "/metrics" => metrics::with_routes(&self.counts),
            "/" | "/status" | "/status.json" if !is_loopback && !self.is_status_public => reply::text(
                StatusCode::FORBIDDEN,
                "the status page answers only on loopback: use kubectl port-forward, or set WAKEGATE_PUBLIC_STATUS_PAGE\n",
            ),
            "/" | "/status" => Status::page(),
            "/status.json" => self.status.json(&self.probes, parameters(&target).collect()).await,
            _ => reply::not_found(),
        }
    }
}

fn json(value: &impl serde::Serialize) -> Reply {
    reply::whole("application/json", serde_json::to_vec(value).unwrap_or_default())
}

/// An empty list of routes would pass for zero demand on all of them.
fn starting() -> Reply {
    let mut reply = reply::text(StatusCode::SERVICE_UNAVAILABLE, "waiting for the first routing table\n");
    reply.headers_mut().insert(wire::STARTING_HEADER, HeaderValue::from_static("true"));
    reply
}

/// The query's names and values, decoded as a form's are.
fn parameters(target: &Uri) -> impl Iterator<Item = (&str, String)> {
    target.query().unwrap_or_default().split('&').map(|pair| {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        (name, percent_encoding::percent_decode_str(&value.replace('+', " ")).decode_utf8_lossy().into_owned())
    })
}
