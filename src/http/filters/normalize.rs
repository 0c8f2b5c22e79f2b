//! Refuses a head that two servers could read differently, and removes what the client may not say.
//!
//! Whatever version the head came in, it leaves in the form of HTTP/1.1: with an origin-form target, one `Host` and
//! one `Cookie`. If it had both a `Transfer-Encoding` and a `Content-Length`, hyper has dropped the length and will
//! close the connection after this request, so the rest of it can never be read as another request.

use http::header::{COOKIE, HOST};
use http::request::Parts;
use http::{HeaderValue, Method, Uri, Version};

use crate::http::error::Error;
use crate::http::exchange::Inbound;
use crate::http::headers::{Survey, is_only_chunked, strip_forwarding, strip_identity};
use crate::http::proxy::Session;
use crate::net::head::MAX_HEAD_FIELDS;

pub fn normalize(request: &mut Inbound, session: &Session) -> Result<(), Error> {
    let Inbound { head, survey, origin, .. } = request;
    check_fields(head, survey)?;
    if session.is_edge() && !origin.is_trusted {
        strip_forwarding(&mut head.headers);
        (survey.has_forwarded_for, survey.has_forwarded_host, survey.has_forwarded_proto) = (false, false, false);
    } else {
        strip_identity(&mut head.headers);
    }
    request.host = to_origin_form(head)?;
    Ok(())
}

fn check_fields(head: &mut Parts, survey: &Survey) -> Result<(), Error> {
    if head.method == Method::CONNECT {
        return Err(Error::Connect);
    } else if survey.hosts > 1 {
        return Err(Error::BadRequest("more than one Host"));
    } else if survey.has_transfer_encoding && !is_only_chunked(&head.headers) {
        return Err(Error::BadRequest("a Transfer-Encoding other than chunked"));
    }
    if survey.cookies > 1 && head.version == Version::HTTP_2 {
        let crumbs: Vec<_> = head.headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
        let joined =
            HeaderValue::try_from(crumbs.join(&b"; "[..])).map_err(|_| Error::BadRequest("an invalid Cookie"))?;
        head.headers.insert(COOKIE, joined);
    }
    // hyper counts only HTTP/1's fields.
    if head.headers.len() > MAX_HEAD_FIELDS {
        return Err(Error::TooManyFields);
    }
    Ok(())
}

/// Moves the target's authority, if it has one, into `Host`. Returns that header's value.
fn to_origin_form(head: &mut Parts) -> Result<HeaderValue, Error> {
    let Some(authority) = head.uri.authority() else {
        return match head.headers.get(HOST) {
            Some(host) => Ok(host.clone()),
            None if head.version == Version::HTTP_10 => Ok(HeaderValue::from_static("")),
            None => Err(Error::BadRequest("no Host")),
        };
    };
    let host = HeaderValue::try_from(authority.as_str()).map_err(|_| Error::BadRequest("an invalid host"))?;
    // `Host` and four forwarding fields are to come, and an HTTP/2 request's map has no room for any.
    head.headers.reserve(5);
    let replaced = head.headers.insert(HOST, host.clone());
    if head.version == Version::HTTP_2
        && replaced.is_some_and(|other| !other.as_bytes().eq_ignore_ascii_case(host.as_bytes()))
    {
        return Err(Error::BadRequest("a Host that differs from the authority"));
    }
    head.uri = match head.uri.path_and_query() {
        Some(target) if target.as_str().starts_with(['/', '*']) => Uri::from(target.clone()),
        // `http://host?query` has an empty path.
        Some(target) => target.to_string().parse().map_err(|_| Error::BadRequest("an invalid target"))?,
        None => return Err(Error::BadRequest("an invalid target")),
    };
    Ok(host)
}
