//! Follows references, noting what was read and what was wrong.

use std::sync::Arc;

use crate::model::{
    BODY_LABEL, Body, Class, Files, Id, Key, Kind, Object, Problem, Reply, Secret, ServicePort, Unusable,
};
use crate::net::tls::{Identity, Roots};
use crate::routing::{ReplyBody, StaticReply};
use crate::store::{Availability, MEBIBYTES_PER_NAMESPACE, Store};

pub struct Lookup<'a> {
    pub store: &'a Store,
    pub reads: Vec<Id>,
    pub problems: Vec<Problem>,
}

impl<'a> Lookup<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self { store, reads: Vec::new(), problems: Vec::new() }
    }

    pub fn get(&mut self, kind: Kind, key: &Key) -> Option<&'a Object> {
        self.reads.push((kind, key.clone()));
        self.store.get(kind, key)
    }

    pub fn report(&mut self, class: Class, reason: &'static str, message: impl Into<String>) {
        /// An object may have thousands of references, and they tend to fail alike.
        const MOST_OF_A_REASON: usize = 10;
        let problem = class.because(reason, message);
        let alike = self.problems.iter().filter(|known| known.reason == reason).count();
        if alike < MOST_OF_A_REASON && !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    /// Reports an object that is not in the store: as missing, or as one that cannot be looked at.
    pub fn report_absent(&mut self, kind: Kind, key: &Key, reason: &'static str) {
        let name = key.name();
        match self.store.availability(kind, key.namespace()) {
            Some(Availability::Forbidden) => self.report_forbidden(kind, key),
            None if matches!(kind, Kind::Ingress | Kind::Secret) => self.report_unread(kind, key, reason),
            _ => self.report(Class::Unresolved, reason, format!("{kind} {name:?} does not exist")),
        }
    }

    fn report_unread(&mut self, kind: Kind, key: &Key, reason: &'static str) {
        let message = format!("{kind} {:?} is not read, because no ingress class is set", key.name());
        self.report(Class::Unresolved, reason, message);
    }

    fn report_forbidden(&mut self, kind: Kind, key: &Key) {
        let message = format!("cannot look at {kind} {:?}: reading {} is not permitted", key.name(), kind.plural());
        self.report(Class::Unknown, "Forbidden", message);
    }

    pub fn check_service(&mut self, ServicePort { service: key, port }: &ServicePort) {
        let service = match self.get(Kind::Service, key) {
            Some(Object::Service(service)) => service,
            Some(_) => {
                return self.report(Class::Unknown, "Unreadable", format!("Service {:?} cannot be read", key.name()));
            }
            None if self.get(Kind::RemoteService, key).is_some() => {
                let message =
                    format!("the operator makes Service {:?} once its RemoteService's peer has answered", key.name());
                return self.report(Class::Unknown, "AwaitingImport", message);
            }
            None => return self.report_absent(Kind::Service, key, "ServiceNotFound"),
        };
        if !service.has_port(port) {
            self.report(Class::Unresolved, "PortNotFound", format!("Service {:?} has no TCP port {port}", key.name()));
        }
    }

    /// Reports the ScaledObjects for a route or an Ingress's backend that KEDA cannot put to work.
    pub fn check_scaled_objects(&mut self, subject: &Key) {
        // The interceptor does not watch ScaledObjects.
        if self.store.availability(Kind::ScaledObject, subject.namespace()).is_none() {
            return;
        }
        self.reads.push((Kind::ScaledObject, subject.clone()));
        for (key, scaled_object) in self.store.scaled_objects(subject) {
            if let Some(failure) = &scaled_object.failure {
                let message = format!("ScaledObject {:?} is not Ready: {failure}", key.name());
                self.report(Class::Unscaled, "ScaledObjectNotReady", message);
            }
        }
    }

    /// A ConfigMap of response bodies, which should have `entry`.
    pub fn files(&mut self, key: &Key, entry: Option<&str>) -> Option<&'a Arc<Files>> {
        let name = key.name();
        let found = self.get(Kind::ConfigMap, key);
        let Some(Object::Files(files)) = found else {
            if matches!(found, Some(Object::OverBudget)) {
                let message = format!(
                    "ConfigMap {name:?} is left out: a namespace may have {MEBIBYTES_PER_NAMESPACE} MiB of response bodies"
                );
                self.report(Class::Unresolved, "ConfigMapOverBudget", message);
            } else if self.store.availability(Kind::ConfigMap, key.namespace()) == Some(Availability::Forbidden) {
                self.report_forbidden(Kind::ConfigMap, key);
            } else {
                let message = format!("ConfigMap {name:?} does not exist, or lacks the label {BODY_LABEL}: \"true\"");
                self.report(Class::Unresolved, "ConfigMapNotFound", message);
            }
            return None;
        };
        if let Some(entry) = entry.filter(|entry| !files.contains_key(*entry)) {
            self.report(Class::Unresolved, "ConfigMapKeyNotFound", format!("ConfigMap {name:?} has no key {entry:?}"));
        }
        Some(files)
    }

    pub fn reply(&mut self, reply: &Reply) -> StaticReply {
        let body = match &reply.body {
            Body::Inline(bytes) => ReplyBody::Inline(bytes.clone()),
            Body::ConfigMap(map, key) => {
                ReplyBody::ConfigMap { files: self.files(map, key.as_deref()).cloned(), key: key.clone() }
            }
        };
        StaticReply { status: reply.status, headers: reply.headers.clone(), body }
    }

    /// The Secret's certificate, or its last good one.
    pub fn identity(&mut self, key: &Key) -> Option<Identity> {
        let secret = self.tls_secret(key)?;
        self.identity_in(key, secret)
    }

    fn identity_in(&mut self, key: &Key, secret: &Secret) -> Option<Identity> {
        let stand_in = if secret.former_identity.is_some() { "; its last good certificate stays in use" } else { "" };
        self.usable(key, &secret.identity, stand_in).or_else(|| secret.former_identity.clone())
    }

    pub fn roots(&mut self, key: &Key) -> Option<Roots> {
        let secret = self.tls_secret(key)?;
        self.usable(key, &secret.roots, "")
    }

    /// The certificate and the authorities in a RemoteService's Secret.
    pub fn peer_certificates(&mut self, key: &Key) -> (Option<Identity>, Option<Roots>) {
        if self.store.availability(Kind::Secret, key.namespace()).is_none() {
            let message = format!("Secret {:?} is read only with --remote-services", key.name());
            self.report(Class::Unresolved, "SecretsNotRead", message);
            return (None, None);
        }
        let Some(secret) = self.secret(key) else { return (None, None) };
        (self.identity_in(key, secret), self.usable(key, &secret.roots, ""))
    }

    /// A Secret that an Ingress or a policy names.
    fn tls_secret(&mut self, key: &Key) -> Option<&'a Secret> {
        if self.store.reads_tls_secrets() {
            return self.secret(key);
        }
        self.report_unread(Kind::Secret, key, "SecretsNotRead");
        None
    }

    fn secret(&mut self, key: &Key) -> Option<&'a Secret> {
        if let Some(Object::Secret(secret)) = self.get(Kind::Secret, key) {
            return Some(secret);
        }
        match self.store.availability(Kind::Secret, key.namespace()) {
            Some(Availability::Available) => {
                self.report(Class::Unknown, "Pending", format!("Secret {:?} is being read", key.name()));
            }
            Some(_) => self.report_forbidden(Kind::Secret, key),
            None => self.report_absent(Kind::Secret, key, "SecretsNotRead"),
        }
        None
    }

    fn usable<T: Clone>(&mut self, key: &Key, part: &Result<T, Unusable>, stand_in: &str) -> Option<T> {
        match part {
            Ok(value) => return Some(value.clone()),
            Err(Unusable::Missing) => self.report_absent(Kind::Secret, key, "SecretNotFound"),
            Err(Unusable::Forbidden) => self.report_forbidden(Kind::Secret, key),
            Err(Unusable::Unreadable) => {
                self.report(Class::Unknown, "Unreadable", format!("Secret {:?} cannot be fetched", key.name()));
            }
            Err(Unusable::Broken(cause)) => {
                self.report(
                    Class::Unresolved,
                    "InvalidSecret",
                    format!("Secret {:?} cannot be used: {cause}{stand_in}", key.name()),
                );
            }
        }
        None
    }
}
