//! The latest version of every object, with the indexes that keep a change local.

use std::sync::Arc;

use super::index::Index;
use super::subscription::{Availability, Subscription};
use crate::model::{Adoption, RemoteService, Service, assignments, private_name};
use crate::model::{Id, Ingress, IngressClass, Key, Kind, Map, Object, Policy, ScaledObject, Set, Slice, Update};

/// What has to be compiled again. An object may be listed because a related one has changed.
#[derive(Default)]
pub struct Changes {
    /// These are the first changes. Every object is new, so the lists below are left empty.
    pub are_first: bool,
    pub objects: Set<Id>,
    /// Services whose pods or ports changed.
    pub endpoints: Set<Key>,
    /// A kind became readable or stopped being so, which any object may care about.
    pub availability: bool,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.endpoints.is_empty() && !self.availability && !self.are_first
    }

    fn note_object(&mut self, kind: Kind, key: &Key) {
        if !self.are_first {
            self.objects.insert((kind, key.clone()));
        }
    }

    fn note_endpoints(&mut self, service: &Key) {
        if !self.are_first {
            self.endpoints.insert(service.clone());
        }
    }
}

/// A time in the life of the store, which moves on as each list begins.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct Epoch(u64);

struct Stored {
    object: Object,
    fingerprint: u64,
    last_seen: Epoch,
}

pub struct Store {
    /// By kind.
    objects: [Map<Key, Stored>; Kind::ALL.len()],
    epoch: Epoch,
    /// `None` until the subscription has been listed or refused.
    pub subscriptions: Vec<(Subscription, Option<Availability>)>,
    ingress_class: Option<Key>,
    /// The objects come from manifests, which no operator completes.
    pub is_from_files: bool,
    slices_by_service: Index<Key, Key>,
    adopted_by_private: Index<Key, Key>,
    ports_by_service: Index<Key, u16>,
    policies_by_target: Index<Id, Key>,
    /// The policies that have a selector.
    selectors_by_namespace: Index<Key, Key>,
    namers_by_secret: Index<Key, Id>,
    scaled_objects_by_subject: Index<Key, Key>,
    /// Secrets that may have become named or unnamed.
    pub secrets_to_review: Set<Key>,
    pub changes: Changes,
}

impl Store {
    pub fn new(subscriptions: Vec<Subscription>, ingress_class: Option<&str>) -> Self {
        Self {
            objects: Default::default(),
            epoch: Epoch::default(),
            subscriptions: subscriptions.into_iter().map(|subscription| (subscription, None)).collect(),
            ingress_class: ingress_class.map(|name| Key::new("", name)),
            is_from_files: false,
            slices_by_service: Index::default(),
            adopted_by_private: Index::default(),
            ports_by_service: Index::default(),
            policies_by_target: Index::default(),
            selectors_by_namespace: Index::default(),
            namers_by_secret: Index::default(),
            scaled_objects_by_subject: Index::default(),
            secrets_to_review: Set::default(),
            changes: Changes { are_first: true, ..Changes::default() },
        }
    }

