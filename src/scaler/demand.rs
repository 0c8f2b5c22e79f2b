//! What the tracker tells the announcer about a route.

/// Something that has just happened on a route, in order of urgency.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Signal {
    /// Requests, with a pod to answer them.
    Served,
    /// More requests during a wake.
    Cold,
    /// The first request for a sleeping route.
    Wake,
}

/// How much a route is wanted at this moment.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Demand {
    Idle,
    /// Nothing is in flight, but something was a short while ago.
    Recent,
    InFlight,
    /// Requests are waiting for a first pod.
    Held,
}
