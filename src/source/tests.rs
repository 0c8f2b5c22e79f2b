//! The feed, store and compiler together, driven by the events that a watch would send.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::FutureExt;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::feed::Feed;
use super::options::{Options, Origin};
use crate::compile::{Applied, Compiler};
use crate::model::{Decoder, Key, Kind, Metadata, Object, Purpose, Secret, Unusable, Update};
use crate::routing::{Route, Rule};
use crate::store::{Availability, Event, Need};
use crate::wake::Registry;

struct Rig {
    feed: Feed,
    events: mpsc::Sender<Event>,
    decoder: Decoder,
    counts: Arc<Registry>,
    compiler: Compiler,
}

impl Rig {
    /// Synced, with nothing in it.
    fn new(purpose: Purpose) -> Self {
        Self::starting_with(purpose, [])
    }

    fn starting_with<'a>(purpose: Purpose, objects: impl IntoIterator<Item = &'a Value>) -> Self {
        let options = Options {
            origin: Origin::Manifests("unused".into()),
            service_ports: None,
            remote_services: true,
            namespaces: Vec::new(),
            ignored_namespaces: Vec::new(),
            ingress_class: Some("ours".into()),
            hosts: super::HostOptions::default(),
        };
        let subscriptions = options.for_routes(&[
            (Kind::RoutePolicy, Need::Optional),
            (Kind::RemoteService, Need::Optional),
            (Kind::Service, Need::Optional),
            (Kind::EndpointSlice, Need::Optional),
        ]);
        let (events, receiver) = mpsc::channel(1024);
        let (decoder, counts) = (Decoder::new(purpose, Some("ours")), Arc::new(Registry::new(false)));
        let lists = (0..subscriptions.len()).map(|index| Event::ListEnded(index, Availability::Available));
        let feed = Feed::idle(subscriptions, decoder.clone(), receiver);
        let mut rig =
            Self { feed, events, decoder, compiler: Compiler::new(Arc::clone(&counts), Vec::new(), true), counts };
        let first: Vec<_> = objects.into_iter().map(|object| Event::Updated(rig.decode(object))).collect();
        rig.send(first.into_iter().chain(lists).chain(peer_secrets())).expect("the first sync is announced");
        rig
    }

    /// `None` if the events gave nothing to publish.
    fn send(&mut self, events: impl IntoIterator<Item = Event>) -> Option<Applied> {
        for event in events {
            assert!(self.events.try_send(event).is_ok());
        }
        let changes = self.feed.changes(|_| {}).now_or_never()?;
        Some(self.compiler.apply(&self.feed.store, &changes))
    }

    fn decode(&self, object: &Value) -> Update {
        let is_its = |kind: &Kind| object["kind"] == kind.name() || object["kind"] == format!("{kind:?}");
        let kind = Kind::ALL.into_iter().find(is_its).unwrap();
        let json = object.to_string();
        self.decoder.decode(kind, &Metadata::of(&json).unwrap(), &json)
    }

    fn put<'a>(&mut self, objects: impl IntoIterator<Item = &'a Value>) -> Option<Applied> {
        let events: Vec<_> = objects.into_iter().map(|object| Event::Updated(self.decode(object))).collect();
        self.send(events)
    }

    fn index(&self, kind: Kind) -> usize {
        self.feed.store.subscriptions.iter().position(|(to, _)| to.kind == kind).unwrap()
    }

    fn find(&self, host: &str) -> Option<Arc<Route>> {
        Some(Arc::clone(self.compiler.table.find(host, "/", &http::HeaderMap::new()).unwrap()?.route))
    }

    fn reasons(&self, kind: Kind, name: &str) -> Vec<&'static str> {
        let diagnosis = self.compiler.diagnose(&(kind, Key::new("ns", name))).unwrap();
        diagnosis.problems.iter().map(|problem| problem.reason).collect()
    }

    /// Everything that a request, a scaler or the operator could observe.
    fn describe(&self) -> String {
        let mut lines = Vec::new();
        for route in self.compiler.table.routes() {
            let excluded = route.static_routes.iter().flat_map(|it| &it.rules).flat_map(Rule::hosts);
            let excluded: BTreeSet<_> = excluded.map(ToString::to_string).collect();
            let policy = route.policy.as_ref().map(|policy| (&policy.names, &policy.access, &policy.dont_wake));
            let endpoints = route.target.as_ref().map(|backend| backend.endpoints());
            let mut followers = self.compiler.wake.followers(route.counts.key());
            followers.sort();
            lines.push(format!("{} {:?} {excluded:?} {endpoints:?} {policy:?} {followers:?}", route.id, route.rules));
        }
        lines.sort();
        let mut keys: Vec<_> = self.counts.all().iter().map(|counts| Arc::clone(counts.key())).collect();
        keys.sort();
        format!("{}{keys:?} {}", lines.join("\n"), self.compiler.routed)
    }

    fn diagnoses(&self) -> std::collections::BTreeMap<(Kind, Key), crate::model::Diagnosis> {
        self.compiler.ids().map(|id| (id.clone(), self.compiler.diagnose(id).unwrap())).collect()
    }
}

