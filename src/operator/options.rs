//! The operator's settings.

use super::adoption::ServiceOptions;
use super::election::LeaseOptions;
use crate::model::Key;
use crate::source;

pub struct Options {
    pub source: source::Options,
    /// The Service whose address goes into each Ingress's status.
    pub publish_service: Option<Key>,
    /// `None` adopts no Service.
    pub services: Option<ServiceOptions>,
    /// Where KEDA reaches the scaler, as `host:port`.
    pub scaler_address: String,
    /// `None` acts without an election.
    pub lease: Option<LeaseOptions>,
}
