//! Decoding that names the field at fault.

use serde::de::DeserializeOwned;

/// Decodes `json`, which is the field `root`. An error names the field at fault.
pub(super) fn parse<T: DeserializeOwned>(root: &str, json: &str) -> Result<T, String> {
    // Tracking the path allocates for every field, so it waits for a failure.
    serde_json::from_str(json).or_else(|_| {
        let value: serde_json::Value = serde_json::from_str(json).map_err(|error| format!("{root}: {error}"))?;
        serde_path_to_error::deserialize(value).map_err(|error| {
            let path = format!("{root}.{}", error.path());
            format!("{}: {}", path.trim_matches('.'), error.inner())
        })
    })
}