fn object(kind: Kind, name: &str, spec: Value) -> Value {
    let mut object = json!({"kind": kind.name(), "metadata": {"namespace": "ns", "name": name, "uid": name}});
    object["spec"] = spec;
    object
}

fn route(name: &str, host: &str, service: &str) -> Value {
    let metric = json!({"concurrency": {"targetValue": 1}});
    let spec =
        json!({"rules": [{"hosts": [host]}], "target": {"service": service, "port": 80}, "scalingMetric": metric});
    object(Kind::InterceptorRoute, name, spec)
}

fn service(name: &str, port: u16) -> Value {
    object(Kind::Service, name, json!({"ports": [{"name": "http", "port": port}]}))
}

fn slice(name: &str, service: &str, addresses: &[&str]) -> Value {
    let mut slice = object(Kind::EndpointSlice, name, Value::Null);
    slice["metadata"]["labels"] = json!({"kubernetes.io/service-name": service});
    slice["ports"] = json!([{"name": "http", "port": 8080}]);
    slice["endpoints"] = addresses.iter().map(|address| json!({"addresses": [address]})).collect();
    slice
}

/// What fetching the Secrets of the random RemoteServices would bring.
fn peer_secrets() -> [Event; 3] {
    let missing = || Secret::unusable(Unusable::Missing).into();
    ["ns", "other", "third"].map(|namespace| Event::SecretFetched(Key::new(namespace, "west"), missing()))
}

fn random_object(random: &mut fastrand::Rng) -> Value {
    let [name, host, other] = [(); 3].map(|()| random.choice(["a", "b", "c"]).unwrap());
    let kind = random.choice(["InterceptorRoute", "HTTPScaledObject", "Ingress", "Service"]).unwrap();
    let backend = json!({"service": {"name": other, "port": {"name": "http"}}});
    let mut object = match random.u8(..11) {
        0 => route(name, host, other),
        9 | 10 => {
            let hosts = [(); 2].map(|()| random.choice(["a", "x.a", "*.a", "*"]).unwrap());
            let mut route = route(name, host, other);
            route["spec"]["rules"] = json!([{"hosts": hosts, "paths": [{"value": random.choice(["/", "/part"])}]}]);
            route["metadata"]["annotations"] = json!({"wakegate.dev/share-hosts-with": random.choice(["", "other"])});
            route
        }
        1 => object(
            Kind::HttpScaledObject,
            name,
            json!({"hosts": [host], "scaleTargetRef": {"service": other, "port": 80}}),
        ),
        2 => {
            let mut service = service(name, random.u16(80..82));
            service["spec"]["selector"] = json!({"app": name});
            if random.bool() {
                service["spec"]["selector"]["wakegate.dev/proxy"] = "true".into();
            }
            if random.u8(..4) == 0 {
                let owner = json!({"apiVersion": "wakegate.dev/v1alpha1", "kind": "RemoteService", "name": name, "controller": true});
                service["metadata"]["ownerReferences"] = json!([owner]);
            }
            service
        }
        3 if random.bool() => {
            let peer = json!({"address": "west.test:1", "secretName": "west"});
            object(Kind::RemoteService, name, json!({"peer": peer, "service": {"namespace": "far", "name": other}}))
        }
        3 => slice(name, other, &["192.0.2.1", "192.0.2.2"][..random.usize(..3)]),
        4 | 5 => {
            let rule =
                json!({"host": host, "http": {"paths": [{"pathType": "Prefix", "path": "/", "backend": backend}]}});
            let class = random.choice([json!("ours"), json!("theirs"), Value::Null]);
            object(Kind::Ingress, name, json!({"ingressClassName": class, "rules": [rule]}))
        }
        6 => {
            let mut class = object(Kind::IngressClass, "ours", json!({"controller": "wakegate.dev/ingress"}));
            class["metadata"]["annotations"] =
                json!({"ingressclass.kubernetes.io/is-default-class": random.bool().to_string()});
            class
        }
        _ => {
            let allow = random.choice([json!(["192.0.2.0/24"]), json!(["nonsense"]), Value::Null]);
            let mut spec = json!({"wakeWith": random.bool().then_some([other]), "allowCIDRs": allow});
            spec["export"] = json!(random.bool().then(|| json!({"to": ["east.test"]})));
            if random.bool() {
                spec["targetRefs"] = json!([{"kind": kind, "name": host}]);
            } else {
                spec["targetSelector"] = json!({"matchLabels": {"env": random.choice(["x", "x", "y", "no good"])}});
            }
            object(Kind::RoutePolicy, name, spec)
        }
    };
    object["metadata"]["labels"]["env"] = json!(random.choice(["x", "y"]));
    object["metadata"]["namespace"] = json!(random.choice(["ns", "ns", "other", "third"]));
    object["metadata"]["creationTimestamp"] = json!(format!("2026-01-0{}T00:00:00Z", random.u8(1..4)));
    object
}

