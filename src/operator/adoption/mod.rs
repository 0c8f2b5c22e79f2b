//! Services that ask for wakegate: their private Service, their interceptor ports, their EndpointSlices and their
//! conditions. A RemoteService gets its ports and slices in the same way.
//!
//! This part of the operator decides from its watches, because a read would lengthen the gap at the edit. Each write
//! names the version that it replaces, so a lagging watch costs a retry but no wrong write.

mod controller;
mod give_back;
mod guard;
mod import;
mod import_job;
mod job;
mod memo;
mod options;
mod path;
mod ports;
mod private;
mod replicas;
mod report;
mod service;
mod slice;
mod slices;

pub use controller::Controller;
pub use give_back::give_back_all;
pub use options::ServiceOptions;
