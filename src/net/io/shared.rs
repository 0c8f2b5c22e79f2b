//! The part of a socket that others can look at while a library owns its reads and writes.

use std::fmt::Debug;
use std::task::Context;
use std::time::Duration;

use futures_util::future::BoxFuture;

/// The methods that do nothing by default concern the kernel's buffers, which a tunnel does not have.
pub trait SharedSocket: Debug + Send + Sync {
    /// Whether an idle connection is fit for another request, as far as can be told without sending one.
    fn is_silent(&self) -> bool;

    /// Whether a link between two clusters carries it. A tunnel is silent for as long as its link takes new work.
    fn is_tunnel(&self) -> bool;

    /// Whether [`Self::closed`] is worth awaiting. If not, the task is woken when it is.
    fn poll_readable(&self, cx: &mut Context<'_>) -> bool;

    /// Resolves when the peer has closed, even if some of its bytes are still unread.
    fn closed(&self) -> BoxFuture<'_, ()>;

    /// Resolves when the peer has sent a reset, or has stopped answering keep-alive probes.
    fn failed(&self) -> BoxFuture<'_, ()>;

    /// Sets how long a write may make no progress. Zero is no limit.
    fn set_write_timeout(&self, timeout: Duration);

    /// Makes the close a reset, which discards what is unsent and cannot be taken for the end of a body.
    fn reset_on_close(&self);

    /// Makes reads fail and wakes whoever waits for the socket, from any thread. The peer gets a reset.
    fn abort(&self);

    /// Whether this side has decided on a reset.
    fn is_aborted(&self) -> bool;

    /// Whether the buffers that it is read into have grown large.
    fn has_large_buffers(&self) -> bool;

    fn set_large_buffers(&self, are_large: bool);

    /// Says that the next write is a message of its own, and no part of a bulk transfer.
    fn note_small_write(&self) {}

    /// Says that a new message begins, so that many small ones are not taken for a bulk transfer.
    fn begin_message(&self) {}

    /// Says that all that has arrived has been read, by a reader that never stops reading.
    fn note_drained(&self) {}

    /// Says that bytes are waiting which will not be read for now, so that the buffer may fill up.
    fn note_unread(&self) {}

    fn receive_buffer_size(&self) -> usize {
        0
    }
}
