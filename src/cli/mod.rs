//! Arguments, environment and the small commands.

use std::process::ExitCode;

/// Runs the `wakegate` command with this process's arguments and environment.
#[must_use]
pub fn run() -> ExitCode {
    eprintln!("wakegate: no command is available");
    ExitCode::FAILURE
}
