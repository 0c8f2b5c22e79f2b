//! Readies the head of a backend's response for the client.

use http::header::{CONNECTION, TRAILER, UPGRADE};
use http::{HeaderMap, HeaderValue, StatusCode, Version};

use crate::http::error::Error;
use crate::http::headers::{Survey, is_only_chunked, strip_hop_by_hop};

/// `version` is the one that the client spoke.
pub(super) fn prepare(status: StatusCode, headers: &mut HeaderMap, version: Version) -> Result<(), Error> {
    let survey = Survey::of(headers);
    if survey.has_transfer_encoding && !is_only_chunked(headers) {
        return Err(Error::BadResponse("a Transfer-Encoding other than chunked".into()));
    }
    let upgrade = (status == StatusCode::SWITCHING_PROTOCOLS).then(|| headers.get(UPGRADE).cloned()).flatten();
    strip_hop_by_hop(headers, &survey);
    if let Some(protocol) = upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(UPGRADE, protocol);
    }
    // Over HTTP/1.1 hyper sends only the trailers that were announced, and gRPC servers announce none.
    if survey.is_grpc && version == Version::HTTP_11 && !headers.contains_key(TRAILER) {
        headers.insert(TRAILER, HeaderValue::from_static("grpc-status, grpc-message, grpc-status-details-bin"));
    }
    Ok(())
}
