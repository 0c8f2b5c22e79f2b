//! Takes the middle of a large body of known length from one plain HTTP/1 socket to another, without a copy.
//!
//! hyper still frames the message on both sides, so it must see as many bytes go by. For each that was moved, the
//! source gives it a zero and the destination swallows one. The body's last bytes go the ordinary way, so a message
//! is whole for the peer only when it is whole for hyper. So does all that follows a failure, and hyper then meets it.

use std::fmt;
use std::io::{self, IoSlice};
use std::sync::{Arc, LazyLock, Weak};
use std::task::{Context, Poll, Waker};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http_body::Body;
use hyper::body::Incoming;
use prometheus::IntCounter;
use tokio::io::ReadBuf;

use super::pipe::{self, PIPE_BYTES};
use super::{Memory, Wire};

const WORTHWHILE_FROM: u64 = 128 * 1024;
const LAST_BYTES: u64 = 1024;
/// Then hyper catches up, which lets the worker's other connections run.
const BYTES_IN_A_TURN: usize = 4 * PIPE_BYTES;

pub(super) static SPLICED: LazyLock<IntCounter> = LazyLock::new(|| {
    prometheus::register_int_counter!("wakegate_spliced_bytes_total", "Bytes of bodies that were moved without a copy.")
        .expect("a valid, unique metric")
});

/// A socket's side of the shortcuts that begin or end at it.
#[derive(Debug, Default)]
pub(super) struct Books {
    /// Its bytes are the shortcut's to take.
    is_diverted: bool,
    /// Taken, and not yet given to hyper as zeros.
    owed: usize,
    /// hyper is waiting for bytes, so it holds none.
    reader: Option<Waker>,
    awaits_reader: Option<Waker>,
    /// Sent, and not yet written by hyper as zeros.
    sent_ahead: usize,
    /// hyper may hold bytes that go before the shortcut's.
    is_unflushed: bool,
    awaits_flush: Option<Waker>,
}

impl Books {
    pub(super) fn is_diverted(&self) -> bool {
        self.is_diverted || self.owed > 0
    }

