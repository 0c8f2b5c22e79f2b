//! A connection's place in the limits, and the choice of its worker.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use prometheus::IntGauge;
use tokio_util::sync::CancellationToken;

use super::state::State;
use crate::net::memory::Reservation;

/// At most this many connections over the limit are being refused at one time. The rest wait in the kernel.
const MAX_SURPLUS: usize = 64;

pub(super) static OPEN: LazyLock<IntGauge> = LazyLock::new(|| {
    prometheus::register_int_gauge!("wakegate_connections", "Open client connections.").expect("a valid, unique metric")
});

#[derive(Debug)]
pub struct ConnectionPermit {
    pub(super) state: Arc<State>,
    pub(super) worker: usize,
    /// `None` for a connection over the limit.
    memory: Option<Reservation>,
    /// A tunnel drains with its link, and any other connection with the process.
    drain: Option<CancellationToken>,
}

impl ConnectionPermit {
    /// Picks the worker with the fewest connections. `None` if there is no room even to refuse the connection.
    pub(super) fn acquire(state: &Arc<State>, cost: usize) -> Option<Self> {
        let workers = state.workers.iter().enumerate();
        let (least_busy, _) = workers.min_by_key(|(_, worker)| worker.connections.load(Relaxed))?;
        Self::on_worker(state, least_busy, cost, None)
    }

    /// A permit for a tunnel that this connection carries.
    pub fn for_tunnel(&self, cost: usize, drain: CancellationToken) -> Option<Self> {
        Self::on_worker(&self.state, self.worker, cost, Some(drain))
    }

    fn on_worker(state: &Arc<State>, worker: usize, cost: usize, drain: Option<CancellationToken>) -> Option<Self> {
        let capacity = &state.capacity;
        let open = state.connections().saturating_sub(state.surplus.load(Relaxed));
        let is_full = open >= capacity.max_connections;
        // An idle connection makes way for a new one. Until it has closed, the count is over the limit.
        let replaces_idle = is_full
            && open < capacity.max_connections.saturating_add(MAX_SURPLUS)
            && capacity.memory.has_idle_connections();
        if replaces_idle {
            capacity.memory.close_idle_connections(1);
        }
        let memory = (!is_full || replaces_idle).then(|| capacity.memory.charge(cost));
        if memory.is_none() {
            state.surplus.fetch_update(Relaxed, Relaxed, |count| (count < MAX_SURPLUS).then_some(count + 1)).ok()?;
        }
        state.workers[worker].connections.fetch_add(1, Relaxed);
        OPEN.inc();
        Some(Self { state: Arc::clone(state), worker, memory, drain })
    }

    /// Cancelled when the connection should end as soon as it is idle.
    pub fn drain(&self) -> &CancellationToken {
        self.drain.as_ref().unwrap_or(&self.state.drain)
    }

    /// The index of the worker that serves the connection.
    pub fn worker(&self) -> usize {
        self.worker
    }

    /// The connection is over the limit, and was accepted only to be told so.
    pub fn is_surplus(&self) -> bool {
        self.memory.is_none()
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.state.workers[self.worker].connections.fetch_sub(1, Relaxed);
        if self.is_surplus() {
            self.state.surplus.fetch_sub(1, Relaxed);
        }
        OPEN.dec();
    }
}
