//! InterceptorRoutes and HTTPScaledObjects, which come to the same thing.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use serde_json::Value;

use super::annotations::{self, SharedWith};
use super::fields::{self, Reply, ServicePort};
use super::json::parse;
use super::key::{Key, Kind};
use super::labels::Labels;
use super::metadata::Metadata;
use super::scaling;
use crate::api::{duration, http_scaled_object, interceptor_route as api};
use crate::routing::{HeaderMatch, HostPattern, Overflow, PathPattern, Rule, Timeouts};
use crate::wake::WindowSpec;

const SALVAGED_HOSTS: usize = 1000;

pub struct Route {
    pub created: i64,
    uid: u64,
    pub labels: Labels,
    pub shared_with: SharedWith,
    /// With an error: the last good version, or else just the rules and no target.
    pub spec: RouteSpec,
    pub error: Option<Box<str>>,
}

#[derive(Default)]
pub struct RouteSpec {
    /// Shared with the compiled route.
    pub rules: Arc<[Rule]>,
    pub target: Option<ServicePort>,
    /// Boxed, because most routes have none.
    pub extras: Option<Box<Extras>>,
}

#[derive(Default)]
pub struct Extras {
    /// Set when the route scales on its rate.
    pub window: Option<WindowSpec>,
    /// An HTTPScaledObject names both metrics.
    pub both_metrics: bool,
    pub timeouts: Timeouts,
    pub cold_start: Option<Box<ColdStart>>,
    pub static_routes: Box<[StaticRoute]>,
}

#[derive(Default)]
pub struct ColdStart {
    pub fallback: Option<ServicePort>,
    pub placeholder: Option<Reply>,
    pub max_pending: Option<u32>,
    pub overflow: Overflow,
}

pub struct StaticRoute {
    pub rules: Box<[Rule]>,
    pub always: bool,
    pub reply: Reply,
}

impl Route {
    pub(super) fn decode(kind: Kind, key: &Key, metadata: &Metadata, uid: u64, json: &str) -> Self {
        let (created, labels) = (metadata.created(), metadata.labels());
        let shared_with = annotations::shared_with(&metadata.annotations);
        let spec = if kind == Kind::InterceptorRoute {
            parse("spec", json).and_then(|spec| interceptor_route(key, spec))
        } else {
            parse("spec", json).and_then(|spec| http_scaled_object(key, spec))
        };
        match spec {
            Ok(spec) => Self { created, uid, labels, shared_with, spec, error: None },
            Err(error) => {
                let spec = RouteSpec { rules: salvage_rules(kind, json).into(), ..RouteSpec::default() };
                Self { created, uid, labels, shared_with, spec, error: Some(error.into()) }
            }
        }
    }

    pub(super) fn inherit(&mut self, former: Self) {
        if self.error.is_some() && former.uid == self.uid && former.spec.target.is_some() {
            self.spec = former.spec;
        }
    }
}

impl RouteSpec {
    fn new(rules: Vec<Rule>, target: ServicePort, extras: Extras) -> Result<Self, String> {
        fields::check_weight(rules.iter().chain(extras.static_routes.iter().flat_map(|route| &route.rules)))?;
        let is_plain = extras.window.is_none()
            && extras.timeouts == Timeouts::default()
            && extras.cold_start.is_none()
            && extras.static_routes.is_empty();
        Ok(Self { rules: rules.into(), target: Some(target), extras: (!is_plain).then(|| extras.into()) })
    }
}

