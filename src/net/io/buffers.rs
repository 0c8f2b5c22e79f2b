//! Pays for a socket's buffers in the kernel, which a cgroup charges to the pod.
//!
//! A socket that carries only small messages is charged nothing. Once bytes flow through it in bulk, it is charged
//! what its buffer may hold. While the budget can pay, the kernel sizes the buffer by itself, and a lone transfer
//! gets all the speed that the link has. When it cannot pay, the buffer's size is fixed. Linux has no way back from
//! that, and limits a fixed size to `net.core.rmem_max` or `wmem_max`.

use std::io;

use socket2::SockRef;

use crate::net::memory::{Level, Memory, Reservation};

/// These sizes are as the kernel counts them, with its own overhead. It doubles the number that it is given.
const SMALLEST: usize = 16 * 1024;
const MEDIUM: usize = 64 * 1024;
/// A buffer whose size is fixed is not raised above this.
const LARGEST_FIXED: usize = 4 * 1024 * 1024;
/// A socket is looked at after this many bytes, at the earliest.
const BULK: usize = 8 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    Receive,
    Send,
}

/// One of a socket's two buffers.
#[derive(Debug)]
pub(super) struct Buffer {
    direction: Direction,
    charge: Reservation,
    /// The bytes that have passed since it was last looked at.
    passed: usize,
    is_fixed: bool,
    /// Whether any have passed since [`Self::take_activity`].
    is_active: bool,
}

impl Buffer {
    pub(super) fn new(direction: Direction, memory: Memory, is_fixed: bool) -> Self {
        Self { direction, charge: memory.charge_kernel(0), passed: 0, is_fixed, is_active: false }
    }

    pub(super) fn is_charged(&self) -> bool {
        self.charge.bytes() > 0
    }

    pub(super) fn is_smallest(&self) -> bool {
        self.is_fixed && self.charge.bytes() < MEDIUM
    }

    pub(super) fn release(&mut self) {
        self.charge.resize(0);
    }

    /// A message has ended, so the bytes until now were no bulk transfer.
    pub(super) fn begin_message(&mut self) {
        self.passed = 0;
    }

    pub(super) fn take_activity(&mut self) -> bool {
        std::mem::take(&mut self.is_active)
    }

    pub(super) fn note(&mut self, bytes: usize, socket: &SockRef<'_>, memory: Memory) {
        (self.passed, self.is_active) = (self.passed + bytes, true);
        // Any read can make the kernel raise a receive buffer tenfold, and it may be the last before a stall.
        let may_jump = self.direction == Direction::Receive && !self.is_fixed;
        if self.passed >= BULK.max(if may_jump { 0 } else { self.charge.bytes() / 4 }) {
            self.settle(socket, memory);
        }
    }

    /// Charges for the buffer's present size, after fixing a smaller one if the budget cannot pay.
    pub(super) fn settle(&mut self, socket: &SockRef<'_>, memory: Memory) {
        self.passed = 0;
        if memory.limit().is_some() {
            // This fails only on a socket that is broken, and its next read or write reports that.
            let _ = self.resize(socket, memory);
        }
    }

    fn resize(&mut self, socket: &SockRef<'_>, memory: Memory) -> io::Result<()> {
        // No buffer may be larger than what it leaves free, so busy sockets come to have about equal shares.
        let affordable = usize::midpoint(memory.free(Level::Spare), self.charge.bytes());
        let mut size = self.size(socket)?;
        let can_grow = self.is_fixed && size < LARGEST_FIXED && 2 * size <= affordable;
        if size > affordable || can_grow {
            let wanted = if can_grow { 2 * size } else { affordable.max(smallest(socket)).min(size) };
            if wanted != size {
                self.is_fixed = true;
                match self.direction {
                    Direction::Receive => socket.set_recv_buffer_size(wanted / 2)?,
                    Direction::Send => socket.set_send_buffer_size(wanted / 2)?,
                }
                size = self.size(socket)?;
            }
        }
        // A smaller size does not take away what has already arrived.
        let unread = match self.direction {
            Direction::Receive if self.is_fixed => usize::try_from(rustix::io::ioctl_fionread(&**socket)?).unwrap_or(0),
            _ => 0,
        };
        self.charge.resize(size.max(unread + unread / 4));
        Ok(())
    }

    fn size(&self, socket: &SockRef<'_>) -> io::Result<usize> {
        match self.direction {
            Direction::Receive => socket.recv_buffer_size(),
            Direction::Send => socket.send_buffer_size(),
        }
    }
}

/// TCP all but stops in a buffer that does not hold a few segments, and on loopback one segment has 64 KiB.
fn smallest(socket: &SockRef<'_>) -> usize {
    SMALLEST.max(socket.tcp_mss().map_or(0, |segment| 4 * segment as usize))
}

/// Sizes the receive buffer of a socket that is about to connect. A pod may fill it at any time, and a window that
/// has been advertised cannot be taken back without loss, so this is the one chance to make it small.
/// Returns whether the size is now fixed.
pub fn prepare_backend_socket(socket: &SockRef<'_>, memory: Memory) -> io::Result<bool> {
    if !memory.is_above(Level::Ample) {
        return Ok(false);
    }
    socket.set_recv_buffer_size(if memory.is_above(Level::Luxury) { SMALLEST / 2 } else { MEDIUM / 2 })?;
    Ok(true)
}

/// About how much a pod could put into the receive buffer of a new connection.
pub fn promised_receive_buffer(memory: Memory) -> usize {
    if memory.is_above(Level::Luxury) { SMALLEST } else { 2 * MEDIUM }
}

#[cfg(test)]
mod tests {
    use socket2::{Domain, Socket, Type};

    use super::*;

    #[test]
    fn a_receive_buffer_that_the_kernel_raises_is_charged_at_the_same_read() {
        let (memory, socket) = (Memory::new(Some(64 << 20)), Socket::new(Domain::IPV4, Type::STREAM, None).unwrap());
        let mut buffer = Buffer::new(Direction::Receive, memory, false);
        for size in [128 << 10, 384 << 10] {
            socket.set_recv_buffer_size(size / 2).unwrap();
            buffer.note(BULK, &SockRef::from(&socket), memory);
            assert_eq!(buffer.charge.bytes(), size);
        }
    }
}
