//! The body of a reply that has passed through the cache.

use bytes::Bytes;
use http_body::Body;
use http_body_util::{BodyExt, Either, combinators::UnsyncBoxBody};

use crate::net::BoxError;

/// The backend's body as it was, or the cache's own.
pub type Passed<B> = Either<B, UnsyncBoxBody<Bytes, BoxError>>;

pub(super) fn own<B>(body: impl Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static) -> Passed<B> {
    Either::Right(body.map_err(Into::into).boxed_unsync())
}