    pub fn get(&self, kind: Kind, key: &Key) -> Option<&Object> {
        self.objects[kind as usize].get(key).map(|stored| &stored.object)
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = (&Key, &Object)> {
        self.objects[kind as usize].iter().map(|(key, stored)| (key, &stored.object))
    }

    pub fn count(&self, kind: Kind) -> usize {
        self.objects[kind as usize].len()
    }

    pub fn begin_epoch(&mut self) -> Epoch {
        self.epoch.0 += 1;
        self.epoch
    }

    /// The objects that have been neither put nor confirmed since `epoch` began.
    pub fn unseen_since(&self, kind: Kind, epoch: Epoch) -> impl Iterator<Item = &Key> {
        self.objects[kind as usize].iter().filter(move |(_, stored)| stored.last_seen < epoch).map(|(key, _)| key)
    }

    /// `None` if the kind is not asked for in this namespace, or not listed yet.
    pub fn availability(&self, kind: Kind, namespace: &str) -> Option<Availability> {
        self.subscriptions.iter().find(|(to, _)| to.kind == kind && to.covers(namespace))?.1
    }

    pub fn service(&self, key: &Key) -> Option<&Service> {
        match self.get(Kind::Service, key)? {
            Object::Service(service) => Some(service),
            _ => None,
        }
    }

    /// The Service, if it has ports on the interceptors or asks for them, or a policy names it for export. One that is
    /// given back keeps its ports a while.
    pub fn served(&self, key: &Key) -> Option<&Service> {
        let is_named_for_export = || {
            let named = self.policies_by_target.get(&(Kind::Service, key.clone()));
            named.iter().filter_map(|key| self.policy(key)).any(|(_, policy)| !policy.export_to.is_empty())
        };
        let is_served = |it: &&Service| {
            it.adoption.is_some() || self.has_ports(key) || self.is_imported(key) || is_named_for_export()
        };
        self.service(key).filter(is_served)
    }

    pub fn remote_service(&self, key: &Key) -> Option<&RemoteService> {
        match self.get(Kind::RemoteService, key)? {
            Object::Remote(remote) => Some(remote),
            _ => None,
        }
    }

    /// Whether the Service stands for the RemoteService of its name. In files, one without a selector does.
    pub fn is_imported(&self, key: &Key) -> bool {
        self.service(key).is_some_and(|service| {
            let is_blank = service.selector.is_none() && service.external_name.is_none();
            service.is_imported || (self.is_from_files && is_blank && self.remote_service(key).is_some())
        })
    }

    /// Whether the Secrets that Ingresses and policies name are read. A RemoteService's may be read without them.
    pub fn reads_tls_secrets(&self) -> bool {
        self.ingress_class.is_some()
    }

    pub fn has_ports(&self, service: &Key) -> bool {
        !self.ports_by_service.get(service).is_empty()
    }

    /// The key of the private Service that selects this one's pods, whether or not that exists yet.
    pub fn private_service(&self, key: &Key) -> Option<Key> {
        let is_proxied = self.service(key)?.adoption == Some(Adoption::Proxy);
        is_proxied.then(|| key.sibling(&private_name(key.name())))
    }

    /// The slices that list a Service's pods: its own and its private Service's, but none that wakegate has written.
    pub fn slices(&self, service: &Key) -> impl Iterator<Item = &Slice> {
        let private = self.private_service(service).map_or(&[][..], |private| self.slices_by_service.get(&private));
        let keys = self.slices_by_service.get(service).iter().chain(private);
        keys.filter_map(|key| match self.get(Kind::EndpointSlice, key)? {
            Object::Slice(slice) if !slice.is_wakegates => Some(&**slice),
            _ => None,
        })
    }

    fn note_endpoints(&mut self, service: &Key) {
        for key in self.adopted_by_private.get(service).iter().chain([service]) {
            self.changes.note_endpoints(key);
        }
    }

    /// The policies that name or select a target, oldest first.
    pub fn policies(&self, target: &Id) -> Vec<(&Key, &Policy)> {
        let named = self.policies_by_target.get(target).iter().filter_map(|key| self.policy(key));
        let selectors = self.selectors(&target.1).iter().filter_map(|key| self.policy(key));
        let selecting = selectors.filter(|(_, policy)| self.is_selected(target.0, &target.1, policy));
        let mut found: Vec<_> = named.chain(selecting).collect();
        found.sort_by_key(|(key, policy)| policy.rank(key));
        found.dedup_by_key(|(key, _)| *key);
        found
    }

    /// What the selector of the policy `key` matches.
    pub fn selected_by(&self, key: &Key, policy: &Policy) -> Vec<Id> {
        let mut selected = Vec::new();
        for kind in Kind::TARGETS.into_iter().filter(|_| policy.selector.is_some()) {
            let matching =
                self.in_namespace(kind, key.namespace()).filter(|(key, _)| self.is_selected(kind, key, policy));
            selected.extend(matching.map(|(key, _)| (kind, key.clone())));
        }
        selected
    }

    /// A Service that is being given back stays selected, so that its access rules last as long as its ports.
    fn is_selected(&self, kind: Kind, key: &Key, policy: &Policy) -> bool {
        self.get(kind, key).and_then(Object::labels).is_some_and(|labels| policy.selects(labels))
            && (kind != Kind::Ingress || self.ingress(key).is_some())
            && (kind != Kind::Service || self.served(key).is_some())
    }

    pub fn in_namespace(&self, kind: Kind, namespace: &str) -> impl Iterator<Item = (&Key, &Object)> {
        let prefix = format!("{namespace}/");
        self.all(kind).filter(move |(key, _)| key.as_str().starts_with(&prefix))
    }

    fn policy<'s>(&'s self, key: &'s Key) -> Option<(&'s Key, &'s Policy)> {
        match self.get(Kind::RoutePolicy, key)? {
            Object::Policy(policy) => Some((key, policy)),
            _ => None,
        }
    }