#[test]
fn rebuilding_in_steps_equals_starting_afresh_with_the_record_of_claims() {
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut stepwise = Rig::new(Purpose::Routing);
        let mut present = std::collections::BTreeMap::new();
        for step in 0..60 {
            let before = stepwise.diagnoses();
            let mut burst = Vec::new();
            for _ in 0..random.usize(1..4) {
                let object = random_object(&mut random);
                let update = stepwise.decode(&object);
                if random.u8(..4) == 0 {
                    present.remove(&update.id);
                    burst.push(Event::Deleted(update.id.0, update.id.1));
                } else {
                    present.insert(update.id.clone(), object);
                    burst.push(Event::Updated(update));
                }
            }
            let touched = stepwise.send(burst.into_iter().chain(peer_secrets())).unwrap_or_default().touched;

            let record = stepwise.compiler.ownership.record();
            let record = json!({"kind": "HostClaims", "metadata": {"name": "record"}, "data": record});
            let fresh = Rig::starting_with(Purpose::Routing, present.values().chain([&record]));
            assert_eq!(stepwise.describe(), fresh.describe(), "seed {seed}, step {step}");
            let after = stepwise.diagnoses();
            assert_eq!(after, fresh.diagnoses(), "seed {seed}, step {step}");
            for id in before.keys().chain(after.keys()).filter(|id| before.get(*id) != after.get(*id)) {
                assert!(touched.contains(id), "seed {seed}, step {step}: {id:?} changed unannounced");
            }
        }
    }
}

#[test]
fn a_change_rebuilds_only_what_reads_it() {
    let mut rig = Rig::new(Purpose::Routing);
    rig.put(&[route("a", "a", "a"), route("b", "b", "b"), service("a", 80), service("b", 80)]);
    let (a, b) = (rig.find("a").unwrap(), rig.find("b").unwrap());

    let mut with_status = route("a", "a", "a");
    with_status["status"] = json!({"conditions": []});
    with_status["metadata"]["annotations"] = json!({"note": "x"});
    assert!(rig.put([&with_status]).is_none());

    let applied = rig.put(&[slice("a-1", "a", &["192.0.2.1"])]).unwrap();
    assert!(!applied.table_changed && applied.touched.is_empty());
    assert!(a.target.as_ref().unwrap().is_ready());

    rig.put(&[route("a", "new", "a")]);
    let new = rig.find("new").unwrap();
    assert!(Arc::ptr_eq(&new.counts, &a.counts));
    assert!(Arc::ptr_eq(new.target.as_ref().unwrap(), a.target.as_ref().unwrap()));
    assert!(Arc::ptr_eq(&rig.find("b").unwrap(), &b));
}

#[test]
fn a_request_that_outlives_its_route_still_hears_of_pods() {
    let mut rig = Rig::new(Purpose::Routing);
    rig.put(&[route("a", "a", "a"), service("a", 80)]);
    let held = rig.find("a").unwrap();
    rig.send([Event::Deleted(Kind::InterceptorRoute, Key::new("ns", "a"))]);
    rig.put(&[slice("a-1", "a", &["192.0.2.1"])]);
    assert!(held.target.as_ref().unwrap().is_ready());
}

#[test]
fn a_relist_is_published_whole_or_not_at_all() {
    let mut rig = Rig::new(Purpose::Routing);
    rig.put(&[route("kept", "kept", "s"), route("gone", "gone", "s")]);
    let (kept, index) = (rig.find("kept").unwrap(), rig.index(Kind::InterceptorRoute));
    let page = |rig: &Rig, names: &[&str]| {
        Event::Page(index, names.iter().map(|name| rig.decode(&route(name, name, "s"))).collect())
    };

    assert!(rig.send([Event::ListBegan(index), page(&rig, &["ghost", "gone"])]).is_none());
    assert!(rig.send([Event::ListBegan(index), page(&rig, &["kept"]), page(&rig, &["new"])]).is_none());
    rig.send([Event::ListEnded(index, Availability::Available)]);
    assert!(Arc::ptr_eq(&rig.find("kept").unwrap(), &kept));
    assert_eq!(["new", "gone", "ghost"].map(|host| rig.find(host).is_some()), [true, false, false]);
}

