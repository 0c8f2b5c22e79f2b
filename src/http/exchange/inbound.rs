//! What a client has asked for.

use std::borrow::Cow;
use std::sync::Arc;

use http::header::USER_AGENT;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Request, Uri, Version};
use hyper::upgrade::OnUpgrade;

use crate::http::headers::{Survey, strip_forwarding};
use crate::http::origin::Origin;
use crate::http::proxy::Session;
use crate::routing::normalize_host;
use crate::upstream::{ClientBody, Pinned, RequestBody};

const NO_HOST: HeaderValue = HeaderValue::from_static("");

pub struct Inbound {
    pub head: Parts,
    pub body: RequestBody,
    pub has_body: bool,
    pub survey: Survey,
    pub origin: Origin,
    /// The host as the client wrote it. It is set when the head is normalized.
    pub host: HeaderValue,
    /// The client's side of an upgrade that it asked for.
    pub upgrade: Option<OnUpgrade>,
    /// Set if the request must not share a backend connection with other clients.
    pub pinned: Option<Arc<Pinned>>,
}

impl Inbound {
    pub(super) fn new(request: Request<ClientBody>, session: &Session) -> Self {
        let (head, body) = request.into_parts();
        // No proxy in front writes these as trailers, so there they can only be forged.
        let stall_timeout = session.options().capacity.stall_timeout;
        let body = RequestBody::new(body, strip_forwarding, stall_timeout, || session.client.open_request());
        let survey = Survey::of(&head.headers);
        let pinned = match (survey.has_connection_login, head.version) {
            // One HTTP/2 connection may carry many users, so the backend connection serves this request alone.
            (true, Version::HTTP_2) => Some(Arc::default()),
            (true, _) => Some(Arc::clone(session.pinned.get_or_init(Arc::default))),
            (false, _) => session.pinned.get().cloned(),
        };
        Self {
            origin: Origin::of(session.client.address, &head.headers, session.trusted_proxies()),
            has_body: !body.is_absent(),
            head,
            body,
            survey,
            host: NO_HOST,
            upgrade: None,
            pinned,
        }
    }

    /// Another request from the same client to the same host, without a body.
    pub fn with_head(&self, head: Parts) -> Self {
        Self {
            survey: Survey::of(&head.headers),
            head,
            body: RequestBody::default(),
            has_body: false,
            origin: self.origin,
            host: self.host.clone(),
            upgrade: None,
            pinned: None,
        }
    }

    /// The host as routes match it. It is empty if the client's is not valid, but such a request has been refused.
    pub fn normalized_host(&self) -> Cow<'_, str> {
        self.host.to_str().ok().and_then(normalize_host).unwrap_or_default()
    }

    pub fn user_agent(&self) -> &[u8] {
        self.head.headers.get(USER_AGENT).map_or(&[], HeaderValue::as_bytes)
    }

    /// Whether sending it twice does no harm, and the first time uses up nothing of it.
    pub fn is_replayable(&self) -> bool {
        !self.has_body && self.head.method.is_idempotent()
    }

    /// The head points into the connection's read buffer, which a long response should not keep alive.
    pub fn forget(&mut self) {
        (self.head.uri, self.head.headers) = (Uri::default(), HeaderMap::new());
        (self.host, self.body) = (NO_HOST, RequestBody::default());
    }
}
