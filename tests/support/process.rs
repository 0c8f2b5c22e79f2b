//! A child process whose output is kept, shown if the test fails, and which dies with the test.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::{fs, io, thread};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use super::eventually;

const LINES_SHOWN: usize = 60;

pub struct Process {
    name: String,
    child: Mutex<Child>,
    lines: Arc<Mutex<Vec<String>>>,
    reader: thread::JoinHandle<()>,
    lines_shown: usize,
}

impl Process {
    pub fn spawn(name: &str, mut command: Command) -> Self {
        let (output, input) = io::pipe().unwrap();
        let child = command
            .stdin(Stdio::null())
            .stdout(input.try_clone().unwrap())
            .stderr(input)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        let lines = Arc::<Mutex<Vec<String>>>::default();
        let kept = lines.clone();
        let reader = thread::spawn(move || {
            for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
                let line = String::from_utf8_lossy(&line).into_owned();
                kept.lock().push(line);
            }
        });
        Self { name: name.to_owned(), child: Mutex::new(child), lines, reader, lines_shown: LINES_SHOWN }
    }

    /// For a talkative process whose log is seldom the cause of a failure.
    pub fn showing_only(mut self, lines: usize) -> Self {
        self.lines_shown = lines;
        self
    }

    pub fn pid(&self) -> u32 {
        self.child.lock().id()
    }

    /// Standard output and standard error so far, line by line.
    pub fn logs(&self) -> Vec<String> {
        self.lines.lock().clone()
    }

    /// The lines so far that contain all of `parts`.
    pub fn logs_with(&self, parts: &[&str]) -> Vec<String> {
        let matches = |line: &&String| parts.iter().all(|part| line.contains(part));
        self.lines.lock().iter().filter(matches).cloned().collect()
    }

    /// Waits for a line that contains all of `parts`.
    pub async fn wait_log(&self, parts: &[&str]) -> String {
        let what = format!("a log line with {parts:?}");
        eventually(&what, async || self.find_log(parts)).await
    }

    pub(super) fn find_log(&self, parts: &[&str]) -> Option<String> {
        let ended = self.reader.is_finished();
        let line = self.logs_with(parts).into_iter().next();
        let name = &self.name;
        assert!(line.is_some() || !ended, "{name} ended without {parts:?}");
        line
    }

    pub fn is_running(&self) -> bool {
        self.child.lock().try_wait().unwrap().is_none()
    }

    pub fn signal(&self, signal: Signal) {
        // A reaped child's id may already belong to someone else.
        assert!(self.is_running(), "{} has already ended", self.name);
        kill_process(Pid::from_child(&self.child.lock()), signal).unwrap();
    }

    /// Sends SIGTERM.
    pub fn terminate(&self) {
        self.signal(Signal::TERM);
    }

    /// Sends SIGKILL and waits for the end.
    pub fn kill(&self) {
        let mut child = self.child.lock();
        let _ = child.kill();
        let _ = child.wait();
    }

    /// Waits for the process to end and for the last of its output.
    pub async fn exit(&self) -> ExitStatus {
        eventually(&format!("the end of {}", self.name), async || {
            let status = self.child.lock().try_wait().unwrap();
            status.filter(|_| self.reader.is_finished())
        })
        .await
    }

    /// A memory figure of `/proc/PID/status` in KiB, such as `RssAnon`, `VmRSS` or `VmHWM`.
    pub fn memory_kib(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field));
        let figure = line.and_then(|line| line.split_whitespace().nth(1));
        figure.expect("a memory field").parse().unwrap()
    }

    pub fn open_files(&self) -> usize {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.pid()));
        descriptors.unwrap().count()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let lines = self.lines.lock();
            eprintln!("---- the end of {}'s output ----", self.name);
            for line in &lines[lines.len().saturating_sub(self.lines_shown)..] {
                eprintln!("{line:.500}");
            }
        }
    }
}
