//! Routes, and the immutable host/path trie that finds them. No I/O.

mod explain;
mod host;
mod hours;
mod path;
mod policy;
mod reply;
mod route;
mod rule;
mod sharded;
mod table;
#[cfg(test)]
mod tests;
mod trie;

pub use explain::{Candidate, Verdict};
pub use host::{HostPattern, normalize_host};
pub use hours::Hours;
pub use path::{PathKind, PathPattern};
pub use policy::{Access, Ask, CachePolicy, CacheRule, DontWake, PodLimits, Policy, Retry, Scale, WaitingPage};
pub use reply::{ReplyBody, StaticReply};
pub use route::{Carriage, ColdStart, Overflow, Route, RouteId, RouteKind, ServedPort, StaticRoute, Timeouts};
pub use rule::{HeaderMatch, Rule};
pub use table::{Match, Table};
