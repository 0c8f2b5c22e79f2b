//! The custom resources, as the API server stores them. No I/O.
//!
//! Doc comments on these types become the descriptions in the CRDs. Durations stay text here, so
//! that a bad one is a problem of its own route and never fails a list.

pub mod common;
pub mod crds;
pub mod duration;
pub mod http_scaled_object;
pub mod interceptor_route;
pub mod remote_service;
pub mod route_policy;
pub mod values;
