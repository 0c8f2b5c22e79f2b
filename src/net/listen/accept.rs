//! The accept loop of one listener.

use std::io;
use std::net::{IpAddr, TcpListener};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use prometheus::IntCounter;
use socket2::SockRef;
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use super::backlog::Backlog;
use super::permit::{self, ConnectionPermit};
use super::state::State;
use crate::net::io::{Socket, configure};
use crate::net::memory::Level;

/// At most this many waiting connections are still taken when the port closes.
const MAX_LAST_ACCEPTS: usize = 4096;
const PAUSE_WHEN_FULL: Duration = Duration::from_millis(5);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(20);

static FAILURES: LazyLock<IntCounter> = LazyLock::new(|| {
    prometheus::register_int_counter!("wakegate_accept_errors_total", "Failed attempts to accept a connection.")
        .expect("a valid, unique metric")
});

/// A new connection, on the worker that is to serve it.
#[derive(Debug)]
pub struct Accepted {
    pub socket: Socket,
    pub address: IpAddr,
    pub permit: Arc<ConnectionPermit>,
}

/// The accept loop, which must run on the first worker.
pub(super) fn until<H, F>(
    close: CancellationToken,
    listener: TcpListener,
    state: &Arc<State>,
    cost: usize,
    serve: H,
) -> io::Result<impl Future<Output = ()> + use<H, F>>
where
    H: Fn(Accepted) -> F + Send + Sync + 'static,
    F: Future<Output = ()> + Send + 'static,
{
    LazyLock::force(&permit::OPEN);
    LazyLock::force(&FAILURES);
    configure(&SockRef::from(&listener))?;
    let _entered = state.workers[0].runtime.enter();
    let acceptor = Acceptor { backlog: Backlog::of(listener)?, state: Arc::clone(state), cost, serve };
    Ok(acceptor.run(close))
}

struct Acceptor<H> {
    backlog: Backlog,
    state: Arc<State>,
    /// The memory that one idle connection takes.
    cost: usize,
    serve: H,
}

impl<H: Fn(Accepted) -> F, F: Future<Output = ()> + Send + 'static> Acceptor<H> {
    async fn run(self, close: CancellationToken) {
        let mut is_failing = false;
        while let Some(accepted) = close.run_until_cancelled(self.backlog.next()).await {
            match accepted {
                Ok((socket, address)) => {
                    is_failing = false;
                    self.hand_over(socket, address).await;
                    self.pace().await;
                }
                Err(error) => {
                    FAILURES.inc();
                    if !std::mem::replace(&mut is_failing, true) {
                        tracing::warn!(%error, "cannot accept a connection; trying again");
                    }
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
        // Closing the listener would reset the connections that the kernel has already accepted.
        for (socket, address) in std::iter::from_fn(|| self.backlog.take().ok()).take(MAX_LAST_ACCEPTS) {
            self.hand_over(socket, address).await;
        }
    }

    /// A connection is never refused for want of memory, because its route may be within its share. Instead, each gets
    /// time to be admitted or turned away by its route before the next comes, as it may bring a full buffer with it.
    async fn pace(&self) {
        let memory = self.state.capacity.memory;
        if !memory.has_room(Level::Accept, self.cost) {
            tokio::time::sleep(PAUSE_WHEN_FULL).await;
        } else if memory.is_above(Level::Luxury) {
            tokio::task::yield_now().await;
        }
    }

    async fn hand_over(&self, socket: std::net::TcpStream, address: IpAddr) {
        let permit = loop {
            match ConnectionPermit::acquire(&self.state, self.cost) {
                Some(permit) => break Arc::new(permit),
                None => tokio::time::sleep(PAUSE_WHEN_FULL).await,
            }
        };
        let runtime = &self.state.workers[permit.worker].runtime;
        // The socket must be registered with the event loop of the worker that serves it.
        let _entered = (permit.worker != 0).then(|| runtime.enter());
        match TcpStream::from_std(socket).map(|tcp| Socket::from_client(tcp, &self.state.capacity, permit.clone())) {
            // The future is large, and tokio would copy it several times if it were not boxed.
            Ok(socket) => drop(runtime.spawn(Box::pin((self.serve)(Accepted { socket, address, permit })))),
            Err(_) => FAILURES.inc(),
        }
    }
}
