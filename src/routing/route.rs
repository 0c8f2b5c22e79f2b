//! A route, compiled: it already holds everything that its requests need.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::{Access, Policy, Rule, StaticReply};
use crate::upstream::ListedPort;
use crate::wake::{App, RouteCounts};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RouteKind {
    InterceptorRoute,
    HttpScaledObject,
    Ingress,
    Service,
}

impl RouteKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::InterceptorRoute => "InterceptorRoute",
            Self::HttpScaledObject => "HTTPScaledObject",
            Self::Ingress => "Ingress",
            Self::Service => "Service",
        }
    }
}

/// The object that a route came from. An Ingress makes one route for each of its backends, and a Service one for each
/// of its ports.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RouteId {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    pub kind: RouteKind,
}

impl fmt::Display for RouteId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}/{}", self.kind.as_str(), self.namespace, self.name)
    }
}

#[derive(Clone, Debug)]
pub struct Route {
    pub policy: Option<Arc<Policy>>,
    /// `None` for a route that cannot be used: it keeps its rules and answers 503.
    pub target: Option<Arc<App>>,
    /// `None` when the route sets none.
    pub timeouts: Option<Box<Timeouts>>,
    pub cold_start: Option<Box<ColdStart>>,
    pub static_routes: Box<[StaticRoute]>,
    pub counts: Arc<RouteCounts>,
    pub id: RouteId,
    /// Creation time in Unix seconds. The older route wins a tie.
    pub created: i64,
    pub rules: Arc<[Rule]>,
    /// The first static route is not the user's. It answers 404 for hosts that belong to other namespaces.
    pub excludes_hosts: bool,
    /// Set for a port of a Service that is adopted, imported or exported. Such a route has no rules. It takes all that
    /// comes to its own listener, and all that peers send to that port.
    pub port: Option<Box<ServedPort>>,
}

#[derive(Clone, Debug)]
pub struct ServedPort {
    /// `namespace/name:port`
    pub name: Arc<str>,
    pub number: u16,
    pub carriage: Carriage,
    /// The Service's own address may lead back to wakegate, and there is no private Service to dial instead.
    pub must_dial_pods: bool,
    /// All ports of the Service, if it is exported. Its policy says to whom.
    pub exported: Option<Arc<[ListedPort]>>,
}

/// How a Service port's traffic is carried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Carriage {
    /// As bytes, which wakegate does not read.
    Tcp,
    Http,
    /// As HTTP, to an app that speaks HTTP/2 without TLS.
    Http2,
}

impl Carriage {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Tcp => "raw TCP",
            Self::Http => "HTTP",
            Self::Http2 => "HTTP/2",
        }
    }
}

impl Route {
    /// A route with nothing optional set.
    pub fn new(
        id: RouteId,
        created: i64,
        rules: impl Into<Arc<[Rule]>>,
        target: Option<Arc<App>>,
        counts: Arc<RouteCounts>,
    ) -> Self {
        Self {
            id,
            created,
            rules: rules.into(),
            target,
            counts,
            timeouts: None,
            cold_start: None,
            static_routes: Box::default(),
            policy: None,
            excludes_hosts: false,
            port: None,
        }
    }

    pub fn is_raw_tcp(&self) -> bool {
        self.port.as_ref().is_some_and(|port| port.carriage == Carriage::Tcp)
    }

    pub fn has_fallback(&self) -> bool {
        self.cold_start.as_ref().is_some_and(|cold| cold.fallback.is_some())
    }

    /// Why its access rules keep out a connection from this address, whatever that goes on to send.
    pub fn refusal_for_tcp(&self, client: IpAddr) -> Option<&'static str> {
        self.policy.as_ref()?.access.as_ref()?.refusal_for_tcp(client)
    }

    /// The ports of its Service, if that is exported to a peer with one of these names.
    pub fn exported_to(&self, names: &[Box<str>]) -> Option<&Arc<[ListedPort]>> {
        let is_named = self.policy.as_ref()?.export_to.iter().any(|name| names.contains(name));
        self.port.as_ref()?.exported.as_ref().filter(|_| is_named)
    }

    /// Whether its traffic goes straight to pods, whatever the process does otherwise.
    pub fn must_dial_pods(&self) -> bool {
        self.port.as_ref().is_some_and(|port| port.must_dial_pods)
            || self.policy.as_ref().is_some_and(|policy| policy.affinity_cookie.is_some())
    }

    /// The app, and how long a connection to it may carry no payload before it stops counting.
    pub fn idle_rule(&self) -> Option<(&Arc<App>, Duration)> {
        self.target.as_ref().zip(self.policy.as_ref()?.idle_connections_after)
    }

    /// Whether some clients may not use it.
    pub fn is_guarded(&self) -> bool {
        self.policy.as_ref().and_then(|policy| policy.access.as_ref()).is_some_and(Access::is_restrictive)
    }
}

/// `None` takes the process's default, and zero turns the timeout off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timeouts {
    pub request: Option<Duration>,
    pub readiness: Option<Duration>,
    pub response_header: Option<Duration>,
    /// The longest that the app may be silent in the middle of its response's body.
    pub read: Option<Duration>,
    /// The longest that the app may take none of the request's body.
    pub send: Option<Duration>,
}

#[derive(Clone, Debug, Default)]
pub struct ColdStart {
    pub fallback: Option<Arc<App>>,
    pub placeholder: Option<StaticReply>,
    /// `None` takes the process's default.
    pub max_pending: Option<u32>,
    pub overflow: Overflow,
}

/// What a request gets when `max_pending` are held already.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Overflow {
    #[default]
    Reject,
    Placeholder,
}

/// Requests that are never counted.
#[derive(Clone, Debug)]
pub struct StaticRoute {
    pub rules: Box<[Rule]>,
    /// Answer even while the app is awake.
    pub always: bool,
    pub reply: StaticReply,
}
