//! Why a role cannot read its objects at all.

use crate::{manifests, watch};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Cluster(#[from] watch::Error),
    #[error(transparent)]
    Manifests(#[from] manifests::Error),
}
