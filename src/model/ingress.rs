//! Ingresses and IngressClasses.

use k8s_openapi::api::networking::v1::{HTTPIngressPath, IngressBackend, IngressClassSpec, IngressSpec, IngressTLS};

use super::annotations::{self, Annotations, SharedWith};
use super::fields::{self, ServicePort};
use super::json::parse;
use super::key::Key;
use super::labels::Labels;
use super::metadata::Metadata;
use crate::routing::{HostPattern, PathPattern, Rule};

const CONTROLLER: &str = "wakegate.dev/ingress";
/// Bounds the work and memory that one tenant's object can take.
const MOST_ENTRIES: usize = 5000;

#[derive(Clone, Copy)]
pub struct IngressClass {
    pub is_ours: bool,
    pub is_default: bool,
}

impl IngressClass {
    pub(super) fn decode(metadata: &Metadata, spec: &str) -> Result<Self, String> {
        let spec: IngressClassSpec = parse("spec", spec)?;
        let is_default = metadata.annotations.get(annotations::IS_DEFAULT_CLASS).is_some_and(|value| value == "true");
        Ok(Self { is_ours: spec.controller.as_deref() == Some(CONTROLLER), is_default })
    }
}

#[derive(Default)]
pub struct Ingress {
    pub created: i64,
    uid: u64,
    pub labels: Labels,
    /// It names our class. Otherwise it names none, and is ours only while ours is the default.
    pub names_class: bool,
    /// The rules of each backend. Those of backends that cannot be served have `None`, and answer 503.
    pub backends: Vec<(Option<ServicePort>, Vec<Rule>)>,
    /// The hosts that it lays claim to.
    pub hosts: Vec<HostPattern>,
    /// Each Secret, with the hosts that it is for.
    pub certificates: Vec<(Key, Vec<HostPattern>)>,
    /// Every host that `spec.tls` covers, with a Secret or without.
    pub tls_hosts: Vec<HostPattern>,
    pub shared_with: SharedWith,
    pub annotations: Option<Box<Annotations>>,
    /// Each path that is meant as a regular expression, with a rule that covers all that it could match.
    pub expressions: Vec<(String, Rule)>,
    /// The parts that cannot be served. The rest still is.
    pub errors: Vec<String>,
    /// The bound that it is past. The rest is then its last good version, or else just its hosts.
    pub excess: Option<Box<str>>,
    /// It is past a bound, and has no good version to fall back on.
    pub is_stub: bool,
}

impl Ingress {
    /// `None` if it belongs to another class.
    pub(super) fn decode(
        key: &Key,
        metadata: &Metadata,
        uid: u64,
        spec: &str,
        ours: Option<&str>,
    ) -> Result<Option<Self>, String> {
        let spec: IngressSpec = parse("spec", spec)?;
        // Kubernetes asks controllers to honour the old annotation when it is there.
        let annotated = metadata.annotations.get(annotations::CLASS).map(String::as_str);
        let class = annotated.or(spec.ingress_class_name.as_deref());
        if class.is_some() && class != ours {
            return Ok(None);
        }
        let blank = || Self {
            created: metadata.created(),
            uid,
            labels: metadata.labels(),
            names_class: class.is_some(),
            shared_with: annotations::shared_with(&metadata.annotations),
            annotations: Annotations::read(key, &metadata.annotations),
            ..Self::default()
        };
        if entries(&spec) > MOST_ENTRIES {
            let excess = format!("spec: an Ingress may have at most {MOST_ENTRIES} paths and TLS hosts in all");
            return Ok(Some(blank().into_stub(key, &spec, excess)));
        }
        let mut ingress = blank();
        for (index, rule) in spec.rules.iter().flatten().enumerate() {
            let field = format!("spec.rules[{index}]");
            let Some(host) = ingress.host(&format!("{field}.host"), rule.host.as_deref().unwrap_or_default()) else {
                continue;
            };
            for (index, path) in rule.http.iter().flat_map(|http| &http.paths).enumerate() {
                let field = format!("{field}.http.paths[{index}]");
                ingress.note_expression(&host, path);
                match path_pattern(path) {
                    Ok(pattern) => {
                        let rule = Rule::new(vec![host.clone()], vec![pattern], Vec::new());
                        ingress.add(&format!("{field}.backend"), key, &path.backend, rule);
                    }
                    Err(cause) => ingress.errors.push(format!("{field}: {cause}")),
                }
            }
            if !ingress.hosts.contains(&host) {
                ingress.hosts.push(host);
            }
        }
        if let Some(backend) = &spec.default_backend {
            ingress.add_default(key, backend);
        }
        for (index, entry) in spec.tls.iter().flatten().enumerate() {
            ingress.add_certificate(index, key, entry);
        }
        if let Err(error) = fields::check_weight(ingress.backends.iter().flat_map(|(_, rules)| rules)) {
            return Ok(Some(blank().into_stub(key, &spec, error)));
        }
        ingress.backends.shrink_to_fit();
        ingress.backends.iter_mut().for_each(|(_, rules)| rules.shrink_to_fit());
        ingress.hosts.shrink_to_fit();
        ingress.certificates.shrink_to_fit();
        Ok(Some(ingress))
    }