    /// Stands in for a read, while [`Self::is_diverted`].
    pub(super) fn poll_read(&mut self, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<()> {
        if self.owed == 0 {
            if self.reader.replace(cx.waker().clone()).is_none() {
                wake(&mut self.awaits_reader);
            }
            return Poll::Pending;
        }
        let zeros = self.owed.min(buf.remaining());
        // Fills with zeros, unless the space is initialised already. Either way nobody reads them.
        buf.initialize_unfilled_to(zeros);
        buf.advance(zeros);
        self.owed -= zeros;
        Poll::Ready(())
    }

    /// How many bytes at the start of a write are stand-ins.
    pub(super) fn swallow(&mut self, pieces: &[IoSlice<'_>], length: usize) -> usize {
        let zeros = self.sent_ahead.min(length);
        debug_assert!(pieces.iter().flat_map(|piece| piece.iter()).take(zeros.min(64)).all(|&byte| byte == 0));
        self.sent_ahead -= zeros;
        zeros
    }

    pub(super) fn note_flushed(&mut self) {
        self.is_unflushed = false;
        wake(&mut self.awaits_flush);
    }
}

fn wake(waker: &mut Option<Waker>) {
    if let Some(waker) = waker.take() {
        waker.wake();
    }
}

/// One body's way from `from` to `to`. Nothing but that body's own writer may take its frames.
pub struct Shortcut {
    /// Weak, as a body that is stuck at one socket must not keep the other open.
    from: Weak<Wire>,
    to: Weak<Wire>,
    memory: Memory,
    stage: Stage,
}

enum Stage {
    Unused,
    /// What hyper had read is still on its way through.
    Clearing,
    Open(Option<BoxFuture<'static, Turn>>),
}

struct Turn {
    moved: usize,
    is_last: bool,
}

impl Shortcut {
    /// Both connections are plain HTTP/1. `None` if a body of this length is cheaper to copy.
    pub(super) fn new(from: &Weak<Wire>, to: &Weak<Wire>, length: u64, memory: Memory) -> Option<Box<Self>> {
        (length >= WORTHWHILE_FROM)
            .then(|| Box::new(Self { from: from.clone(), to: to.clone(), memory, stage: Stage::Unused }))
    }

    /// Call after each poll of `body`, with the outcome. Empties the slot when the rest is to go the ordinary way.
    pub fn follow<T>(slot: &mut Option<Box<Self>>, cx: &mut Context<'_>, polled: &Poll<T>, body: &Incoming) {
        let Some(shortcut) = slot else { return };
        let movable = body.size_hint().lower().saturating_sub(LAST_BYTES);
        if movable == 0 || shortcut.poll_end(cx, polled.is_ready(), movable).is_ready() {
            *slot = None;
        }
    }

    fn poll_end(&mut self, cx: &mut Context<'_>, has_yielded: bool, movable: u64) -> Poll<()> {
        let (Some(from), Some(to)) = (self.from.upgrade(), self.to.upgrade()) else { return Poll::Ready(()) };
        match self.stage {
            Stage::Unused => {
                from.books().lock().is_diverted = true;
                // The head, at least.
                to.books().lock().is_unflushed = true;
                self.stage = Stage::Clearing;
                cx.waker().wake_by_ref();
            }
            Stage::Clearing if has_yielded => to.books().lock().is_unflushed = true,
            Stage::Clearing | Stage::Open(_) => {}
        }
        if has_yielded || !is_clear(&from, &to, cx) {
            return Poll::Pending;
        }
        let mut turn = match std::mem::replace(&mut self.stage, Stage::Open(None)) {
            Stage::Open(Some(turn)) => turn,
            _ => take_turn(Arc::clone(&from), Arc::clone(&to), movable, self.memory).boxed(),
        };
        let Poll::Ready(Turn { moved, is_last }) = turn.as_mut().poll(cx) else {
            self.stage = Stage::Open(Some(turn));
            return Poll::Pending;
        };
        SPLICED.inc_by(moved as u64);
        to.books().lock().sent_ahead += moved;
        let mut source = from.books().lock();
        source.owed += moved;
        wake(&mut source.reader);
        if is_last { Poll::Ready(()) } else { Poll::Pending }
    }
}

/// Whether the body's next byte is the source's next byte, and all before it have been written.
fn is_clear(from: &Wire, to: &Wire, cx: &Context<'_>) -> bool {
    let (mut source, mut destination) = (from.books().lock(), to.books().lock());
    if source.reader.is_none() {
        source.awaits_reader = Some(cx.waker().clone());
    } else if destination.is_unflushed {
        destination.awaits_flush = Some(cx.waker().clone());
    } else {
        return true;
    }
    false
}

/// Waits until some bytes can be moved, and moves all that can. It never waits once it has moved any.
async fn take_turn(from: Arc<Wire>, to: Arc<Wire>, movable: u64, memory: Memory) -> Turn {
    let most = usize::try_from(movable).map_or(BYTES_IN_A_TURN, |movable| movable.min(BYTES_IN_A_TURN));
    let mut moved = 0;
    while moved == 0 {
        // The memory is for what a slow reader leaves in the pipe.
        if to.caught_up().await.is_err()
            || from.tcp.readable().await.is_err()
            || memory.reserve_luxury(PIPE_BYTES).is_none()
        {
            return Turn { moved, is_last: true };
        }
        while moved < most {
            match pipe::pass(&from.tcp, &to.tcp, most - moved) {
                Ok(passed) if passed.taken > 0 => {
                    moved += passed.taken;
                    if !passed.unsent.is_empty() {
                        to.leave_for_next_write(passed.unsent, memory);
                        break;
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                _ => return Turn { moved, is_last: true },
            }
        }
    }
    Turn { moved, is_last: moved as u64 == movable }
}

impl Drop for Shortcut {
    fn drop(&mut self) {
        if matches!(self.stage, Stage::Unused) {
            return;
        }
        if let Some(to) = self.to.upgrade() {
            to.books().lock().awaits_flush = None;
        }
        if let Some(from) = self.from.upgrade() {
            let mut source = from.books().lock();
            (source.is_diverted, source.awaits_reader) = (false, None);
            wake(&mut source.reader);
        }
    }
}

impl fmt::Debug for Shortcut {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Shortcut").finish_non_exhaustive()
    }
}
