//! Who may use a route. This runs before anything that could answer for the app or wake it.

use http::request::Parts;
use http::{HeaderValue, Version};

use crate::http::error::Error;
use crate::http::exchange::Inbound;
use crate::http::headers::IDENTITY;
use crate::http::proxy::Session;
use crate::net::tls::Unmet;
use crate::routing::{Access, Route};

/// Applies the route's access rules, and sets the identity header to what the client has proved to this route.
pub fn check(request: &mut Inbound, session: &Session, route: &Route) -> Result<(), Error> {
    let Some(rules) = route.policy.as_ref().and_then(|policy| policy.access.as_ref()) else { return Ok(()) };
    let identity = apply(rules, request, session)?;
    rules.remove_forged_headers(&mut request.head.headers);
    request.head.headers.extend(identity.map(|identity| (IDENTITY, identity)));
    Ok(())
}

/// The same for a held request that has passed to another route, or to a new version of its own.
pub fn check_again(request: &mut Inbound, session: &Session, route: &Route) -> Result<(), Error> {
    request.head.headers.remove(IDENTITY);
    check(request, session, route)
}

fn apply(access: &Access, request: &Inbound, session: &Session) -> Result<Option<HeaderValue>, Error> {
    let (head, tls) = (&request.head, session.client.tls.as_ref());
    if access.closed {
        return Err(Error::Forbidden("the route's access rules cannot be applied"));
    }
    if !access.allows(request.origin.client) {
        return Err(Error::Forbidden("this address is not allowed"));
    }
    if tls.is_none() && !request.origin.was_https && access.redirects(head.uri.path()) {
        return Err(redirect(head, &request.normalized_host()));
    }
    let Some(rules) = &access.tls else { return Ok(None) };
    match rules.admit(tls, head.version == Version::HTTP_2) {
        Ok(identity) => Ok(identity.cloned()),
        Err(Unmet::OtherHandshake) => Err(Error::Misdirected),
        Err(Unmet::NoCertificate) => Err(Error::Forbidden("a client certificate is required")),
        Err(Unmet::Plain) => Err(NEEDS_TLS),
    }
}

const NEEDS_TLS: Error = Error::Forbidden("TLS is required");

/// The location names no port, because the listener's own port is not the one that clients see.
fn redirect(request: &Parts, host: &str) -> Error {
    let target = request.uri.path_and_query().map_or("/", |target| target.as_str());
    let separator = if target.starts_with('/') { "" } else { "/" };
    match HeaderValue::try_from(format!("https://{host}{separator}{target}")) {
        Ok(location) if !host.is_empty() => Error::Redirect(location),
        _ => NEEDS_TLS,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_stays_on_its_host() {
        for (target, expected) in
            [("//evil.test/?a=%2f", "https://a.test//evil.test/?a=%2f"), ("*", "https://a.test/*")]
        {
            let request = http::Request::get(target).body(()).unwrap().into_parts().0;
            assert!(matches!(redirect(&request, "a.test"), Error::Redirect(location) if location == expected));
        }
    }
}
