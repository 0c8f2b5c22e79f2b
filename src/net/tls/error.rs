//! The error of TLS settings.

/// Why TLS cannot start. The text never holds key material.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(super) String);
