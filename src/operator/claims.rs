//! Records who owns each host, in a ConfigMap that tenants cannot write. A replica that starts reads it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;

use super::client::Client;
use crate::model::{Key, Kind};

/// Every interceptor is sent each version of the record, so changes are gathered for this long.
const PAUSE: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);

/// Writes the record, and then waits until the next write is due. Returns whether it was written.
/// Only the first failure of a run is logged.
pub async fn record(client: &Client, key: &Key, data: BTreeMap<String, String>, is_retry: bool) -> bool {
    let metadata = json!({"namespace": key.namespace(), "name": key.name()});
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
    let written = client.apply(Kind::HostClaims, key, &object, true).await;
    if !is_retry && let Err(error) = &written {
        tracing::warn!(config_map = %key, %error, "cannot record who owns each host; will retry");
    }
    tokio::time::sleep(if written.is_ok() { PAUSE } else { PAUSE_AFTER_FAILURE }).await;
    written.is_ok()
}
