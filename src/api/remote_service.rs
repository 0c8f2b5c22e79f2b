//! `RemoteService`, of `wakegate.dev/v1alpha1`.

use schemars::JsonSchema;
use serde::Deserialize;

const HOST_AND_PORT: &str = r"^([A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\]):[0-9]{1,5}$";
const LABEL: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";

/// Imports a Service that another cluster exports. The operator makes a local Service with this object's name.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Spec {
    /// The other cluster's peer port.
    pub peer: Peer,
    /// The Service, as the other cluster knows it.
    pub service: Service,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Peer {
    /// A host name or an IP address, and a port, such as west.example.com:15443.
    #[schemars(length(max = 260), regex(pattern = HOST_AND_PORT))]
    pub address: String,
    /// A Secret in this namespace. `tls.crt` and `tls.key` say who we are, and `ca.crt` vouches for the peer.
    #[schemars(length(min = 1, max = 253))]
    pub secret_name: String,
    /// The name that the peer's certificate must have. The default is the host of `address`.
    #[schemars(length(min = 1, max = 253))]
    pub server_name: Option<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct Service {
    /// Its namespace.
    #[schemars(length(max = 63), regex(pattern = LABEL))]
    pub namespace: String,
    /// Its name.
    #[schemars(length(max = 63), regex(pattern = LABEL))]
    pub name: String,
}
