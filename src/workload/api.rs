//! Single calls to the API server, under a deadline.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{Method, Request};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Someone is waiting for a wake, so trying again beats waiting longer.
const TIMEOUT: Duration = Duration::from_secs(10);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{message}")]
    Refused { code: u16, message: String },
    #[error("no answer from the API server: {0}")]
    Unanswered(String),
}

impl Error {
    pub fn is(&self, status: u16) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == status)
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused { code: status.code, message: status.message },
            other => Self::Unanswered(crate::telemetry::log::causes(&other)),
        }
    }
}

#[derive(Clone)]
pub struct Api(pub kube::Client);

impl Api {
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.send(Request::get(path), Vec::new()).await
    }

    /// A PATCH is sent as a merge patch.
    pub async fn write(&self, method: Method, path: &str, body: &Value) -> Result<(), Error> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = Request::builder().method(method).uri(format!("{path}?fieldManager=wakegate-scaler"));
        let sent = self.send(request.header(CONTENT_TYPE, content_type), body.to_string().into_bytes());
        sent.await.map(|serde::de::IgnoredAny| ())
    }

    async fn send<T: DeserializeOwned>(&self, request: http::request::Builder, body: Vec<u8>) -> Result<T, Error> {
        let request = request.body(body).map_err(kube::Error::HttpError)?;
        let answer = tokio::time::timeout(TIMEOUT, self.0.request(request)).await;
        Ok(answer.map_err(|elapsed| Error::Unanswered(elapsed.to_string()))??)
    }
}

pub(super) fn escape(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, ESCAPED)
}

pub(super) fn group_path(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", escape(group), escape(version)),
        None => format!("/api/{}", escape(api_version)),
    }
}

/// The path of a namespaced collection, or of what is below it. Tenants choose some of the parts, so all are escaped.
pub fn path(api_version: &str, namespace: &str, parts: &[&str]) -> String {
    let root = format!("{}/namespaces/{}", group_path(api_version), escape(namespace));
    parts.iter().fold(root, |path, part| format!("{path}/{}", escape(part)))
}
