//! Follows each wake in the interceptor, from its signal until the kubelet calls a pod ready.
//!
//! The `dispatcher` starts a `follower` for every app that begins to wake. A follower watches that app's pods, marks
//! the wake's timeline, and says why it is stalled. It gives each running pod a `trial`, which runs the pod's own
//! probes much more often than the kubelet does, so that the app can be used as soon as it is truly ready.
//!
//! The `keeper` looks after the other end of an app's time awake. It keeps an app active without traffic, when its
//! policy says so.

mod asking;
mod dispatcher;
mod follower;
mod keeper;
mod probe;
mod report;
mod shared;
mod trial;

pub use dispatcher::run;
pub use keeper::keep_awake;
pub use shared::Options;
