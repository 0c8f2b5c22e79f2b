//! A client that makes KEDA's calls.

use std::{net::SocketAddr, time::Duration};

use tonic::{Code, Status, Streaming, transport::Channel};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use crate::support::{Wakegate, eventually, soon};
use proto::{GetMetricsRequest, IsActiveResponse, ScaledObjectRef, external_scaler_client::ExternalScalerClient};

#[expect(clippy::pedantic, reason = "generated code")]
mod proto {
    include!(concat!(env!("OUT_DIR"), "/client/externalscaler.rs"));
}

/// A metric's name, integer field and float field.
pub type Figure = (String, i64, f64);

pub fn figure(name: &str, int: i64, float: f64) -> Figure {
    (name.into(), int, float)
}

/// One connection, which all triggers share.
pub struct Keda(Channel);

impl Keda {
    pub async fn connect(address: SocketAddr) -> Self {
        let endpoint = Channel::from_shared(format!("http://{address}")).unwrap();
        // h2 ends a connection with too many small frames unread, in proportion to this.
        let endpoint = endpoint.initial_connection_window_size(64 << 20);
        Self(endpoint.connect().await.unwrap())
    }

    /// Waits for the scaler's readiness, as its Service would.
    pub async fn when_ready(scaler: &Wakegate) -> Self {
        let keda = Self::connect(scaler.address("grpc")).await;
        eventually("a ready scaler", async || keda.serves("readiness").await).await;
        keda
    }

    pub async fn serves(&self, service: &str) -> bool {
        let request = HealthCheckRequest { service: service.into() };
        let answer = HealthClient::new(self.0.clone()).check(request).await;
        answer.unwrap().get_ref().status() == ServingStatus::Serving
    }

    /// A trigger of the ScaledObject `default/object`.
    pub fn trigger(&self, metadata: &[(&str, &str)]) -> Trigger {
        let all = [("scalerAddress", "scaler.keda:9090")].iter().chain(metadata);
        Trigger {
            client: ExternalScalerClient::new(self.0.clone()),
            object: ScaledObjectRef {
                name: "object".into(),
                namespace: "default".into(),
                scaler_metadata: all.map(|&(key, value)| (key.into(), value.into())).collect(),
            },
        }
    }

    pub fn route(&self, name: &str) -> Trigger {
        self.trigger(&[("interceptorRoute", name)])
    }
}

pub struct Trigger {
    client: ExternalScalerClient<Channel>,
    object: ScaledObjectRef,
}

impl Trigger {
    pub async fn specs(&self) -> Result<Vec<Figure>, Status> {
        let answer = self.client.clone().get_metric_spec(self.object.clone()).await?;
        let specs = answer.into_inner().metric_specs.into_iter();
        Ok(specs.map(|it| (it.metric_name, it.target_size, it.target_size_float)).collect())
    }

    pub async fn values(&self, name: &str) -> Result<Vec<Figure>, Status> {
        let request = GetMetricsRequest { scaled_object_ref: Some(self.object.clone()), metric_name: name.into() };
        let answer = self.client.clone().get_metrics(request).await?;
        let values = answer.into_inner().metric_values.into_iter();
        Ok(values.map(|it| (it.metric_name, it.metric_value, it.metric_value_float)).collect())
    }

    /// The last metric, by the name that its spec gives.
    pub async fn value(&self) -> Result<f64, Code> {
        let (name, ..) = self.specs().await.map_err(|it| it.code())?.pop().unwrap();
        let values = self.values(&name).await.map_err(|it| it.code())?;
        assert_eq!(values.len(), 1, "{values:?}");
        Ok(values[0].2)
    }

    /// What one of KEDA's polls learns. As in KEDA, `IsActive` is called only if `GetMetrics` succeeds.
    pub async fn poll(&self) -> Result<(f64, bool), Code> {
        Ok((self.value().await?, self.is_active().await?))
    }

    pub async fn wait_value(&self, expected: Result<f64, Code>) {
        let what = format!("the value {expected:?}");
        eventually(&what, async || self.value().await == expected).await;
    }

    pub async fn is_active(&self) -> Result<bool, Code> {
        let answer = self.client.clone().is_active(self.object.clone()).await;
        answer.map(|it| it.get_ref().result).map_err(|it| it.code())
    }

    pub async fn wait_active(&self, expected: bool) {
        let what = format!("IsActive to be {expected}");
        eventually(&what, async || self.is_active().await == Ok(expected)).await;
    }

    pub async fn stream(&self) -> Result<Pushes, Status> {
        let answer = self.client.clone().stream_is_active(self.object.clone()).await?;
        Ok(Pushes(answer.into_inner()))
    }
}

pub struct Pushes(Streaming<IsActiveResponse>);

impl Pushes {
    /// Waits for a message, which must be `true`.
    pub async fn next(&mut self) {
        let message = soon("a push", self.0.message()).await.unwrap();
        assert_eq!(message, Some(IsActiveResponse { result: true }));
    }

    pub async fn assert_silent(&mut self) {
        let message = tokio::time::timeout(Duration::from_millis(300), self.0.message()).await;
        assert!(message.is_err(), "{message:?}");
    }

    /// Waits for the end, which must have the status OK.
    pub async fn end(&mut self) {
        while let Some(message) = soon("the stream's end", self.0.message()).await.unwrap() {
            assert!(message.result);
        }
    }
}