    /// The policies with a selector in the namespace of `key`.
    fn selectors(&self, key: &Key) -> &[Key] {
        if self.selectors_by_namespace.keys().next().is_none() {
            return &[];
        }
        self.selectors_by_namespace.get(&key.sibling(""))
    }

    /// The ScaledObjects with a trigger for `subject`, which is a route or an Ingress's backend, in order of name.
    pub fn scaled_objects(&self, subject: &Key) -> Vec<(&Key, &Arc<ScaledObject>)> {
        let keys = self.scaled_objects_by_subject.get(subject).iter();
        let mut found: Vec<_> = keys
            .filter_map(|key| match self.get(Kind::ScaledObject, key)? {
                Object::ScaledObject(scaled_object) => Some((key, scaled_object)),
                _ => None,
            })
            .collect();
        found.sort_by_key(|(key, _)| *key);
        found
    }

    /// Every subject that some ScaledObject has a trigger for.
    pub fn scaled_subjects(&self) -> impl Iterator<Item = &Key> {
        self.scaled_objects_by_subject.keys()
    }

    /// Whether it is known that no ScaledObject has a trigger for `subject`.
    pub fn lacks_scaled_object(&self, subject: &Key) -> bool {
        self.availability(Kind::ScaledObject, subject.namespace()).is_some_and(|it| it != Availability::Forbidden)
            && self.scaled_objects_by_subject.get(subject).is_empty()
    }

    /// The Ingress, if it is ours to serve.
    pub fn ingress(&self, key: &Key) -> Option<&Ingress> {
        let Object::Ingress(ingress) = self.get(Kind::Ingress, key)? else {
            return None;
        };
        let is_ours = match self.get(Kind::IngressClass, self.ingress_class.as_ref()?) {
            Some(Object::IngressClass(IngressClass { is_ours, is_default })) => {
                *is_ours && (ingress.names_class || *is_default)
            }
            _ => ingress.names_class,
        };
        is_ours.then_some(ingress)
    }

    pub fn is_named(&self, secret: &Key) -> bool {
        self.namers_by_secret.get(secret).iter().any(|(kind, key)| match kind {
            Kind::Ingress => self.ingress(key).is_some(),
            Kind::RemoteService => true,
            _ => self.reads_tls_secrets(),
        })
    }

    pub fn named_secrets(&self) -> impl Iterator<Item = &Key> {
        self.namers_by_secret.keys().filter(|secret| self.is_named(secret))
    }

    /// Notes that the object still exists, and tells whether the store has this very version.
    pub fn confirm(&mut self, update: &Update) -> bool {
        let (kind, key) = &update.id;
        let Some(stored) = self.objects[*kind as usize].get_mut(key) else { return false };
        stored.last_seen = self.epoch;
        stored.fingerprint == update.fingerprint
    }

    pub fn put(&mut self, update: Update) {
        let Update { id, mut object, fingerprint, .. } = update;
        let (kind, last_seen) = (id.0, self.epoch);
        let Some((place, key, known)) = self.objects[kind as usize].get_full_mut(&id.1) else {
            self.index(&id, &object, true);
            self.objects[kind as usize].insert(id.1, Stored { object, fingerprint, last_seen });
            return;
        };
        known.last_seen = last_seen;
        if std::mem::replace(&mut known.fingerprint, fingerprint) == fingerprint {
            return;
        }
        // The key that is there stays, as others share its text.
        let (id, former) = ((kind, key.clone()), std::mem::replace(&mut known.object, Object::Ignored));
        match (former, &object) {
            // The commonest change, which leaves the indexes as they are.
            (Object::Slice(former), Object::Slice(slice)) if former.service == slice.service => {
                self.note_endpoints(&slice.service);
            }
            (former, _) => {
                self.index(&id, &former, false);
                object.inherit(former);
                self.index(&id, &object, true);
            }
        }
        self.objects[kind as usize][place].object = object;
    }

    pub fn remove(&mut self, id: &Id) -> Option<Object> {
        let Stored { object, .. } = self.objects[id.0 as usize].swap_remove(&id.1)?;
        self.index(id, &object, false);
        Some(object)
    }

