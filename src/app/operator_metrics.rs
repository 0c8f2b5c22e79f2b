//! The operator's metrics port, which may ask for TLS and a bearer token.

use std::io;
use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use http::header::WWW_AUTHENTICATE;
use http::{HeaderValue, Request, StatusCode};
use hyper::body::Incoming;

use crate::admin::reply::{self, Reply};
use crate::admin::{metrics, server};
use crate::net::BoxError;
use crate::net::tls::{self, Acceptor, DefaultPair, HostTls, Hosts, Identity, Tls};
use crate::operator::{Access, Refusal};

const METRICS_PATH: &str = "/metrics";
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// With a `reviewer`, a scrape needs a token, and that API server must allow its user to get the path.
pub fn serve(listener: TcpListener, tls: Option<Acceptor>, reviewer: Option<kube::Client>) -> io::Result<()> {
    let access = reviewer.map(|client| Arc::new(Access::new(client, METRICS_PATH)));
    let handler = move |request| answer(access.clone(), request);
    let Some(acceptor) = tls else { return server::serve(listener, handler) };
    server::accept(listener, move |stream, _| {
        let (acceptor, handler) = (acceptor.clone(), handler.clone());
        async move {
            match tokio::time::timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await {
                Ok(Ok((stream, _))) => server::serve_connection(stream, handler).await,
                Ok(Err(error)) => tracing::debug!(%error, "a handshake on the metrics port failed"),
                Err(_) => tracing::debug!("a handshake on the metrics port timed out"),
            }
        }
    })
}

async fn answer(access: Option<Arc<Access>>, request: Request<Incoming>) -> Reply {
    let (request, _) = request.into_parts();
    if request.uri.path() != METRICS_PATH {
        return reply::not_found();
    }
    let verdict = match access {
        Some(access) => access.check(&request.headers).await,
        None => Ok(()),
    };
    match verdict {
        Ok(()) => metrics::process_wide(),
        Err(Refusal::Unauthenticated) => {
            let mut reply = reply::text(StatusCode::UNAUTHORIZED, "a valid bearer token is required\n");
            reply.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            reply
        }
        Err(Refusal::Forbidden) => reply::text(StatusCode::FORBIDDEN, "this user may not get /metrics\n"),
        Err(Refusal::Undecided) => reply::text(StatusCode::SERVICE_UNAVAILABLE, "the token could not be reviewed\n"),
    }
}

/// Serves the pair in `folder`, or else a self-signed certificate.
pub fn acceptor(folder: Option<&Path>) -> Result<Acceptor, BoxError> {
    let default_pair = folder.map(|folder| DefaultPair {
        certificate: folder.join("tls.crt"),
        key: folder.join("tls.key"),
        required: true,
    });
    let tls = Tls::load(tls::Options { default_pair, ..tls::Options::default() })
        .map_err(|error| format!("--metrics-cert-dir: {error}"))?;
    tokio::spawn(tls.clone().watch());

    let certificate = folder.is_none().then(self_signed).transpose()?;
    let mut hosts = Hosts::default();
    hosts.insert("*", Arc::new(HostTls { certificate, disable_http2: true, ..HostTls::default() }));
    Ok(tls.acceptor(Arc::new(ArcSwap::from_pointee(hosts)))?)
}

fn self_signed() -> Result<Identity, BoxError> {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    Ok(Identity::from_pem(made.cert.pem().as_bytes(), made.signing_key.serialize_pem().as_bytes())?)
}
