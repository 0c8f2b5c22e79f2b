//! The `Cache-Status` header.

use http::{HeaderMap, HeaderName, HeaderValue};

pub(super) const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");

/// Adds this cache to `Cache-Status` (RFC 9211), after any that are nearer the backend.
pub(super) fn set_status(headers: &mut HeaderMap, parameters: std::fmt::Arguments<'_>) {
    if let Ok(value) = HeaderValue::try_from(format!("wakegate; {parameters}")) {
        headers.append(CACHE_STATUS, value);
    }
}
