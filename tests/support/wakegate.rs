//! The real binary, in any role.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use serde_json::Value;
use tempfile::TempDir;

use super::{Call, Manifests, Metrics, Output, PATIENCE, Process, Reply, eventually, fetch};

/// How the binary is to be run. It inherits no variable, so neither the machine's kubeconfig nor
/// its `KEDA_*` and `OTEL_*` settings can reach it.
pub struct Launch {
    arguments: Vec<OsString>,
    variables: BTreeMap<String, OsString>,
    /// Given unless the test passes the same flag.
    default_flags: Vec<(&'static str, &'static str)>,
    open_files: Option<u32>,
}

impl Launch {
    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.arguments.push(argument.as_ref().to_owned());
        self
    }

    pub fn args(self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        arguments.into_iter().fold(self, Self::arg)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        let value = value.as_ref().to_owned();
        self.variables.insert(name.to_owned(), value);
        self
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.variables.remove(name);
        self
    }

    pub fn manifests(self, manifests: &Manifests) -> Self {
        self.env("WAKEGATE_MANIFESTS", manifests.path())
    }

    /// Watches a cluster, and goes straight to pods, as there is no kube-proxy.
    pub fn kubeconfig(self, path: impl AsRef<Path>) -> Self {
        self.env("KUBECONFIG", path.as_ref()).env("KEDA_HTTP_DIRECT_POD_ROUTING", "true")
    }

    /// Sets the soft and the hard limit on open files.
    pub fn open_files(mut self, limit: u32) -> Self {
        self.open_files = Some(limit);
        self
    }

    /// Runs a command that ends by itself.
    pub async fn run(self) -> Output {
        let home = tempfile::tempdir().unwrap();
        let mut command = tokio::process::Command::from(self.command(home.path()));
        Output::of(command.stdin(std::process::Stdio::null())).await
    }

    /// Starts the process and waits for nothing.
    pub fn spawn(self) -> Wakegate {
        let home = tempfile::tempdir().unwrap();
        let name = format!("wakegate {}", self.role());
        Wakegate { process: Process::spawn(&name, self.command(home.path())), _home: home }
    }

    /// Starts a role and waits until it listens; an interceptor, until it is ready too.
    pub async fn start(self) -> Wakegate {
        let role = self.role().to_owned();
        let running = self.spawn();
        match role.as_str() {
            "interceptor" => running.wait_ready().await,
            "scaler" => drop(running.listener("grpc").await),
            _ => drop(running.listener("probes").await),
        }
        running
    }

    fn role(&self) -> &str {
        let first = self.arguments.first().and_then(|role| role.to_str());
        first.unwrap_or_default()
    }

    fn command(&self, home: &Path) -> Command {
        let built = || env!("CARGO_BIN_EXE_wakegate").into();
        let binary = env::var_os("WAKEGATE_TEST_BINARY").unwrap_or_else(built);
        let mut command = Command::new(&binary);
        if let Some(limit) = self.open_files {
            command = Command::new("/bin/sh");
            command.args(["-c", &format!("ulimit -n {limit} && exec \"$@\""), "sh"]);
            command.arg(binary);
        }
        command.env_clear().env("HOME", home).envs(&self.variables);
        command.args(&self.arguments);
        for (flag, value) in &self.default_flags {
            let is_given = |argument: &OsString| argument.to_string_lossy().contains(flag);
            if !self.arguments.iter().any(is_given) {
                command.arg(format!("--{flag}={value}"));
            }
        }
        command
    }
}

/// A running binary. It is a [`Process`] too, for logs and signals.
pub struct Wakegate {
    process: Process,
    _home: TempDir,
}

