//! RoutePolicies. A section with a mistake is left out, and the others stay.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use ipnet::IpNet;
use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;
use serde_json::Value;

use super::fields::{self, Reply};
use super::hours;
use super::json::parse;
use super::key::{Id, Key, Kind};
use super::labels::{Labels, Selector};
use super::section::Section;
use crate::api::{route_policy as api, values};
use crate::net::tls::{BackendTls, Version};
use crate::routing::{Ask, CachePolicy, CacheRule, HeaderMatch, Hours, PathPattern, PodLimits, Retry, Scale, Timeouts};

/// Bounds the memory of a compiled expression, and with it the time that a match can take.
const LARGEST_EXPRESSION: usize = 256 << 10;
/// What one policy's expressions share, in equal parts.
const ALL_EXPRESSIONS: usize = 512 << 10;
const NOTHING_GOES_OUT: &str = "the policy asks for TLS to the backend, so its routes answer 503";

#[derive(Default)]
pub struct Policy {
    pub created: i64,
    pub targets: Vec<Id>,
    pub selector: Option<Selector>,
    /// The sections that it has, with or without mistakes.
    pub sections: Vec<Section>,
    /// Those that restrict who may use its routes. It closes the routes when they cannot be enforced.
    pub access_sections: Vec<Section>,
    /// It asks for TLS to the backend, so nothing goes out when that cannot be had.
    pub has_backend_tls: bool,
    /// Each with what follows from it, unless there are access rules.
    pub errors: Vec<(String, &'static str)>,
    /// What is empty, perhaps because a misspelt field was pruned.
    pub emptiness: Option<String>,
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
    pub timeouts: Option<Timeouts>,
    pub scale: Option<Scale>,
    pub idle_connections_after: Option<Duration>,
    pub affinity_cookie: Option<Arc<str>>,
    pub awake: Box<[Hours]>,
    pub ask: Option<Box<Ask>>,
    /// Identities, in the form in which a peer's certificate gives them.
    pub export_to: Box<[Box<str>]>,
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
        let targets = loose["targetRefs"].as_array().into_iter().flatten();
        let mut targets: Vec<_> =
            targets.filter_map(|target| Some(id(key, &api::TargetRef::deserialize(target).ok()?))).collect();
        targets.sort();
        targets.dedup();
        let sections = Section::ALL.into_iter().filter(|section| !loose[section.name()].is_null()).collect();
        let rules = [
            (Section::AllowCidrs, &loose["allowCIDRs"]),
            (Section::Tls, &loose["tls"]["clientCertificates"]),
            (Section::Tls, &loose["tls"]["minVersion"]),
        ];
        let access_sections = rules.iter().filter(|(_, rule)| !rule.is_null()).map(|(section, _)| *section).collect();
        let has_backend_tls = !loose["tls"]["backend"].is_null();
        let mut policy = Self {
            created,
            targets,
            sections,
            access_sections,
            has_backend_tls,
            emptiness: emptiness(&loose),
            ..Self::default()
        };
        policy.read_selector(&loose["targetSelector"]);
        match parse("spec", json) {
            Ok(spec) => policy.read(key, spec),
            Err(error) if has_backend_tls => policy.errors.push((error, NOTHING_GOES_OUT)),
            Err(error) => policy.errors.push((error, "the whole policy is left out")),
        }
        policy
    }

    pub fn has_access_rules(&self) -> bool {
        !self.access_sections.is_empty()
    }

