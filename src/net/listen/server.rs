//! The workers. Each is a thread with a runtime of its own, so that a request never changes threads.

use std::convert::Infallible;
use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::runtime::Builder;
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::accept::{self, Accepted};
use super::state::{State, Worker};
use crate::net::memory::Capacity;

/// This is above tokio's 61, so that a busy worker serves all its ready connections before it polls for more.
const TASKS_BETWEEN_EVENT_CHECKS: u32 = 255;

/// Serves until it is drained or dropped.
#[derive(Debug)]
pub struct Server {
    state: Arc<State>,
    accepting: TaskTracker,
    /// A worker ends when its sender is dropped.
    _keep_workers: Vec<oneshot::Sender<Infallible>>,
}

/// A port that is being served. Dropping this closes the port, and leaves its connections open.
#[must_use]
pub struct Listener {
    _close: DropGuard,
}

impl Server {
    pub fn start(worker_count: usize, capacity: Capacity) -> io::Result<Self> {
        let (mut workers, mut keep_workers) = (Vec::new(), Vec::new());
        for index in 0..worker_count.max(1) {
            let runtime = Builder::new_current_thread()
                .enable_all()
                .event_interval(TASKS_BETWEEN_EVENT_CHECKS)
                .max_blocking_threads(4)
                .thread_name("resolver")
                .build()?;
            workers.push(Worker { runtime: runtime.handle().clone(), connections: AtomicUsize::new(0) });
            let (keep, dropped) = oneshot::channel();
            keep_workers.push(keep);
            std::thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
                let _ = runtime.block_on(dropped);
                runtime.shutdown_background();
            })?;
        }
        let state = Arc::new(State {
            capacity,
            workers: workers.into(),
            surplus: AtomicUsize::new(0),
            is_winding_down: AtomicBool::new(false),
            drain: CancellationToken::new(),
        });
        Ok(Self { state, accepting: TaskTracker::new(), _keep_workers: keep_workers })
    }

    /// Runs `serve` for each connection to `listener`. `cost` is the memory that an idle one takes.
    pub fn listen<F: Future<Output = ()> + Send + 'static>(
        &self,
        listener: TcpListener,
        cost: usize,
        serve: impl Fn(Accepted) -> F + Send + Sync + 'static,
    ) -> io::Result<Listener> {
        let close = self.state.drain.child_token();
        let accepting = accept::until(close.clone(), listener, &self.state, cost, serve)?;
        self.accepting.spawn_on(accepting, &self.state.workers[0].runtime);
        Ok(Listener { _close: close.drop_guard() })
    }

    /// From now on each HTTP/1 response ends its connection, so that clients move elsewhere before the drain.
    pub fn wind_down(&self) {
        self.state.is_winding_down.store(true, Relaxed);
    }

    /// How many connections are open, or closed with bytes that have yet to leave the kernel.
    pub fn connections(&self) -> usize {
        self.state.connections()
    }

    /// Stops accepting, and waits for every connection to end. It may be cancelled and called again.
    pub async fn drain(&self) {
        self.wind_down();
        self.state.drain.cancel();
        while !self.accepting.is_empty() || self.connections() > 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}
