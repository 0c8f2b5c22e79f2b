//! Settings that can change while the interceptor runs.

use std::time::Duration;

/// Reads a boolean as Go does.
pub fn boolean(text: &str) -> Result<bool, String> {
    match text.trim() {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(false),
        _ => Err("expected true or false".into()),
    }
}

/// Reads a duration as Go does, but not a negative one.
pub fn duration(text: &str) -> Result<Duration, String> {
    crate::api::duration::parse(text.trim())
        .map_err(|_| "expected a duration such as 500ms, 20s or 1m30s".into())
}