    pub fn selects(&self, labels: &Labels) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.matches(labels))
    }

    /// The policy with the least rank wins a section. These are the tie-breaks of routes.
    pub fn rank<'k>(&self, key: &'k Key) -> (i64, Reverse<&'k Key>) {
        (self.created, Reverse(key))
    }

    pub fn secrets(&self) -> impl Iterator<Item = &Key> {
        let backend = self.tls.to_backend.iter().flat_map(|backend| [&backend.ca, &backend.client]);
        [&self.tls.certificate, &self.tls.client_ca].into_iter().chain(backend).flatten()
    }

    /// With a mistake in the selector, nobody knows what it was meant to select. A policy with access rules then closes
    /// everything that it could have meant, and does nothing else. Any other policy selects nothing.
    fn read_selector(&mut self, given: &Value) {
        const FIELD: &str = "spec.targetSelector";
        if given.is_null() {
            return;
        }
        let (selector, errors) = match api::LabelSelector::deserialize(given) {
            Ok(given) => Selector::new(FIELD, &given),
            Err(error) => (Selector::default(), vec![format!("{FIELD}: {error}")]),
        };
        if !errors.is_empty() && self.has_access_rules() {
            self.sections.clear();
        }
        self.selector = (errors.is_empty() || self.has_access_rules()).then_some(selector);
        self.errors.extend(errors.into_iter().map(|error| (error, "the selector selects nothing")));
    }

    fn read(&mut self, key: &Key, spec: api::Spec) {
        if spec.target_refs.is_none_or(|targets| targets.is_empty()) && spec.target_selector.is_none() {
            self.errors.push(("spec: set targetRefs or targetSelector".into(), "the policy applies to nothing"));
        }
        self.timeouts = spec.timeouts.and_then(|given| self.keep(timeouts(given)));
        self.awake = spec.awake.and_then(|given| self.keep(hours::awake(&given))).unwrap_or_default();
        self.ask = spec.idle.as_ref().and_then(|idle| self.keep(ask(idle.ask.as_ref()?))).map(Box::new);
        match spec.scale.as_ref().map(scale).transpose() {
            Ok(scale) => self.scale = scale,
            Err(error) => self.errors.push((error, "no ScaledObject is written or changed")),
        }
        if let Some(text) = spec.idle.as_ref().and_then(|idle| idle.connections_after.as_ref()) {
            let after = self.keep(fields::duration("spec.idle.connectionsAfter", text));
            self.idle_connections_after = after.filter(|after| !after.is_zero());
        }
        self.export_to = spec.export.and_then(|given| self.keep(identities(&given.to))).unwrap_or_default();
        self.affinity_cookie = spec.affinity.and_then(|given| self.keep(cookie_name(given.cookie)));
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
fn emptiness(spec: &Value) -> Option<String> {
    let is_empty = |section: &Section| spec[section.name()].as_object().is_some_and(serde_json::Map::is_empty);
    // The other sections mean something when they are empty.
    match [Section::Tls, Section::Limits, Section::Wake, Section::Timeouts, Section::Idle].into_iter().find(is_empty) {
        Some(section) => Some(format!("spec.{section}: the section says nothing")),
        None if Section::ALL.iter().all(|section| spec[section.name()].is_null()) => {
            Some("spec: the policy says nothing".into())
        }
        None => None,
    }
}

fn id(key: &Key, target: &api::TargetRef) -> Id {
    let kind = match target.kind {
        api::TargetKind::InterceptorRoute => Kind::InterceptorRoute,
        api::TargetKind::HttpScaledObject => Kind::HttpScaledObject,
        api::TargetKind::Ingress => Kind::Ingress,
        api::TargetKind::Service => Kind::Service,
    };
    (kind, key.sibling(&target.name))
}

fn timeouts(given: api::Timeouts) -> Result<Timeouts, String> {
    let read = |field, text: Option<String>| text.map(|text| fields::duration(field, &text)).transpose();
    Ok(Timeouts {
        request: read("spec.timeouts.request", given.request)?,
        readiness: read("spec.timeouts.readiness", given.readiness)?,
        response_header: read("spec.timeouts.responseHeader", given.response_header)?,
        ..Timeouts::default()
    })
}

fn scale(given: &api::Scale) -> Result<Scale, String> {
    if given.concurrency.is_some() && given.rate.is_some() {
        return Err("spec.scale: set concurrency or rate, not both".into());
    }
    let count = |field, least, given: Option<i32>| given.map(|it| fields::at_least(field, least, it)).transpose();
    let min = count("spec.scale.min", 0, given.min)?.unwrap_or_default();
    let idle_after = given.idle_after.as_ref().map(|text| fields::duration("spec.scale.idleAfter", text));
    Ok(Scale {
        min,
        max: count("spec.scale.max", min.max(1), given.max)?,
        idle_after: idle_after.transpose()?.unwrap_or(Scale::default().idle_after),
        concurrency: count("spec.scale.concurrency", 1, given.concurrency)?,
        rate: count("spec.scale.rate", 1, given.rate)?,
    })
}

/// There are no patterns, because one that matched more than was meant would open the Service to strangers.
fn identities(given: &[String]) -> Result<Box<[Box<str>]>, String> {
    let names = fields::each("spec.export.to", given, |text| {
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        if text.contains('*') {
            Err(format!("wildcards are not supported, so list each name; found {text:?}"))
        } else if text.contains(':') && text.bytes().all(|byte| byte.is_ascii_graphic()) {
            Ok(text.as_str().into())
        } else if values::is_name(&name) && name.parse::<std::net::IpAddr>().is_err() {
            Ok(name.into())
        } else {
            Err(format!("expected a DNS name, or a URI such as spiffe://example.com/east, found {text:?}"))
        }
    });
    names.map(Into::into)
}

fn cookie_name(given: String) -> Result<Arc<str>, String> {
    if values::is_cookie_name(&given) {
        return Ok(given.into());
    }
    Err(format!(
        "spec.affinity.cookie: expected up to 128 letters, digits, dots, dashes and underscores, found {given:?}"
    ))
}

fn ask(given: &api::Ask) -> Result<Ask, String> {
    const FIELD: &str = "spec.idle.ask";
    let duration = |name: &str, text: Option<&str>, default| {
        let given = fields::duration(&format!("{FIELD}.{name}"), text.unwrap_or(default))?;
        if given < Duration::from_secs(1) { Err(format!("{FIELD}.{name}: expected at least 1s")) } else { Ok(given) }
    };
    let path = given.path.parse().ok().filter(|_| given.path.starts_with('/'));
    let port = given.port.map(|port| {
        let valid = u16::try_from(port).ok().filter(|port| *port > 0);
        valid.ok_or_else(|| format!("{FIELD}.port: expected a port from 1 to 65535, found {port}"))
    });
    Ok(Ask {
        path: path
            .ok_or_else(|| format!("{FIELD}.path: expected a path such as /may-sleep, found {:?}", given.path))?,
        port: port.transpose()?,
        every: duration("every", given.every.as_deref(), "30s")?,
        limit: duration("limit", given.limit.as_deref(), "24h")?,
    })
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
