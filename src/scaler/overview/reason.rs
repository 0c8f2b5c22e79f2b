//! Why an app that has pods is not asleep.

/// Each variant's name is the word that metrics and the JSON use.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub enum Reason {
    NoScaledObject,
    Paused,
    MinReplicas,
    ScaledObjectNotReady,
    NotCounted,
    Requested,
    Policy,
    WakeWith,
    Traffic,
    OtherTrigger,
    Idle,
}

impl Reason {
    pub fn message(self) -> &'static str {
        match self {
            Self::NoScaledObject => "no ScaledObject has a trigger for it",
            Self::Paused => "its ScaledObject is paused",
            Self::MinReplicas => "its ScaledObject's minReplicaCount is above 0",
            Self::ScaledObjectNotReady => "its ScaledObject is not Ready",
            Self::NotCounted => "it may have traffic that is not counted; see the Service's Scaled condition",
            Self::Requested => "someone ran wakegate wake",
            Self::Policy => "its RoutePolicy",
            Self::WakeWith => "another route, through wakeWith",
            Self::Traffic => "requests in the last five minutes",
            Self::OtherTrigger => "it is idle, but its ScaledObject has other triggers",
            Self::Idle => "it is idle, and KEDA has not scaled it down yet",
        }
    }
}
