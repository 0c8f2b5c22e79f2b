//! Accepts connections, and gives each to the worker that has the fewest.

use std::io;
use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use prometheus::{IntCounter, IntGauge};
use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::backlog::Backlog;
use super::deferral::{RushMeter, defer_in_rushes};
use super::server::{Handler, Shared, pin_in_place};
use super::{Listener, Memory, Reservation, Socket, connection, shortcut, socket, tls};

/// Connections over the limit that are being answered 503 at one time. The rest wait in the kernel's backlog.
const MAX_SURPLUS: usize = 64;
const MAX_BACKLOG: usize = 4096;
const PAUSE: Duration = Duration::from_millis(5);

static OPEN: LazyLock<IntGauge> = LazyLock::new(|| {
    prometheus::register_int_gauge!("wakegate_connections", "Open client connections.").expect("a valid, unique metric")
});
static FAILURES: LazyLock<IntCounter> = LazyLock::new(|| {
    prometheus::register_int_counter!("wakegate_accept_errors_total", "Failed attempts to accept a connection.")
        .expect("a valid, unique metric")
});

/// A connection's place in the counts and the budget.
#[derive(Debug)]
pub(super) struct Seat {
    pub(super) shared: Arc<Shared>,
    pub(super) worker: usize,
    pub(super) is_surplus: bool,
    _memory: Option<Reservation>,
}

impl Seat {
    fn take(shared: &Arc<Shared>, is_tls: bool) -> Option<Self> {
        let capacity = &shared.options.capacity;
        let has_room = shared.connections().saturating_sub(shared.surplus.load(Relaxed)) < capacity.max_connections;
        let cost = Memory::CONNECTION + if is_tls { Memory::TLS } else { 0 };
        let memory = has_room.then(|| capacity.memory.reserve(cost)).flatten();
        if memory.is_none() {
            shared.surplus.fetch_update(Relaxed, Relaxed, |count| (count < MAX_SURPLUS).then_some(count + 1)).ok()?;
        }
        let (worker, least_busy) =
            shared.workers.iter().enumerate().min_by_key(|(_, worker)| worker.connections.load(Relaxed))?;
        least_busy.connections.fetch_add(1, Relaxed);
        OPEN.inc();
        Some(Self { shared: Arc::clone(shared), worker, is_surplus: memory.is_none(), _memory: memory })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.shared.workers[self.worker].connections.fetch_sub(1, Relaxed);
        if self.is_surplus {
            self.shared.surplus.fetch_sub(1, Relaxed);
        }
        OPEN.dec();
    }
}

/// Runs the accept loop on the first worker, until the drain.
pub(super) fn start<H: Handler>(
    listener: Listener,
    shared: &Arc<Shared>,
    handler: &Arc<H>,
) -> io::Result<JoinHandle<()>> {
    LazyLock::force(&OPEN);
    LazyLock::force(&FAILURES);
    LazyLock::force(&shortcut::SPLICED);
    socket::tune(&SockRef::from(&listener.socket))?;
    let runtime = &shared.workers[0].runtime;
    let _entered = runtime.enter();
    let backlog = Arc::new(Backlog::of(listener.socket)?);
    let acceptor = Acceptor { backlog, tls: listener.tls, shared: Arc::clone(shared), handler: Arc::clone(handler) };
    Ok(runtime.spawn(acceptor.run()))
}

struct Acceptor<H> {
    backlog: Arc<Backlog>,
    tls: Option<tls::Acceptor>,
    shared: Arc<Shared>,
    handler: Arc<H>,
}

impl<H: Handler> Acceptor<H> {
    async fn run(self) {
        let rush = Arc::new(Notify::new());
        let mut meter = RushMeter::new(Arc::clone(&rush));
        let (backlog, shared) = (Arc::clone(&self.backlog), Arc::clone(&self.shared));
        // A task of its own, as a full backlog would starve it here.
        let mut may_close = tokio::spawn(async move {
            defer_in_rushes(&backlog, &rush, &shared.wind_down).await;
            shared.drain.cancelled().await;
        });
        let mut is_failing = false;
        while !may_close.is_finished() {
            let accepted = tokio::select! {
                biased;
                accepted = self.backlog.next() => accepted,
                _ = &mut may_close => break,
            };
            match accepted {
                Ok((socket, address)) => {
                    is_failing = false;
                    meter.count_accept(|| self.shared.connections());
                    self.hand_over(socket, address).await;
                }
                Err(error) => {
                    FAILURES.inc();
                    if !std::mem::replace(&mut is_failing, true) {
                        tracing::warn!(%error, "cannot accept a connection; trying again");
                    }
                    tokio::time::sleep(4 * PAUSE).await;
                }
            }
        }
        // Closing the listener would reset whatever the kernel has already accepted.
        for (socket, address) in std::iter::from_fn(|| self.backlog.take().ok()).take(MAX_BACKLOG) {
            self.hand_over(socket, address).await;
        }
    }

    async fn hand_over(&self, socket: std::net::TcpStream, address: IpAddr) {
        let seat = loop {
            match Seat::take(&self.shared, self.tls.is_some()) {
                Some(seat) => break seat,
                None => tokio::time::sleep(PAUSE).await,
            }
        };
        let runtime = &self.shared.workers[seat.worker].runtime;
        // Its events must come from the event loop of the worker that serves it.
        let _entered = (seat.worker != 0).then(|| runtime.enter());
        match TcpStream::from_std(socket).map(Socket::from_client) {
            Ok(socket) => {
                let (tls, handler) = (self.tls.clone(), Arc::clone(&self.handler));
                // Boxed, as tokio would otherwise copy the whole future eight times.
                runtime.spawn(pin_in_place(|| connection::serve(socket, address, tls, seat, handler)));
            }
            Err(_) => FAILURES.inc(),
        }
    }
}
