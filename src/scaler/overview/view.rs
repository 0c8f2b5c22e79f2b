//! What the process does with the overview: keep it current, and answer from it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::exposition::Exposition;
use super::ledger::Ledger;
use super::{appraiser, sampler, status};
use crate::admin::reply::Reply;
use crate::admin::status::Query;
use crate::scaler::Scaler;
use crate::telemetry::metrics::Source;
use crate::workload::Api;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(2);

pub struct Overview {
    scaler: Arc<Scaler>,
    ledger: Arc<Mutex<Ledger>>,
    /// One answer is put together at a time, however many pages are open.
    turn: tokio::sync::Mutex<()>,
}

impl Overview {
    pub fn new(scaler: Arc<Scaler>) -> Arc<Self> {
        Arc::new(Self { scaler, ledger: Arc::default(), turn: tokio::sync::Mutex::default() })
    }

    /// Runs until it is dropped. Without a cluster, there are no workloads to read.
    pub async fn run(&self, client: Option<kube::Client>) -> Infallible {
        let sample = async {
            loop {
                sampler::sample(&self.scaler, &mut self.ledger.lock());
                tokio::time::sleep(SAMPLE_INTERVAL).await;
            }
        };
        let Some(client) = client else { return sample.await };
        tokio::select! {
            never = sample => never,
            never = appraiser::run(&self.scaler, &self.ledger, Api(client)) => never,
        }
    }

    pub fn metrics(&self) -> impl Source + Send + use<> {
        Exposition::new(Arc::clone(&self.ledger))
    }

    pub async fn json(&self, query: Query) -> Reply {
        let _turn = self.turn.lock().await;
        sampler::sample(&self.scaler, &mut self.ledger.lock());
        status::reply(&self.scaler, &self.ledger, &query).await
    }
}
