//! Settings that a ConfigMap can change while the interceptor runs.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::http::{Defaults, Proxy};
use crate::telemetry::log::{self, Verbosity};

/// A ConfigMap's `data`.
pub type Data = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    pub verbosity: Verbosity,
    pub log_requests: bool,
    pub timeouts: Defaults,
}

/// The start-up settings, and what the ConfigMap lays over them.
pub struct Live {
    start_up: Settings,
    /// Each key's last good value.
    accepted: Data,
    invalid: prometheus::IntGauge,
}

impl Live {
    pub fn new(start_up: Settings) -> prometheus::Result<Self> {
        let invalid = prometheus::register_int_gauge!(
            "wakegate_settings_invalid_keys",
            "Keys of the settings ConfigMap that are ignored, as unknown or for a bad value."
        )?;
        Ok(Self { start_up, accepted: Data::new(), invalid })
    }

    /// Puts `data` in force. A bad value changes nothing; a key that is gone or empty has its start-up value.
    pub fn update(&mut self, data: &Data, proxy: &Proxy) {
        let mut settings = self.start_up;
        let mut before = std::mem::take(&mut self.accepted);
        let mut invalid = 0;
        for (key, value) in data.iter().filter(|(_, value)| !value.trim().is_empty()) {
            let good = match settings.set(key, value) {
                Ok(()) => Some(value.clone()),
                Err(error) => {
                    tracing::warn!(key, value, error, "ignoring a live setting");
                    invalid += 1;
                    before.remove(key).filter(|last| settings.set(key, last).is_ok())
                }
            };
            self.accepted.extend(good.map(|value| (key.clone(), value)));
        }
        self.invalid.set(invalid);
        proxy.set_defaults(settings.timeouts);
        log::set_access_enabled(settings.log_requests);
        // This is logged before the level changes, because the new level may hide it.
        tracing::info!(overrides = ?self.accepted, "live settings read");
        log::set_verbosity(settings.verbosity);
        tracing::debug!(?settings, "settings in force");
    }
}

impl Settings {
    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        match key {
            "logLevel" => self.verbosity = Verbosity::parse(value.trim())?,
            "logRequests" => self.log_requests = boolean(value)?,
            "requestTimeout" => self.timeouts.request = duration(value)?,
            "responseHeaderTimeout" => self.timeouts.response_header = duration(value)?,
            "readinessTimeout" => self.timeouts.readiness = duration(value)?,
            "connectTimeout" => self.timeouts.connect = duration(value)?,
            _ => {
                return Err("expected the key logLevel, logRequests, requestTimeout, responseHeaderTimeout, \
                            readinessTimeout or connectTimeout"
                    .into());
            }
        }
        Ok(())
    }
}

/// Reads a boolean as Go does.
pub fn boolean(text: &str) -> Result<bool, String> {
    match text.trim() {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(false),
        _ => Err("expected true or false".into()),
    }
}

/// Reads a duration as Go does, but not a negative one.
pub fn duration(text: &str) -> Result<Duration, String> {
    crate::api::duration::parse(text.trim()).map_err(|_| "expected a duration such as 500ms, 20s or 1m30s".into())
}
