//! The keys of counts: `namespace/name` for a route, and `namespace/service:name` for an Ingress's backend.

/// No object's name has a colon, so these keys cannot meet a route's.
pub const SERVICE_MARK: &str = "service:";

pub fn service_key(namespace: &str, service: &str) -> String {
    format!("{namespace}/{SERVICE_MARK}{service}")
}
