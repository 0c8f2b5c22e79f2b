//! The interceptor replicas, the ports on which each says that it listens, and what each has found out about the
//! imported Services.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use http_body_util::Empty;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::slice::Slice;
use crate::admin::json;
use crate::admin::ports::Listening;
use crate::model::Key;
use crate::net::BoxError;
use crate::operator::values::fingerprint;
use crate::peer::Findings;

const PERIOD: Duration = Duration::from_secs(1);
const HURRIED_PERIOD: Duration = Duration::from_millis(50);
const TIMEOUT: Duration = Duration::from_secs(2);
/// One missed answer may be a connection that closed under the request.
const MISSES_TO_LEAVE: u8 = 2;
/// Room for every port that there is.
const LARGEST_ANSWER: usize = 10 << 20;

#[derive(Clone)]
pub struct Replica {
    /// Its admin port.
    pub address: SocketAddr,
    /// Kubernetes calls it ready.
    pub is_ready: bool,
    pub report: Report,
}

#[derive(Clone)]
pub enum Report {
    Unasked,
    Unreachable,
    NotServing,
    Serving {
        asked: Instant,
        /// Each port with its assignment, as a fingerprint.
        ports: Rc<HashSet<u64>>,
        /// `None` if it imports no Services.
        remotes: Option<Rc<Remotes>>,
    },
}

#[derive(Default)]
pub struct Remotes {
    /// The number that `/ports` gave for these findings. `None` if they could not be read.
    version: Option<u32>,
    pub findings: Findings,
}

/// What a poll has brought.
#[derive(Default)]
pub struct News {
    /// The replica's state or its ports have changed, which any Service may care about.
    pub concerns_all: bool,
    /// The RemoteServices of which it says something new.
    pub imports: Vec<Key>,
}

impl Report {
    pub fn of(listening: &Listening, remotes: Option<Rc<Remotes>>, asked: Instant) -> Self {
        let ports = listening.ports.iter().map(|(port, assignment)| fingerprint(&(port, assignment)));
        if listening.serving {
            Self::Serving { asked, ports: Rc::new(ports.collect()), remotes }
        } else {
            Self::NotServing
        }
    }

    pub fn listens(&self, port: u16, assignment: &str) -> bool {
        matches!(self, Self::Serving { ports, .. } if ports.contains(&fingerprint(&(port, assignment))))
    }

    fn remotes(&self) -> Option<&Rc<Remotes>> {
        match self {
            Self::Serving { remotes, .. } => remotes.as_ref(),
            _ => None,
        }
    }

    fn news_since(&self, before: &Self) -> News {
        let concerns_all = match (self, before) {
            (Self::Serving { ports, .. }, Self::Serving { ports: others, .. }) => ports != others,
            _ => std::mem::discriminant(self) != std::mem::discriminant(before),
        };
        let imports = match (self.remotes(), before.remotes()) {
            (Some(new), Some(old)) if !Rc::ptr_eq(new, old) => {
                let keys = new.findings.keys().chain(old.findings.keys());
                let changed = keys.filter(|key| new.findings.get(*key) != old.findings.get(*key));
                changed
                    .filter_map(|key| key.split_once('/'))
                    .map(|(namespace, name)| Key::new(namespace, name))
                    .collect()
            }
            _ => Vec::new(),
        };
        News { concerns_all: concerns_all || self.remotes().is_some() != before.remotes().is_some(), imports }
    }
}

type Poll = (SocketAddr, Result<Report, BoxError>);

pub struct Replicas {
    /// The slices of the interceptors' own Service.
    slices: HashMap<Key, Slice>,
    all: BTreeMap<SocketAddr, Replica>,
    /// Has an entry for each address with a poll under way.
    misses: HashMap<SocketAddr, u8>,
    polls: FuturesUnordered<LocalBoxFuture<'static, Poll>>,
    is_hurried: watch::Sender<bool>,
    client: Client<HttpConnector, Empty<Bytes>>,
}

impl Replicas {
    pub fn new() -> Self {
        Self {
            slices: HashMap::new(),
            all: BTreeMap::new(),
            misses: HashMap::new(),
            polls: FuturesUnordered::new(),
            is_hurried: watch::Sender::new(false),
            client: Client::builder(TokioExecutor::new()).build_http(),
        }
    }

    pub fn list(&self) -> Vec<Replica> {
        self.all.values().cloned().collect()
    }

    pub fn are_all_asked(&self) -> bool {
        self.all.values().all(|replica| !matches!(replica.report, Report::Unasked))
    }

