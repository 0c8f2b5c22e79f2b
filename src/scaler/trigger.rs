//! What a ScaledObject's trigger asks for, and the names of its metrics.

use std::{collections::HashMap, fmt::Write as _};

use tonic::Status;

use super::{
    catalog::{Catalog, Measure, Targets},
    proto::ScaledObjectRef,
    tracker::FLEET,
};
use crate::model::{Kind, Scaling};

const INTERCEPTOR_ROUTE: &str = "interceptorRoute";
const HTTP_SCALED_OBJECT: &str = "httpScaledObject";
const FLEET_TARGET: &str = "interceptorTargetPendingRequests";
const SERVICE: &str = "service";
const TARGET_CONCURRENCY: &str = "targetConcurrency";
const TARGET_RATE: &str = "targetRate";

/// In the order in which they are tried.
const SUBJECT_KEYS: [&str; 4] = [INTERCEPTOR_ROUTE, HTTP_SCALED_OBJECT, FLEET_TARGET, SERVICE];

/// The longest name that Kubernetes gives an object.
const MAX_NAME: usize = 253;

#[derive(Debug, PartialEq)]
pub struct Metric {
    pub name: String,
    pub measure: Measure,
    pub target: f64,
}

#[derive(Debug)]
pub struct Trigger<'a> {
    namespace: &'a str,
    /// The route or the Service, or for the fleet the ScaledObject itself.
    name: &'a str,
    subject: Subject,
}

#[derive(Debug)]
enum Subject {
    Route(Kind),
    /// All routes together, on which the interceptor itself is scaled.
    Fleet(f64),
    /// An adopted Service or a backend of Ingresses. Neither has a place for targets.
    Service(Targets),
}

impl<'a> Trigger<'a> {
    pub fn parse(object: &'a ScaledObjectRef) -> Result<Self, Status> {
        Self::read(object).map_err(Status::invalid_argument)
    }

    fn read(object: &'a ScaledObjectRef) -> Result<Self, String> {
        let metadata = &object.scaler_metadata;
        let (key, value) = SUBJECT_KEYS
            .into_iter()
            .find_map(|key| Some((key, metadata.get(key)?.trim())))
            .ok_or_else(|| no_subject(metadata))?;
        if !is_name(&object.namespace) {
            return Err("the call must give the ScaledObject's namespace".into());
        }
        let subject = match key {
            INTERCEPTOR_ROUTE => Subject::Route(Kind::InterceptorRoute),
            HTTP_SCALED_OBJECT => Subject::Route(Kind::HttpScaledObject),
            FLEET_TARGET => Subject::Fleet(target(key, value)?),
            _ => Subject::Service(service_targets(metadata)?),
        };
        let name = match subject {
            Subject::Fleet(_) => &object.name,
            _ if is_name(value) => value,
            _ => {
                return Err(format!(
                    "trigger metadata {key} is \"{value:.80}\": set it to the bare name of an \
                     object in the ScaledObject's namespace"
                ));
            }
        };
        Ok(Self { namespace: &object.namespace, name, subject })
    }

    /// The key under which the tracker has this trigger's counts.
    pub fn key(&self) -> String {
        match self.subject {
            Subject::Route(_) => format!("{}/{}", self.namespace, self.name),
            Subject::Fleet(_) => FLEET.into(),
            Subject::Service(_) => crate::wake::service_key(self.namespace, self.name),
        }
    }

    /// The metrics, under the names that existing HorizontalPodAutoscalers already contain.
    pub fn metrics(&self, catalog: &Catalog) -> Result<Vec<Metric>, Status> {
        let route = match self.subject {
            Subject::Route(kind) => catalog.targets(kind, &self.key())?,
            Subject::Fleet(_) | Subject::Service(_) => return Ok(self.provisional_metrics()),
        };
        Ok(self.metrics_with(route))
    }

    /// The metrics as they would be if the route had no `scalingMetric`.
    pub fn provisional_metrics(&self) -> Vec<Metric> {
        self.metrics_with(Scaling::unset().into())
    }

