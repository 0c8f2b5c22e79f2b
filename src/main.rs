//! The `wakegate` binary.

/// Unlike glibc's allocator it gives memory back after a burst, and it is quicker with hyper's buffers.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> std::process::ExitCode {
    wakegate::run()
}
