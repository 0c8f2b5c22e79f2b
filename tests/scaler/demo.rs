//! `make demo`.

use std::{fs, os::unix::process::CommandExt as _, path::Path, process::Command};

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};

use crate::support::{Process, Tool, eventually, repository};

#[tokio::test]
async fn the_demo_holds_wakes_returns_to_zero_and_leaves_nothing_behind() {
    let curl = Tool::new("curl");
    let binary = Path::new(env!("CARGO_BIN_EXE_wakegate")).with_file_name("examples/demo");
    assert!(binary.exists(), "run `cargo build --example demo` first");
    let sources = || fs::read_dir(repository("config/demo")).unwrap().count();
    let (files, temporary) = (sources(), tempfile::tempdir().unwrap());
    let mut command = Command::new(binary);
    command.arg("--port=0").env("TMPDIR", temporary.path()).process_group(0);
    let demo = Process::spawn("the demo", command);
    let group = Group(Pid::from_raw(demo.pid().try_into().unwrap()).unwrap());

    demo.wait_log(&["StreamIsActive: true; requests held: 1"]).await;
    demo.wait_log(&["200 OK after", "Hello from process"]).await;
    demo.wait_log(&["scaling to 0"]).await;
    let invitation = demo.wait_log(&["Your turn"]).await;
    let (_, arguments) = invitation.split_once("curl ").unwrap();
    let reply = curl.run(arguments.split(' ')).await.success();
    assert!(reply.to_lowercase().contains("x-keda-http-cold-start: true"), "{reply}");
    assert_eq!(demo.logs_with(&["scaling from 0 to 1"]).len(), 2);
    assert_eq!(demo.logs_with(&["\"level\""]), [""; 0]);

    // Only the demo gets it, so the app and both roles end only if it ends them.
    demo.signal(Signal::INT);
    assert!(demo.exit().await.success());
    eventually("no process", async || test_kill_process_group(group.0).is_err()).await;
    std::mem::forget(group);
    assert_eq!(fs::read_dir(temporary.path()).unwrap().count(), 0);
    assert_eq!(sources(), files);
}

/// Ends the demo's children too if the test fails.
struct Group(Pid);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = kill_process_group(self.0, Signal::KILL);
    }
}
