//! Applies an Ingress's annotations to its routes, and reports what is not honoured.

use std::sync::Arc;

use super::access::tighten;
use super::lookup::Lookup;
use crate::model::{Annotations, Class, Ingress, Kind, Object, Redirect};
use crate::net::tls::{ClientAuth, HostTls};
use crate::routing::{Access, HostPattern, Policy, Route, Rule, Timeouts};

/// So many names fit into one message.
const NAMES_IN_A_MESSAGE: usize = 10;

/// `routes` already have the Ingress's RoutePolicy, if there is one. Both apply.
pub fn apply(lookup: &mut Lookup<'_>, ingress: &Ingress, routes: &mut Vec<Route>) {
    if let Some(given) = &ingress.annotations {
        report(lookup, given);
        let policy = policy(lookup, given, routes.first().and_then(|route| route.policy.as_deref()));
        let (read, send) = (given.read_timeout, given.send_timeout);
        for route in routes.iter_mut() {
            route.policy = Some(Arc::clone(&policy));
            route.timeouts =
                read.or(send).map(|_| Timeouts { response_header: read, read, send, ..Timeouts::default() }.into());
        }
        if given.redirect == Redirect::TlsHosts {
            redirect_tls_hosts(&ingress.tls_hosts, &policy, routes);
        }
    }
    if !ingress.expressions.is_empty() {
        guard_expressions(lookup, ingress, routes);
    }
}

fn report(lookup: &mut Lookup<'_>, given: &Annotations) {
    for names in given.closing.chunks(NAMES_IN_A_MESSAGE) {
        let message =
            format!("every request gets 403, because wakegate cannot give the protection of {}", names.join(", "));
        lookup.report(Class::Rejected, "UnsupportedProtection", message);
    }
    for names in given.ignored.chunks(NAMES_IN_A_MESSAGE) {
        let message = format!("these annotations have no effect: {}", names.join(", "));
        lookup.report(Class::Warning, "AnnotationIgnored", message);
    }
}

fn policy(lookup: &mut Lookup<'_>, given: &Annotations, attached: Option<&Policy>) -> Arc<Policy> {
    let mut policy = attached.cloned().unwrap_or_default();
    (policy.backend_https, policy.backend_http2) = (given.backend_https, given.backend_http2);
    policy.affinity_cookie = policy.affinity_cookie.or_else(|| given.affinity_cookie.clone());
    let client_auth = client_auth(lookup, given);
    let mut access = Access {
        closed: !given.closing.is_empty() || (given.client_ca.is_some() && client_auth.is_none()),
        deny: given.deny.as_slice().into(),
        redirect_to_https: given.redirect == Redirect::All,
        tls: client_auth.map(|auth| HostTls { client_auth: Some(auth), ..HostTls::default() }.into()),
        trusts_ssl_client_headers: given.client_ca.is_some(),
        allow: None,
    };
    for list in &given.allow {
        tighten(&mut access, &Access { allow: Some(list.clone()), ..Access::default() });
    }
    if (access.is_restrictive() || access.redirect_to_https) && !tighten(policy.access.get_or_insert_default(), &access)
    {
        let message = "its annotations and its RoutePolicy verify clients differently, so every request gets 403";
        lookup.report(Class::Rejected, "UnsupportedProtection", message);
    }
    Arc::new(policy)
}

fn client_auth(lookup: &mut Lookup<'_>, given: &Annotations) -> Option<ClientAuth> {
    let key = given.client_ca.as_ref()?;
    let roots = lookup.roots(key)?;
    if matches!(lookup.get(Kind::Secret, key), Some(Object::Secret(secret)) if secret.has_revocations) {
        let message = format!(
            "every request gets 403, because Secret {:?} has a ca.crl and wakegate does not check for revocation",
            key.name()
        );
        lookup.report(Class::Rejected, "UnsupportedProtection", message);
        return None;
    }
    Some(if given.client_certificate_optional { ClientAuth::optional(roots) } else { ClientAuth::require(roots) })
}

/// A host without a certificate stays on plain HTTP, so a route with both kinds of host is split in two.
fn redirect_tls_hosts(tls_hosts: &[HostPattern], policy: &Policy, routes: &mut Vec<Route>) {
    let has_tls = |host: &HostPattern| {
        tls_hosts.iter().any(|tls| tls == host || matches!(host, HostPattern::Exact(name) if tls.matches(name)))
    };
    let mut redirecting = policy.clone();
    redirecting.access.get_or_insert_default().redirect_to_https = true;
    let redirecting = Arc::new(redirecting);
    for route in std::mem::take(routes) {
        for (is_tls, policy) in [(true, Some(Arc::clone(&redirecting))), (false, route.policy.clone())] {
            let rules = route.rules.iter().map(|rule| rule.for_hosts(|host| has_tls(host) == is_tls));
            let rules: Arc<[Rule]> = rules.filter(|rule| !rule.hosts().is_empty()).collect();
            if !rules.is_empty() {
                routes.push(Route { policy, rules, ..route.clone() });
            }
        }
    }
}

/// Requests that an expression was meant to take fall to a wider rule, which may lead to the same app with no
/// access rules. So on an Ingress that has such rules, everything that the expression could match is closed.
fn guard_expressions(lookup: &mut Lookup<'_>, ingress: &Ingress, routes: &mut Vec<Route>) {
    let guarded = routes.first().filter(|route| {
        route.policy.as_ref().and_then(|policy| policy.access.as_ref()).is_some_and(Access::is_restrictive)
    });
    let effect =
        if guarded.is_some() { "; the Ingress has access rules, so what they could match gets 403" } else { "" };
    for expressions in ingress.expressions.chunks(NAMES_IN_A_MESSAGE) {
        let paths: Vec<_> = expressions.iter().map(|(path, _)| format!("\"{path:.80}\"")).collect();
        let message = format!(
            "regular expressions are not supported, and these paths match only as text: {}{effect}",
            paths.join(", ")
        );
        lookup.report(Class::Rejected, "RegexPath", message);
    }
    let Some(model) = guarded else { return };
    let is_own = |rule: &&Rule| routes.iter().any(|route| route.rules.contains(rule));
    let rules: Arc<[Rule]> =
        ingress.expressions.iter().map(|(_, rule)| rule).filter(|rule| !is_own(rule)).cloned().collect();
    if !rules.is_empty() {
        let mut policy = model.policy.as_deref().cloned().unwrap_or_default();
        policy.access.get_or_insert_default().closed = true;
        // As the oldest route, it wins the tie with an open rule for the same prefix.
        routes.push(Route { policy: Some(policy.into()), rules, created: i64::MIN, ..model.clone() });
    }
}
