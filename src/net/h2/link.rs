//! What both ends of a link between two clusters agree on.

use std::time::Duration;

use http::HeaderName;
use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::time::timeout;

use crate::net::io::Stream;

/// The most tunnels on one connection.
pub const MAX_STREAMS: u32 = 256;
pub const MAX_FRAME_BYTES: u32 = 64 * 1024;
pub const MAX_HEAD_BYTES: u32 = 4 * 1024;
/// Every answer of a peer port has this header, so that no other server's 404 is taken for a missing export.
pub const MARK: HeaderName = HeaderName::from_static("wakegate-peer");
/// A `GET` of this, followed by `NAMESPACE/NAME`, lists the ports of an exported Service.
pub const EXPORTS_PATH: &str = "/exports/";

/// The pings also keep the link in the tables of NATs and firewalls.
pub const PING_EVERY: Duration = Duration::from_secs(5);
/// Open connections survive a silence that is shorter than this.
pub const DEAD_AFTER: Duration = Duration::from_secs(15);
/// How long a closing end waits for the other to read the last bytes.
pub const LINGER: Duration = Duration::from_secs(5);

/// The other end may not have read everything yet, and still sends frames as it does. Closing with those unread would
/// send a reset, which can destroy the rest.
pub async fn linger(stream: &mut Stream) {
    let closed = async {
        stream.shutdown().await?;
        copy(stream, &mut sink()).await
    };
    let _ = Box::pin(timeout(LINGER, closed)).await;
}
