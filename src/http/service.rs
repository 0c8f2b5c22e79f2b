//! The proxy as a tower service, with a layer for each concern that wraps a whole request.

use std::convert::Infallible;
use std::sync::Arc;

use http::header::CONNECTION;
use http::{HeaderValue, Response, StatusCode, Version};
use tower::ServiceBuilder;

use super::body::Body;
use super::error::Error;
use super::exchange::Exchange;
use super::proxy::{Proxy, Session};
use super::{request, response, server};
use crate::net::listen::{Accepted, Client};
use crate::net::tls::Acceptor;

type Handled = (Box<Exchange>, Result<Response<Body>, Error>);

/// The kind of listener that a connection has come to.
#[derive(Clone)]
pub enum Entrance {
    /// One that all routes share, with its TLS settings if it has any.
    Shared(Option<Acceptor>),
    /// The one for the Service port of this name.
    ServicePort(Arc<str>),
}

impl Proxy {
    /// Serves one client's connection to its end.
    pub async fn serve(self: Arc<Self>, accepted: Accepted, entrance: Entrance) {
        let (tls, port) = match entrance {
            Entrance::Shared(tls) => (tls, None),
            Entrance::ServicePort(port) => (None, Some(port)),
        };
        let options = &self.options;
        let settings = server::Settings {
            header_timeout: options.header_timeout,
            idle_timeout: options.idle_timeout,
            stall_timeout: options.capacity.stall_timeout,
            memory: options.capacity.memory,
        };
        server::serve(accepted, tls, &settings, |client| service(Session::new(&self, client, port))).await;
    }
}

fn service(session: Arc<Session>) -> impl server::HttpService {
    ServiceBuilder::new()
        .map_request(move |request| Exchange::begin(&session, request))
        .map_response(conclude)
        .service_fn(async |mut exchange: Box<Exchange>| {
            let result = request::handle(&mut exchange).await;
            Ok::<_, Infallible>((exchange, result))
        })
}

fn conclude((exchange, result): Handled) -> Response<Body> {
    let is_last = exchange.request.head.version != Version::HTTP_2 && is_unwanted(&exchange.session.client);
    let mut response = response::conclude(result, exchange);
    // Telling the client is safer than closing an idle connection, which can race with its next request.
    if is_last && response.status() != StatusCode::SWITCHING_PROTOCOLS {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

fn is_unwanted(client: &Client) -> bool {
    client.is_surplus() || client.is_winding_down()
}
