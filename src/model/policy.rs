//! RoutePolicies. A section with a mistake is left out, and the others stay.

use std::time::Duration;

use http::{Method, StatusCode};
use ipnet::IpNet;
use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;
use serde_json::Value;

use super::fields::{self, Reply};
use super::json::parse;
use super::key::{Id, Key, Kind};
use crate::api::{route_policy as api, values};
use crate::net::tls::{BackendTls, Version};
use crate::routing::{CachePolicy, CacheRule, HeaderMatch, PathPattern, PodLimits, Retry};

/// Bounds the memory of a compiled expression, and with it the time that a match can take.
const LARGEST_EXPRESSION: usize = 256 << 10;
/// What one policy's expressions share, in equal parts.
const ALL_EXPRESSIONS: usize = 512 << 10;
const NOTHING_GOES_OUT: &str = "the policy asks for TLS to the backend, so its routes answer 503";

#[derive(Default)]
pub struct Policy {
    pub created: i64,
    pub targets: Vec<Id>,
    /// It restricts who may use its routes, so it closes them when it cannot be enforced.
    pub has_access_rules: bool,
    /// It asks for TLS to the backend, so nothing goes out when that cannot be had.
    pub has_backend_tls: bool,
    /// Each with what follows from it, unless there are access rules.
    pub errors: Vec<(String, &'static str)>,
    /// What is empty, perhaps because a misspelt field was pruned.
    pub emptiness: Option<&'static str>,
    pub limits: Option<PodLimits>,
    pub dont_wake: Vec<DontWake>,
    pub waits_for_kubelet: bool,
    pub waiting_page: Option<WaitingPage>,
    /// Keys of counts.
    pub wake_with: Vec<Key>,
    pub retry: Option<Retry>,
    pub cache: Option<CachePolicy>,
    pub allow: Option<Box<[IpNet]>>,
    pub tls: Tls,
}

pub struct DontWake {
    pub user_agent: Option<Regex>,
    pub methods: Box<[Method]>,
    pub path: Option<PathPattern>,
    pub headers: Box<[HeaderMatch]>,
    pub sources: Box<[IpNet]>,
    pub reply: Reply,
}

pub struct WaitingPage {
    pub after: Duration,
    /// A ConfigMap and its key.
    pub template: Option<(Key, String)>,
}

/// Keys name Secrets.
#[derive(Default)]
pub struct Tls {
    pub certificate: Option<Key>,
    pub client_ca: Option<Key>,
    pub client_certificate_optional: bool,
    pub min_version: Option<Version>,
    pub disable_http2: bool,
    pub redirect: bool,
    pub to_backend: Option<ToBackend>,
}

pub struct ToBackend {
    pub ca: Option<Key>,
    pub server_name: Option<String>,
    pub client: Option<Key>,
}

impl Policy {
    pub(super) fn decode(key: &Key, created: i64, json: &str) -> Self {
        // Read loosely first, so that even a policy that cannot be decoded closes its routes.
        let loose: Value = serde_json::from_str(json).unwrap_or_default();
        let rules = [&loose["allowCIDRs"], &loose["tls"]["clientCertificates"], &loose["tls"]["minVersion"]];
        let targets = loose["targetRefs"].as_array().into_iter().flatten();
        let mut targets: Vec<_> =
            targets.filter_map(|target| Some(id(key, &api::TargetRef::deserialize(target).ok()?))).collect();
        targets.sort();
        targets.dedup();
        let has_access_rules = rules.iter().any(|rule| !rule.is_null());
        let has_backend_tls = !loose["tls"]["backend"].is_null();
        let mut policy = Self { created, targets, has_access_rules, has_backend_tls, ..Self::default() };
        match parse("spec", json) {
            Ok(spec) => policy.read(key, spec),
            Err(error) if has_backend_tls => policy.errors.push((error, NOTHING_GOES_OUT)),
            Err(error) => policy.errors.push((error, "the whole policy is left out")),
        }
        policy
    }

    pub fn secrets(&self) -> impl Iterator<Item = &Key> {
        let backend = self.tls.to_backend.iter().flat_map(|backend| [&backend.ca, &backend.client]);
        [&self.tls.certificate, &self.tls.client_ca].into_iter().chain(backend).flatten()
    }

