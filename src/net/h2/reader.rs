//! A connection's stream as h2 gets it: it pauses after every few frames.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Side;
use crate::net::io::Stream;

const PREFACE_BYTES: usize = 24;
const FRAME_HEADER_BYTES: usize = 9;
/// h2 never gives back the room that it has once needed for frames.
const FRAMES_IN_A_TURN: usize = 64;
/// After this much the connection's task looks at the budget again.
const BYTES_IN_A_TURN: usize = 512 * 1024;

#[derive(Debug)]
pub struct Reader<S> {
    stream: S,
    frames: FrameCounter,
    bytes: usize,
}

impl<S: AsMut<Stream>> Reader<S> {
    pub fn new(stream: S, side: Side) -> Self {
        let skip = if matches!(side, Side::Client) { PREFACE_BYTES } else { 0 };
        Self { stream, frames: FrameCounter { skip, ..FrameCounter::default() }, bytes: 0 }
    }
}

/// Follows the lengths of frames. Whether they are valid is for h2 to say.
#[derive(Debug, Default)]
struct FrameCounter {
    /// How much of the present frame's payload is still to come.
    skip: usize,
    /// How much of the next frame's header has come, and the length that it gives.
    header: (usize, usize),
    count: usize,
}

impl FrameCounter {
    /// Returns how many of `bytes` belong to this turn.
    fn take(&mut self, bytes: &[u8]) -> usize {
        let mut taken = 0;
        loop {
            let skipped = self.skip.min(bytes.len() - taken);
            (self.skip, taken) = (self.skip - skipped, taken + skipped);
            let Some(&byte) = bytes.get(taken).filter(|_| self.count < FRAMES_IN_A_TURN) else { return taken };
            let (seen, length) = &mut self.header;
            if *seen < 3 {
                *length = *length << 8 | usize::from(byte);
            }
            (*seen, taken) = (*seen + 1, taken + 1);
            if *seen == FRAME_HEADER_BYTES {
                (self.skip, self.count) = (std::mem::take(&mut self.header).1, self.count + 1);
            }
        }
    }
}

impl<S: AsMut<Stream> + Unpin> AsyncRead for Reader<S> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Self { stream, frames, bytes } = self.get_mut();
        let (stream, before) = (stream.as_mut(), buf.filled().len());
        if frames.count >= FRAMES_IN_A_TURN || *bytes >= BYTES_IN_A_TURN {
            cx.waker().wake_by_ref();
        } else if Pin::new(&mut *stream).poll_read(cx, buf)?.is_ready() {
            let read = &buf.filled()[before..];
            let taken = frames.take(read);
            if taken < read.len() {
                stream.unread(Bytes::copy_from_slice(&read[taken..]));
                buf.set_filled(before + taken);
            }
            *bytes += taken;
            return Poll::Ready(Ok(()));
        } else {
            stream.socket().shared().note_drained();
        }
        (frames.count, *bytes) = (0, 0);
        Poll::Pending
    }
}

impl<S: AsMut<Stream> + Unpin> AsyncWrite for Reader<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(self.stream.as_mut()).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(self.stream.as_mut()).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(self.stream.as_mut()).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(self.stream.as_mut()).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_ends_after_its_frames_however_they_are_split() {
        let frame = |length: u16| [&[0][..], &length.to_be_bytes(), &[0; 6], &vec![1; length.into()]].concat();
        let turn = [frame(0), frame(300)].concat().repeat(FRAMES_IN_A_TURN / 2);
        let bytes = [turn.clone(), frame(5)].concat();
        for size in [1, 2, 7, 9, 100, bytes.len()] {
            let mut counter = FrameCounter::default();
            assert_eq!(bytes.chunks(size).map(|piece| counter.take(piece)).sum::<usize>(), turn.len(), "{size}");
        }
    }
}