impl Deref for Wakegate {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Wakegate {
    /// Exactly these arguments, and no variable but `HOME`.
    pub fn command(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Launch {
        let launch =
            Launch { arguments: Vec::new(), variables: BTreeMap::new(), default_flags: Vec::new(), open_files: None };
        launch.args(arguments)
    }

    /// On free loopback ports, with JSON logs and no shutdown delay.
    pub fn interceptor() -> Launch {
        Self::role("interceptor")
            .env("KEDA_HTTP_PROXY_PORT", "0")
            .env("KEDA_HTTP_PROXY_TLS_PORT", "0")
            .env("KEDA_HTTP_ADMIN_PORT", "0")
            .env("OTEL_PROM_EXPORTER_PORT", "0")
            .env("KEDA_HTTP_SHUTDOWN_DELAY", "0s")
    }

    /// On free loopback ports, with JSON logs. The test says where the interceptors are.
    pub fn scaler() -> Launch {
        Self::role("scaler")
            .env("KEDA_HTTP_SCALER_PORT", "0")
            .env("KEDA_HTTP_SHUTDOWN_DELAY", "0s")
            .env("OTEL_PROM_EXPORTER_PORT", "0")
    }

    /// On free loopback ports, with JSON logs. The test says where the scaler is.
    pub fn operator() -> Launch {
        let mut launch = Self::role("operator");
        launch
            .default_flags
            .extend([("metrics-bind-address", "127.0.0.1:0"), ("health-probe-bind-address", "127.0.0.1:0")]);
        launch
    }

    fn role(role: &str) -> Launch {
        let mut launch = Self::command([role]).env("WAKEGATE_BIND_ADDRESS", "127.0.0.1");
        launch.default_flags.push(("zap-encoder", "json"));
        launch
    }

    /// The log so far, for a process with JSON logs.
    pub fn json_logs(&self) -> Vec<Value> {
        let parse = |line: &String| serde_json::from_str(line).unwrap_or_else(|_| panic!("not a JSON line: {line}"));
        self.logs().iter().map(parse).collect()
    }

    /// Waits for a listener's `listening` line, in either log format.
    pub async fn listener(&self, name: &str) -> SocketAddr {
        let what = format!("the {name} listener");
        eventually(&what, async || self.find_listener(name)).await
    }

    /// As [`Self::listener`], but blocks: for a role that has started.
    pub fn address(&self, name: &str) -> SocketAddr {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            if let Some(address) = self.find_listener(name) {
                return address;
            }
            thread::sleep(Duration::from_millis(5));
        }
        panic!("there is no {name} listener");
    }

    fn find_listener(&self, name: &str) -> Option<SocketAddr> {
        let running = self.is_running();
        let found = self.logs_with(&["listening"]).iter().find_map(|line| {
            let words = line.split([' ', '\t', '"', '=', ',']);
            words.clone().find(|word| *word == name)?;
            words.clone().find_map(|word| word.parse().ok())
        });
        assert!(running || found.is_some(), "wakegate ended without a {name} listener");
        found.map(|mut address: SocketAddr| {
            if address.ip().is_unspecified() {
                address.set_ip(Ipv4Addr::LOCALHOST.into());
            }
            address
        })
    }

    pub fn proxy(&self) -> SocketAddr {
        self.address("proxy")
    }

    pub fn proxy_tls(&self) -> SocketAddr {
        self.address("proxy-tls")
    }

    pub fn admin(&self) -> SocketAddr {
        self.address("admin")
    }

    pub async fn wait_ready(&self) {
        let admin = self.listener("admin").await;
        eventually("readiness", async || fetch(admin, "/readyz").await.status == 200).await;
    }

    /// A request through the proxy. The future borrows nothing, so it can be spawned.
    pub fn send(&self, call: Call) -> impl Future<Output = Reply> + use<> {
        call.send(self.proxy())
    }

    pub fn get(&self, host: &str, target: &str) -> impl Future<Output = Reply> + use<> {
        self.send(Call::get(host, target))
    }

    /// `/queue`, as in `queue["default/shop"]["Concurrency"]`.
    pub async fn queue(&self) -> Value {
        fetch(self.admin(), "/queue").await.json()
    }

    /// Waits until `/queue` lists `namespace/name`.
    pub async fn wait_route(&self, key: &str) {
        let what = format!("the route {key}");
        eventually(&what, async || self.queue().await.get(key).is_some()).await;
    }

    pub async fn metrics(&self) -> Metrics {
        Metrics::scrape(self.address("metrics")).await
    }

    /// The exact number of requests in flight on the routes of this name.
    pub async fn in_flight(&self, route: &str) -> u64 {
        let metrics = self.metrics().await;
        metrics.count("interceptor_request_concurrency", &[("route_name", route)])
    }

    pub async fn wait_in_flight(&self, route: &str, count: u64) {
        let what = format!("{count} in flight on {route}");
        eventually(&what, async || self.in_flight(route).await == count).await;
    }

    /// Waits until no route has a request in flight.
    pub async fn wait_idle(&self) {
        eventually("nothing in flight", async || {
            let metrics = self.metrics().await;
            metrics.value("interceptor_request_concurrency", &[]) == Some(0.0)
        })
        .await;
    }
}
