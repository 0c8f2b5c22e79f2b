//! A buffer between the threads that log and a stderr that may block. Its bound is in bytes, not in lines.

use std::io::Write;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use prometheus::IntCounter;

/// Lines waiting beyond this many bytes are dropped.
const CAPACITY: usize = 1 << 20;
/// What a buffer keeps after a burst.
const RETAINED: usize = 16 << 10;
/// Lines gather for this long after a write, so a busy access log costs few system calls.
const GATHER: Duration = Duration::from_millis(2);

pub struct Queue {
    state: Mutex<State>,
    filled: Condvar,
    written: Condvar,
    dropped: IntCounter,
}

#[derive(Default)]
struct State {
    lines: Vec<u8>,
    writing: bool,
}

impl Queue {
    pub fn new() -> Self {
        Self {
            state: Mutex::default(),
            filled: Condvar::new(),
            written: Condvar::new(),
            dropped: prometheus::register_int_counter!(
                "wakegate_log_lines_dropped_total",
                "Log lines dropped because stderr was not read fast enough."
            )
            .expect("the name is valid and registered once"),
        }
    }

    /// Writes lines as they come, for ever.
    pub fn copy_to(&self, mut output: impl Write) {
        let mut batch = Vec::new();
        loop {
            {
                let mut state = self.state.lock();
                state.writing = false;
                self.written.notify_all();
                self.filled.wait_while(&mut state, |state| state.lines.is_empty());
                std::mem::swap(&mut state.lines, &mut batch);
                state.writing = true;
            }
            if output.write_all(&batch).is_err() {
                let lines = batch.split_inclusive(|&byte| byte == b'\n').count();
                self.dropped.inc_by(lines as u64);
            }
            batch.clear();
            batch.shrink_to(RETAINED);
            std::thread::sleep(GATHER);
        }
    }

    /// Waits until nothing is queued, and says whether that happened in time.
    pub fn wait_until_written(&self, timeout: Duration) -> bool {
        let busy = |state: &mut State| state.writing || !state.lines.is_empty();
        !self.written.wait_while_for(&mut self.state.lock(), busy, timeout).timed_out()
    }
}

/// The subscriber writes each line in one call, so a line is queued or dropped whole. This never waits for stderr.
impl Write for &Queue {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        let mut state = self.state.lock();
        if state.lines.len() + line.len() > CAPACITY {
            self.dropped.inc();
        } else {
            state.lines.extend_from_slice(line);
            self.filled.notify_one();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
