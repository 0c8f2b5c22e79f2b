//! The objects that wakegate reads, as compact values that keep only what it needs. No I/O.
//!
//! Decoding never fails as a whole. A mistake stays with the object that has it, so that it harms no other.

mod adoption;
mod annotations;
mod data;
mod decoder;
mod fields;
mod hours;
mod ingress;
mod json;
mod key;
mod labels;
mod maps;
mod metadata;
mod object;
mod policy;
mod problem;
mod remote_service;
mod route;
mod scaled_object;
mod scaling;
mod section;
mod service;

pub use adoption::{Adoption, Assignment, PROXY_LABEL, SLICE_MANAGER, WAKE_ONLY, assignments, private_name};
pub use annotations::{Annotations, Redirect, SHARE_HOSTS, SharedWith};
pub use data::{Files, Secret, Unusable};
pub use decoder::{Decoder, Purpose, is_shown};
pub use fields::{Body, Port, Reply, ServicePort};
pub use ingress::{Ingress, IngressClass};
pub use key::{Id, Key, Kind, service_subject};
pub use maps::{Map, Set};
pub use metadata::{BODY_LABEL, Metadata, SERVICE_LABEL};
pub use object::{Object, Update};
pub use policy::{Policy, Tls};
pub use problem::{Class, Diagnosis, Problem};
pub use remote_service::{RemoteService, RemoteSpec};
pub use route::{Route, RouteSpec};
pub use scaled_object::{AWAKE_UNTIL, Pause, REPLICAS_AT_TAKEOVER, ScaledObject, Workload};
pub use scaling::{Scaling, ServiceScaling, WAKE_STALLED};
pub use section::Section;
pub use service::{Endpoint, Obstacle, Service, Slice};
