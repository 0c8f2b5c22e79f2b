//! Which pods stand behind an app, whether or not they are ready.

use std::sync::Arc;

/// A Service's `targetPort`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TargetPort {
    Number(u16),
    /// Each pod may give the name another number.
    Name(Arc<str>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodSelection {
    /// The Service's selector, as the API server's `labelSelector` takes it.
    pub labels: Arc<str>,
    pub port: TargetPort,
    pub prefers_ipv6: bool,
}
