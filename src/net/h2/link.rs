//! What both ends of a link between two clusters agree on.

use std::time::Duration;

use h2::{Ping, PingPong};
use http::HeaderName;
use tokio::time::{sleep, timeout};

/// The most tunnels on one connection.
pub const MAX_STREAMS: u32 = 256;
pub const MAX_FRAME_BYTES: u32 = 64 * 1024;
pub const MAX_HEAD_BYTES: u32 = 4 * 1024;
/// Every answer of a peer port has this header, so that no other server's 404 is taken for a missing export.
pub const MARK: HeaderName = HeaderName::from_static("wakegate-peer");
/// A `GET` of this, followed by `NAMESPACE/NAME`, lists the ports of an exported Service.
pub const EXPORTS_PATH: &str = "/exports/";

const PING_EVERY: Duration = Duration::from_secs(5);
/// Open connections survive a silence that is shorter than this.
const DEAD_AFTER: Duration = Duration::from_secs(15);

/// Resolves when the other end has stopped answering. The pings also keep the link in the tables of NATs and firewalls.
pub async fn until_dead(pings: Option<PingPong>) {
    if let Some(mut pings) = pings {
        loop {
            sleep(PING_EVERY).await;
            if timeout(DEAD_AFTER, pings.ping(Ping::opaque())).await.is_err() {
                return;
            }
        }
    }
    std::future::pending().await
}
