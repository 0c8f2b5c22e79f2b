//! Turns away a request that the process has no room for.

use http::Version;
use http_body::Body as _;

use crate::http::error::Error;
use crate::http::exchange::Exchange;
use crate::net::memory::Memory;

pub fn admit(Exchange { request, limits, session, .. }: &mut Exchange) -> Result<(), Error> {
    if session.client.is_surplus() {
        return Err(Error::Overloaded("connections"));
    }
    if request.head.version == Version::HTTP_2 {
        let memory = session.options().capacity.memory;
        let window = u64::from(memory.stream_window());
        let reserve = |bytes| memory.reserve(bytes).ok_or(Error::Overloaded("memory"));
        limits.memory.stream = Some(reserve(Memory::STREAM + request.survey.bytes)?);
        if request.has_body {
            let unread = request.body.size_hint().exact().unwrap_or(window).min(window);
            request.body.keep_until_sent(reserve(usize::try_from(unread).unwrap_or(0))?);
        }
    }
    Ok(())
}
