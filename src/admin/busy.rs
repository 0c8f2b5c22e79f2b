//! `GET /busy`, from which the scaler learns which pods should be the last to go when their app shrinks.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::routing::Table;
use crate::wake::Admission;

/// The most pods that one answer lists.
pub const MOST_PODS: usize = 1024;

#[derive(Serialize, Deserialize)]
pub struct BusyPod {
    pub namespace: String,
    pub address: IpAddr,
    /// How many long requests this replica has open to it.
    pub requests: u32,
}

/// The pods with requests that are older than `long`. Only an app with several pods has a choice of which to remove.
pub fn pods(admission: &Admission, table: &Table, long: Duration) -> Vec<BusyPod> {
    let open = admission.open_for(long);
    let routes = if open.is_empty() { Vec::new() } else { table.routes() };
    let with_choice = routes.iter().filter(|it| it.target.as_ref().is_some_and(|app| app.backend().has_several_pods()));
    let with_choice: HashSet<_> = with_choice.map(|route| route.counts.key()).collect();
    let mut counts = BTreeMap::<_, u32>::new();
    for (route, address) in open.iter().filter(|(route, _)| with_choice.contains(route)) {
        *counts.entry((route.split_once('/').unwrap_or_default().0, *address)).or_default() += 1;
    }
    let listed = counts.into_iter().take(MOST_PODS);
    listed.map(|((namespace, address), requests)| BusyPod { namespace: namespace.into(), address, requests }).collect()
}
