//! Explains a connection to a port of an adopted Service.

use std::net::IpAddr;
use std::sync::Arc;

use crate::model::{Assignment, Key};
use crate::routing::{Route, Table};

/// The route for `NAME.NAMESPACE`, with or without `.svc` and the cluster's domain. Without a `port`, it is the
/// Service's only port, or else `usual`.
pub fn find(table: &Table, host: &str, port: Option<u16>, usual: u16) -> Option<Arc<Route>> {
    let mut labels = host.split('.');
    let (name, namespace) = (labels.next()?, labels.next()?);
    if labels.next().is_some_and(|label| label != "svc") {
        return None;
    }
    let on = |port| table.on_port(&Assignment { service: Key::new(namespace, name), port }.to_string()).cloned();
    port.map_or_else(
        || {
            let is_its = |route: &Arc<Route>| {
                route.port.is_some() && (&*route.id.namespace, &*route.id.name) == (namespace, name)
            };
            let own: Vec<_> = table.routes().into_iter().filter(is_its).collect();
            <[_; 1]>::try_from(own).map_or_else(|_| on(usual), |[only]| Some(only))
        },
        on,
    )
}

/// Why a raw connection would be reset at once, if it would.
pub fn refusal(route: &Route, client: Option<IpAddr>) -> Option<String> {
    let policy = route.policy.as_ref()?;
    let access = policy.access.as_ref();
    // With no address given, one that the policy allows shows whether anyone at all gets in.
    let allowed = || access?.allow.as_ref()?.first().map(ipnet::IpNet::addr);
    let reason = access.and_then(|access| access.refusal_for_tcp(client.or_else(allowed).unwrap_or([0; 4].into())));
    let is_asleep = route.target.as_ref().is_some_and(|app| !app.is_ready());
    let dont_wake = policy.dont_wake.iter().position(|entry| is_asleep && client.is_some_and(|it| entry.has_only(it)));
    reason
        .map(|reason| format!("reset: {reason}"))
        .or_else(|| dont_wake.map(|index| format!("reset by dontWake[{index}], as the app is asleep")))
}
