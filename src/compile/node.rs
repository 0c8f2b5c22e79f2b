//! What the compiler keeps for each object.

use std::sync::Arc;

use crate::model::{Id, Key, Problem};
use crate::net::tls::Identity;
use crate::routing::{HostPattern, Route, Rule};
use crate::wake::App;

/// What one object compiles to.
#[derive(Default)]
pub struct Node {
    pub routes: Box<[Arc<Route>]>,
    pub reads: Box<[Id]>,
    /// Boxed, because most objects have none.
    pub rare: Option<Box<Rare>>,
}

/// The parts of a node that most objects do not have.
#[derive(Default)]
pub struct Rare {
    pub problems: Vec<Problem>,
    /// An Ingress's claims, each with its certificate if it names one.
    pub hosts: Vec<(HostPattern, Option<Identity>)>,
    /// The keys of the counts that its routes keep active.
    pub wake_with: Vec<Key>,
    /// The key of the counts of its Service, if that is exported. Traffic from peers keeps its routes active.
    pub woken_by: Option<Key>,
    /// The hosts that it names and may not use.
    pub refused_hosts: Vec<HostPattern>,
    /// An Ingress's backends that no ScaledObject scales, each with its Service.
    pub unscaled: Vec<(Key, Arc<App>)>,
}

impl Node {
    pub fn problems(&self) -> &[Problem] {
        self.rare.as_ref().map_or(&[], |rare| &rare.problems)
    }

    /// Every host that the object named when it was built.
    pub fn named_hosts(&self) -> impl Iterator<Item = &HostPattern> {
        let listed =
            self.rare.iter().flat_map(|rare| rare.hosts.iter().map(|(host, _)| host).chain(&rare.refused_hosts));
        self.routes.iter().flat_map(|route| route.rules.iter()).flat_map(Rule::hosts).chain(listed)
    }

    /// Its part of the compiler's record of who read what.
    pub fn readings(&self, id: &Id) -> impl Iterator<Item = (Id, Id)> {
        self.reads.iter().map(|read| (read.clone(), id.clone()))
    }
}
