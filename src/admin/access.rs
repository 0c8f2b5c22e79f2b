//! Who may see a status page. It shows every namespace's hosts, pods and clients.

use std::net::IpAddr;
use std::time::Duration;

use http::StatusCode;
use tokio::sync::Mutex;

use super::reply::{self, Reply};
use super::server::Peer;
use crate::clock::Moment;

/// How long a look-up may take, and how long its answer stands.
const LOOKUP: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Access {
    is_public: bool,
    /// A host name whose addresses are let in, such as that of the scalers' headless Service.
    readers: Option<String>,
    /// The last look-up, and when it lapses. Strangers can cause no more than one at a time.
    resolved: Mutex<(Vec<IpAddr>, Moment)>,
}

impl Access {
    pub fn new(is_public: bool, readers: Option<String>) -> Self {
        Self { is_public, readers, resolved: Mutex::default() }
    }

    /// The answer for a peer that may not see the page.
    pub async fn refusal(&self, peer: Option<Peer>) -> Option<Reply> {
        let is_allowed = match peer {
            _ if self.is_public => true,
            Some(Peer::Loopback) => true,
            Some(Peer::Remote(address)) => self.is_reader(address).await,
            None => false,
        };
        let text =
            "the status page answers only on loopback: use kubectl port-forward, or set WAKEGATE_PUBLIC_STATUS_PAGE\n";
        (!is_allowed).then(|| reply::text(StatusCode::FORBIDDEN, text))
    }

    async fn is_reader(&self, address: IpAddr) -> bool {
        let Some(name) = self.readers.as_deref() else { return false };
        let (addresses, lapses) = &mut *self.resolved.lock().await;
        if Moment::now() >= *lapses {
            // A caller that hangs up during the look-up leaves nobody admitted, and no second look-up to start.
            (*addresses, *lapses) = (Vec::new(), Moment::now() + LOOKUP);
            if let Ok(Ok(found)) = tokio::time::timeout(LOOKUP, tokio::net::lookup_host((name, 0))).await {
                addresses.extend(found.map(|found| found.ip().to_canonical()));
            }
        }
        addresses.contains(&address)
    }
}
