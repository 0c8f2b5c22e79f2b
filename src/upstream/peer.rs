//! One place to send requests: a pod, or a Service's own address.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{
    AtomicBool, AtomicU32, AtomicU64,
    Ordering::{Relaxed, SeqCst},
};
use std::time::Duration;

use super::backend::{Line, ServiceAddress};
use crate::counts::Moment;

/// How long after a failed dial other pods are preferred.
const SUSPECT_FOR: Duration = Duration::from_secs(3);
const REDIAL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(super) enum Address {
    Pod(SocketAddr),
    Service(ServiceAddress),
}

#[derive(Debug)]
pub(super) struct Peer {
    pub(super) address: Address,
    line: Arc<Line>,
    in_flight: AtomicU32,
    appeared: Moment,
    last_failure: AtomicU64,
    retired: AtomicBool,
}

impl Peer {
    pub(super) fn new(address: Address, line: &Arc<Line>, now: Moment) -> Arc<Self> {
        Arc::new(Self {
            address,
            line: Arc::clone(line),
            in_flight: AtomicU32::new(0),
            appeared: now,
            last_failure: AtomicU64::new(Moment::LONG_AGO.0),
            retired: AtomicBool::new(false),
        })
    }

    pub(super) fn retire(&self) {
        self.retired.store(true, SeqCst);
    }
}
