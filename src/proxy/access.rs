//! Who may use a route. This runs before anything that could answer for the app or wake it.

use std::net::IpAddr;

use http::{HeaderMap, HeaderName, HeaderValue, Version, request::Parts};

use crate::{
    net::tls::{Session, Unmet},
    routing::Access,
};

/// Tells the backend whose certificate was verified.
pub const IDENTITY: HeaderName = HeaderName::from_static(IDENTITY_NAME);
const IDENTITY_NAME: &str = "x-wakegate-client-identity";

/// Why a request goes no further.
#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    /// 403, with a reason that is safe to show.
    Forbidden(&'static str),
    /// 421: a connection made for this host may succeed.
    Misdirected,
    /// 308 to this location.
    Redirect(HeaderValue),
}

/// Removes a client's own claim to an identity, on every route: one backend may serve several.
#[inline]
pub fn strip(headers: &mut HeaderMap) {
    if headers.keys().any(poses_as_identity) {
        let forged: Vec<_> = headers.keys().filter(|name| poses_as_identity(name)).cloned().collect();
        for name in forged {
            headers.remove(name);
        }
    }
}

/// Servers with CGI's naming read `_`, and some any punctuation, as `-`.
fn poses_as_identity(name: &HeaderName) -> bool {
    let same = |(given, ours): (u8, u8)| given == ours || (ours == b'-' && !given.is_ascii_alphanumeric());
    name.as_str().len() == IDENTITY_NAME.len() && name.as_str().bytes().zip(IDENTITY_NAME.bytes()).all(same)
}

/// Applies a route's rules, and gives the value for [`IDENTITY`] if the client has proved one.
///
/// `host` is normalized. `forwarded_https` says that a trusted proxy in front has ended TLS.
pub fn check(
    access: &Access,
    request: &Parts,
    host: &str,
    client: IpAddr,
    session: Option<&Session>,
    forwarded_https: bool,
) -> Result<Option<HeaderValue>, Refusal> {
    if access.closed {
        return Err(Refusal::Forbidden("the route's access rules cannot be applied"));
    }
    if !access.allows(client) {
        return Err(Refusal::Forbidden("this address is not allowed"));
    }
    if access.redirect_to_https && session.is_none() && !forwarded_https {
        return Err(redirect(request, host));
    }
    let Some(tls) = &access.tls else { return Ok(None) };
    match tls.admit(session, request.version == Version::HTTP_2) {
        Ok(identity) => Ok(identity.cloned()),
        Err(Unmet::OtherHandshake) => Err(Refusal::Misdirected),
        Err(Unmet::NoCertificate) => Err(Refusal::Forbidden("a client certificate is required")),
        Err(Unmet::Plain) => Err(NEEDS_TLS),
    }
}

const NEEDS_TLS: Refusal = Refusal::Forbidden("TLS is required");

/// To port 443: the listener's own port is not the one that clients see.
fn redirect(request: &Parts, host: &str) -> Refusal {
    let target = request.uri.path_and_query().map_or("/", |target| target.as_str());
    let separator = if target.starts_with('/') { "" } else { "/" };
    match HeaderValue::try_from(format!("https://{host}{separator}{target}")) {
        Ok(location) if !host.is_empty() => Refusal::Redirect(location),
        _ => NEEDS_TLS,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_the_identity_header_is_removed() {
        let names =
            [IDENTITY_NAME, IDENTITY_NAME, "X_Wakegate_Client_Identity", "x.wakegate-client~identity", "x-other"];
        let mut headers = names.iter().map(|name| (name.parse().unwrap(), HeaderValue::from_static("x"))).collect();
        strip(&mut headers);
        assert_eq!(headers.keys().collect::<Vec<_>>(), ["x-other"]);
    }

    #[test]
    fn a_redirect_stays_on_its_host() {
        for (target, expected) in
            [("//evil.test/?a=%2f", "https://a.test//evil.test/?a=%2f"), ("*", "https://a.test/*")]
        {
            let request = http::Request::get(target).body(()).unwrap().into_parts().0;
            assert_eq!(redirect(&request, "a.test"), Refusal::Redirect(HeaderValue::from_static(expected)));
        }
    }
}
