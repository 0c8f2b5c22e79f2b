//! Reads an admin port's answer, for the roles that ask one.

use http::Response;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use serde::de::DeserializeOwned;

use crate::net::BoxError;

/// Reads a successful response's body of at most `longest` bytes.
pub async fn read<T: DeserializeOwned>(response: Response<Incoming>, longest: usize) -> Result<T, BoxError> {
    if !response.status().is_success() {
        return Err(format!("it answered {}", response.status()).into());
    }
    Ok(serde_json::from_slice(&Limited::new(response.into_body(), longest).collect().await?.to_bytes())?)
}
