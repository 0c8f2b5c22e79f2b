//! `GET /ports`, from which the operator learns whether a replica may be listed in a Service's EndpointSlices.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listening {
    /// The replica is ready, and has not been told to stop.
    pub serving: bool,
    /// Each open port, with the Service port that it stands for as `namespace/name:port`.
    pub ports: BTreeMap<u16, String>,
}
