//! Keeps an interceptor's own place in the EndpointSlices of adopted Services.
//!
//! The operator decides who is in those slices. This is for when it is away or slow: a replica that stops takes itself
//! out, and one that stays missing adds itself, so that a rollout loses nothing.

mod keeper;
mod slice;

pub use keeper::{Options, run};
pub use slice::{INTERCEPTORS, LEADS_TO_LABEL, MANAGER_LABEL};
