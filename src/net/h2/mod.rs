//! Keeps the memory of an HTTP/2 connection bounded, towards clients, backends and other clusters.
//!
//! Flow control bounds a stream's unread bytes, but h2 spends about 240 bytes on each frame that it holds, however
//! small, and ends the whole connection if it holds too many. So a [`Reader`] lets h2 take in only a few frames at a
//! time, and the connection's task then moves them into their streams' [`Inbox`]es, where small ones are joined.

mod inbox;
pub mod link;
mod outbox;
mod reader;
mod tunnel;
mod window;

pub use inbox::{Inbox, Inboxes};
pub use reader::Reader;
pub use tunnel::{End, tunnel};
pub use window::{Side, Window};
