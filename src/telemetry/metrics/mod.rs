//! Metrics are read as typed values into a [`Sink`], which writes Prometheus text or builds an OTLP request.

mod process;
mod sink;
mod text;

pub use process::{register, write_process_wide};
pub use sink::{Kind, Sink, Source, Value};
pub use text::Text;
