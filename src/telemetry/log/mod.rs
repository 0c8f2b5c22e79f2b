//! The process's log: `tracing` events, one line each, on stderr.

mod causes;
mod format;
mod queue;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::time::Duration;

use tracing::{Level, Metadata};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

pub use causes::{causes, clipped_causes};
pub use format::{Encoder, Format, TimeEncoding, escaped};
use queue::Queue;

/// Events with this target are the access log, which has a switch and ignores the level.
const ACCESS_TARGET: &str = "access";
/// How long the end of the process waits for a blocked stderr.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

static VERBOSITY: AtomicU8 = AtomicU8::new(Verbosity::Info as u8);
static ACCESS: AtomicBool = AtomicBool::new(false);
static QUEUE: OnceLock<Queue> = OnceLock::new();

/// How much is logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verbosity {
    Off,
    Error,
    Warn,
    Info,
    Debug,
    /// Debug, and the debug output of libraries such as kube and h2.
    Libraries,
}

impl Verbosity {
    /// Reads a level as zap spells it, in any letter case.
    pub fn parse(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "panic" => Ok(Self::Off),
            "error" => Ok(Self::Error),
            "warn" | "warning" => Ok(Self::Warn),
            "info" => Ok(Self::Info),
            "debug" => Ok(Self::Debug),
            number => match number.parse::<u32>() {
                Ok(1..=4) => Ok(Self::Debug),
                Ok(5..) => Ok(Self::Libraries),
                _ => Err("expected debug, info, warn, error, panic or an integer above 0".into()),
            },
        }
    }

    fn needed_for(metadata: &Metadata<'_>) -> Option<Self> {
        if metadata.target() == ACCESS_TARGET {
            return Some(Self::Off);
        }
        let ours = metadata.target().starts_with(env!("CARGO_CRATE_NAME"));
        match *metadata.level() {
            // Libraries trace whole frames, which may hold credentials.
            Level::TRACE => None,
            _ if !ours => Some(Self::Libraries),
            Level::DEBUG => Some(Self::Debug),
            Level::INFO => Some(Self::Info),
            Level::WARN => Some(Self::Warn),
            Level::ERROR => Some(Self::Error),
        }
    }
}

/// Spans are never enabled, so the subscriber stores nothing.
fn is_enabled(metadata: &Metadata<'_>) -> bool {
    !metadata.is_span() && Verbosity::needed_for(metadata).is_some_and(|needed| needed as u8 <= VERBOSITY.load(Relaxed))
}

/// Starts logging. Only the first call in a process has any effect.
pub fn init(format: Format, verbosity: Verbosity) -> std::io::Result<()> {
    let queue = QUEUE.get_or_init(Queue::new);
    let lines = tracing_subscriber::fmt::layer().event_format(format).with_writer(move || queue);
    if tracing_subscriber::registry().with(lines).with(filter_fn(is_enabled)).try_init().is_ok() {
        set_verbosity(verbosity);
        std::thread::Builder::new().name("log".into()).spawn(|| queue.copy_to(std::io::stderr()))?;
    }
    Ok(())
}

/// Changes the level of the running process.
pub fn set_verbosity(verbosity: Verbosity) {
    VERBOSITY.store(verbosity as u8, Relaxed);
    // Each call site caches its answer, which makes a disabled one nearly free.
    tracing::callsite::rebuild_interest_cache();
}

/// Turns the access log on or off.
pub fn set_access_enabled(enabled: bool) {
    ACCESS.store(enabled, Relaxed);
}

/// Whether requests are to be logged.
pub fn access_enabled() -> bool {
    ACCESS.load(Relaxed)
}

/// Waits, for a bounded time, until every queued line is written. False if stderr is blocked.
pub fn flush() -> bool {
    QUEUE.get().is_none_or(|queue| queue.wait_until_written(FLUSH_TIMEOUT))
}
