//! Moves a request's body into an HTTP/2 stream, as fast as the backend's window allows.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::{Reason, SendStream};
use http_body::{Body, Frame};

use super::{Failure, RequestBody};
use crate::net::io::StallTimer;
use crate::net::memory::{Memory, Reservation};

/// How much of a body is kept until the response comes, in case the backend refuses the stream.
const REPLAYABLE_BYTES: usize = 16 * 1024;

pub(super) struct Upload {
    pub(super) body: RequestBody,
    stream: SendStream<Bytes>,
    unsent: Bytes,
    pub(super) is_over: bool,
    /// All that was taken from the body, until that is too much or no longer needed.
    copy: Option<Vec<Frame<Bytes>>>,
    /// The size of the copy, which is charged until the response begins.
    copied: Reservation,
    stall: StallTimer,
    memory: Memory,
}

impl Upload {
    pub(super) fn new(body: RequestBody, stream: SendStream<Bytes>, memory: Memory) -> Self {
        let (is_over, stall) = (body.is_end_stream(), StallTimer::default());
        Self {
            body,
            stream,
            unsent: Bytes::new(),
            is_over,
            copy: Some(Vec::new()),
            copied: memory.charge(0),
            stall,
            memory,
        }
    }

    /// It fails if the client's body does, or if the backend stops taking it. Whatever else goes wrong with the
    /// stream shows in its response.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        while !self.is_over {
            if self.poll_backend(cx).is_pending() {
                let stalled = ready!(self.stall.poll(cx, self.body.send_timeout(), Some(self.memory)));
                return Poll::Ready(Err(self.cancel(Failure::Stalled(stalled))));
            }
            self.stall.note_progress();
            if self.is_over {
                break;
            }
            let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) else {
                let _ = ready!(self.stream.poll_reset(cx));
                break;
            };
            match frame.map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(data))) => {
                    self.copied.resize(self.copied.bytes() + data.len().max(64));
                    // It is a copy, since holding the chunk itself would stop the body's flow.
                    self.keep(|| Frame::data(Bytes::copy_from_slice(&data)));
                    self.unsent = data;
                }
                Some(Ok(Err(frame))) => {
                    let trailers = frame.into_trailers().unwrap_or_default();
                    self.keep(|| Frame::trailers(trailers.clone()));
                    let _ = self.stream.send_trailers(trailers);
                    break;
                }
                None => {
                    let _ = self.stream.send_data(Bytes::new(), true);
                    break;
                }
                Some(Err(error)) => return Poll::Ready(Err(self.cancel(Failure::ClientBody(error)))),
            }
        }
        self.is_over = true;
        Poll::Ready(Ok(()))
    }

    /// Ready once the backend has taken the last chunk, or wants no more.
    fn poll_backend(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while !self.unsent.is_empty() && !self.is_over {
            ready!(self.poll_send_data(cx));
            self.stall.note_progress();
        }
        if self.is_over || self.body.poll_written(cx).is_ready() {
            return Poll::Ready(());
        }
        let _ = ready!(self.stream.poll_reset(cx));
        self.is_over = true;
        Poll::Ready(())
    }

    fn cancel(&mut self, failure: Failure) -> Failure {
        self.stream.send_reset(Reason::CANCEL);
        self.is_over = true;
        failure
    }

    fn poll_send_data(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.stream.reserve_capacity(self.unsent.len());
        while self.stream.capacity() == 0 {
            if !matches!(ready!(self.stream.poll_capacity(cx)), Some(Ok(_))) {
                self.is_over = true;
                return Poll::Ready(());
            }
        }
        let piece = match self.stream.capacity() {
            room if room < self.unsent.len() => self.unsent.split_to(room),
            _ => std::mem::take(&mut self.unsent),
        };
        let is_last = self.unsent.is_empty() && self.body.is_end_stream();
        self.is_over = self.stream.send_data(piece, is_last).is_err() || is_last;
        Poll::Ready(())
    }

    pub(super) fn take_copy(&mut self) -> Option<Vec<Frame<Bytes>>> {
        self.copied.resize(0);
        self.copy.take()
    }

    fn keep(&mut self, frame: impl FnOnce() -> Frame<Bytes>) {
        match &mut self.copy {
            Some(copy) if self.copied.bytes() <= REPLAYABLE_BYTES => copy.push(frame()),
            _ => drop(self.take_copy()),
        }
    }
}
