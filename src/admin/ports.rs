//! `GET /ports`, from which the operator learns whether a replica may be listed in a Service's EndpointSlices.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listening {
    /// The replica is ready, and has not been told to stop.
    pub serving: bool,
    /// Each open port, with the Service port that it stands for as `namespace/name:port`.
    pub ports: BTreeMap<u16, String>,
    /// A number that changes whenever `/remotes` does. A replica that imports no Services has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remotes: Option<u32>,
}

impl Listening {
    /// The number begins anywhere, so that a replica that has restarted does not pass for its former self.
    pub fn new(imports_services: bool) -> Self {
        Self { remotes: imports_services.then(|| fastrand::u32(..)), ..Self::default() }
    }

    pub fn note_new_findings(&mut self) {
        self.remotes = self.remotes.map(|version| version.wrapping_add(1));
    }
}
