//! Backends: their ready pods, the choice among them, and connections to them.

mod backend;
mod choice;
mod client_body;
mod connect;
mod connection;
mod dial;
mod driver;
mod egress;
mod endpoints;
mod health;
mod http1;
mod http2;
mod idle_pool;
mod peer;
mod pinned;
mod pool;
mod request_body;
mod resolve;
mod response_body;
mod send;
mod transport;
mod upload;
mod vacancy;

pub use backend::Backend;
pub use choice::{Choice, NoRoom, PACE_STEP};
pub use client_body::{ClientBody, ClientBodyError};
pub use connection::Connection;
pub use egress::{Egress, Guarded, Prohibited};
pub use endpoints::{AppProtocol, Endpoints, Fault, ServiceAddress};
pub use peer::Lease;
pub use pinned::Pinned;
pub use pool::{Pool, PoolOptions};
pub use request_body::RequestBody;
pub use response_body::{Keeper, ResponseBody};
pub use send::{Failure, Outgoing};
pub use transport::{DialError, Transport};
