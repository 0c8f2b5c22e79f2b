//! The `wakegate` binary.

fn main() -> std::process::ExitCode {
    wakegate::run()
}
