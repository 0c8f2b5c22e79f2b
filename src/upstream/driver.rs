//! Runs a backend's HTTP/1 connection inside the task of whichever request is using it.
//!
//! A chunk is then written on while it is still in the processor's cache, where a task of its own would
//! let every other connection take a turn in between.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;
use tokio_util::task::AbortOnDropHandle;

pub(super) struct Driver {
    /// `None` once it has ended, or has a task of its own.
    connection: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
    task: Option<AbortOnDropHandle<()>>,
    signal: Arc<Signal>,
    waker: Waker,
}

/// The connection's waker. Every wake comes from the worker's own thread, so relaxed atomics are enough.
#[derive(Default)]
struct Signal {
    needs_poll: AtomicBool,
    /// Something other than its user woke it: its socket.
    has_news: AtomicBool,
    /// The user is running, and needs no waking.
    is_attended: AtomicBool,
    user: AtomicWaker,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.needs_poll.store(true, Relaxed);
        if !self.is_attended.load(Relaxed) {
            self.has_news.store(true, Relaxed);
            self.user.wake();
        }
    }
}

impl Driver {
    pub(super) fn new(connection: impl Future<Output = ()> + Send + 'static) -> Self {
        let signal = Arc::new(Signal { needs_poll: AtomicBool::new(true), ..Signal::default() });
        Self { connection: Some(Box::pin(connection)), task: None, waker: Waker::from(Arc::clone(&signal)), signal }
    }

    /// Does something that stirs the connection, for a caller that will poll it next.
    pub(super) fn quietly<T>(&self, act: impl FnOnce() -> T) -> T {
        self.signal.is_attended.store(true, Relaxed);
        let result = act();
        self.signal.is_attended.store(false, Relaxed);
        result
    }

    /// Runs the connection until `awaited`, which only the connection can make ready, is.
    pub(super) fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        mut awaited: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        while self.connection.is_some() {
            if let Poll::Ready(value) = self.quietly(|| awaited(&mut Context::from_waker(Waker::noop()))) {
                return Poll::Ready(value);
            } else if !tokio::task::coop::has_budget_remaining() {
                // That may have been tokio asking for a yield, which a waker that does nothing would lose.
                cx.waker().wake_by_ref();
                return Poll::Pending;
            } else if !self.step() {
                self.signal.user.register(cx.waker());
                return Poll::Pending;
            }
        }
        self.signal.user.register(cx.waker());
        awaited(cx)
    }

    /// Wakes whoever last got `Pending` from [`Self::poll`], and is the same for every request.
    pub(super) fn context(&self) -> Context<'_> {
        Context::from_waker(&self.waker)
    }

    pub(super) fn has_news(&self) -> bool {
        self.signal.has_news.load(Relaxed)
    }

    pub(super) fn catch_up(&mut self) {
        if self.signal.needs_poll.load(Relaxed) {
            // Nobody would come back after a yield.
            let steps = std::pin::pin!(tokio::task::unconstrained(async { while self.step() {} }));
            let _ = steps.poll(&mut Context::from_waker(Waker::noop()));
        }
    }

    /// Polls the connection if it has asked for that.
    fn step(&mut self) -> bool {
        let Some(connection) = self.connection.as_mut().filter(|_| self.signal.needs_poll.load(Relaxed)) else {
            return false;
        };
        self.signal.needs_poll.store(false, Relaxed);
        self.signal.has_news.store(false, Relaxed);
        self.signal.is_attended.store(true, Relaxed);
        if connection.as_mut().poll(&mut Context::from_waker(&self.waker)).is_ready() {
            self.connection = None;
        }
        self.signal.is_attended.store(false, Relaxed);
        true
    }

    /// Gives the connection a task of its own, for good. Dropping the driver still ends it.
    pub(super) fn spawn(&mut self) {
        if let Some(connection) = self.connection.take() {
            self.task = Some(AbortOnDropHandle::new(tokio::spawn(connection)));
        }
    }

    /// Lets the connection finish what it is doing, even if the driver is dropped.
    pub(super) fn detach(&mut self) {
        self.spawn();
        drop(self.task.take().map(AbortOnDropHandle::detach));
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Driver").finish_non_exhaustive()
    }
}
