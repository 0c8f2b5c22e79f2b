//! The body that one HTTP/2 stream has received and not yet passed on.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};

use bytes::{Bytes, BytesMut};
use futures_util::task::AtomicWaker;
use h2::RecvStream;
use http::HeaderMap;
use http::header::CONTENT_LENGTH;
use http_body::{Body, Frame, SizeHint};
use parking_lot::Mutex;

use crate::net::memory::{Level, Memory, Reservation};

/// A smaller frame is copied, because it would otherwise keep a whole read buffer alive.
const KEPT_FROM: usize = 8 * 1024;

#[derive(Clone, Debug, thiserror::Error)]
pub enum InboxError {
    /// Only the text is kept. If a reset with `NO_ERROR` were passed on, a body that was cut would look whole.
    #[error("{0}")]
    Broken(String),
    /// The peer filled windows that it had been given before memory ran out.
    #[error("the body was not being read, and its memory was needed")]
    MemoryNeeded,
}

/// The inboxes of one connection. Its task must run the connection through [`Self::attend`].
#[derive(Debug)]
pub struct Inboxes {
    memory: Memory,
    /// Those for which h2 has something.
    due: Mutex<Vec<Weak<Shared>>>,
    task: AtomicWaker,
    /// The task is running, and needs no waking. Everything happens on one thread.
    is_attended: AtomicBool,
}

impl Inboxes {
    pub fn new(memory: Memory) -> Arc<Self> {
        Arc::new(Self { memory, due: Mutex::default(), task: AtomicWaker::new(), is_attended: AtomicBool::new(false) })
    }

    /// Polls the connection with `poll`, and then collects what that has brought.
    pub fn attend<T>(&self, cx: &mut Context<'_>, poll: impl FnOnce(&mut Context<'_>) -> T) -> T {
        self.task.register(cx.waker());
        self.is_attended.store(true, Relaxed);
        let polled = poll(cx);
        while let Some(due) = self.next_due() {
            due.upgrade().inspect(Shared::collect);
        }
        self.is_attended.store(false, Relaxed);
        polled
    }

    fn next_due(&self) -> Option<Weak<Shared>> {
        self.due.lock().pop()
    }

    /// `headers` are those of the message whose body this is.
    pub fn open(self: &Arc<Self>, stream: RecvStream, headers: &HeaderMap) -> Inbox {
        let remaining = headers.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
        if stream.is_end_stream() {
            return Inbox { shared: None, remaining: Some(0) };
        }
        let state = State {
            stream: Some(stream),
            chunks: VecDeque::new(),
            joined: BytesMut::new(),
            charge: self.memory.charge(0),
            _counted: self.memory.count_stream(),
            last_taken: 0,
            end: None,
            reader: None,
        };
        let shared = Arc::new(Shared { state: Mutex::new(state), inboxes: Arc::clone(self) });
        shared.collect();
        Inbox { shared: Some(shared), remaining }
    }
}

#[derive(Debug)]
struct Shared {
    state: Mutex<State>,
    inboxes: Arc<Inboxes>,
}

#[derive(Debug)]
struct State {
    /// h2 keeps our waker, so the stream is taken out when the inbox is dropped.
    stream: Option<RecvStream>,
    chunks: VecDeque<Bytes>,
    /// The small frames that came after the last of `chunks`.
    joined: BytesMut,
    /// This covers the chunks here, and the one that was taken last, which is held until it has been written.
    charge: Reservation,
    last_taken: usize,
    _counted: Reservation,
    /// The trailers, if the stream has ended well.
    end: Option<Result<Option<HeaderMap>, InboxError>>,
    reader: Option<Waker>,
}

/// h2 calls this while it holds its own lock, so the frames cannot be collected here.
impl Wake for Shared {
    fn wake(self: Arc<Self>) {
        self.inboxes.due.lock().push(Arc::downgrade(&self));
        if !self.inboxes.is_attended.load(Relaxed) {
            self.inboxes.task.wake();
            // The connection's task may have ended, and then only the reader is left to find that out.
            if let Some(reader) = self.state.try_lock().and_then(|mut state| state.reader.take()) {
                reader.wake();
            }
        }
    }
}

