//! A pipe through which the kernel moves bytes from one socket to another without copying them.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use crate::net::memory::{Level, Memory, Reservation};

const SIZE: usize = 256 * 1024;
/// Each pipe takes two file descriptors, and a share of what Linux lets one user's pipes hold.
const MOST_FOR_A_WORKER: usize = 32;

thread_local! {
    /// Empty pipes. A transfer needs one to itself only while its reader is behind, so one or two serve a worker.
    static SPARE: RefCell<Vec<Ends>> = const { RefCell::new(Vec::new()) };
    static OPEN: Cell<usize> = const { Cell::new(0) };
}

struct Ends {
    read: OwnedFd,
    write: OwnedFd,
}

impl Drop for Ends {
    fn drop(&mut self) {
        OPEN.set(OPEN.get().saturating_sub(1));
    }
}

/// It must stay on the worker that took it.
pub struct Pipe {
    ends: Option<Ends>,
    held: usize,
    _memory: Reservation,
}

impl Pipe {
    /// `None` if there is no room for one. The caller then copies.
    pub fn take(memory: Memory) -> Option<Self> {
        if !memory.has_room(Level::Luxury, SIZE) {
            return None;
        }
        let ends = SPARE.with_borrow_mut(Vec::pop).or_else(|| {
            let (read, write) = (OPEN.get() < MOST_FOR_A_WORKER).then(system::open)?.ok()?;
            OPEN.set(OPEN.get() + 1);
            Some(Ends { read, write })
        })?;
        Some(Self { ends: Some(ends), held: 0, _memory: memory.charge_kernel(SIZE) })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.held == 0
    }

    pub(super) fn fill_from(&mut self, socket: impl AsFd) -> io::Result<usize> {
        let ends = self.ends.as_ref().ok_or(io::ErrorKind::BrokenPipe)?;
        system::splice(socket, &ends.write, SIZE).inspect(|moved| self.held += moved)
    }

    pub(super) fn drain_into(&mut self, socket: impl AsFd) -> io::Result<usize> {
        let ends = self.ends.as_ref().ok_or(io::ErrorKind::BrokenPipe)?;
        system::splice(&ends.read, socket, self.held).inspect(|moved| self.held -= moved)
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        // One that still holds bytes is closed, or they would reach another client.
        if let Some(ends) = self.ends.take().filter(|_| self.held == 0) {
            let _ = SPARE.try_with(|spare| spare.borrow_mut().push(ends));
        }
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::io;
    use std::os::fd::{AsFd, OwnedFd};

    use rustix::pipe::{self, PipeFlags, SpliceFlags};

    pub fn open() -> io::Result<(OwnedFd, OwnedFd)> {
        let (read, write) = pipe::pipe_with(PipeFlags::NONBLOCK | PipeFlags::CLOEXEC)?;
        pipe::fcntl_setpipe_size(&write, super::SIZE)?;
        Ok((read, write))
    }

    pub fn splice(from: impl AsFd, to: impl AsFd, most: usize) -> io::Result<usize> {
        Ok(pipe::splice(from, None, to, None, most, SpliceFlags::MOVE | SpliceFlags::NONBLOCK)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::io;
    use std::os::fd::{AsFd, OwnedFd};

    pub fn open() -> io::Result<(OwnedFd, OwnedFd)> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn splice(_: impl AsFd, _: impl AsFd, _: usize) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
