//! The workers: a thread and a runtime each, so that a request never changes threads.

use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use hyper::body::Incoming;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{BoxError, Capacity, Client, accept, outbox, tls};

/// Above tokio's 61, so that a busy worker finishes a round of its connections between two looks.
const TASKS_BETWEEN_EVENT_CHECKS: u32 = 255;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub workers: usize,
    pub capacity: Capacity,
    /// For a TLS handshake, and for the head of a request. Zero is no limit.
    pub header_timeout: Duration,
    /// Zero is no limit.
    pub idle_timeout: Duration,
}

#[derive(Debug)]
pub struct Listener {
    pub socket: std::net::TcpListener,
    pub tls: Option<tls::Acceptor>,
}

/// Makes the service for each connection. The service must open every request on its [`Client`].
pub trait Handler: Send + Sync + 'static {
    type Body: Body<Data = Bytes, Error = BoxError> + Send + 'static;
    type Service: tower::Service<Request<Incoming>, Response = Response<Self::Body>, Error = Infallible, Future: Send + 'static>
        + Send
        + 'static;

    fn service(&self, client: &Arc<Client>) -> Self::Service;
}

impl<F, S, B> Handler for F
where
    F: Fn(&Arc<Client>) -> S + Send + Sync + 'static,
    S: tower::Service<Request<Incoming>, Response = Response<B>, Error = Infallible, Future: Send + 'static>
        + Send
        + 'static,
    B: Body<Data = Bytes, Error = BoxError> + Send + 'static,
{
    type Body = B;
    type Service = S;

    fn service(&self, client: &Arc<Client>) -> S {
        self(client)
    }
}

/// What every connection shares.
#[derive(Debug)]
pub(super) struct Shared {
    pub(super) options: Options,
    pub(super) workers: Box<[Worker]>,
    /// Connections over the limit.
    pub(super) surplus: AtomicUsize,
    /// The same as `wind_down`, without a lock.
    pub(super) is_draining: AtomicBool,
    pub(super) wind_down: CancellationToken,
    pub(super) drain: CancellationToken,
}

#[derive(Debug)]
pub(super) struct Worker {
    pub(super) runtime: Handle,
    /// Its connections, upgraded ones included.
    pub(super) connections: AtomicUsize,
}

impl Shared {
    pub(super) fn connections(&self) -> usize {
        self.workers.iter().map(|worker| worker.connections.load(Relaxed)).sum()
    }
}

/// Serves until it is drained or dropped.
#[derive(Debug)]
pub struct Server {
    shared: Arc<Shared>,
    accepting: Vec<tokio::task::JoinHandle<()>>,
    _keep_workers: Vec<oneshot::Sender<Infallible>>,
}

impl Server {
    pub fn start(options: Options, listeners: Vec<Listener>, handler: impl Handler) -> io::Result<Self> {
        let (mut workers, mut keep_workers) = (Vec::new(), Vec::new());
        for index in 0..options.workers.max(1) {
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
        let shared = Arc::new(Shared {
            options,
            workers: workers.into(),
            surplus: AtomicUsize::new(0),
            is_draining: AtomicBool::new(false),
            wind_down: CancellationToken::new(),
            drain: CancellationToken::new(),
        });
        let handler = Arc::new(handler);
        let accepting = listeners
            .into_iter()
            .map(|listener| accept::start(listener, &shared, &handler))
            .collect::<io::Result<_>>()?;
        Ok(Self { shared, accepting, _keep_workers: keep_workers })
    }

    /// From now on each HTTP/1 response ends its connection, so that clients move elsewhere before the drain.
    pub fn wind_down(&self) {
        self.shared.is_draining.store(true, Relaxed);
        self.shared.wind_down.cancel();
    }

    /// Stops accepting, and waits for every connection to end. Returns how many outlasted `timeout`,
    /// of which zero means no limit.
    pub async fn drain(mut self, timeout: Duration) -> usize {
        self.wind_down();
        self.shared.drain.cancel();
        let drained = async {
            for accepting in self.accepting.drain(..) {
                let _ = accepting.await;
            }
            while self.shared.connections() > 0 {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            // The last responses may still be in an outbox.
            for worker in &self.shared.workers {
                let _ = worker.runtime.spawn(async { outbox::flush() }).await;
            }
        };
        let _ = tokio::time::timeout(or_never(timeout), drained).await;
        self.shared.connections()
    }
}

/// A timeout setting as a duration that is safe to add to the clock.
pub(super) fn or_never(timeout: Duration) -> Duration {
    const NEVER: Duration = Duration::from_hours(24 * 365);
    if timeout.is_zero() { NEVER } else { timeout.min(NEVER) }
}

/// `Box::pin` would build the future on the stack and copy all of it, though most is not yet in use.
pub(super) fn pin_in_place<F>(make: impl FnOnce() -> F) -> Pin<Box<F>> {
    Box::into_pin(Box::write(Box::new_uninit(), make()))
}
