//! What the followers of all wakes share.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::probe::Prober;
use crate::net::tls::Connector;
use crate::upstream::Egress;
use crate::workload::{Api, Inspector, Pod};

const MOST_DISTRUSTED: usize = 1024;

#[derive(Clone)]
pub struct Options {
    pub egress: Arc<Egress>,
    /// Like the kubelet, it must accept any certificate and offer none.
    pub tls: Connector,
    /// Requests go straight to pods. Otherwise they go through the Service, which has only the kubelet's word.
    pub direct_pod_routing: bool,
}

/// One run of a pod: its UID, and how often its containers have restarted.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Run(String, u32);

impl Run {
    pub(super) fn of(pod: &Pod) -> Self {
        Self(pod.metadata.uid.clone(), pod.restarts())
    }
}

pub(super) struct Shared {
    pub api: Api,
    pub inspector: Inspector,
    pub prober: Prober,
    pub direct_pod_routing: bool,
    /// Pods that passed our probes and not the kubelet's. Later wakes must not try them again.
    distrusted: Mutex<VecDeque<Run>>,
}

impl Shared {
    pub(super) fn new(client: kube::Client, options: Options) -> Self {
        Self {
            inspector: Inspector::new(Api(client.clone())),
            api: Api(client),
            prober: Prober { egress: options.egress, tls: options.tls },
            direct_pod_routing: options.direct_pod_routing,
            distrusted: Mutex::default(),
        }
    }

    pub(super) fn distrust(&self, run: Run) {
        let mut distrusted = self.distrusted.lock();
        distrusted.truncate(MOST_DISTRUSTED - 1);
        distrusted.push_front(run);
    }

    pub(super) fn is_distrusted(&self, run: &Run) -> bool {
        self.distrusted.lock().contains(run)
    }
}
