//! A slice that leads to interceptors, and the change that one replica wants in it. No I/O.

use std::net::IpAddr;

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::admin::ports::Listening;
use crate::model::{Assignment, Key, SERVICE_LABEL};

pub const MANAGER_LABEL: &str = "endpointslice.kubernetes.io/managed-by";
/// Says whether a slice of wakegate's leads to `interceptors` or to `pods`.
pub const LEADS_TO_LABEL: &str = "wakegate.dev/leads-to";
pub const INTERCEPTORS: &str = "interceptors";

pub struct Slice {
    version: String,
    service: Key,
    ports: Vec<u16>,
    /// This replica's address in the slice's family.
    own: IpAddr,
    pub is_member: bool,
    others: Vec<IpAddr>,
}

impl Slice {
    /// `None` if the replica has no address of the slice's family.
    pub fn of(key: &Key, object: &EndpointSlice, addresses: &[IpAddr]) -> Option<Self> {
        let own = *addresses.iter().find(|address| address.is_ipv4() == (object.address_type == "IPv4"))?;
        let members = object.endpoints.iter().filter_map(|endpoint| endpoint.addresses.first()?.parse::<IpAddr>().ok());
        Some(Self {
            version: object.resource_version()?,
            service: key.sibling(object.labels().get(SERVICE_LABEL)?),
            ports: object.ports.iter().flatten().map(|port| port.port?.try_into().ok()).collect::<Option<_>>()?,
            own,
            is_member: members.clone().any(|member| member == own),
            others: members.filter(|member| *member != own).collect(),
        })
    }

    /// Whether the replica serves the slice's Service on every port of the slice.
    pub fn is_served(&self, listening: &Listening) -> bool {
        let assignment = |port| listening.ports.get(port)?.parse::<Assignment>().ok();
        let is_open = |port| assignment(port).is_some_and(|assignment| assignment.service == self.service);
        listening.serving && !self.ports.is_empty() && self.ports.iter().all(is_open)
    }

    pub fn has_others(&self) -> bool {
        !self.others.is_empty()
    }

    /// A merge patch that puts the replica in or takes it out, unless the slice has changed meanwhile.
    pub fn patch(&self, is_member: bool) -> Value {
        let conditions = json!({"ready": true, "serving": true, "terminating": false});
        let members = self.others.iter().chain(is_member.then_some(&self.own));
        let endpoints: Value =
            members.map(|address| json!({"addresses": [address], "conditions": conditions})).collect();
        json!({"metadata": {"resourceVersion": self.version}, "endpoints": endpoints})
    }
}
