//! A response that a route gives in place of its app's.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};

#[derive(Clone, Debug)]
pub struct StaticReply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: ReplyBody,
}

#[derive(Clone, Debug)]
pub enum ReplyBody {
    Inline(Bytes),
    /// From a ConfigMap's `data` and `binaryData`.
    ConfigMap {
        /// `None` while the ConfigMap is missing, which answers 500.
        files: Option<Arc<BTreeMap<String, Bytes>>>,
        /// `None` takes the key from the request's path.
        key: Option<Box<str>>,
    },
}
