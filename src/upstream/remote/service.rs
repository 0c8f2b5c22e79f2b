//! One Service in another cluster.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use http::request::Builder;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use tokio::time::timeout;

use super::connection::{Answer, Connection, TIMEOUT, no_answer};
use super::{Link, Listing, Reason, RemoteFailure, Setback};
use crate::net::h2::link::EXPORTS_PATH;
use crate::net::h2::{End, tunnel};
use crate::net::io::Socket;
use crate::upstream::dialer::Dialer;

/// Room for about a hundred ports.
const LARGEST_LISTING: usize = 8 * 1024;

#[derive(Debug)]
pub struct Remote {
    pub link: Arc<Link>,
    /// The Service's namespace and name in its own cluster.
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RemotePort {
    pub remote: Arc<Remote>,
    pub number: u16,
    /// The other cluster reads it as HTTP, so it counts and times each request.
    pub is_http: bool,
}

impl Remote {
    /// Opens a tunnel to one of its ports. The address is the peer's.
    pub async fn open(&self, port: u16, dialer: &Dialer) -> Result<(Socket, IpAddr), Setback> {
        let request = Request::connect(format!("{}.{}:{port}", self.name, self.namespace));
        let (Answer { inbox, stream, .. }, connection) = self.ask(request, dialer).await?;
        let address = connection.address;
        let end = End::ToBackend(Box::new(move || connection.is_open()));
        Ok((tunnel(inbox, stream, &dialer.capacity, end), address))
    }

    /// Asks the peer for the Service's ports. That neither wakes the app nor counts as its traffic.
    pub async fn list(&self, dialer: &Dialer) -> Result<Listing, RemoteFailure> {
        let request = Request::get(format!("https://peer{EXPORTS_PATH}{}/{}", self.namespace, self.name));
        let asked = self.ask(request, dialer).await;
        let (answer, _connection) = asked.map_err(|(Setback::Brief(failure) | Setback::Lasting(failure))| failure)?;
        let body = timeout(TIMEOUT, Limited::new(answer.inbox, LARGEST_LISTING).collect()).await;
        let unreadable = |cause| Reason::NotAPeer.because(format!("the peer's list of ports cannot be read: {cause}"));
        let body = body.map_err(|_| no_answer())?.map_err(|error| unreadable(error.to_string()))?;
        serde_json::from_slice(&body.to_bytes()).map_err(|_| unreadable("it is not in the expected form".into()))
    }

    async fn ask(&self, request: Builder, dialer: &Dialer) -> Result<(Answer, Arc<Connection>), Setback> {
        let request = request.body(()).map_err(|error| {
            let invalid = self.link.target().as_ref().err().cloned();
            Setback::Lasting(invalid.unwrap_or_else(|| Reason::Invalid.because(format!("spec.service: {error}"))))
        })?;
        let (answer, connection) = self.link.ask(request, dialer).await?;
        if answer.status == StatusCode::OK {
            Ok((answer, connection))
        } else {
            Err(Setback::Lasting(self.not_exported()))
        }
    }

    fn not_exported(&self) -> RemoteFailure {
        let own = self.link.target().as_ref().ok().and_then(|target| target.tls.client());
        let names: Vec<_> = own.iter().flat_map(|own| own.peer_names()).collect();
        let identity = if names.is_empty() {
            "a certificate that has no DNS name or URI among its subject alternative names".into()
        } else {
            names.join(" or ")
        };
        let Self { namespace, name, .. } = self;
        Reason::NotExported.because(format!("the peer has no Service {namespace}/{name} that it exports to {identity}"))
    }
}

impl PartialEq for Remote {
    fn eq(&self, other: &Self) -> bool {
        (self.link.target(), &self.namespace, &self.name) == (other.link.target(), &other.namespace, &other.name)
    }
}

impl Eq for Remote {}

impl fmt::Display for RemotePort {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}:{} in another cluster", self.remote.namespace, self.remote.name, self.number)
    }
}
