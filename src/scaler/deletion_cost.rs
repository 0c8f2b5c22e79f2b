//! Marks the pods that have long requests, so that a ReplicaSet that shrinks removes idle pods first.
//!
//! A label beside the cost says that wakegate has written it. So nothing needs to be remembered across a restart,
//! two scalers agree, and a cost that someone else has set is left alone.

use std::collections::{BTreeMap, HashSet};
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::Method;
use serde::Deserialize;
use serde_json::json;

use super::link::{Connection, with_deadline};
use super::state::Scaler;
use crate::admin;
use crate::admin::busy::{BusyPod, MOST_PODS};
use crate::net::BoxError;
use crate::workload::{Api, Error, path};

const COST: &str = "controller.kubernetes.io/pod-deletion-cost";
const MARK: &str = "wakegate.dev/deletion-cost";
/// Each write reaches every watcher of pods, so a round makes no more than this many look-ups and writes.
const MOST_CALLS: usize = 50;
const PAGE: usize = 50;

/// A pod's namespace and address.
type Place = (String, IpAddr);

#[derive(Deserialize)]
struct Page {
    metadata: kube::core::ListMeta,
    items: Vec<Pod>,
}

#[derive(Deserialize)]
struct Pod {
    metadata: Metadata,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: String,
    resource_version: String,
    labels: Costs,
    annotations: Costs,
}

#[derive(Default, Deserialize)]
struct Costs {
    #[serde(rename = "wakegate.dev/deletion-cost", alias = "controller.kubernetes.io/pod-deletion-cost")]
    cost: Option<String>,
}

#[derive(Default, Deserialize)]
struct Status {
    #[serde(default, rename = "podIPs")]
    addresses: Vec<PodIp>,
}

#[derive(Deserialize)]
struct PodIp {
    ip: IpAddr,
}

impl Pod {
    fn is_ours_to_mark(&self) -> bool {
        self.metadata.annotations.cost.is_none() || self.metadata.annotations.cost == self.metadata.labels.cost
    }
}

struct Marker<'a> {
    api: Api,
    /// Empty means all.
    namespaces: &'a [String],
    /// The marked pods whose cost was out of date in the last round too. Only those are written again.
    outdated: HashSet<(String, String)>,
    /// Busy pods that could not be marked. They are tried again once they have been idle.
    passed_over: HashSet<Place>,
}

/// Runs until it is dropped. A request is long once it has lasted for a whole interval.
pub(super) async fn run(scaler: &Scaler, api: Api, namespaces: &[String]) -> Infallible {
    let Some(interval) = scaler.options.deletion_cost_interval else { return std::future::pending().await };
    let (mut marker, mut is_failing) =
        (Marker { api, namespaces, outdated: HashSet::new(), passed_over: HashSet::new() }, false);
    loop {
        tokio::time::sleep(interval).await;
        let replicas = scaler.replicas.lock().clone();
        let result = marker.round(busy_pods(replicas, interval).await).await;
        if let Some(error) = result.as_ref().err().filter(|_| !is_failing) {
            tracing::warn!(%error, "cannot set the deletion cost of busy pods");
        }
        is_failing = result.is_err();
    }
}

/// A replica that does not answer counts for nothing, which at worst takes a mark away.
async fn busy_pods(replicas: Vec<SocketAddr>, long: Duration) -> BTreeMap<Place, u32> {
    let target = &format!("/busy?ms={}", long.as_millis());
    let fetch = async |address| -> Result<Vec<BusyPod>, BoxError> {
        admin::json::read(Connection::open(address).await?.get(target).await?, 256 * MOST_PODS).await
    };
    let mut answers = stream::iter(replicas).map(|address| with_deadline(fetch(address))).buffer_unordered(4);
    let mut busy = BTreeMap::<Place, u32>::new();
    while let Some(answer) = answers.next().await {
        for BusyPod { namespace, address, requests } in answer.unwrap_or_default() {
            let sum = busy.entry((namespace, address)).or_default();
            *sum = sum.saturating_add(requests);
        }
    }
    busy
}

/// The steps are coarse, so that a pod's cost seldom changes.
fn cost_of(requests: u32) -> Option<String> {
    requests.checked_ilog10().map(|magnitude| (100 * (magnitude + 1)).to_string())
}

impl Marker<'_> {
    async fn round(&mut self, mut busy: BTreeMap<Place, u32>) -> Result<(), Error> {
        self.passed_over.retain(|place| busy.contains_key(place));
        let (were_outdated, mut calls) = (std::mem::take(&mut self.outdated), 0);
        for pod in self.marked().await? {
            let Metadata { namespace, name, labels, .. } = &pod.metadata;
            let places = pod.status.addresses.iter().map(|address| (namespace.clone(), address.ip));
            let cost = cost_of(places.filter_map(|place| busy.remove(&place)).fold(0, u32::saturating_add));
            let id = (namespace.clone(), name.clone());
            if cost == labels.cost && pod.is_ours_to_mark() {
                continue;
            }
            if were_outdated.contains(&id) && calls < MOST_CALLS {
                calls += 1;
                self.write(&pod, cost).await?;
            } else {
                self.outdated.insert(id);
            }
        }
        busy.retain(|place, _| !self.passed_over.contains(place));
        for ((namespace, address), requests) in busy.into_iter().take(MOST_CALLS) {
            let query = format!("?limit=2&fieldSelector=status.phase%3DRunning,status.podIP%3D{address}");
            let found: Page = self.api.get(&(path("v1", &namespace, &["pods"]) + &query)).await?;
            // Pods on the host's network share an address, and then it is not known which one is busy.
            match &found.items[..] {
                [pod] if pod.is_ours_to_mark() => self.write(pod, cost_of(requests)).await?,
                _ => drop(self.passed_over.insert((namespace, address))),
            }
        }
        Ok(())
    }

    async fn marked(&self) -> Result<Vec<Pod>, Error> {
        let mut collections: Vec<_> = self.namespaces.iter().map(|name| path("v1", name, &["pods"])).collect();
        if collections.is_empty() {
            collections.push("/api/v1/pods".into());
        }
        let mut pods = Vec::new();
        for collection in collections {
            let mut next = Some(String::new());
            while let Some(token) = next.take().filter(|_| pods.len() < 4 * MOST_PODS) {
                let url = format!("{collection}?labelSelector={MARK}&limit={PAGE}&continue={token}");
                let page: Page = self.api.get(&url).await?;
                pods.extend(page.items);
                next = page.metadata.continue_.filter(|token| !token.is_empty());
            }
        }
        Ok(pods)
    }

    /// `None` takes the cost away. If someone else has set a cost since, only our label goes.
    async fn write(&self, pod: &Pod, cost: Option<String>) -> Result<(), Error> {
        let Metadata { namespace, name, resource_version, .. } = &pod.metadata;
        let mut metadata = json!({"resourceVersion": resource_version, "labels": {MARK: null}});
        if pod.is_ours_to_mark() {
            (metadata["labels"], metadata["annotations"]) = (json!({MARK: cost}), json!({COST: cost}));
        }
        let url = path("v1", namespace, &["pods", name]);
        match self.api.write(Method::PATCH, &url, &json!({"metadata": metadata})).await {
            // One pod that has changed, has gone or is guarded by an admission rule must not stop the round.
            Err(Error::Refused { code, message }) => {
                if ![404, 409].contains(&code) {
                    tracing::warn!(namespace, pod = name, error = message, "cannot set a pod's deletion cost");
                }
                Ok(())
            }
            result => result,
        }
    }
}
