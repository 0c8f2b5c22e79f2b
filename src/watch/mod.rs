//! Follows objects on an API server, and sends each change to the store as an event.

mod client;
mod request;
mod secrets;
mod typed;
mod watcher;

pub use client::{Error, connect};
pub use secrets::{SecretRequests, fetch_secrets};
pub use typed::{Change, follow};
pub use watcher::Watch;