#[test]
fn an_undecodable_route_keeps_its_hosts_and_no_others() {
    let mut rig = Rig::new(Purpose::Routing);
    rig.put(&[
        object(
            Kind::InterceptorRoute,
            "a",
            json!({"rules": [{"hosts": ["a", "not a host"]}, {"hosts": ["?"]}], "target": 5}),
        ),
        object(Kind::HttpScaledObject, "b", json!({"hosts": "b"})),
        object(Kind::HttpScaledObject, "no-spec", Value::Null),
        object(Kind::Service, "s", json!({"ports": "many"})),
    ]);
    assert!(rig.find("a").unwrap().target.is_none());
    assert!(rig.find("other").is_none());
    assert_eq!(rig.reasons(Kind::HttpScaledObject, "no-spec"), ["Invalid"]);
}

#[test]
fn the_last_good_version_does_not_pass_to_a_new_object_of_the_name() {
    let mut rig = Rig::new(Purpose::Routing);
    let mut object = route("a", "a", "a");
    rig.put([&object]);
    object["spec"]["timeouts"] = json!({"readiness": "soon"});
    rig.put([&object]);
    assert!(rig.find("a").unwrap().target.is_some());
    object["metadata"]["uid"] = json!("another");
    rig.put([&object]);
    assert!(rig.find("a").unwrap().target.is_none());
}

#[test]
fn a_dual_stack_pod_counts_once() {
    let mut rig = Rig::new(Purpose::Routing);
    rig.put(&[
        route("a", "a", "a"),
        service("a", 80),
        slice("v4", "a", &["192.0.2.1"]),
        slice("v6", "a", &["2001:db8::1"]),
    ]);
    let pods = |rig: &Rig| format!("{:?}", rig.find("a").unwrap().target.as_ref().unwrap().endpoints().pods);
    assert_eq!(pods(&rig), "[192.0.2.1:8080]");
    let mut six_first = service("a", 80);
    six_first["spec"]["ipFamilies"] = json!(["IPv6", "IPv4"]);
    rig.put([&six_first]);
    assert_eq!(pods(&rig), "[[2001:db8::1]:8080]");
}

#[test]
fn only_named_secrets_are_kept() {
    let mut rig = Rig::new(Purpose::Routing);
    let fetched = |name| Event::SecretFetched(Key::new("ns", name), Secret::unusable(Unusable::Missing).into());
    let kept = |rig: &Rig| rig.feed.store.all(Kind::Secret).map(|(key, _)| key.to_string()).collect::<Vec<_>>();
    let ingress = |name, class: Value| {
        object(Kind::Ingress, name, json!({"ingressClassName": class, "tls": [{"secretName": name}]}))
    };
    rig.put(&[ingress("a", json!("ours")), ingress("b", json!("theirs")), ingress("c", Value::Null)]);
    rig.send(["a", "b", "c", "d"].map(fetched));
    assert_eq!(kept(&rig), ["ns/a"]);
    rig.send([Event::Deleted(Kind::Ingress, Key::new("ns", "a"))]);
    assert!(kept(&rig).is_empty());
}

#[test]
fn a_forbidden_look_is_unknown_rather_than_missing() {
    let mut rig = Rig::new(Purpose::Reviewing);
    rig.put(&[route("a", "a", "a")]);
    assert_eq!(rig.reasons(Kind::InterceptorRoute, "a"), ["ServiceNotFound"]);
    rig.send([Event::ListEnded(rig.index(Kind::Service), Availability::Forbidden)]);
    assert_eq!(rig.reasons(Kind::InterceptorRoute, "a"), ["Forbidden"]);
}

#[test]
fn the_scaler_gets_a_metric_whatever_else_is_wrong() {
    let mut rig = Rig::new(Purpose::Scaling);
    let mut scaling = |spec| {
        rig.put(&[object(Kind::HttpScaledObject, "a", spec)]);
        let Some(Object::Scaling(decoded)) = rig.feed.store.get(Kind::HttpScaledObject, &Key::new("ns", "a")) else {
            panic!("no metric");
        };
        (decoded.scaling.concurrency, decoded.scaling.rate.map(|rate| (rate.target, rate.window.as_secs())))
    };
    assert_eq!(scaling(json!({"hosts": 5})), (Some(100), None));
    assert_eq!(scaling(json!({"targetPendingRequests": 7})), (Some(7), None));
    assert_eq!(
        scaling(json!({"scalingMetric": {"concurrency": {}, "requestRate": {"window": "5m"}}})),
        (None, Some((100, 300)))
    );
    assert_eq!(
        scaling(json!({"scalingMetric": {"requestRate": {"targetValue": 2, "window": "soon"}}})),
        (None, Some((2, 300)))
    );
}

