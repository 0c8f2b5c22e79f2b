//! The stages of a request that need no waiting. `request.rs` calls them in order.

pub mod access;
pub mod admit;
pub mod count;
pub mod forwarded;
pub mod matching;
pub mod normalize;
pub mod static_reply;
pub mod via;
