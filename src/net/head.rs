//! Limits on the head of an HTTP message. They are the same towards clients and towards backends.

/// The largest head of a request or a response, in either version of HTTP.
pub const MAX_HEAD_BYTES: u32 = 96 * 1024;
/// The most fields in a head.
pub const MAX_HEAD_FIELDS: usize = 256;
/// The limit that hyper is given. At exactly 256, its scratch space is as large as its buffers. The allocator then
/// makes idle buffers out of pages that the scratch space has dirtied, which costs 8 KiB for each held request.
pub const PARSED_HEAD_FIELDS: usize = MAX_HEAD_FIELDS + 1;
