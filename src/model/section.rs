//! The sections of a RoutePolicy. Where several policies have one target, each section comes whole from one of them.

use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Section {
    AllowCidrs,
    Tls,
    Limits,
    DontWake,
    Wake,
    WaitingPage,
    WakeWith,
    Retry,
    Cache,
    Timeouts,
    Scale,
    Idle,
    Affinity,
    Awake,
    Export,
}

impl Section {
    pub const ALL: [Self; 15] = [
        Self::AllowCidrs,
        Self::Tls,
        Self::Limits,
        Self::DontWake,
        Self::Wake,
        Self::WaitingPage,
        Self::WakeWith,
        Self::Retry,
        Self::Cache,
        Self::Timeouts,
        Self::Scale,
        Self::Idle,
        Self::Affinity,
        Self::Awake,
        Self::Export,
    ];

    /// Its field in the spec.
    pub const fn name(self) -> &'static str {
        match self {
            Self::AllowCidrs => "allowCIDRs",
            Self::Tls => "tls",
            Self::Limits => "limits",
            Self::DontWake => "dontWake",
            Self::Wake => "wake",
            Self::WaitingPage => "waitingPage",
            Self::WakeWith => "wakeWith",
            Self::Retry => "retry",
            Self::Cache => "cache",
            Self::Timeouts => "timeouts",
            Self::Scale => "scale",
            Self::Idle => "idle",
            Self::Affinity => "affinity",
            Self::Awake => "awake",
            Self::Export => "export",
        }
    }
}

impl fmt::Display for Section {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}
