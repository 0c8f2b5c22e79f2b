//! A stand-in for KEDA: it wakes the app on a push, and stops it after a cooldown of idle polls.

use std::{collections::HashMap, fs, net::SocketAddr, time::Duration};

use serde::Deserialize;
use tokio::time::{Instant, interval, sleep};
use tonic::{Streaming, transport::Channel};

use crate::{Result, cluster::Cluster, sample_app, say};
use proto::{GetMetricsRequest, IsActiveResponse, ScaledObjectRef, external_scaler_client::ExternalScalerClient};

#[expect(clippy::pedantic, reason = "generated code")]
mod proto {
    include!(concat!(env!("OUT_DIR"), "/client/externalscaler.rs"));
}

const SCALER_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
struct ScaledObject {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
    namespace: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    polling_interval: std::num::NonZeroU64,
    cooldown_period: u64,
    triggers: [Trigger; 1],
}

#[derive(Deserialize)]
struct Trigger {
    metadata: HashMap<String, String>,
}

pub struct Keda<'a> {
    cluster: &'a Cluster,
    scaler: ExternalScalerClient<Channel>,
    object: ScaledObjectRef,
    pushes: Streaming<IsActiveResponse>,
    polling_interval: Duration,
    cooldown: Duration,
}

impl<'a> Keda<'a> {
    /// Returns once the scaler has the interceptor's counts.
    pub async fn connect(address: SocketAddr, cluster: &'a Cluster) -> Result<Self> {
        let text = fs::read_to_string(cluster.path().join("scaledobject.yaml"))?;
        let ScaledObject { metadata, spec } = serde_saphyr::from_str(&text)?;
        let [trigger] = spec.triggers;
        let object =
            ScaledObjectRef { name: metadata.name, namespace: metadata.namespace, scaler_metadata: trigger.metadata };
        let mut scaler = ExternalScalerClient::connect(format!("http://{address}")).await?;
        let started = Instant::now();
        while let Err(status) = scaler.is_active(object.clone()).await {
            if status.code() != tonic::Code::Unavailable || started.elapsed() > SCALER_PATIENCE {
                return Err(status.message().into());
            }
            sleep(Duration::from_millis(20)).await;
        }
        Ok(Self {
            cluster,
            pushes: scaler.stream_is_active(object.clone()).await?.into_inner(),
            scaler,
            object,
            polling_interval: Duration::from_secs(spec.polling_interval.get()),
            cooldown: Duration::from_secs(spec.cooldown_period),
        })
    }

    /// From zero to one pod, and back.
    pub async fn one_wake(&mut self) -> Result {
        self.push().await?;
        let held = self.concurrency().await?;
        say("scaler", format_args!("StreamIsActive: true; requests held: {held}"));
        say("keda", "scaling from 0 to 1");
        let (app, address) = sample_app::start().await?;
        say("app", format_args!("ready on {address}"));
        self.cluster.set_pod(&self.object.name, Some(address))?;

        self.cool_down().await?;
        say("keda", format_args!("idle for {:?}: scaling to 0", self.cooldown));
        self.cluster.set_pod(&self.object.name, None)?;
        drop(app);
        say("app", "stopped");
        Ok(())
    }

    async fn push(&mut self) -> Result {
        let message = self.pushes.message().await?;
        message.map(drop).ok_or("the scaler ended its stream".into())
    }

    async fn concurrency(&mut self) -> Result<i64> {
        let request = GetMetricsRequest { scaled_object_ref: Some(self.object.clone()), metric_name: String::new() };
        let values = self.scaler.get_metrics(request).await?.into_inner();
        Ok(values.metric_values.first().map_or(0, |it| it.metric_value))
    }

    async fn cool_down(&mut self) -> Result {
        let mut polls = interval(self.polling_interval);
        let mut last_active = Instant::now();
        loop {
            tokio::select! {
                pushed = self.push() => {
                    pushed?;
                    last_active = Instant::now();
                    continue;
                }
                _ = polls.tick() => {}
            }
            match self.scaler.is_active(self.object.clone()).await {
                Ok(answer) if answer.get_ref().result => last_active = Instant::now(),
                Ok(_) if last_active.elapsed() >= self.cooldown => return Ok(()),
                Ok(_) => {}
                // As in KEDA, an error never scales down.
                Err(status) => say("scaler", status.message()),
            }
        }
    }
}
