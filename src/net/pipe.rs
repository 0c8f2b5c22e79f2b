//! Moves bytes from one socket to another inside the kernel, through a pipe that each worker has one of.
//!
//! The pipe is empty between two moves, so a slow reader holds no pipe and no body can meet another's bytes.

use std::cell::Cell;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::net::Shutdown;
use std::os::fd::AsFd;

use socket2::SockRef;
use tokio::io::Interest;
use tokio::net::TcpStream;

/// The most that one move takes.
pub(super) const PIPE_BYTES: usize = 256 * 1024;

thread_local! {
    static EMPTY_PIPE: Cell<Option<(PipeReader, PipeWriter)>> = const { Cell::new(None) };
}

pub(super) struct Moved {
    /// Zero at the end of the stream.
    pub(super) taken: usize,
    /// The end of what was taken, if `to` had no room for it or has failed.
    pub(super) unsent: Vec<u8>,
}

/// Takes up to `most` bytes, without waiting. An error means that none were taken.
pub(super) fn pass(from: &TcpStream, to: &TcpStream, most: usize) -> io::Result<Moved> {
    let (mut outlet, inlet) = EMPTY_PIPE.take().map_or_else(open, Ok)?;
    let taken = from.try_io(Interest::READABLE, || splice(from, &inlet, most.min(PIPE_BYTES)));
    let mut left = *taken.as_ref().unwrap_or(&0);
    while left > 0
        && let Ok(sent @ 1..) = to.try_io(Interest::WRITABLE, || splice(&outlet, to, left))
    {
        left -= sent;
    }
    let mut unsent = vec![0; left];
    if outlet.read_exact(&mut unsent).is_ok() {
        EMPTY_PIPE.set(Some((outlet, inlet)));
    } else {
        // The body has a hole now, and must not go on.
        let _ = SockRef::from(to).shutdown(Shutdown::Both);
    }
    Ok(Moved { taken: taken?, unsent })
}

#[cfg(target_os = "linux")]
fn open() -> io::Result<(PipeReader, PipeWriter)> {
    let (outlet, inlet) = io::pipe()?;
    // Refused once the user has too many pipes on the node. Copying then beats the small pipe that is left.
    rustix::pipe::fcntl_setpipe_size(&inlet, PIPE_BYTES)?;
    Ok((outlet, inlet))
}

#[cfg(target_os = "linux")]
fn splice(from: impl AsFd, to: impl AsFd, most: usize) -> io::Result<usize> {
    Ok(rustix::pipe::splice(from, None, to, None, most, rustix::pipe::SpliceFlags::NONBLOCK)?)
}

#[cfg(not(target_os = "linux"))]
fn open() -> io::Result<(PipeReader, PipeWriter)> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(not(target_os = "linux"))]
fn splice(_: impl AsFd, _: impl AsFd, _: usize) -> io::Result<usize> {
    Err(io::ErrorKind::Unsupported.into())
}
