//! Reads some of a held request's body, in order to notice when its client leaves.
//!
//! Over HTTP/1, the client's FIN is seen only after the body that it had already sent has been read.

use std::sync::Arc;
use std::task::{Context, Poll};

use http::Version;
use tokio::sync::OwnedSemaphorePermit;

use crate::http::error::Error;
use crate::http::exchange::Inbound;
use crate::http::proxy::{Proxy, READ_AHEAD_BYTES};
use crate::net::memory::Level;

const MOST_FOR_ONE_REQUEST: usize = READ_AHEAD_BYTES / 2;

#[derive(Default)]
pub(super) struct ReadAhead {
    taken: Option<OwnedSemaphorePermit>,
    has_read_enough: bool,
}

impl ReadAhead {
    /// Reads what has arrived, and fails if the body has broken off.
    pub(super) fn poll(&mut self, request: &mut Inbound, proxy: &Proxy, cx: &mut Context<'_>) -> Result<(), Error> {
        if request.body.was_discarded() {
            return Err(Error::Overloaded("memory"));
        }
        // HTTP/2 tells of a client's leaving in any case, and a client that expects a 100 has sent nothing yet.
        if request.head.version == Version::HTTP_2 || request.survey.expects_continue {
            return Ok(());
        }
        let memory = proxy.options.capacity.memory;
        while !self.has_read_enough
            && !memory.is_above(Level::Spare)
            && let Poll::Ready(Some(size)) = request.body.poll_read_ahead(cx).map_err(|_| Error::ClientBody)?
        {
            // The piece that finds no room is covered by what a held request with a body has reserved.
            let room = Arc::clone(&proxy.read_ahead).try_acquire_many_owned(u32::try_from(size).unwrap_or(u32::MAX));
            match (room, &mut self.taken) {
                (Ok(room), Some(taken)) if taken.num_permits() < MOST_FOR_ONE_REQUEST => taken.merge(room),
                (Ok(room), None) => self.taken = Some(room),
                _ => self.has_read_enough = true,
            }
        }
        Ok(())
    }
}
