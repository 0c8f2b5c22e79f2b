//! The addresses that Ingresses are given: those of the Service in front of the interceptors.

use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use k8s_openapi::api::core::v1::Service;
use kube::runtime::watcher::{self, Event as Change};
use serde_json::{Value, json};

use crate::model::Key;

/// Each watch of the Service ends after this long, so that a dead one is noticed.
const WATCH_SECONDS: u32 = 25;
const RETRY: Duration = Duration::from_secs(5);

/// The addresses of a Service, each time that they may have changed. While it is missing or cannot
/// be read nothing comes, so Ingresses keep the address that DNS may be following.
pub fn watch(client: kube::Client, key: Key) -> impl Stream<Item = Vec<Value>> {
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