impl Shared {
    fn collect(self: &Arc<Self>) {
        let mut state = self.state.lock();
        let was_behind = state.charge.bytes() >= KEPT_FROM;
        state.collect(&Waker::from(Arc::clone(self)), self.inboxes.memory);
        if was_behind && self.inboxes.memory.is_above(Level::Critical) {
            state.discard();
            state.end = Some(Err(InboxError::MemoryNeeded));
        }
        if let Some(reader) = state.reader.take() {
            reader.wake();
        }
    }
}

impl State {
    /// Takes all that h2 has for the stream. The window opens only when the bytes are passed on.
    fn collect(&mut self, waker: &Waker, memory: Memory) {
        let (Some(stream), cx) = (&mut self.stream, &mut Context::from_waker(waker)) else { return };
        let mut unread = self.charge.bytes();
        while self.end.is_none() {
            match stream.poll_data(cx) {
                Poll::Pending => break,
                Poll::Ready(Some(Ok(data))) => {
                    unread += data.len();
                    if data.len() < KEPT_FROM {
                        self.joined.extend_from_slice(&data);
                    }
                    if !self.joined.is_empty() && data.len().max(self.joined.len()) >= KEPT_FROM {
                        // The copy leaves behind the spare room that the buffer has grown.
                        self.chunks.push_back(Bytes::copy_from_slice(&std::mem::take(&mut self.joined)));
                    }
                    if data.len() >= KEPT_FROM {
                        // Even a large frame may be only half of the read buffer that it keeps alive.
                        let is_short = memory.is_above(Level::Ample);
                        self.chunks.push_back(if is_short { Bytes::copy_from_slice(&data) } else { data });
                    }
                }
                Poll::Ready(Some(Err(error))) => self.end = Some(Err(InboxError::Broken(error.to_string()))),
                Poll::Ready(None) => match stream.poll_trailers(cx) {
                    Poll::Ready(trailers) => {
                        self.end = Some(trailers.map_err(|error| InboxError::Broken(error.to_string())));
                    }
                    Poll::Pending => break,
                },
            }
        }
        self.charge.resize(unread);
    }

    /// h2 throws away whatever else arrives for the stream.
    fn discard(&mut self) {
        (self.stream, self.chunks, self.joined) = Default::default();
        self.charge.resize(0);
    }

    fn is_empty(&self) -> bool {
        self.chunks.is_empty() && self.joined.is_empty()
    }
}

#[derive(Debug)]
pub struct Inbox {
    /// `None` for a message without a body.
    shared: Option<Arc<Shared>>,
    /// By the message's `Content-Length`, which h2 enforces.
    remaining: Option<u64>,
}

impl Inbox {
    pub fn was_discarded(&self) -> bool {
        self.shared
            .as_ref()
            .is_some_and(|shared| matches!(shared.state.lock().end, Some(Err(InboxError::MemoryNeeded))))
    }
}

impl Body for Inbox {
    type Data = Bytes;
    type Error = InboxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, InboxError>>> {
        let Self { shared: Some(shared), remaining } = self.get_mut() else { return Poll::Ready(None) };
        let state = &mut *shared.state.lock();
        state.charge.resize(state.charge.bytes().saturating_sub(std::mem::take(&mut state.last_taken)));
        if state.is_empty() && state.end.is_none() {
            state.collect(&Waker::from(Arc::clone(shared)), shared.inboxes.memory);
        }
        if !state.is_empty() {
            let data = state.chunks.pop_front().unwrap_or_else(|| std::mem::take(&mut state.joined).freeze());
            state.last_taken = data.len();
            *remaining = remaining.map(|remaining| remaining.saturating_sub(data.len() as u64));
            if let Some(stream) = &mut state.stream {
                // This fails only on a stream that has ended.
                let _ = stream.flow_control().release_capacity(data.len());
            }
            return Poll::Ready(Some(Ok(Frame::data(data))));
        }
        match &mut state.end {
            Some(Ok(trailers)) => Poll::Ready(trailers.take().map(|trailers| Ok(Frame::trailers(trailers)))),
            Some(Err(error)) => Poll::Ready(Some(Err(error.clone()))),
            None => {
                state.reader = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.shared.as_ref().is_none_or(|shared| {
            let state = shared.state.lock();
            state.is_empty() && matches!(state.end, Some(Ok(None)))
        })
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        if let Some(shared) = &self.shared {
            shared.state.lock().discard();
        }
    }
}
