//! Decides whether a request goes on over TLS, and in which version of HTTP.

use crate::http::error::Error;
use crate::http::exchange::Exchange;
use crate::net::tls::{Alpn, BackendTls};
use crate::routing::{Carriage, Route};
use crate::upstream::{AppProtocol, Backend, Transport};

/// `backend` is the route's target or its fallback.
pub(super) fn choose<'b>(exchange: &Exchange, route: &'b Route, backend: &'b Backend) -> Result<Transport<'b>, Error> {
    let (outline, options) = (backend.outline(), exchange.session.options());
    if outline.is_foreign {
        backend.check_endpoints(&options.egress)?;
    }
    let is_target = route.target.as_ref().is_some_and(|target| std::ptr::eq(target.backend(), backend));
    let policy = route.policy.as_deref().filter(|_| is_target);
    let custom = policy.and_then(|policy| policy.backend_tls.as_deref());
    let is_tls = custom.is_some()
        || policy.is_some_and(|policy| policy.backend_https)
        || (options.tls_to_backends && exchange.session.client.tls.is_some())
        || (options.tls_by_app_protocol && outline.protocol == AppProtocol::Https);
    let versions = match outline.protocol {
        _ if exchange.request.upgrade.is_some() => Alpn::Http1,
        AppProtocol::H2c => Alpn::Http2,
        _ if route.port.as_ref().is_some_and(|port| port.carriage == Carriage::Http2) => Alpn::Http2,
        _ if policy.is_some_and(|policy| policy.backend_http2) => Alpn::Http2,
        // A login that binds to the connection works only over HTTP/1.
        _ if is_tls && exchange.request.pinned.is_none() => Alpn::Either,
        _ => Alpn::Http1,
    };
    // A tenant must not be able to show the interceptor's own certificates to a server of its choice.
    let anonymous = (outline.is_foreign && !options.egress.is_from_files()).then_some(&ANONYMOUS);
    Ok(Transport {
        tls: is_tls.then(|| (&**backend.name(), custom.or(anonymous))),
        versions,
        chosen_by: outline.is_foreign.then(|| backend.namespace()),
        is_remote: outline.is_remote,
    })
}

static ANONYMOUS: BackendTls = BackendTls::ANONYMOUS;
