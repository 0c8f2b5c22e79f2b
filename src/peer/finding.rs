//! What a replica has found out about the imported Services. The operator reads it at `/remotes`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::upstream::{Listing, RemoteFailure};

/// By `namespace/name` of the RemoteService. One that has not been checked yet is missing.
pub type Findings = BTreeMap<String, Finding>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    /// Stands for the spec that was checked.
    pub revision: u64,
    pub result: Result<Listing, RemoteFailure>,
}
