//! An Ingress's address, and Events for what of it cannot be served. It has no conditions.

use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use k8s_openapi::api::core::v1::Service;
use kube::runtime::watcher::{self, Event as Change};
use serde_json::{Value, json};

use super::client::Error;
use super::conditions::Fault;
use super::events::Event;
use super::route::Context;
use super::{fingerprint, items};
use crate::source::{Class, Key, Kind, Problem};

/// Each watch of the Service ends after this long, so that a dead one is noticed.
const WATCH_SECONDS: u32 = 25;
const RETRY: Duration = Duration::from_secs(5);
/// For one version of one Ingress.
const MOST_EVENTS: usize = 10;

/// What is kept of an Ingress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Observed {
    version: u64,
    addresses: u64,
}

impl Observed {
    pub fn of(object: &Value) -> Self {
        let metadata = &object["metadata"];
        Self {
            version: fingerprint(&[&metadata["uid"], &metadata["generation"]]),
            addresses: fingerprint(&items(&object["status"]["loadBalancer"]["ingress"])),
        }
    }
}

/// What has been done for an Ingress while it was of our class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Served {
    /// The fingerprint of the faults that Events have told of.
    reported: Option<u64>,
}

pub struct Case {
    key: Key,
    observed: Observed,
    /// `None` when it is not of our class.
    faults: Option<Vec<Fault>>,
    /// `None` while ours are not known.
    addresses: Option<Vec<Value>>,
    pub served: Option<Served>,
}

impl Case {
    pub fn new(
        key: Key,
        observed: Observed,
        problems: Option<Vec<Problem>>,
        addresses: Option<Vec<Value>>,
        served: Option<Served>,
    ) -> Self {
        let faults = problems.map(|problems| {
            let known = problems.iter().filter(|it| it.class != Class::Unknown);
            let faults = known.map(|problem| Fault::new(problem.reason, &problem.message));
            faults.take(MOST_EVENTS).collect()
        });
        Self { served: served.or(faults.as_ref().map(|_| Served::default())), key, observed, faults, addresses }
    }

    pub fn needs_work(&self) -> bool {
        self.new_addresses().is_some() || self.served != self.served_in_full()
    }

    pub async fn reconcile(&mut self, context: &Context<'_>) -> Result<(), Error> {
        let (client, kind, key) = (&context.client, Kind::Ingress, &self.key);
        let Some(object) = client.get(kind, key).await? else {
            return Ok(());
        };
        let live = Observed::of(&object);
        if live.version != self.observed.version {
            // The diagnosis is of another version. The watch will bring this one.
            return Ok(());
        }
        self.observed = live;

        if self.served != self.served_in_full() {
            for fault in self.faults.iter().flatten() {
                let event = Event {
                    is_warning: true,
                    reason: fault.reason,
                    message: &fault.message,
                    occasion: &object["metadata"]["generation"],
                };
                let recorder = &context.recorder;
                recorder.record(client, (kind, key), &object, event).await;
            }
        }
        if let Some(addresses) = self.new_addresses() {
            let status = json!({"loadBalancer": {"ingress": addresses}});
            client.set_status(kind, key, &object, status).await?;
        }
        self.served = self.served_in_full();
        Ok(())
    }

    fn served_in_full(&self) -> Option<Served> {
        let faults = self.faults.as_ref()?;
        let reported = (!faults.is_empty()).then(|| fingerprint(&(self.observed.version, faults)));
        Some(Served { reported })
    }

    /// One that has left our class loses our addresses, unless its new controller was quicker.
    fn new_addresses(&self) -> Option<&[Value]> {
        let ours = self.addresses.as_deref()?;
        let shows_ours = self.observed.addresses == fingerprint(&ours);
        match self.faults {
            Some(_) => (!shows_ours).then_some(ours),
            None => (self.served.is_some() && shows_ours && !ours.is_empty()).then_some(&[]),
        }
    }
}

/// The addresses of a Service, each time that they may have changed. While it is missing or cannot
/// be read nothing comes, so Ingresses keep the address that DNS may be following.
pub fn watch_addresses(client: kube::Client, key: Key) -> impl Stream<Item = Vec<Value>> {
    let api = kube::Api::<Service>::namespaced(client, key.namespace());
    let config = watcher::Config::default().fields(&format!("metadata.name={}", key.name())).timeout(WATCH_SECONDS);
    let changes = Box::pin(watcher::watcher(api, config));
    stream::unfold((changes, key), |(mut changes, key)| async move {
        let (mut found, mut failing) = (true, false);
        loop {
            match changes.next().await? {
                Ok(Change::Apply(service) | Change::InitApply(service)) => {
                    return Some((addresses(service), (changes, key)));
                }
                Ok(Change::Init) => found = false,
                Ok(Change::InitDone) if found => {}
                Ok(Change::InitDone | Change::Delete(_)) => {
                    tracing::warn!(service = %key, "the Service to publish does not exist");
                }
                Err(error) => {
                    if !std::mem::replace(&mut failing, true) {
                        tracing::warn!(service = %key, %error, "cannot read the Service to publish");
                    }
                    tokio::time::sleep(RETRY).await;
                }
            }
        }
    })
}

/// The most public addresses that the Service's type gives it.
fn addresses(service: Service) -> Vec<Value> {
    let spec = service.spec.unwrap_or_default();
    let balancer = service.status.and_then(|status| status.load_balancer?.ingress);
    let mut names: Vec<String> = balancer
        .into_iter()
        .flatten()
        .flat_map(|entry| [entry.ip, entry.hostname])
        .flatten()
        .chain(spec.external_ips.into_iter().flatten())
        .chain(spec.external_name)
        .collect();
    if names.is_empty() && spec.type_.as_deref() != Some("LoadBalancer") {
        names = spec.cluster_ips.unwrap_or_default();
    }
    names.retain(|name| !name.is_empty() && name != "None");
    names.sort();
    names.dedup();
    let entry = |name: String| match name.parse::<std::net::IpAddr>() {
        Ok(_) => json!({"ip": name}),
        Err(_) => json!({"hostname": name.trim_end_matches('.')}),
    };
    names.into_iter().map(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses_of(spec: &Value, balancer: &Value) -> Value {
        let service = json!({"spec": spec, "status": {"loadBalancer": {"ingress": balancer}}});
        addresses(serde_json::from_value(service).unwrap()).into()
    }

    #[test]
    fn a_pending_load_balancer_does_not_publish_its_cluster_address() {
        let spec = json!({"type": "LoadBalancer", "clusterIPs": ["10.96.0.7"]});
        assert_eq!(addresses_of(&spec, &json!([])), json!([]));
        assert_eq!(
            addresses_of(&spec, &json!([{"hostname": "lb.test"}, {"ip": "192.0.2.1"}])),
            json!([{"ip": "192.0.2.1"}, {"hostname": "lb.test"}])
        );
    }

    #[test]
    fn other_types_publish_external_addresses_before_internal_ones() {
        let none = json!([]);
        let mut spec = json!({"type": "NodePort", "clusterIPs": ["10.96.0.7"]});
        assert_eq!(addresses_of(&spec, &none), json!([{"ip": "10.96.0.7"}]));
        spec["externalIPs"] = json!(["192.0.2.9"]);
        assert_eq!(addresses_of(&spec, &none), json!([{"ip": "192.0.2.9"}]));
        assert_eq!(addresses_of(&json!({"clusterIPs": ["None"]}), &none), none);
    }
}
