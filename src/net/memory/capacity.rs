//! How much this process takes on, worked out from its limits.

use super::Memory;

const MIB: usize = 1024 * 1024;
/// For listeners, watches, scalers, and the connections that are being told to go away.
const SPARE_FILES: usize = 160;

#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub max_connections: usize,
    pub max_held: usize,
    pub memory: Memory,
}

impl Capacity {
    pub fn derive(memory_limit: Option<u64>, open_files: u64) -> Self {
        let size = |number: u64| usize::try_from(number).unwrap_or(usize::MAX);
        // The rest is for the program, the routes, idle backend connections and the kernel's socket buffers.
        let for_traffic =
            memory_limit.map(size).map(|limit| limit.saturating_sub((limit / 4).max(24 * MIB)).max(4 * MIB));
        let by_memory = |each: usize| for_traffic.map_or(usize::MAX, |bytes| bytes / each);
        let files = size(open_files);
        let files = files - SPARE_FILES.min(files / 4);
        Self {
            // A quarter of the files stay free for backends.
            max_connections: (files / 4 * 3).min(by_memory(2 * Memory::CONNECTION)),
            // Held requests get at most half of the memory and four fifths of the connections.
            max_held: (files / 5 * 3).min(by_memory(2 * (Memory::CONNECTION + Memory::HTTP1))),
            memory: Memory::new(for_traffic),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tighter_limit_decides() {
        let limits = |memory, files| {
            let capacity = Capacity::derive(memory, files);
            (capacity.max_connections, capacity.max_held)
        };
        assert_eq!(limits(Some(64 << 20), 1 << 20), (5120, 1280));
        assert_eq!(limits(None, 20_000), (14_880, 11_904));
        assert_eq!(limits(Some(64 << 20), 1024), (648, 516));
    }
}