    pub(super) fn inherit(&mut self, former: Self) {
        if self.is_stub && !former.is_stub && former.uid == self.uid {
            let Self { labels, names_class, excess, shared_with, annotations, .. } = std::mem::take(self);
            *self = Self { labels, names_class, excess, shared_with, annotations, errors: Vec::new(), ..former };
        }
    }

    pub fn secrets(&self) -> impl Iterator<Item = &Key> {
        let client_ca = self.annotations.iter().filter_map(|annotations| annotations.client_ca.as_ref());
        self.certificates.iter().map(|(secret, _)| secret).chain(client_ca)
    }

    fn note_expression(&mut self, host: &HostPattern, path: &HTTPIngressPath) {
        let text = path.path.as_deref().unwrap_or_default();
        let is_declared = self.annotations.as_ref().is_some_and(|annotations| annotations.paths_are_expressions);
        if path.path_type != "Exact"
            && let Some(prefix) = expression_prefix(text, is_declared).and_then(|it| PathPattern::prefix(it).ok())
        {
            self.expressions.push((text.into(), Rule::new(vec![host.clone()], vec![prefix], Vec::new())));
        }
    }

    /// Keeps a bounded number of its hosts and certificates, so that its traffic does not fall to someone else.
    /// It answers 503 for what no other rule on those hosts takes.
    fn into_stub(mut self, key: &Key, spec: &IngressSpec, excess: String) -> Self {
        for text in spec.rules.iter().flatten().filter_map(|rule| rule.host.as_deref()).take(MOST_ENTRIES) {
            let host = self.host("spec.rules", text);
            let host = host.filter(|host| *host != HostPattern::Any && !self.hosts.contains(host));
            self.hosts.extend(host);
        }
        if !self.hosts.is_empty() {
            let rule = Rule::new(self.hosts.clone(), vec![PathPattern::last_resort()], Vec::new());
            self.backends.push((None, vec![rule]));
        }
        let mut tls_hosts = 0;
        for (index, entry) in spec.tls.iter().flatten().enumerate() {
            let named = entry.hosts.as_ref().map_or(0, Vec::len);
            tls_hosts += if named == 0 { self.hosts.len().max(1) } else { named };
            if tls_hosts > MOST_ENTRIES {
                break;
            }
            self.add_certificate(index, key, entry);
        }
        Self { errors: Vec::new(), excess: Some(excess.into()), is_stub: true, ..self }
    }

    fn host(&mut self, field: &str, text: &str) -> Option<HostPattern> {
        HostPattern::parse(text)
            .map(HostPattern::one_label)
            .map_err(|cause| self.errors.push(format!("{field}: {cause}")))
            .ok()
    }

