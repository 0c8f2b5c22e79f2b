//! The size of a connection's stream windows, which is how much of each body can pile up here.

use crate::net::memory::{Level, Memory};

const LARGEST: u32 = 256 * 1024;
/// A window is sent once in each round trip, and other clusters are far.
const LARGEST_ON_A_LINK: u32 = 4 * 1024 * 1024;
/// The window while memory is short.
const SMALLEST: u32 = 4 * 1024;

#[derive(Clone, Copy, Debug)]
pub enum Side {
    Client,
    Backend,
}

#[derive(Debug)]
pub struct Window {
    memory: Memory,
    usual: u32,
    current: u32,
}

impl Window {
    /// The usual window grows with the memory limit. Backends are near, so a small one slows them less.
    pub fn new(memory: Memory, side: Side) -> Self {
        let (share, least) = match side {
            Side::Client => (4096, 65_535),
            Side::Backend => (8192, 32 * 1024),
        };
        let by_limit = memory.limit().and_then(|limit| u32::try_from(limit / share).ok());
        let usual = by_limit.map_or(LARGEST, |window| window.clamp(least, LARGEST));
        let mut window = Self { memory, usual, current: usual };
        // A client may fill the protocol's default window before it has seen our settings, so it starts with that.
        if matches!(side, Side::Backend) {
            window.current = window.wanted();
        }
        window
    }

    /// A 64Mi pod has windows of 1 MiB on its links.
    pub fn for_link(memory: Memory) -> Self {
        let by_limit = memory.limit().and_then(|limit| u32::try_from(limit / 64).ok());
        let usual = by_limit.map_or(LARGEST_ON_A_LINK, |window| window.clamp(LARGEST, LARGEST_ON_A_LINK));
        let window = Self { memory, usual, current: usual };
        Self { current: window.wanted(), ..window }
    }

    pub fn current(&self) -> u32 {
        self.current
    }

    /// A window for the connection that has room for every stream, so that a slow one never stalls the others.
    pub fn for_connection(&self, streams: u32) -> u32 {
        streams * self.usual
    }

    /// Changes the windows of all streams if need be. `set` fails while the last change is unacknowledged, and is
    /// then tried again at the next call.
    pub fn adjust(&mut self, set: impl FnOnce(u32) -> Result<(), h2::Error>) {
        let wanted = self.wanted();
        if wanted != self.current && set(wanted).is_ok() {
            self.current = wanted;
        }
    }

    /// Windows shrink when there are many streams or memory is short. They grow again only once there is clearly
    /// room, so that they do not change back and forth.
    fn wanted(&self) -> u32 {
        let affordable = u32::try_from(self.memory.window_for_each_stream()).unwrap_or(u32::MAX).max(SMALLEST);
        let affordable = 1 << affordable.ilog2();
        if self.memory.is_above(Level::Idle) {
            SMALLEST
        } else if affordable < self.current {
            affordable
        } else if self.memory.is_above(Level::Spare) {
            self.current
        } else {
            (affordable / 2).clamp(self.current, self.usual)
        }
    }
}
