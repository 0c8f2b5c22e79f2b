//! The paths of the interceptor's admin port.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use http::{HeaderValue, StatusCode, Uri};
use tokio::sync::watch;

use super::access::Access;
use super::ports::Listening;
use super::probes::Probes;
use super::reply::{self, Reply};
use super::server::Peer;
use super::status::{Status, parameters};
use super::stream::Feed;
use super::{busy, metrics, queue, wire};
use crate::peer::Findings;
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
    pub findings: watch::Receiver<Findings>,
    pub access: Access,
}

impl Admin {
    pub async fn answer(self: Arc<Self>, target: Uri, peer: Option<Peer>) -> Reply {
        let verbose = || parameters(&target).any(|(name, _)| name == "verbose");
        match target.path() {
            "/livez" => Probes::live(),
            "/readyz" => self.probes.ready(verbose()),
            "/healthz" => self.probes.healthy(verbose()),
            "/queue" | "/queue/stream" if !self.probes.source.is_synced() => starting(),
            "/queue" => queue::reply(&self.counts),
            "/queue/stream" => self.feed.respond(),
            "/ports" => json(&*self.listening.borrow()),
            "/remotes" => json(&*self.findings.borrow()),
            "/busy" => {
                let long = parameters(&target).find(|(name, _)| *name == "ms").and_then(|(_, ms)| ms.parse().ok());
                json(&busy::pods(self.admission, &self.table.load(), Duration::from_millis(long.unwrap_or(0))))
            }
            "/metrics" => metrics::with_routes(&self.counts),
            "/" | "/status" => self.access.refusal(peer).await.unwrap_or_else(Status::page),
            "/status.json" => match self.access.refusal(peer).await {
                Some(refusal) => refusal,
                None => self.status.json(&self.probes, &target).await,
            },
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