    fn add(&mut self, field: &str, key: &Key, backend: &IngressBackend, rule: Rule) {
        let target = service_port(field, key, backend).map_err(|error| self.errors.push(error)).ok();
        match self.backends.iter_mut().find(|(known, _)| *known == target) {
            Some((_, rules)) => rules.push(rule),
            None => self.backends.push((target, vec![rule])),
        }
    }

    /// The default backend takes what no rule does: first on this Ingress's hosts, then on any.
    fn add_default(&mut self, key: &Key, backend: &IngressBackend) {
        let mut hosts = self.hosts.clone();
        if !hosts.contains(&HostPattern::Any) {
            hosts.push(HostPattern::Any);
        }
        if self.hosts.is_empty() {
            self.hosts.push(HostPattern::Any);
        }
        self.add("spec.defaultBackend", key, backend, Rule::new(hosts, vec![PathPattern::last_resort()], Vec::new()));
    }

    fn add_certificate(&mut self, index: usize, key: &Key, entry: &IngressTLS) {
        let hosts: Vec<_> = match entry.hosts.as_deref() {
            None | Some([]) => self.hosts.clone(),
            Some(hosts) => {
                hosts.iter().filter_map(|host| self.host(&format!("spec.tls[{index}].hosts"), host)).collect()
            }
        };
        self.tls_hosts.extend_from_slice(&hosts);
        // An entry without a Secret leaves its hosts to the certificate files.
        if let Some(secret) = entry.secret_name.as_deref().filter(|name| !name.is_empty()) {
            self.certificates.push((key.sibling(secret), hosts));
        }
    }
}

/// Paths and TLS hosts. A TLS entry without hosts stands for every rule's.
fn entries(spec: &IngressSpec) -> usize {
    let rules = spec.rules.as_deref().unwrap_or_default();
    let paths = rules.iter().map(|rule| rule.http.as_ref().map_or(0, |http| http.paths.len()).max(1));
    let hosts = spec.tls.iter().flatten().map(|entry| match entry.hosts.as_deref() {
        None | Some([]) => rules.len().max(1),
        Some(hosts) => hosts.len(),
    });
    paths.chain(hosts).sum()
}

/// If the path is meant as a regular expression, the whole segments with which every match of it begins.
///
/// Real paths have `(`, `+` and `$` too, as in `/c++` and `/$metadata`. These count only if an annotation declares
/// that paths are expressions, or in a form that only an expression has.
fn expression_prefix(path: &str, is_declared: bool) -> Option<&str> {
    let first = path.find(['*', '|', '^', '\\', '[', '{', '?', '(', '+', '$'])?;
    let is_plainly_one =
        path.contains(['*', '|', '^', '\\', '[', '{', '?']) || path.contains(".+") || path.ends_with('$');
    let (literal, rest) = path.split_at(first);
    let ends_a_segment = ["(/|$)", "($|/)", "(?:/|$)", "(/.*)", "$"].iter().any(|end| rest.starts_with(end));
    let prefix = if ends_a_segment { literal } else { literal.rsplit_once('/').map_or("", |(parent, _)| parent) };
    (is_declared || is_plainly_one).then_some(prefix)
}

fn path_pattern(path: &HTTPIngressPath) -> Result<PathPattern, String> {
    let text = path.path.as_deref().unwrap_or_default();
    match path.path_type.as_str() {
        "Exact" => PathPattern::exact(text),
        "Prefix" | "ImplementationSpecific" => PathPattern::prefix(text),
        other => Err(format!("expected the pathType Exact, Prefix or ImplementationSpecific, found {other:?}")),
    }
}

fn service_port(field: &str, key: &Key, backend: &IngressBackend) -> Result<ServicePort, String> {
    let service = backend.service.as_ref().ok_or_else(|| format!("{field}: only a Service can be a backend"))?;
    let port = service.port.clone().unwrap_or_default();
    let (number, name) = (port.number.filter(|number| *number != 0), port.name.filter(|name| !name.is_empty()));
    ServicePort::new(&format!("{field}.service"), key, &service.name, number, name.as_deref())
}
