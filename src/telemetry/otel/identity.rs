//! How this process names itself to a collector.

use opentelemetry::{InstrumentationScope, Key, KeyValue};
use opentelemetry_sdk::Resource;

pub fn scope() -> InstrumentationScope {
    InstrumentationScope::builder(env!("CARGO_PKG_NAME")).with_version(env!("CARGO_PKG_VERSION")).build()
}

/// What the standard variables say about this process, over our defaults.
pub fn resource(service_name: &'static str) -> Resource {
    let detected = Resource::builder().build();
    let name = Key::from_static_str("service.name");
    let chosen = detected.iter().filter(|(key, value)| {
        // The SDK's own stand-in for a missing name.
        **key != name || !value.as_str().starts_with("unknown_service")
    });
    // Replicas must differ in something, or their cumulative series overwrite each other.
    let instance = std::env::var("HOSTNAME").unwrap_or_else(|_| format!("{:016x}", fastrand::u64(..)));
    Resource::builder_empty()
        .with_service_name(service_name)
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .with_attribute(KeyValue::new("service.instance.id", instance))
        .with_attributes(chosen.map(|(key, value)| KeyValue::new(key.clone(), value.clone())))
        .build()
}
