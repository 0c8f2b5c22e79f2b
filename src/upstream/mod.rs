//! Backends: their ready pods, the wait for one, the choice among them, and connections to them.

mod backend;
mod choice;
mod connection;
mod dial;
mod driver;
mod http1;
mod http2;
mod peer;
mod pool;
mod request_body;
mod resolve;
mod response_body;

pub use backend::{AppProtocol, Backend, Endpoints, ServiceAddress};
pub use choice::Choice;
pub use connection::{Connection, Failure, Outgoing};
pub use dial::{DialError, Transport};
pub use peer::Lease;
pub use pool::{Pool, PoolOptions};
pub use request_body::RequestBody;
pub use response_body::ResponseBody;
