//! Requests to the API server, and what can go wrong with them.

use std::fmt::Write;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http::header::{ACCEPT, ACCEPT_ENCODING, RETRY_AFTER};
use http_body_util::BodyExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::Client;
use kube::client::Body;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use crate::model::Kind;

pub const JSON: &str = "application/json";

/// The longest wait for a page of a list, or for one object.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest pause that an API server can ask for.
const LONGEST_RETRY_AFTER: Duration = Duration::from_mins(1);

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the API server answered {code}: {message}")]
    Status { code: u16, message: String, retry_after: Option<Duration> },
    #[error("the API server was silent for {}s", .0.as_secs())]
    Silent(Duration),
    #[error("{0}")]
    Broken(String),
}

impl Failure {
    /// From the Status object that the API server sends with an error, and the seconds of its `Retry-After`.
    pub fn from_status(json: &[u8], code: StatusCode, retry_after: Option<u64>) -> Self {
        #[derive(Default, Deserialize)]
        struct Status {
            code: Option<u16>,
            message: Option<String>,
        }
        let status: Status = serde_json::from_slice(json).unwrap_or_default();
        Self::Status {
            code: status.code.unwrap_or(code.as_u16()),
            message: status.message.unwrap_or_else(|| code.canonical_reason().unwrap_or_default().into()),
            retry_after: retry_after.map(|seconds| Duration::from_secs(seconds).min(LONGEST_RETRY_AFTER)),
        }
    }

    pub fn broken(error: impl std::error::Error) -> Self {
        Self::Broken(crate::telemetry::log::causes(&error))
    }

    /// How long a busy API server has asked to be left alone.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Status { retry_after, .. } => *retry_after,
            Self::Silent(_) | Self::Broken(_) => None,
        }
    }

    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status { code, .. } => Some(*code),
            Self::Silent(_) | Self::Broken(_) => None,
        }
    }
}

pub fn escape(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, NON_ALPHANUMERIC)
}

/// The path of a kind's collection.
pub fn collection(kind: Kind, namespace: Option<&str>) -> String {
    let root = if kind.api_version().contains('/') { "apis" } else { "api" };
    let mut path = format!("/{root}/{}", kind.api_version());
    if let Some(namespace) = namespace {
        let _ = write!(path, "/namespaces/{}", escape(namespace));
    }
    format!("{path}/{}", kind.plural())
}

/// Starts a GET, and returns its body if it succeeds.
pub async fn open(client: &Client, url: &str, accept: &str) -> Result<Body, Failure> {
    let request = http::Request::get(url)
        .header(ACCEPT, accept)
        .header(ACCEPT_ENCODING, "identity")
        .body(Body::empty())
        .map_err(Failure::broken)?;
    let (head, body) = client.send(request).await.map_err(Failure::broken)?.into_parts();
    if head.status.is_success() {
        return Ok(body);
    }
    let retry_after = head.headers.get(RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse().ok());
    Err(Failure::from_status(&collect(body).await?, head.status, retry_after))
}

/// Whether the API server serves a custom kind. Every account may ask that, even one that may not read the kind.
pub async fn is_installed(client: &Client, kind: Kind) -> Result<bool, Failure> {
    match read(client, &format!("/apis/{}", kind.api_version()), JSON).await {
        Ok(json) => {
            let group: APIResourceList = serde_json::from_slice(&json).map_err(Failure::broken)?;
            Ok(group.resources.iter().any(|resource| resource.name == kind.plural()))
        }
        Err(failure) if failure.code() == Some(404) => Ok(false),
        Err(failure) => Err(failure),
    }
}

/// A whole GET, under a deadline.
pub async fn read(client: &Client, url: &str, accept: &str) -> Result<Bytes, Failure> {
    let whole = async { collect(open(client, url, accept).await?).await };
    tokio::time::timeout(READ_TIMEOUT, whole).await.map_err(|_| Failure::Silent(READ_TIMEOUT))?
}

async fn collect(body: Body) -> Result<Bytes, Failure> {
    Ok(body.collect().await.map_err(Failure::broken)?.to_bytes())
}

/// Waits that double from 50 ms, with jitter so that replicas spread out.
#[derive(Default)]
pub struct Backoff(Duration);

impl Backoff {
    pub async fn wait(&mut self, longest: Duration) {
        self.0 = (self.0 * 2).clamp(Duration::from_millis(50), longest);
        tokio::time::sleep(self.0.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}
