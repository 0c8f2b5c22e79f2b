//! Two interceptors, each with manifests of its own. One exports a Service, and the other imports it.

mod breaks;
mod carrying;
mod certificates;
mod exports;
mod manual;
mod pair;
mod peer_port;
