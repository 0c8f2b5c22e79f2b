//! Serves HTTP/1 and HTTP/2 on a client's connection.

mod connection;
mod http1;
mod http2;
mod http2_stream;
mod settings;
mod tap;
mod target;

pub(super) use self::connection::serve;
pub(super) use self::settings::{HttpService, Settings};
