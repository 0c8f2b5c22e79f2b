//! Brings an edit of a route's `scalingMetric` to the HorizontalPodAutoscaler (HPA) that KEDA made for it.
//!
//! KEDA asks the scaler for the targets only when it reconciles a ScaledObject, and an edit of the route gives it no
//! reason to. A change of the HPA's annotations does. So the operator annotates an HPA that has other targets than
//! the route, and looks again until they agree. That also covers a scaler that was slow to see the edit.

use std::collections::BTreeSet;
use std::fmt;

use serde_json::Value;

use super::client::{Client, Error};
use super::values::{items, text};
use crate::model::{Key, Kind, Scaling};

/// KEDA may remove it again, so it records nothing.
const REFRESH: &str = "wakegate.dev/refresh-requested";

/// The part of a route's metric that an HPA holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Targets {
    concurrency: Option<u32>,
    rate: Option<u32>,
}

impl Targets {
    pub fn of(kind: Kind, route: &Value) -> Self {
        let Scaling { concurrency, rate } = Scaling::of(kind, &route["spec"].to_string());
        Self { concurrency, rate: rate.map(|rate| rate.target) }
    }

    fn each(self) -> impl Iterator<Item = (&'static str, u32)> {
        [("concurrency", self.concurrency), ("rate", self.rate)].into_iter().filter_map(|(name, it)| Some((name, it?)))
    }
}

impl fmt::Display for Targets {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self.each().map(|(measure, target)| format!("{measure}={target}")).collect();
        out.write_str(&parts.join(","))
    }
}

/// Returns whether the HPA is up to date. If it is not, KEDA has been prompted to rewrite it.
pub async fn refresh(client: &Client, hpa: &Key, route: (Kind, &Key), targets: Targets) -> Result<bool, Error> {
    if !client.get_autoscaler(hpa).await?.is_some_and(|object| is_stale(&object, route, targets)) {
        return Ok(true);
    }
    tracing::info!(%hpa, route = %route.1, %targets, "asking KEDA to update an HPA that has other targets");
    client.annotate_autoscaler(hpa, REFRESH, &jiff::Timestamp::now().to_string()).await?;
    Ok(false)
}

/// An HPA with no metric of the route, as under KEDA's `scalingModifiers`, holds nothing that could be stale.
fn is_stale(hpa: &Value, (kind, route): (Kind, &Key), targets: Targets) -> bool {
    // These are the scaler's names for the metrics.
    let name = |measure: &str| match kind {
        Kind::InterceptorRoute => format!("http_{}_{measure}", route.name()),
        _ => format!("http-{}_002f{}", route.namespace(), route.name()),
    };
    let ours = [name("concurrency"), name("rate")];
    let held: BTreeSet<_> = items(&hpa["spec"]["metrics"])
        .iter()
        .filter_map(|metric| {
            // KEDA puts the trigger's index before the name, as in `s0-`.
            let name = text(&metric["external"]["metric"]["name"]).split_once('-')?.1.to_lowercase();
            let target = &metric["external"]["target"];
            let quantity = target["averageValue"].as_str().or(target["value"].as_str());
            ours.contains(&name).then(|| (name, quantity.and_then(whole_number)))
        })
        .collect();
    let wanted = targets.each().map(|(measure, target)| (name(measure), Some(u64::from(target))));
    !held.is_empty() && held != wanted.collect()
}

/// The API server writes a whole quantity with the largest suffix that fits, as in `2k`.
fn whole_number(quantity: &str) -> Option<u64> {
    let units = [("k", 1_000), ("M", 1_000_000), ("G", 1_000_000_000), ("", 1)];
    units.into_iter().find_map(|(suffix, unit)| quantity.strip_suffix(suffix)?.parse::<u64>().ok()?.checked_mul(unit))
}