fn interceptor_route(key: &Key, spec: api::Spec) -> Result<RouteSpec, String> {
    let api::Spec {
        target,
        rules: given_rules,
        scaling_metric: metric,
        cold_start: given_cold_start,
        static_routes,
        timeouts,
    } = spec;
    if metric.concurrency.is_none() && metric.request_rate.is_none() {
        return Err("spec.scalingMetric: set concurrency, requestRate or both".into());
    }
    if let Some(concurrency) = &metric.concurrency {
        fields::at_least("spec.scalingMetric.concurrency.targetValue", 1, concurrency.target_value)?;
    }
    if let Some(rate) = &metric.request_rate {
        fields::at_least("spec.scalingMetric.requestRate.targetValue", 1, rate.target_value)?;
    }
    let timeouts = timeouts.unwrap_or_default();
    let timeout = |field, text: Option<String>| text.map(|text| fields::duration(field, &text)).transpose();
    let static_routes = static_routes.into_iter().flatten().enumerate().map(|(index, given)| {
        let field = format!("spec.staticRoutes[{index}]");
        Ok(StaticRoute {
            rules: rules(&field, &given.rules)?.into(),
            always: given.response_mode == api::ResponseMode::Always,
            reply: Reply::new(&format!("{field}.response"), key, given.response, StatusCode::OK)?,
        })
    });
    let extras = Extras {
        window: metric.request_rate.map(|rate| scaling::window(&rate.window, &rate.granularity)).transpose()?,
        both_metrics: false,
        timeouts: Timeouts {
            request: timeout("spec.timeouts.request", timeouts.request)?,
            readiness: timeout("spec.timeouts.readiness", timeouts.readiness)?,
            response_header: timeout("spec.timeouts.responseHeader", timeouts.response_header)?,
            ..Timeouts::default()
        },
        cold_start: given_cold_start.map(|given| cold_start(key, given)).transpose()?,
        static_routes: static_routes.collect::<Result<_, String>>()?,
    };
    let target = ServicePort::new("spec.target", key, &target.service, target.port, target.port_name.as_deref())?;
    RouteSpec::new(rules("spec", &given_rules.unwrap_or_default())?, target, extras)
}

fn rules(field: &str, given: &[api::Rule]) -> Result<Vec<Rule>, String> {
    let rule = |(index, rule): (usize, &api::Rule)| {
        let field = format_args!("{field}.rules[{index}]");
        Ok(Rule::new(
            fields::each(format_args!("{field}.hosts"), rule.hosts.iter().flatten(), |host| HostPattern::parse(host))?,
            fields::each(format_args!("{field}.paths"), rule.paths.iter().flatten(), |path| {
                PathPattern::prefix(&path.value)
            })?,
            fields::headers(field, rule.headers.as_deref())?,
        ))
    };
    given.iter().enumerate().map(rule).collect()
}

fn cold_start(key: &Key, given: api::ColdStart) -> Result<Box<ColdStart>, String> {
    if let api::ColdStart { fallback: None, placeholder: None, max_pending_requests: None, overflow: None } = given {
        return Err("spec.coldStart: set at least one of fallback, placeholder, maxPendingRequests and overflow".into());
    }
    let fallback = given.fallback.map(|api::Fallback { service }| {
        ServicePort::new(
            "spec.coldStart.fallback.service",
            key,
            &service.name,
            service.port,
            service.port_name.as_deref(),
        )
    });
    let placeholder = given.placeholder.map(|api::Placeholder { response }| {
        Reply::new("spec.coldStart.placeholder.response", key, response, StatusCode::SERVICE_UNAVAILABLE)
    });
    let max_pending =
        given.max_pending_requests.map(|most| fields::at_least("spec.coldStart.maxPendingRequests", 1, most));
    Ok(Box::new(ColdStart {
        fallback: fallback.transpose()?,
        placeholder: placeholder.transpose()?,
        max_pending: max_pending.transpose()?,
        overflow: if given.overflow == Some(api::Overflow::Placeholder) {
            Overflow::Placeholder
        } else {
            Overflow::Reject
        },
    }))
}

