//! The stream of counts from an interceptor to a scaler: one JSON object to a line.
//!
//! The two ends are upgraded separately, so the format is stable. `docs/scaling.md` states it.
//! New fields
//! and new types of line are safe to add. Anything else needs a new [`VERSION`].

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 1;
pub const CONTENT_TYPE: &str = "application/x-ndjson";
/// The longest that a healthy stream is silent.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
pub const MAX_LINE: usize = 64 * 1024;
/// Marks the 503 of an interceptor that has no table yet, and so no requests. Another 503 may hide some.
pub const STARTING_HEADER: &str = "wakegate-starting";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Line {
    /// The first line. `instance` differs for each start of the process.
    Hello {
        version: u32,
        instance: String,
        /// Whether this interceptor fills in [`Report::awake`]. Without this, a missing `awake` says nothing.
        #[serde(default, rename = "reportsAwake")]
        reports_awake: bool,
    },
    Route(Report),
    /// Every route has been reported once. From here on only changes are.
    Synced,
    Removed {
        key: Arc<str>,
    },
    Heartbeat,
    /// The interceptor has drained, so its silence hides no requests.
    Goodbye,
    #[serde(other)]
    Unknown,
}

/// One route's counts on one interceptor. Zero, false and empty are left out.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Report {
    pub key: Arc<str>,
    /// Exactly how many requests are in flight, held ones included.
    #[serde(default, skip_serializing_if = "is_default")]
    pub in_flight: u32,
    /// The running total, by which a scaler that reconnects tells what it has missed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub total: u64,
    /// After `synced`: the requests since this route's last line.
    #[serde(default, skip_serializing_if = "is_default")]
    pub added: u64,
    /// Before `synced`: the rate window, newest first. Each item is the age in milliseconds of its
    /// first request and of its last, and how many it has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<(u64, u64, u64)>,
    /// Before `synced`: milliseconds since the last request, which may have left the window.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idle_ms: Option<u64>,
    /// Its policy, or another route's `wakeWith`, keeps this one active.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kept: bool,
    /// If it is the route's own policy that keeps it active, why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept_by: Option<Arc<str>>,
    /// The route is wanted and has no ready pod.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cold: bool,
    /// The route has a ready pod. This may be two seconds out of date.
    #[serde(default, skip_serializing_if = "is_default")]
    pub awake: bool,
    /// How many ready pods it has, as of the same time. A backend outside the cluster is awake with none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pods: u32,
    /// A wake has begun since this route's last line.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wake: bool,
    /// Why the route's wake is not getting on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stall: Option<Stall>,
}

/// The reason is text, because a newer interceptor may know more of them than the scaler does.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stall {
    pub reason: Box<str>,
    pub message: Box<str>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Such a key is reported even while it has no counts: that is how the scaler, which reads no
/// Ingresses, tells an idle Service from a misspelt one.
pub fn is_service_key(key: &str) -> bool {
    key.contains(crate::wake::SERVICE_MARK)
}
