//! The process itself: its main runtime, its signals and its open-file limit.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::Result;

/// Runs `task` on this thread.
pub fn block_on<T>(task: impl Future<Output = Result<T>>) -> Result<T> {
    // On nodes where huge pages are the default, each thread's first allocations would take 2 MiB apiece.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(true);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(task);
    // A name look-up that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}

/// SIGTERM and SIGINT. From `install` on they no longer end the process.
pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    pub fn install() -> std::io::Result<Self> {
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    /// Waits for the next one, and returns its name.
    pub async fn recv(&mut self) -> &'static str {
        tokio::select! {
            _ = self.terminate.recv() => "SIGTERM",
            _ = self.interrupt.recv() => "SIGINT",
        }
    }
}

/// Raises the soft limit to the hard one, as Go programs do, and returns the limit in force.
pub fn raise_open_file_limit() -> Option<u64> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!(%error, "cannot raise the open-file limit");
    }
    getrlimit(Resource::Nofile).current
}
