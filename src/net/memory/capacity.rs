//! How much this process takes on.

use std::time::Duration;

use super::Memory;

/// These are kept for listeners, watches, scalers, and the connections that are being told to go away.
const SPARE_FILES: usize = 160;

#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub max_connections: usize,
    pub max_held: usize,
    pub memory: Memory,
    /// How long a transfer may make no progress. Zero is no limit.
    pub stall_timeout: Duration,
}

impl Capacity {
    /// The counts follow from the limit on open files. Memory sets no count, because the budget decides each case.
    pub fn derive(memory: Memory, open_files: u64, stall_timeout: Duration) -> Self {
        let files = usize::try_from(open_files).unwrap_or(usize::MAX);
        let files = files - SPARE_FILES.min(files / 4);
        // A quarter of the files stay free for backends, and held requests get four fifths of the connections.
        Self { max_connections: files / 4 * 3, max_held: files / 5 * 3, memory, stall_timeout }
    }
}
