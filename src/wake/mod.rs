//! The core of wakegate: count demand, hold the caller, and wake the app. Nothing here knows a protocol.
//!
//! An [`App`] is what routes lead to. It owns the record of its wakes and the line of callers that wait for it.
//! Each route has [`RouteCounts`] of its own, which the scaler reports to KEDA. A [`Hold`] is one caller's wait, and
//! [`Admission`] decides who may wait or be forwarded when the process is full.

mod admission;
mod app;
mod apps;
mod counts;
mod demand;
mod hold;
mod idle;
mod line;
mod selection;
mod shares;
mod stall;
mod ticket;
mod timeline;

pub use admission::{Admission, Pass};
pub use app::{App, WakeSender};
pub use apps::Apps;
pub use counts::*;
pub use demand::{Wake, WakeCause};
pub use hold::{DIAL_FOR, Hold, Refusal, Terms};
pub use idle::IdleCount;
pub use selection::{PodSelection, TargetPort};
pub use stall::{Stall, StallReason};
pub use ticket::{Eviction, Ticket};
pub use timeline::{PHASE_SECONDS, Phase};
