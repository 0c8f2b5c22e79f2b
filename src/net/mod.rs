//! Listeners, TLS and drain.

pub mod tls;
