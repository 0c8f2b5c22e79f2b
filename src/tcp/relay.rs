//! Moves bytes both ways between two sockets, and passes on how each direction ends: a close as a close, and a
//! reset as a reset.
//!
//! Small messages are read onto the stack and written at once, so a quiet connection holds no buffer. A bulk
//! transfer is spliced through a pipe while the budget can pay for one.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::net::io::{Pipe, SharedSocket, Socket};
use crate::net::memory::{Memory, Reservation};
use crate::wake::IdleCount;

/// A read that fills this much is taken for part of a bulk transfer.
const PIECE: usize = 16 * 1024;
/// A held client's first bytes are read, so that a small greeting is not charged as a full socket buffer.
const READ_AHEAD: usize = 2 * 1024;

/// `on_reply` is called at the backend's first bytes. If this fails or is cancelled, the backend gets a reset.
pub(super) async fn relay(
    (client, up): (&mut Socket, &mut Direction),
    (mut backend, down): (Socket, &mut Direction),
    mut idle: Option<IdleCount>,
    mut on_reply: Option<impl FnOnce()>,
) -> io::Result<()> {
    backend.report_write_errors();
    let (client_socket, mut unfinished) = (client.share(), ResetOnDrop(Some(backend.share())));
    let backend_socket = backend.share();
    let (mut client_failed, mut backend_failed) = (client_socket.failed(), backend_socket.failed());
    let mut poll_both = |cx: &mut Context<'_>, up: &mut Direction, down: &mut Direction| {
        loop {
            let were_over = (up.is_over(), down.is_over());
            up.poll(cx, client, &mut backend, down)?;
            down.poll(cx, &mut backend, client, up)?;
            if let Some(on_reply) = on_reply.take_if(|_| down.moved > 0) {
                on_reply();
            }
            if up.is_over() && down.is_over() {
                return Poll::Ready(up.write_error.take().or(down.write_error.take()).map_or(Ok(()), Err));
            } else if were_over == (up.is_over(), down.is_over()) {
                break;
            }
        }
        // Nothing reads from a side that has closed, so nothing else would notice that it has gone for good.
        let has_failed = (up.is_shut && client_failed.as_mut().poll(cx).is_ready())
            || (down.is_shut && backend_failed.as_mut().poll(cx).is_ready());
        if has_failed { Poll::Ready(Err(ErrorKind::ConnectionReset.into())) } else { Poll::Pending }
    };
    poll_fn(|cx| {
        let moved = up.moved + down.moved;
        let result = poll_both(cx, up, down);
        let Some(idle) = &mut idle else { return result };
        if up.moved + down.moved > moved {
            idle.note_payload();
        }
        match result {
            Poll::Pending => idle.poll_asleep(cx).map(Ok),
            // A pod that is scaled away may simply die, which cuts nothing short on an idle connection.
            Poll::Ready(Err(_)) if idle.is_idle() => Poll::Ready(Ok(())),
            result @ Poll::Ready(_) => result,
        }
    })
    .await?;
    unfinished.0 = None;
    Ok(())
}

struct ResetOnDrop(Option<Arc<dyn SharedSocket>>);

impl Drop for ResetOnDrop {
    fn drop(&mut self) {
        self.0.take().inspect(|socket| socket.reset_on_close());
    }
}

pub(super) struct Direction {
    /// The bytes that have been read from its source.
    pub moved: u64,
    memory: Memory,
    unsent: Bytes,
    unsent_charge: Reservation,
    /// It is kept only while the transfer is in bulk.
    pipe: Option<Pipe>,
    /// How the source has ended. What was read before that is passed on first.
    end: Option<io::Result<()>>,
    is_shut: bool,
    /// The destination takes no more. What it had sent before is still passed on, by the opposite direction.
    write_error: Option<io::Error>,
}

impl Direction {
    pub fn new(memory: Memory) -> Self {
        let (unsent, unsent_charge) = (Bytes::new(), memory.charge(0));
        Self { moved: 0, memory, unsent, unsent_charge, pipe: None, end: None, is_shut: false, write_error: None }
    }

    /// Reads a little from a source that has no destination yet.
    pub fn read_ahead(&mut self, cx: &mut Context<'_>, from: &mut Socket) -> io::Result<()> {
        while self.end.is_none() && self.unsent.len() < READ_AHEAD {
            let mut space = [MaybeUninit::uninit(); READ_AHEAD];
            let mut piece = ReadBuf::uninit(&mut space[self.unsent.len()..]);
            if Pin::new(&mut *from).poll_read(cx, &mut piece)?.is_pending() {
                return Ok(());
            }
            self.note_read(piece.filled().len());
            self.unsent = [&self.unsent, piece.filled()].concat().into();
        }
        if self.end.is_none() {
            from.shared().note_unread();
        }
        Ok(())
    }

