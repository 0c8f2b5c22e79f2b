//! Each route object's scaling targets.

use std::collections::HashMap;

use tonic::Status;

use crate::{
    model::{Kind, Scaling},
    wake::WindowSpec,
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Measure {
    Concurrency,
    Rate,
}

/// A target per pod for each metric that is in use.
#[derive(Debug, Clone, Copy)]
pub struct Targets {
    pub concurrency: Option<f64>,
    pub rate: Option<f64>,
}

impl From<Scaling> for Targets {
    fn from(scaling: Scaling) -> Self {
        Self { concurrency: scaling.concurrency.map(f64::from), rate: scaling.rate.map(|rate| f64::from(rate.target)) }
    }
}

impl Targets {
    pub fn each(self) -> impl Iterator<Item = (Measure, f64)> {
        let concurrency = self.concurrency.map(|target| (Measure::Concurrency, target));
        let rate = self.rate.map(|target| (Measure::Rate, target));
        concurrency.into_iter().chain(rate)
    }
}

/// The two kinds are kept apart: during a migration both exist under one name, each with a
/// trigger of its own.
#[derive(Debug, Default)]
pub struct Catalog {
    interceptor_routes: HashMap<Box<str>, Scaling>,
    http_scaled_objects: HashMap<Box<str>, Scaling>,
    pub synced: bool,
}

impl Catalog {
    /// Adds, changes or (with `None`) removes an object.
    pub fn set(&mut self, kind: Kind, key: &str, scaling: Option<Scaling>) {
        let objects = match kind {
            Kind::InterceptorRoute => &mut self.interceptor_routes,
            _ => &mut self.http_scaled_objects,
        };
        match scaling {
            Some(scaling) => objects.insert(key.into(), scaling),
            None => objects.remove(key),
        };
    }

    pub fn targets(&self, kind: Kind, key: &str) -> Result<Targets, Status> {
        if !self.synced {
            return Err(Status::unavailable("the scaler has not yet read the routes"));
        }
        let (objects, others, other_key) = match kind {
            Kind::InterceptorRoute => (&self.interceptor_routes, &self.http_scaled_objects, "httpScaledObject"),
            _ => (&self.http_scaled_objects, &self.interceptor_routes, "interceptorRoute"),
        };
        let Some(scaling) = objects.get(key) else {
            return Err(Status::not_found(if others.contains_key(key) {
                format!("there is no {kind} {key}: for the route of that name, use the trigger key {other_key}")
            } else {
                format!(
                    "there is no {kind} {key}: check the name in the trigger, and that the scaler watches this namespace"
                )
            }));
        };
        Ok(Targets::from(*scaling))
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.interceptor_routes.keys().chain(self.http_scaled_objects.keys()).map(|key| &**key)
    }

    /// The kind of the route that is served under `key`.
    pub fn kind_of(&self, key: &str) -> Option<Kind> {
        let kinds =
            [(Kind::InterceptorRoute, &self.interceptor_routes), (Kind::HttpScaledObject, &self.http_scaled_objects)];
        kinds.into_iter().find_map(|(kind, objects)| objects.contains_key(key).then_some(kind))
    }

    /// The window of the route's rate. One is kept for other routes too, so that a change of
    /// metric does not start from nothing.
    pub fn window(&self, key: &str) -> WindowSpec {
        [&self.interceptor_routes, &self.http_scaled_objects]
            .into_iter()
            .find_map(|objects| objects.get(key)?.rate)
            .and_then(|rate| WindowSpec::new(rate.window, rate.granularity).ok())
            .unwrap_or_default()
    }
}