    fn metrics_with(&self, route: Targets) -> Vec<Metric> {
        let name = self.name;
        match self.subject {
            Subject::Route(Kind::InterceptorRoute) => each_metric(&format!("http_{name}"), route),
            Subject::Route(_) => route.each().map(|(measure, target)| self.only_metric(measure, target)).collect(),
            Subject::Fleet(target) => vec![self.only_metric(Measure::Concurrency, target)],
            // No object's name has an underscore, so these cannot collide with a route's.
            Subject::Service(targets) => each_metric(&format!("http_service_{name}"), targets),
        }
    }

    /// Whether the metric's name says what it measures. Where it does not, there is one metric,
    /// whose name differs between versions of the add-on.
    pub fn names_its_measures(&self) -> bool {
        matches!(self.subject, Subject::Route(Kind::InterceptorRoute) | Subject::Service(_))
    }

    /// The error for a Service of which no interceptor has heard. A zero would scale down the
    /// busy app behind a misspelt name.
    pub fn unlisted(&self) -> Option<Status> {
        matches!(self.subject, Subject::Service(_)).then(|| {
            Status::not_found(format!(
                "no interceptor serves an Ingress with the backend {}/{}, nor an adopted Service of that name: \
                 check the trigger's {SERVICE}, and the Ingress's class or the Service's conditions",
                self.namespace, self.name
            ))
        })
    }

    fn only_metric(&self, measure: Measure, target: f64) -> Metric {
        let mut name = String::from("http-");
        for byte in format!("{}/{}", self.namespace, self.name).bytes() {
            if byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.') {
                name.push(char::from(byte));
            } else {
                let _ = write!(name, "_{byte:04X}");
            }
        }
        Metric { name, measure, target }
    }
}

fn each_metric(prefix: &str, targets: Targets) -> Vec<Metric> {
    let metric = |(measure, target)| Metric {
        name: match measure {
            Measure::Concurrency => format!("{prefix}_concurrency"),
            Measure::Rate => format!("{prefix}_rate"),
        },
        measure,
        target,
    };
    targets.each().map(metric).collect()
}

fn is_name(text: &str) -> bool {
    (1..=MAX_NAME).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.'))
}

fn target(key: &str, value: &str) -> Result<f64, String> {
    let number = value.trim().parse::<f64>().ok();
    // KEDA keeps three decimals, so anything smaller would reach it as zero.
    number.filter(|number| (0.001..=1e12).contains(number)).ok_or_else(|| {
        format!(
            "trigger metadata {key} is \"{value:.80}\": set it to a number from 0.001 up, \
                 such as \"100\""
        )
    })
}

fn service_targets(metadata: &HashMap<String, String>) -> Result<Targets, String> {
    let read = |key| metadata.get(key).map(|text| target(key, text)).transpose();
    let targets = Targets { concurrency: read(TARGET_CONCURRENCY)?, rate: read(TARGET_RATE)? };
    if targets.each().next().is_none() {
        return Err(format!(
            "trigger metadata has {SERVICE} but no target: add {TARGET_CONCURRENCY} or \
             {TARGET_RATE}{}",
            misspelling(metadata, &[TARGET_CONCURRENCY, TARGET_RATE])
        ));
    }
    Ok(targets)
}

fn no_subject(metadata: &HashMap<String, String>) -> String {
    format!(
        "trigger metadata does not say what to scale on: add one of {}{}",
        SUBJECT_KEYS.join(", "),
        misspelling(metadata, &SUBJECT_KEYS)
    )
}

/// A remark on a key that is nearly one of `wanted`, or nothing.
fn misspelling(metadata: &HashMap<String, String>, wanted: &[&str]) -> String {
    metadata
        .keys()
        .filter(|given| given.len() <= MAX_NAME)
        .flat_map(|given| wanted.iter().map(move |key| (given, key)))
        .filter(|(given, key)| strsim::levenshtein(&given.to_lowercase(), &key.to_lowercase()) <= 2)
        .min()
        .map(|(given, key)| format!(" (is {given:?} meant to be {key}?)"))
        .unwrap_or_default()
}