    fn is_over(&self) -> bool {
        self.is_shut || self.write_error.is_some()
    }

    fn note_read(&mut self, bytes: usize) {
        self.moved += bytes as u64;
        if bytes == 0 {
            self.end = Some(Ok(()));
        }
    }

    /// Moves what can be moved now. An error ends both directions.
    fn poll(&mut self, cx: &mut Context<'_>, from: &mut Socket, to: &mut Socket, opposite: &Self) -> io::Result<()> {
        if self.is_over() {
            return Ok(());
        }
        match self.poll_pump(cx, from, to) {
            Poll::Pending => return Ok(()),
            Poll::Ready(Err(error)) if error.kind() == ErrorKind::TimedOut => return Err(error),
            Poll::Ready(Err(error)) => {
                self.write_error = Some(error);
                return Ok(());
            }
            Poll::Ready(Ok(())) => {}
        }
        // The kernel reports a reset once. If a write got that report, the read saw only an end.
        let was_reset = opposite.write_error.as_ref().is_some_and(|error| error.kind() == ErrorKind::ConnectionReset);
        if to.poll_emptied(cx)?.is_pending() {
            return Ok(());
        }
        self.end.take().transpose()?;
        if was_reset {
            return Err(ErrorKind::ConnectionReset.into());
        }
        // This fails if the destination has gone, which the opposite direction then finds.
        let _ = Pin::new(to).poll_shutdown(cx);
        self.is_shut = true;
        Ok(())
    }

    /// Ready once the source has ended and all of it has been written, or with the error of a write.
    fn poll_pump(&mut self, cx: &mut Context<'_>, from: &mut Socket, to: &mut Socket) -> Poll<io::Result<()>> {
        loop {
            if self.poll_write_rest(cx, to)?.is_pending() {
                from.shared().note_unread();
                return Poll::Pending;
            } else if self.end.is_some() {
                return Poll::Ready(Ok(()));
            }
            if let Some(pipe) = &mut self.pipe {
                // A transfer that never has to wait must still let the worker's other tasks run.
                let turn = ready!(tokio::task::coop::poll_proceed(cx));
                turn.made_progress();
                match from.splice_into(pipe) {
                    Ok(bytes @ 1..) => self.moved += bytes as u64,
                    // A splice also stops at urgent data, so only a read can tell a pause from the end.
                    Ok(0) => self.pipe = None,
                    Err(error) => (self.pipe, self.end) = (None, Some(Err(error))),
                }
                continue;
            }
            let mut space = [MaybeUninit::uninit(); PIECE];
            let mut piece = ReadBuf::uninit(&mut space);
            match Pin::new(&mut *from).poll_read(cx, &mut piece) {
                Poll::Pending => {
                    ready!(Pin::new(to).poll_flush(cx))?;
                    return Poll::Pending;
                }
                Poll::Ready(Ok(())) => self.note_read(piece.filled().len()),
                Poll::Ready(Err(error)) => self.end = Some(Err(error)),
            }
            let mut rest = piece.filled();
            if rest.len() == PIECE {
                self.pipe = (from.can_splice() && to.can_splice()).then(|| Pipe::take(self.memory)).flatten();
            } else {
                from.shared().note_drained();
                to.shared().note_small_write();
            }
            if !rest.is_empty()
                && let Poll::Ready(written) = Pin::new(&mut *to).poll_write(cx, rest)?
            {
                rest.advance(written);
            }
            if !rest.is_empty() {
                self.unsent_charge.resize(rest.len());
                self.unsent = Bytes::copy_from_slice(rest);
            }
        }
    }

    fn poll_write_rest(&mut self, cx: &mut Context<'_>, to: &mut Socket) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            let written = ready!(Pin::new(&mut *to).poll_write(cx, &self.unsent))?;
            self.unsent.advance(written);
            if self.unsent.is_empty() {
                self.unsent = Bytes::new();
                self.unsent_charge.resize(0);
            }
        }
        self.pipe.as_mut().map_or(Poll::Ready(Ok(())), |pipe| to.poll_empty_pipe(cx, pipe))
    }
}