    fn read(&mut self, key: &Key, spec: api::Spec) {
        if spec.target_refs.is_empty() {
            self.errors.push(("spec.targetRefs: must not be empty".into(), "the policy applies to nothing"));
        }
        self.emptiness = emptiness(&spec);
        self.limits = spec.limits.and_then(|given| self.keep(limits(&given)));
        let expressions = spec.dont_wake.iter().flatten().filter(|given| given.user_agent.is_some()).count();
        let size = LARGEST_EXPRESSION.min(ALL_EXPRESSIONS / expressions.max(1));
        for (index, given) in spec.dont_wake.into_iter().flatten().enumerate() {
            let entry = self.keep(dont_wake(&format!("spec.dontWake[{index}]"), key, given, size));
            self.dont_wake.extend(entry);
        }
        self.waits_for_kubelet = spec.wake.is_some_and(|wake| wake.probe_pods == Some(false));
        self.waiting_page = spec.waiting_page.and_then(|given| self.keep(waiting_page(key, given)));
        self.wake_with = spec.wake_with.iter().flatten().map(|name| key.sibling(name)).collect();
        self.retry = spec.retry.and_then(|given| self.keep(retry(&given)));
        self.cache = spec.cache.and_then(|given| self.keep(cache(given)));
        self.allow = spec.allow_cidrs.and_then(|given| self.keep(networks("spec.allowCIDRs", &given)));
        self.tls = tls(key, spec.tls.unwrap_or_default());
        if let Some(name) = self.tls.to_backend.as_ref().and_then(|backend| backend.server_name.as_deref())
            && let Err(error) = BackendTls::new(None, Some(name), None)
        {
            self.errors.push((format!("spec.tls.backend.serverName: {error}"), NOTHING_GOES_OUT));
        }
    }

    fn keep<T>(&mut self, section: Result<T, String>) -> Option<T> {
        section.map_err(|error| self.errors.push((error, "that part is left out"))).ok()
    }
}

/// Unless it is asked for strict validation, the API server prunes unknown fields. An empty policy or section
/// is the only trace that this leaves.
fn emptiness(spec: &api::Spec) -> Option<&'static str> {
    let api::Spec { target_refs: _, limits, dont_wake, wake, waiting_page, wake_with, retry, cache, allow_cidrs, tls } =
        spec;
    match (limits, tls) {
        (
            _,
            Some(api::Tls {
                secret_name: None,
                client_certificates: None,
                min_version: None,
                http2: None,
                redirect: None,
                backend: None,
            }),
        ) => Some("spec.tls: the section says nothing"),
        (Some(api::Limits { per_pod: None, max_queued: None }), _) => Some("spec.limits: the section says nothing"),
        _ if matches!(wake, Some(api::Wake { probe_pods: None })) => Some("spec.wake: the section says nothing"),
        (None, None)
            if dont_wake.is_none()
                && wake.is_none()
                && waiting_page.is_none()
                && wake_with.is_none()
                && retry.is_none()
                && cache.is_none()
                && allow_cidrs.is_none() =>
        {
            Some("spec: the policy says nothing")
        }
        _ => None,
    }
}

fn id(key: &Key, target: &api::TargetRef) -> Id {
    let kind = match target.kind {
        api::TargetKind::InterceptorRoute => Kind::InterceptorRoute,
        api::TargetKind::HttpScaledObject => Kind::HttpScaledObject,
        api::TargetKind::Ingress => Kind::Ingress,
    };
    (kind, key.sibling(&target.name))
}

fn limits(given: &api::Limits) -> Result<PodLimits, String> {
    Ok(PodLimits {
        per_pod: given.per_pod.map(|most| fields::at_least("spec.limits.perPod", 1, most)).transpose()?,
        max_queued: given.max_queued.map(|most| fields::at_least("spec.limits.maxQueued", 0, most)).transpose()?,
    })
}

fn dont_wake(field: &str, key: &Key, given: api::DontWake, expression_size: usize) -> Result<DontWake, String> {
    let user_agent = given
        .user_agent
        .map(|text| expression(&text, expression_size).map_err(|cause| format!("{field}.userAgent: {cause}")));
    let methods = fields::each(format_args!("{field}.methods"), given.methods.iter().flatten(), |name| {
        let method = name.parse().ok().filter(|_| name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'-'));
        method.ok_or_else(|| format!("expected a method in capitals, found {name:?}"))
    });
    let path = given
        .path_prefix
        .map(|path| PathPattern::prefix(&path).map_err(|cause| format!("{field}.pathPrefix: {cause}")));
    let response = given.response.unwrap_or_default();
    let entry = DontWake {
        user_agent: user_agent.transpose()?,
        methods: methods?.into(),
        path: path.transpose()?,
        headers: fields::headers(field, given.headers.as_deref())?.into(),
        sources: networks(&format!("{field}.sourceCIDRs"), &given.source_cidrs.unwrap_or_default())?,
        reply: Reply::new(&format!("{field}.response"), key, response, StatusCode::SERVICE_UNAVAILABLE)?,
    };
    let lists = entry.methods.len() + entry.headers.len() + entry.sources.len();
    if entry.user_agent.is_none() && entry.path.is_none() && lists == 0 {
        return Err(format!("{field}: set at least one of userAgent, methods, pathPrefix, headers and sourceCIDRs"));
    }
    Ok(entry)
}

