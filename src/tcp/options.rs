//! The relay's settings.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;

use crate::routing::Table;
use crate::upstream::Dialer;
use crate::wake::Admission;

pub struct Options {
    pub table: Arc<ArcSwap<Table>>,
    pub dialer: Dialer,
    pub admission: &'static Admission,
    pub direct_pod_routing: bool,
    /// The most connections that one Service may have held.
    pub max_held: Option<u32>,
    /// The defaults, which can change while the process runs.
    pub timeouts: Box<dyn Fn() -> Timeouts + Send + Sync>,
}

/// Zero turns a timeout off.
#[derive(Clone, Copy)]
pub struct Timeouts {
    pub readiness: Duration,
    pub connect: Duration,
}
