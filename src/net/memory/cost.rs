//! Estimates of what things take in the process, from the resident memory of a thousand of each.
//!
//! They need not be exact, because the budget is corrected by the real figure several times a second.

const KIB: usize = 1024;

/// An open connection with nothing to do.
pub const CONNECTION: usize = 4 * KIB;
/// hyper's buffers and a request's state, on a client's HTTP/1 connection that is in use.
pub const HTTP1: usize = 12 * KIB;
/// An HTTP/1 connection to a backend, idle or not.
pub const BACKEND: usize = 12 * KIB;
/// What HTTP/2 adds to a connection.
pub const HTTP2: usize = 12 * KIB;
/// A request on an HTTP/2 connection, without its body.
pub const STREAM: usize = 4 * KIB;
/// What TLS adds to a connection.
pub const TLS: usize = 12 * KIB;
/// A connection between two clusters, whose buffers hold a large frame each way.
pub const LINK: usize = 160 * KIB;
/// The small chunks in which a forwarded request's bodies move.
pub const CHUNKS: usize = 8 * KIB;
/// A transfer whose reader has stopped, with its socket buffers at their smallest.
pub const STALLED: usize = 64 * KIB;
