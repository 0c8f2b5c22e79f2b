//! What keeps an app from having a ready pod at this moment.

use serde_json::Value;

use crate::model::WAKE_STALLED;
use crate::routing::{Route, RouteKind};
use crate::source::Snapshot;
use crate::wake::{Stall, StallReason};
use crate::workload::{Api, Error, Inspector, list_pods, path, stall_of_all, stall_of_pod};

/// A reason and its message. `None` for an app that is awake, or asleep with nothing in its way.
pub async fn find(api: Api, route: &Route) -> Result<Option<String>, Error> {
    let Some(app) = route.target.as_ref().filter(|app| !app.is_ready()) else { return Ok(None) };
    let Some(selection) = app.pod_selection() else { return Ok(None) };
    // Only the route's condition has the answers to the interceptors' probes.
    if ![RouteKind::Ingress, RouteKind::Service].contains(&route.id.kind) {
        let (kind, key) = &Snapshot::ids_behind(route)[0];
        let object: Value = api.get(&path(kind.api_version(), key.namespace(), &[kind.plural(), key.name()])).await?;
        let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
        if let Some(stalled) = conditions.find(|it| it["type"] == WAKE_STALLED && it["status"] == "True") {
            let [reason, message] = ["reason", "message"].map(|field| stalled[field].as_str().unwrap_or_default());
            return Ok(Some(format!("{reason}: {message}")));
        }
    }
    let pods = list_pods(&api, &route.id.namespace, &selection.labels).await?;
    let stall = if pods.live().next().is_some() {
        stall_of_all(&pods, stall_of_pod)
    } else {
        Inspector::new(api).why_no_pod(&[crate::compile::subject_of(route)], &mut None).await?
    };
    // Being at zero is how an app sleeps, and the line on wakes tells of a missing ScaledObject.
    let stall = stall.filter(|stall| !matches!(stall.reason, StallReason::NotScaled | StallReason::NoScaledObject));
    Ok(stall.map(|Stall { reason, message, .. }| format!("{reason}: {message}")))
}
