//! What KEDA scales a route on.

use std::time::Duration;

use serde::Deserialize;

use super::adoption::Adoption;
use super::fields;
use super::json::parse;
use super::key::Kind;
use crate::api::http_scaled_object::{self, DEFAULT_TARGET};
use crate::wake::WindowSpec;

/// The condition in which the scaler says why a route's wake is not getting on.
pub const WAKE_STALLED: &str = "WakeStalled";
const FIELD: &str = "spec.scalingMetric.requestRate";
const DEFAULT_WINDOW: (Duration, Duration) = (Duration::from_mins(1), Duration::from_secs(1));

/// At least one of the two is set.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Scaling {
    pub concurrency: Option<u32>,
    pub rate: Option<Rate>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rate {
    pub target: u32,
    pub window: Duration,
    pub granularity: Duration,
}

impl Scaling {
    /// What a route without a metric scales on.
    pub fn unset() -> Self {
        Self::of(Kind::HttpScaledObject, "{}")
    }

    /// What the scaler makes of a route's spec, which is given as JSON.
    pub fn of(kind: Kind, spec: &str) -> Self {
        Decoded::new(kind, spec).scaling
    }
}

/// A route's metric, read without the rest of its spec, so that a mistake elsewhere does not
/// stop it from scaling.
pub struct Decoded {
    pub scaling: Scaling,
    /// Its status says that a wake is stalled.
    pub is_stalled: bool,
    window_is_bad: bool,
}

impl Decoded {
    pub(super) fn new(kind: Kind, spec: &str) -> Self {
        // Both kinds' metrics fit the HTTPScaledObject's, which is the laxer.
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Spec {
            scaling_metric: Option<http_scaled_object::ScalingMetric>,
            target_pending_requests: Option<i64>,
        }
        let spec: Spec = parse("spec", spec).unwrap_or_default();
        let metric = spec.scaling_metric.unwrap_or_default();
        let target = |given: i64| u32::try_from(if given > 0 { given } else { DEFAULT_TARGET }).unwrap_or(u32::MAX);
        let mut window_is_bad = false;
        let rate = metric.request_rate.map(|rate| {
            let given = durations(&rate.window, &rate.granularity).ok();
            let valid = given.filter(|(window, granularity)| WindowSpec::new(*window, *granularity).is_ok());
            window_is_bad = valid.is_none();
            let (window, granularity) = valid.unwrap_or(DEFAULT_WINDOW);
            Rate { target: target(rate.target_value), window, granularity }
        });
        let concurrency = match (metric.concurrency, rate) {
            // It has one metric, and of two the rate counts.
            (_, Some(_)) if kind == Kind::HttpScaledObject => None,
            (Some(concurrency), _) => Some(target(concurrency.target_value)),
            (None, Some(_)) => None,
            (None, None) => Some(target(spec.target_pending_requests.unwrap_or(DEFAULT_TARGET))),
        };
        Self { scaling: Scaling { concurrency, rate }, is_stalled: false, window_is_bad }
    }

    pub(super) fn inherit(&mut self, former: &Self) {
        if let (true, Some(rate), Some(former)) = (self.window_is_bad, &mut self.scaling.rate, former.scaling.rate) {
            *rate = Rate { target: rate.target, ..former };
        }
    }
}

/// An adopted Service, as the scaler sees it.
#[derive(Debug, Clone, Copy, Hash)]
pub struct ServiceScaling {
    pub adoption: Adoption,
    /// The operator has found that the app may be put to sleep when its counts show no traffic.
    pub is_scaled: bool,
}

/// Whether a whole object has this condition, and it is true.
pub(super) fn holds(json: &str, name: &str) -> bool {
    json.contains(name) && {
        let object: serde_json::Value = serde_json::from_str(json).unwrap_or_default();
        let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
        conditions.any(|condition| condition["type"] == name && condition["status"] == "True")
    }
}

pub(super) fn window(window: &str, granularity: &str) -> Result<WindowSpec, String> {
    let (window, granularity) = durations(window, granularity)?;
    WindowSpec::new(window, granularity).map_err(|cause| format!("{FIELD}: {cause}"))
}

fn durations(window: &str, granularity: &str) -> Result<(Duration, Duration), String> {
    let read = |name, text, default| {
        fields::duration(&format!("{FIELD}.{name}"), text).map(|given| if given.is_zero() { default } else { given })
    };
    Ok((read("window", window, DEFAULT_WINDOW.0)?, read("granularity", granularity, DEFAULT_WINDOW.1)?))
}
