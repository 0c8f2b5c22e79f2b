//! Counts the allocations of a proxied request: a measure of its cost that does not depend on timing.
//!
//! The program is its own subject. Started with `interceptor`, it is wakegate on a counting allocator.

use std::alloc::System;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, ExitCode, Stdio};

use serde_json::{Value, json};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const MOST_PER_REQUEST: usize = 12;
const REQUESTS: usize = 500;

fn main() -> ExitCode {
    match std::env::args().nth(1).as_deref() {
        Some("interceptor") => {
            std::thread::spawn(report_on_demand);
            return wakegate::run();
        }
        Some("--list") => return ExitCode::SUCCESS,
        _ => {}
    }
    let folder = tempfile::tempdir().unwrap();
    let manifests = folder.path().join("objects.json");
    std::fs::write(&manifests, objects(start_pod()).to_string()).unwrap();
    let mut subject = Subject(
        Command::new(std::env::current_exe().unwrap())
            .args(["interceptor", "--zap-encoder=json", "--bind-address=127.0.0.1", "--workers=1"])
            .args(["--proxy-port=0", "--admin-port=0", "--metrics-port=0", "--manifests"])
            .arg(&manifests)
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    let mut log =
        BufReader::new(subject.0.stderr.take().unwrap()).lines().map(|line| line.unwrap().parse::<Value>().unwrap());
    let listening = log.find(|line| line["listener"] == "proxy").unwrap();
    let mut client = TcpStream::connect(listening["address"].as_str().unwrap()).unwrap();
    assert!((0..1_000_000).any(|_| get(&mut client)), "the route never answered");

    // Timers and the watch on the manifests allocate a little too, so the quietest round is the true one.
    let mut reports = BufReader::new(subject.0.stdout.take().unwrap()).lines();
    let mut count = || {
        writeln!(subject.0.stdin.as_mut().unwrap()).unwrap();
        reports.next().unwrap().unwrap().parse::<usize>().unwrap()
    };
    let round = |_| {
        let before = count();
        assert!((0..REQUESTS).all(|_| get(&mut client)));
        (count() - before) / REQUESTS
    };
    let per_request = (0..5).map(round).min().unwrap();
    println!("{per_request} allocations a request");
    assert!((1..=MOST_PER_REQUEST).contains(&per_request), "expected at most {MOST_PER_REQUEST}");
    println!("1 passed, 0 failed");
    ExitCode::SUCCESS
}

struct Subject(Child);

impl Drop for Subject {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn report_on_demand() {
    for _ in std::io::stdin().lines() {
        let stats = ALLOCATOR.stats();
        println!("{}", stats.allocations + stats.reallocations);
    }
}

/// Whether the pod answered. One request at a time means that one read holds one whole reply.
fn get(client: &mut TcpStream) -> bool {
    client
        .write_all(b"GET /items?page=2 HTTP/1.1\r\nHost: shop.test\r\nUser-Agent: test\r\nAccept: */*\r\n\r\n")
        .unwrap();
    let mut reply = [0; 1024];
    let length = client.read(&mut reply).unwrap();
    assert!(length > 0, "the proxy closed the connection");
    reply[..length].ends_with(b"hello")
}

fn start_pod() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            while connection.read(&mut [0; 1024]).is_ok_and(|length| length > 0) {
                let _ = connection
                    .write_all(b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 5\r\n\r\nhello");
            }
        }
    });
    port
}

fn objects(port: u16) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": [
        {"apiVersion": "http.keda.sh/v1beta1", "kind": "InterceptorRoute", "metadata": {"name": "shop"}, "spec": {
            "target": {"service": "shop", "port": 80},
            "rules": [{"hosts": ["shop.test"]}],
            "scalingMetric": {"concurrency": {"targetValue": 10}},
        }},
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "shop"}, "spec": {"ports": [{"name": "http", "port": 80}]}},
        {
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
            "metadata": {"name": "shop", "labels": {"kubernetes.io/service-name": "shop"}},
            "ports": [{"name": "http", "port": port}], "endpoints": [{"addresses": ["127.0.0.1"]}],
        },
    ]})
}