    /// Enters an object in the indexes or takes it out, and notes what that touches.
    fn index(&mut self, id: &Id, object: &Object, present: bool) {
        let key = &id.1;
        let mut secrets = Vec::new();
        match object {
            Object::Slice(slice) => {
                self.slices_by_service.set(&slice.service, key, present);
                return self.note_endpoints(&slice.service);
            }
            Object::Service(service) => {
                if service.adoption == Some(Adoption::Proxy) {
                    self.adopted_by_private.set(&key.sibling(&private_name(key.name())), key, present);
                }
                self.note_endpoints(key);
            }
            Object::Files(record) if id.0 == Kind::ServicePorts => {
                for (port, assignment) in assignments(record) {
                    self.ports_by_service.set(&assignment.service, &port, present);
                    // A Service that can be adopted and asks for it has its routes whatever the record says.
                    if self
                        .service(&assignment.service)
                        .is_some_and(|it| it.adoption.is_none() || it.obstacle.is_some())
                    {
                        self.changes.note_object(Kind::Service, &assignment.service);
                        for policy in self.selectors(&assignment.service).to_vec() {
                            self.changes.note_object(Kind::RoutePolicy, &policy);
                        }
                    }
                }
            }
            Object::Policy(policy) => {
                for target in &policy.targets {
                    self.policies_by_target.set(target, key, present);
                    // Access rules follow the name, whatever the kind.
                    for kind in Kind::TARGETS {
                        if kind == target.0 || self.get(kind, &target.1).is_some() {
                            self.changes.note_object(kind, &target.1);
                        }
                    }
                }
                if policy.selector.is_some() {
                    self.selectors_by_namespace.set(&key.sibling(""), key, present);
                    if !self.changes.are_first {
                        self.selected_by(key, policy).iter().for_each(|target| self.touch(target));
                    }
                }
                secrets.extend(policy.secrets());
            }
            Object::Remote(remote) => {
                secrets.extend(remote.spec.iter().map(|spec| &spec.secret));
                self.changes.note_object(Kind::Service, key);
                self.note_endpoints(key);
            }
            Object::Ingress(ingress) => secrets.extend(ingress.secrets()),
            Object::ScaledObject(scaled_object) => {
                for subject in &scaled_object.subjects {
                    self.scaled_objects_by_subject.set(subject, key, present);
                    // Routes read their ScaledObjects under the subject's key.
                    self.changes.note_object(Kind::ScaledObject, subject);
                }
            }
            Object::IngressClass(_) if self.ingress_class.as_ref() == Some(key) => {
                for ingress in self.objects[Kind::Ingress as usize].keys() {
                    self.changes.note_object(Kind::Ingress, ingress);
                }
                self.secrets_to_review.extend(self.namers_by_secret.keys().cloned());
            }
            _ => {}
        }
        for secret in secrets {
            self.namers_by_secret.set(secret, id, present);
            self.secrets_to_review.insert(secret.clone());
        }
        self.touch(id);
        self.note_selectors(key, object);
    }

    /// Notes the policies with a selector whose problems may depend on this object.
    fn note_selectors(&mut self, key: &Key, object: &Object) {
        let is_concerned = |(_, policy): &(&Key, &Policy)| {
            // A route's twin shares its policies, whatever its own labels are.
            matches!(object, Object::Policy(_) | Object::Route(_) | Object::Remote(_))
                || object.labels().is_some_and(|it| policy.selects(it))
        };
        let concerned: Vec<_> = match object {
            _ if self.changes.are_first => return,
            Object::IngressClass(_) => self.all(Kind::RoutePolicy).map(|(key, _)| key.clone()).collect(),
            _ => {
                let policies = self.selectors(key).iter().filter_map(|key| self.policy(key));
                policies.filter(is_concerned).map(|(key, _)| key.clone()).collect()
            }
        };
        for key in &concerned {
            self.changes.note_object(Kind::RoutePolicy, key);
        }
    }

    fn touch(&mut self, id: &Id) {
        self.changes.note_object(id.0, &id.1);
        // An InterceptorRoute takes over from the HTTPScaledObject of its name, so each bears on the other.
        let twin = match id.0 {
            Kind::InterceptorRoute => Kind::HttpScaledObject,
            Kind::HttpScaledObject => Kind::InterceptorRoute,
            _ => return,
        };
        if matches!(self.get(twin, &id.1), Some(Object::Route(_))) {
            self.changes.note_object(twin, &id.1);
        }
    }
}
