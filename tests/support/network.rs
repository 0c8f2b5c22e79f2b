//! Addresses for pods, and a network namespace for tests that need more than loopback.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, fs, thread};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, Socket, Type};

use super::tools::Tool;

/// Set only in the copy of a test that runs inside its namespace.
const INSIDE: &str = "WAKEGATE_TEST_NAMESPACE_HOSTS";

/// Below the ephemeral range, or a listener on port 0 of a pod's address could be given the pod's port.
const POD_PORTS: Range<u16> = 20_000..30_000;

const SET_UP: &str = r#"ip link set lo up && ip addr add 10.244.0.1/16 dev lo &&
mount --bind "$WAKEGATE_TEST_NAMESPACE_HOSTS" /etc/hosts && exec "$@""#;

pub(super) fn is_isolated() -> bool {
    env::var_os(INSIDE).is_some()
}

/// A new address where nothing listens yet, so that it refuses connections until a pod takes it.
///
/// As in a cluster, pods share a port and differ by IP address: 10.244.x.y inside a namespace,
/// 127.1.x.y outside. None is handed out twice, so a dead pod stays dead.
pub fn pod_address() -> SocketAddr {
    static NEXT: AtomicU32 = AtomicU32::new(2);
    // Holding the port on 127.0.0.1 keeps other test processes and wildcard listeners off it.
    static PORT: LazyLock<Socket> = LazyLock::new(|| {
        // Crowds need more descriptors than the usual soft limit.
        let files = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        let first = fastrand::u16(POD_PORTS);
        let take = |port| socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into()).is_ok();
        assert!((first..POD_PORTS.end).chain(POD_PORTS).any(take), "no free port for pods");
        socket
    });
    let port = PORT.local_addr().unwrap().as_socket().unwrap().port();
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    assert!(number < 0xffff, "out of pod addresses");
    let [_, _, high, low] = number.to_be_bytes();
    let [first, second] = if is_isolated() { [10, 244] } else { [127, 1] };
    SocketAddr::from(([first, second, high, low], port))
}

/// Makes `name` resolve, as cluster DNS would. Only inside [`isolated`].
pub fn add_host(name: &str, ip: IpAddr) {
    let path = env::var_os(INSIDE).expect("add_host needs an isolated test");
    let mut hosts = fs::OpenOptions::new().append(true).open(path).unwrap();
    hosts.write_all(format!("{ip} {name}\n").as_bytes()).unwrap();
}

/// Runs the body of a plain `#[test]` in a network namespace of its own, where every port is free,
/// 10.244.0.0/16 is local and nothing can leave.
///
/// It does so by running this one test again under `unshare`, so it must be the whole test.
pub fn isolated(test: impl Future<Output = ()>) {
    if is_isolated() {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(2).enable_all().build().unwrap();
        runtime.block_on(Box::pin(test));
    } else {
        run_again_inside();
    }
}

fn run_again_inside() {
    let hosts = tempfile::NamedTempFile::new().unwrap();
    fs::write(&hosts, "127.0.0.1 localhost\n").unwrap();
    let name = thread::current().name().expect("a test thread").to_owned();
    let mut command = Command::new(Tool::new("unshare").path());
    command
        .args(["--map-root-user", "--net", "--mount"])
        .args(["sh", "-c", SET_UP, "sh"])
        .arg(env::current_exe().unwrap())
        .args(["--exact", &name, "--include-ignored", "--nocapture"])
        .env("PATH", super::tools::search_path())
        .env(INSIDE, hosts.path());

    if env::args().any(|argument| argument == "--nocapture" || argument == "--no-capture") {
        command.stderr(std::io::stderr());
    }
    let output = command.output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    let errors = String::from_utf8_lossy(&output.stderr);
    eprint!("{report}{errors}");
    assert!(report.contains("running"), "cannot set up a network namespace: run `.ci/install test`");
    assert!(output.status.success() && report.contains("ok. 1 passed"), "{name} failed in its network namespace");
}