    /// Polls far more often while a Service waits for an answer.
    pub fn hurry(&self, is_hurried: bool) {
        self.is_hurried.send_if_modified(|was| std::mem::replace(was, is_hurried) != is_hurried);
    }

    pub fn observe(&mut self, key: Key, slice: Option<Slice>) {
        match slice.filter(|slice| slice.written().is_none()) {
            Some(slice) => self.slices.insert(key, slice),
            None => self.slices.remove(&key),
        };
        let before = std::mem::take(&mut self.all);
        for Slice { content, .. } in self.slices.values() {
            let admin =
                content.ports.iter().find(|port| port.name.as_deref() == Some("admin")).or(content.ports.first());
            let Some(port) = admin.and_then(|admin| admin.port?.try_into().ok()) else { continue };
            for endpoint in content.endpoints.iter().filter(|endpoint| !endpoint.is_terminating()) {
                let address = SocketAddr::new(endpoint.address, port);
                // One that has just turned ready has likely begun to serve since it was last asked.
                let is_current = |known: &&Replica| {
                    known.is_ready || !endpoint.is_ready() || matches!(known.report, Report::Serving { .. })
                };
                let report = before.get(&address).filter(is_current).map_or(Report::Unasked, |it| it.report.clone());
                self.all.insert(address, Replica { address, is_ready: endpoint.is_ready(), report });
            }
        }
        for &address in self.all.keys().filter(|address| !before.contains_key(address)) {
            if self.misses.insert(address, 0).is_none() {
                self.polls.push(Box::pin(poll(self.client.clone(), address, None)));
            }
        }
    }

    /// Waits for the next poll to end. Cancel-safe.
    pub async fn next(&mut self) -> News {
        let Some((address, answer)) = self.polls.next().await else { return std::future::pending().await };
        let misses = self.misses.remove(&address).unwrap_or_default();
        let Some(replica) = self.all.get_mut(&address) else { return News::default() };
        let misses = if answer.is_ok() { 0 } else { misses.saturating_add(1) };
        let report = answer.unwrap_or_else(|error| {
            if misses == MISSES_TO_LEAVE && replica.is_ready {
                let error = crate::telemetry::log::causes(&*error);
                tracing::warn!(%address, error, "cannot ask an interceptor for its ports");
            }
            if misses < MISSES_TO_LEAVE { replica.report.clone() } else { Report::Unreachable }
        });
        let (news, known) = (report.news_since(&replica.report), report.remotes().cloned());
        replica.report = report;

        self.misses.insert(address, misses);
        let (client, mut is_hurried) = (self.client.clone(), self.is_hurried.subscribe());
        self.polls.push(Box::pin(async move {
            sleep(HURRIED_PERIOD).await;
            if !(1..MISSES_TO_LEAVE).contains(&misses) {
                let _ = timeout(PERIOD.saturating_sub(HURRIED_PERIOD), is_hurried.wait_for(|it| *it)).await;
            }
            poll(client, address, known).await
        }));
        news
    }
}

/// `known` are the findings of the last poll, which are fetched again only if they have changed.
async fn poll(client: Client<HttpConnector, Empty<Bytes>>, address: SocketAddr, known: Option<Rc<Remotes>>) -> Poll {
    let asked = Instant::now();
    let listening: Listening = match fetch(&client, address, "/ports").await {
        Ok(listening) => listening,
        Err(error) => return (address, Err(error)),
    };
    let remotes = match (listening.remotes, known) {
        (None, _) => None,
        (version, Some(known)) if known.version == version => Some(known),
        // A failure here must not take the replica out of the slices of other Services.
        (version, known) => Some(match fetch(&client, address, "/remotes").await {
            Ok(findings) => Rc::new(Remotes { version, findings }),
            Err(error) => {
                tracing::debug!(%address, %error, "cannot ask an interceptor about RemoteServices");
                known.unwrap_or_default()
            }
        }),
    };
    (address, Ok(Report::of(&listening, remotes, asked)))
}

async fn fetch<T: DeserializeOwned>(
    client: &Client<HttpConnector, Empty<Bytes>>,
    address: SocketAddr,
    path: &str,
) -> Result<T, BoxError> {
    let ask = async { json::read(client.get(format!("http://{address}{path}").parse()?).await?, LARGEST_ANSWER).await };
    timeout(TIMEOUT, ask).await.unwrap_or_else(|_| Err(format!("no answer within {TIMEOUT:?}").into()))
}
