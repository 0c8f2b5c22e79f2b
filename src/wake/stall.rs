//! Why a wake is not getting on.

use std::fmt;

use serde::Serialize;

/// Messages quote Kubernetes and tenants, and they are kept, logged and written to status.
const LONGEST_MESSAGE: usize = 500;

/// Each variant's name is the word that conditions, Events, logs and metrics use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum StallReason {
    NoScaledObject,
    Paused,
    NoWorkload,
    NotScaled,
    NoPod,
    Unschedulable,
    ImagePull,
    ContainerConfig,
    Pending,
    CrashLoop,
    OutOfMemory,
    NotListening,
    ProbeFailed,
    NotReady,
}

impl StallReason {
    pub const ALL: [Self; 14] = [
        Self::NoScaledObject,
        Self::Paused,
        Self::NoWorkload,
        Self::NotScaled,
        Self::NoPod,
        Self::Unschedulable,
        Self::ImagePull,
        Self::ContainerConfig,
        Self::Pending,
        Self::CrashLoop,
        Self::OutOfMemory,
        Self::NotListening,
        Self::ProbeFailed,
        Self::NotReady,
    ];

    pub fn because(self, message: impl Into<String>) -> Stall {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        Stall { reason: self, message: message.into(), is_final: false }
    }

    /// Whether nothing has asked for a pod.
    pub fn is_at_zero(self) -> bool {
        matches!(self, Self::NoScaledObject | Self::Paused | Self::NoWorkload | Self::NotScaled)
    }
}

impl fmt::Display for StallReason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, out)
    }
}

/// It is for the app's owners. A client is never shown more than that the app cannot start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Stall {
    pub reason: StallReason,
    pub message: Box<str>,
    /// It will not heal until someone acts, so waiting is of no use.
    #[serde(rename = "final")]
    pub is_final: bool,
}

impl Stall {
    pub fn final_if(self, is_final: bool) -> Self {
        Self { is_final, ..self }
    }
}