#[test]
fn an_ingress_past_a_bound_keeps_its_last_good_version_or_else_its_hosts() {
    let ingress = |path: &str, paths: usize| {
        let backend = json!({"service": {"name": "s", "port": {"number": 80}}});
        let paths = vec![json!({"pathType": "Prefix", "path": path, "backend": backend}); paths];
        let rules = json!([{"host": "a", "http": {"paths": paths}}, {}]);
        object(Kind::Ingress, "a", json!({"ingressClassName": "ours", "rules": rules}))
    };
    let mut rig = Rig::new(Purpose::Routing);
    rig.put(&[service("s", 80)]);
    for mut vast in [ingress("/", 5001), ingress(&"/x".repeat(60), 900)] {
        rig.put(&[ingress("/", 1)]);
        for class in ["first", "second"] {
            vast["metadata"]["annotations"] = json!({"ingressclass.kubernetes.io/is-default-class": class});
            rig.put([&vast]).unwrap();
            assert!(rig.find("a").unwrap().target.is_some());
            assert_eq!(rig.reasons(Kind::Ingress, "a"), ["Invalid"]);
        }
        vast["metadata"]["uid"] = json!("another");
        rig.put([&vast]);
        assert!(rig.find("a").unwrap().target.is_none() && rig.find("other").is_none());
    }
}

#[test]
fn a_config_map_past_the_budget_is_a_problem_of_the_route_that_names_it() {
    let mut rig = Rig::new(Purpose::Routing);
    let mut objects = vec![service("s", 80)];
    for name in ["a", "b", "c", "d", "e"] {
        let mut map = object(Kind::ConfigMap, name, Value::Null);
        map["metadata"]["labels"] = json!({"http.keda.sh/response-body": "true"});
        map["data"] = json!({"page": "x".repeat(1_000_000)});
        let mut route = route(name, name, "s");
        route["spec"]["coldStart"] = json!({"placeholder": {"response": {"bodyFromConfigMap": {"name": name}}}});
        objects.extend([map, route]);
    }
    let updates = objects.iter().map(|object| rig.decode(object)).collect();
    rig.send([Event::Replaced(updates)]);
    assert!(rig.reasons(Kind::InterceptorRoute, "d").is_empty());
    assert_eq!(rig.reasons(Kind::InterceptorRoute, "e"), ["ConfigMapOverBudget"]);
}

#[test]
fn a_policy_whose_backend_tls_cannot_be_read_lets_nothing_out() {
    for (limits, server_name) in [(json!("many"), "shop.test"), (json!({}), "not a name")] {
        let mut rig = Rig::new(Purpose::Routing);
        let target = json!({"kind": "InterceptorRoute", "name": "a"});
        let spec = json!({"targetRefs": [target], "limits": limits, "tls": {"backend": {"serverName": server_name}}});
        rig.put(&[route("a", "a.test", "web"), service("web", 80), object(Kind::RoutePolicy, "a", spec)]);
        assert!(rig.find("a.test").unwrap().target.is_none(), "{server_name}");
        let diagnosis = &rig.diagnoses()[&(Kind::RoutePolicy, Key::new("ns", "a"))];
        assert!(format!("{diagnosis:?}").contains("so its routes answer 503"), "{diagnosis:?}");
    }
}

#[test]
fn a_service_that_is_refused_or_given_back_keeps_its_routes_for_as_long_as_it_has_ports() {
    let selector = json!({"app": "db", "wakegate.dev/proxy": "true"});
    let refused = json!({"selector": selector, "internalTrafficPolicy": "Local", "ports": [{"port": 80}]});
    for spec in [refused, json!({"selector": {"app": "db"}, "ports": [{"port": 80}]})] {
        let service = json!({"kind": "Service", "metadata": {"name": "db"}, "spec": spec});
        let mut rig = Rig::starting_with(Purpose::Routing, [&service]);
        for (entry, is_served) in [("default/db:80", true), ("free since today", false)] {
            rig.put([&json!({"kind": "ServicePorts", "metadata": {"name": "ports"}, "data": {"20000": entry}})]);
            assert_eq!(rig.compiler.table.on_port("default/db:80").is_some(), is_served, "{service} {entry}");
        }
    }
}