fn http_scaled_object(key: &Key, spec: http_scaled_object::Spec) -> Result<RouteSpec, String> {
    // On this kind, a timeout counts only when it is above zero.
    let timeout = |field, text: Option<String>| match text {
        Some(text) if duration::parse(&text) != Err(duration::Error::Negative) => {
            fields::duration(field, &text).map(|given| Some(given).filter(|given| !given.is_zero()))
        }
        _ => Ok(None),
    };
    let (timeouts, metric) = (spec.timeouts.unwrap_or_default(), spec.scaling_metric.unwrap_or_default());
    let mut extras = Extras {
        both_metrics: metric.concurrency.is_some() && metric.request_rate.is_some(),
        window: metric.request_rate.map(|rate| scaling::window(&rate.window, &rate.granularity)).transpose()?,
        timeouts: Timeouts {
            readiness: timeout("spec.timeouts.conditionWait", timeouts.condition_wait)?,
            response_header: timeout("spec.timeouts.responseHeader", timeouts.response_header)?,
            ..Timeouts::default()
        },
        ..Extras::default()
    };
    if let Some(to) = spec.cold_start_timeout_failover_ref {
        let fallback =
            ServicePort::new("spec.coldStartTimeoutFailoverRef", key, &to.service, to.port, to.port_name.as_deref())?;
        extras.cold_start = Some(Box::new(ColdStart { fallback: Some(fallback), ..ColdStart::default() }));
        if let Ok(seconds @ 1..) = u64::try_from(to.timeout_seconds) {
            extras.timeouts.readiness = Some(Duration::from_secs(seconds));
        }
    }
    let rule = Rule::new(
        fields::each("spec.hosts", spec.hosts.iter().flatten(), |host| HostPattern::parse(host))?,
        fields::each("spec.pathPrefixes", spec.path_prefixes.iter().flatten(), |path| PathPattern::prefix(path))?,
        fields::headers("spec", spec.headers.as_deref())?,
    );
    let to = spec.scale_target_ref;
    let target = ServicePort::new("spec.scaleTargetRef", key, &to.service, to.port, to.port_name.as_deref())?;
    RouteSpec::new(vec![rule], target, extras)
}

/// The rules of a route that cannot be used, so that its traffic does not fall to someone else.
/// They never match more than was written: a list with no valid entry drops its rule.
fn salvage_rules(kind: Kind, json: &str) -> Box<[Rule]> {
    fn valid<T>(list: &Value, parse: impl Fn(&Value) -> Option<T>) -> Option<Vec<T>> {
        let given = if list.is_null() { &[][..] } else { list.as_array()? };
        Some(given.iter().filter_map(parse).collect::<Vec<_>>()).filter(|valid| valid.is_empty() == given.is_empty())
    }
    let rule = |rule: &Value, paths: &str| {
        let hosts = valid(&rule["hosts"], |host| HostPattern::parse(host.as_str()?).ok())?;
        let paths = valid(&rule[paths], |path| PathPattern::prefix(path.get("value").unwrap_or(path).as_str()?).ok())?;
        let headers = valid(&rule["headers"], |header| {
            HeaderMatch::parse(header["name"].as_str()?, header["value"].as_str()).ok()
        })?;
        let all_headers = headers.len() == rule["headers"].as_array().map_or(0, Vec::len);
        (all_headers && rule.as_object().is_some()).then(|| Rule::new(hosts, paths, headers))
    };
    let spec: Value = serde_json::from_str(json).unwrap_or_default();
    let rules: Box<[Rule]> = if kind == Kind::InterceptorRoute {
        spec["rules"].as_array().into_iter().flatten().filter_map(|given| rule(given, "paths")).collect()
    } else if spec.as_object().is_none_or(serde_json::Map::is_empty) {
        // The schema lets an HTTPScaledObject go without a spec. That is not a catch-all.
        Box::default()
    } else {
        rule(&spec, "pathPrefixes").into_iter().collect()
    };
    if fields::check_weight(&rules).is_ok() {
        return rules;
    }
    // Too many to keep, so it takes only what no other rule on its first named hosts does.
    let named = rules.iter().flat_map(Rule::hosts).filter(|host| **host != HostPattern::Any);
    let hosts: Vec<_> = named.take(SALVAGED_HOSTS).cloned().collect();
    (!hosts.is_empty()).then(|| Rule::new(hosts, vec![PathPattern::last_resort()], Vec::new())).into_iter().collect()
}
