//! Gives every Service back, as must happen before wakegate is removed.
//!
//! This takes out what each Service's owner put in. The operator then does the rest, as it does after any such edit.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use serde_json::json;

use super::slice::IMPORTED_LABEL;
use super::{report, service};
use crate::membership::MANAGER_LABEL;
use crate::model::{Id, Key, Kind, PROXY_LABEL, SLICE_MANAGER, WAKE_ONLY};
use crate::net::BoxError;
use crate::operator::client::{Client, Error};
use crate::store::Scope;
use crate::watch::{Change, follow};

const RETRY: Duration = Duration::from_secs(1);
const MOST_NAMED: usize = 20;

/// Returns once no Service in `scopes` asks for wakegate, has its conditions, or has a slice of its making. An
/// imported Service has no pods to be given back to, and is left as it is.
pub async fn give_back_all(client: kube::Client, scopes: &[Scope], patience: Duration) -> Result<(), BoxError> {
    let mut services = follow::<Service>(&client, scopes, "");
    let mut slices =
        follow::<EndpointSlice>(&client, scopes, &format!("{MANAGER_LABEL}={SLICE_MANAGER},!{IMPORTED_LABEL}"));
    let (client, mut left, mut unlisted) = (Client(client), BTreeSet::<Id>::new(), 2);
    let work = async {
        while unlisted > 0 || !left.is_empty() {
            let (id, remains) = tokio::select! {
                Some(change) = services.next() => {
                    let Change::Object(key, service) = change else { unlisted -= 1; continue };
                    let is_adopted = service.as_deref().and_then(service::adoption).is_some();
                    if is_adopted {
                        left.insert((Kind::Service, key.clone()));
                        take_out(&client, &key).await?;
                    }
                    ((Kind::Service, key), is_adopted || service.as_deref().is_some_and(report::is_marked))
                }
                Some(change) = slices.next() => {
                    let Change::Object(key, slice) = change else { unlisted -= 1; continue };
                    ((Kind::EndpointSlice, key), slice.is_some())
                }
            };
            if remains {
                left.insert(id)
            } else {
                left.remove(&id)
            };
        }
        Ok::<_, BoxError>(())
    };
    match tokio::time::timeout(patience, work).await {
        Ok(result) => result.map(|()| tracing::info!("every Service has been given back")),
        Err(_) if left.is_empty() => {
            Err(format!("could not list Services and EndpointSlices within {patience:?}").into())
        }
        Err(_) => {
            let names: Vec<_> = left.iter().take(MOST_NAMED).map(|(kind, key)| format!("{kind} {key}")).collect();
            let advice = "check that the operator runs, and that nothing puts the line back";
            Err(format!("not given back within {patience:?}: {} ({} in all); {advice}", names.join(", "), left.len())
                .into())
        }
    }
}

async fn take_out(client: &Client, key: &Key) -> Result<(), BoxError> {
    let changes = json!({"metadata": {"annotations": {WAKE_ONLY: null}}, "spec": {"selector": {PROXY_LABEL: null}}});
    tracing::info!(service = %key, "giving back");
    loop {
        match client.patch(Kind::Service, key, &changes).await {
            Ok(()) | Err(Error::Refused { code: 404, .. }) => return Ok(()),
            Err(error @ Error::Refused { code: 400 | 403 | 422, .. }) => {
                return Err(format!("cannot give Service {key} back: {error}").into());
            }
            Err(error) => tracing::warn!(service = %key, %error, "cannot give back; will retry"),
        }
        tokio::time::sleep(RETRY).await;
    }
}