/// Headers are bytes, so classes such as `\w` are ASCII, as they are in Go. That keeps them small.
fn expression(text: &str, size: usize) -> Result<Regex, String> {
    let built = RegexBuilder::new(text).unicode(false).size_limit(size).dfa_size_limit(size).build();
    built.map_err(|error| match error {
        regex::Error::CompiledTooBig(_) => {
            format!("the expression is too large: compiled, it may take {} KiB", size >> 10)
        }
        // The lines before the last draw the expression.
        error => {
            let text = error.to_string();
            format!(
                "not a regular expression: {}",
                text.lines().last().unwrap_or_default().trim_start_matches("error: ")
            )
        }
    })
}

fn networks(field: &str, given: &[String]) -> Result<Box<[IpNet]>, String> {
    let networks = fields::each(field, given, |text| {
        values::network(text)
            .ok_or_else(|| format!("expected a network such as 10.0.0.0/8, or an address, found {text:?}"))
    });
    networks.map(Into::into)
}

fn waiting_page(key: &Key, given: api::WaitingPage) -> Result<WaitingPage, String> {
    let template = given
        .body_from_config_map
        .map(|from| (key.sibling(&from.name), from.key.unwrap_or_else(|| "index.html".into())));
    Ok(WaitingPage { after: fields::duration("spec.waitingPage.after", &given.after)?, template })
}

fn retry(given: &api::Retry) -> Result<Retry, String> {
    let on_status = given.on_status.iter().map(|code| fields::status("spec.retry.onStatus", *code));
    Ok(Retry {
        on_status: on_status.collect::<Result<_, _>>()?,
        attempts: fields::at_least("spec.retry.attempts", 1, given.attempts)?.min(10),
    })
}

/// One bad rule turns the whole cache off, because it may be the one that says `never`.
fn cache(given: api::Cache) -> Result<CachePolicy, String> {
    let rules = given.rules.into_iter().flatten().enumerate().map(|(index, rule)| {
        let field = format!("spec.cache.rules[{index}]");
        let never = rule.never.unwrap_or(false);
        if never && rule.ttl.is_some() {
            return Err(format!("{field}: set ttl or never, not both"));
        }
        Ok(CacheRule {
            path: PathPattern::prefix(&rule.path_prefix).map_err(|cause| format!("{field}.pathPrefix: {cause}"))?,
            ttl: rule.ttl.map(|text| fields::duration(&format!("{field}.ttl"), &text)).transpose()?,
            never,
        })
    });
    let stale = given.stale_while_asleep.map(|text| fields::duration("spec.cache.staleWhileAsleep", &text));
    Ok(CachePolicy {
        stale_while_asleep: stale.transpose()?.unwrap_or_default(),
        rules: rules.collect::<Result<_, _>>()?,
    })
}

fn tls(key: &Key, given: api::Tls) -> Tls {
    let secret = |name: String| key.sibling(&name);
    let client = given.client_certificates;
    Tls {
        certificate: given.secret_name.map(secret),
        client_certificate_optional: client
            .as_ref()
            .is_some_and(|client| client.mode == api::ClientCertificateMode::Optional),
        client_ca: client.map(|client| secret(client.ca_secret_name)),
        min_version: given.min_version.map(|version| match version {
            api::TlsVersion::V1_2 => Version::Tls12,
            api::TlsVersion::V1_3 => Version::Tls13,
        }),
        disable_http2: given.http2 == Some(false),
        redirect: given.redirect == Some(true),
        to_backend: given.backend.map(|backend| ToBackend {
            ca: backend.ca_secret_name.map(secret),
            server_name: backend.server_name,
            client: backend.client_secret_name.map(secret),
        }),
    }
}
