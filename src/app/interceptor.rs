//! The interceptor, from start-up to exit.
//!
//! Workers serve traffic, the control thread follows the cluster, and the main thread answers the admin port.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::future::OptionFuture;
use ipnet::IpNet;
use tokio::sync::{oneshot, watch};

use super::peer_port::PeerPort;
use super::service_ports::{Protocols, ServicePorts};
use super::settings::{Data, Live, Settings};
use super::{Result, Selection, Signals, bind, block_on, cgroup, control, raise_open_file_limit};
use crate::admin::access::Access;
use crate::admin::interceptor::Admin;
use crate::admin::ports::Listening;
use crate::admin::probes::Probes;
use crate::admin::status::Status;
use crate::admin::stream::Feed;
use crate::admin::{metrics, reply, server};
use crate::clock::or_never;
use crate::health::Health;
use crate::http::{self, Entrance, Phase, Proxy};
use crate::membership;
use crate::model::Key;
use crate::net::listen::{Listener, Server};
use crate::net::memory::{self, Capacity, Memory, cost};
use crate::net::tls::{self, Hosts, PeerAcceptor, Tls};
use crate::peer::{self, Exports, Findings};
use crate::routing::Table;
use crate::source::{Outputs, WantedPorts};
use crate::tcp;
use crate::telemetry::{log, otel, trace::Tracer};
use crate::upstream::{Dialer, Egress, LinkTasks};
use crate::wake::{Admission, Registry};

/// How long past the shutdown delay the ports stay open for a replica that is still in an EndpointSlice.
const LEAVING_GRACE: Duration = Duration::from_secs(3);

pub struct Options {
    pub selection: Selection,
    pub ports: Ports,
    pub settings: Settings,
    pub settings_config_map: Option<Key>,
    pub forwarding: Forwarding,
    pub limits: Limits,
    pub pod_addresses: Vec<IpAddr>,
    pub activity_pulse: bool,
    pub shutdown_delay: Duration,
    /// Zero is no limit.
    pub drain_timeout: Duration,
    pub tls: tls::Options,
}

pub struct Ports {
    pub address: Option<IpAddr>,
    pub proxy: u16,
    pub proxy_tls: Option<u16>,
    /// With the folder of its certificates.
    pub peer: Option<(u16, PathBuf)>,
    pub admin: u16,
    pub is_status_public: bool,
    pub status_readers: Option<String>,
    pub metrics: Option<u16>,
}

pub struct Forwarding {
    pub direct_pod_routing: bool,
    pub cold_start_header: bool,
    pub tls_to_backends: bool,
    pub trusted_proxies: Vec<IpNet>,
}

/// The first four are worked out from the container when they are `None`.
pub struct Limits {
    pub workers: Option<usize>,
    pub memory: Option<usize>,
    pub connections: Option<usize>,
    pub held_requests: Option<usize>,
    pub held_per_route: Option<u32>,
    pub idle_connections: usize,
    pub idle_connections_per_host: usize,
    pub cache_size: usize,
    pub cache_object_size: usize,
    pub header_timeout: Duration,
    pub idle_timeout: Duration,
    pub stall_timeout: Duration,
}

/// What the threads share.
struct Shared {
    table: Arc<ArcSwap<Table>>,
    hosts: Arc<ArcSwap<Hosts>>,
    counts: Arc<Registry>,
    egress: Arc<Egress>,
    tls: Tls,
    links: LinkTasks,
    health: Health,
    ready: Arc<AtomicBool>,
    listening: watch::Sender<Listening>,
    /// It is set to true after each new table.
    published: watch::Sender<bool>,
    findings: watch::Sender<Findings>,
}

impl Shared {
    fn dialer(&self, capacity: Capacity) -> Dialer {
        Dialer { egress: Arc::clone(&self.egress), capacity, tls: self.tls.connector(), links: self.links.clone() }
    }
}

#[derive(Clone, Copy)]
struct Sizing {
    workers: usize,
    capacity: Capacity,
    admission: &'static Admission,
}

/// Serves until a signal has come and the traffic has drained.
pub fn run(options: Options, otel: otel::Options) -> Result {
    block_on(serve(options, otel))
}

async fn serve(options: Options, otel: otel::Options) -> Result {
    let mut signals = Signals::install()?;
    log::set_access_enabled(options.settings.log_requests);
    let shared = Shared {
        table: Arc::default(),
        hosts: Arc::default(),
        counts: Arc::new(Registry::new(options.activity_pulse)),
        egress: Arc::new(Egress::new(options.selection.manifests.is_some())),
        tls: Tls::load(options.tls.clone())?,
        links: LinkTasks::default(),
        health: Health::default(),
        ready: Arc::default(),
        listening: watch::Sender::new(Listening::new(options.selection.remote_services)),
        published: watch::Sender::default(),
        findings: watch::Sender::default(),
    };
    let sizing = size(&options);
    let memory_setting = options.limits.memory;
    tokio::spawn(memory::govern(sizing.capacity.memory, move || memory_limit(memory_setting)));
    let exporters = otel::start(otel, Some(route_metrics(&shared.counts)));
    let proxy = Proxy::new(proxy_options(&options, &shared, sizing, exporters.tracer()));
    let (server, _listeners) = serve_traffic(&options.ports, &shared, sizing, &proxy)?;
    let protocols = protocols(&options, &shared, sizing, &proxy);
    let ports = serve_service_ports(&options.ports, &shared, &server, Arc::clone(&protocols));
    let (_peer_listener, peer_acceptor) = serve_peers(&options.ports, &shared, sizing, &server, protocols)?.unzip();
    let (imports, imported) = watch::channel(Vec::new());
    let chores = chores(&shared, sizing, peer_acceptor, imported);
    let feed = serve_admin(&options.ports, &shared, sizing.admission)?;

    std::sync::LazyLock::force(&crate::wake::PHASE_SECONDS);
    let monitor = crate::monitor::Options {
        egress: Arc::clone(&shared.egress),
        tls: Tls::load(tls::Options { skip_verify: true, ..tls::Options::default() })?.connector(),
        direct_pod_routing: options.forwarding.direct_pod_routing,
    };
    let (settings_sender, settings) = watch::channel(Data::new());
    let outputs = Outputs {
        table: shared.table,
        counts: shared.counts,
        egress: shared.egress,
        tls: shared.hosts,
        ports,
        published: shared.published,
        imports,
        settings: options.settings_config_map.map(|key| (key, settings_sender)),
    };
    let (left, has_left) = oneshot::channel();
    let membership = membership::Options {
        addresses: options.pod_addresses,
        listening: shared.listening.subscribe(),
        last_stays_for: options.shutdown_delay.mul_f32(0.8),
        left,
    };
    let control = control::start(options.selection, outputs, shared.health.clone(), chores, monitor, membership)?;
    let live = Live::new(options.settings)?;
    let outcome = tokio::select! {
        never = go_live(&shared.health, &shared.ready, &shared.listening, live, settings, &proxy) => match never {},
        signal = signals.recv() => Ok(signal),
        error = control => Err(error),
    };

    shared.listening.send_modify(|listening| listening.serving = false);
    // A replica that was never ready is in no load balancer, so it has nothing to wait for.
    if shared.ready.swap(false, Relaxed) {
        let (cause, delay) = (*outcome.as_ref().unwrap_or(&"failure"), options.shutdown_delay);
        tracing::info!(cause, ?delay, "shutting down");
        stop(&server, &shared.links, sizing.admission, &mut signals, has_left, delay, options.drain_timeout).await;
    }
    feed.close().await;
    outcome.map(drop)
}

/// Works out workers and limits from the container's, and logs what is in force.
fn size(options: &Options) -> Sizing {
    let Options { limits, settings, forwarding, .. } = options;
    let open_files = raise_open_file_limit().unwrap_or(u64::MAX);
    let memory_limit = memory_limit(limits.memory);
    let mut capacity = Capacity::derive(Memory::new(memory_limit), open_files, limits.stall_timeout);
    capacity.max_connections = limits.connections.unwrap_or(capacity.max_connections);
    capacity.max_held = limits.held_requests.unwrap_or(capacity.max_held);
    let workers = limits.workers.unwrap_or_else(cgroup::cpus);
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        workers,
        memory_limit,
        open_files,
        max_connections = capacity.max_connections,
        max_held_requests = capacity.max_held,
        direct_pod_routing = forwarding.direct_pod_routing,
        log_requests = settings.log_requests,
        request_timeout = ?settings.timeouts.request,
        response_header_timeout = ?settings.timeouts.response_header,
        readiness_timeout = ?settings.timeouts.readiness,
        connect_timeout = ?settings.timeouts.connect,
        "starting"
    );
    Sizing { workers, capacity, admission: Admission::new(&capacity, workers) }
}

fn memory_limit(setting: Option<usize>) -> Option<usize> {
    setting.or_else(|| cgroup::memory_limit()?.try_into().ok())
}

fn route_metrics(counts: &Arc<Registry>) -> otel::MoreMetrics {
    let counts = Arc::clone(counts);
    Box::new(move || Box::new(counts.exposition()))
}

fn proxy_options(options: &Options, shared: &Shared, sizing: Sizing, tracer: Option<Tracer>) -> http::Options {
    let Options { limits, forwarding, .. } = options;
    let (ready, health) = (Arc::clone(&shared.ready), shared.health.clone());
    http::Options {
        table: Arc::clone(&shared.table),
        counts: Arc::clone(&shared.counts),
        phase: Box::new(move || match ready.load(Relaxed) {
            true => Phase::Ready,
            false if health.is_synced() => Phase::Stopping,
            false => Phase::Starting,
        }),
        workers: sizing.workers,
        capacity: sizing.capacity,
        admission: sizing.admission,
        egress: Arc::clone(&shared.egress),
        header_timeout: limits.header_timeout,
        idle_timeout: limits.idle_timeout,
        is_edge: options.selection.ingress_class.is_some() || !forwarding.trusted_proxies.is_empty(),
        defaults: options.settings.timeouts,
        max_pending: limits.held_per_route,
        direct_pod_routing: forwarding.direct_pod_routing,
        cold_start_header: forwarding.cold_start_header,
        max_idle_connections: limits.idle_connections,
        max_idle_connections_per_host: limits.idle_connections_per_host,
        tls: shared.tls.connector(),
        links: shared.links.clone(),
        tls_to_backends: forwarding.tls_to_backends,
        tls_by_app_protocol: options.selection.ingress_class.is_some(),
        trusted_proxies: forwarding.trusted_proxies.clone(),
        cache_size: limits.cache_size,
        cache_max_object_size: limits.cache_object_size,
        tracer,
    }
}

fn serve_traffic(
    ports: &Ports,
    shared: &Shared,
    sizing: Sizing,
    proxy: &Arc<Proxy>,
) -> Result<(Arc<Server>, Vec<Listener>)> {
    let mut listeners = vec![(bind("proxy", ports.address, ports.proxy)?, None)];
    if let Some(port) = ports.proxy_tls {
        let tls = shared.tls.acceptor(Arc::clone(&shared.hosts))?;
        listeners.push((bind("proxy-tls", ports.address, port)?, Some(tls)));
    }
    let server = Server::start(sizing.workers, sizing.capacity)?;
    let listeners = listeners.into_iter().map(|(listener, tls)| {
        let (proxy, cost) = (Arc::clone(proxy), cost::CONNECTION + if tls.is_some() { cost::TLS } else { 0 });
        server.listen(listener, cost, move |accepted| Arc::clone(&proxy).serve(accepted, Entrance::Shared(tls.clone())))
    });
    let listeners = listeners.collect::<std::io::Result<_>>()?;
    Ok((Arc::new(server), listeners))
}

fn protocols(options: &Options, shared: &Shared, sizing: Sizing, proxy: &Arc<Proxy>) -> Arc<Protocols> {
    let http = Arc::clone(proxy);
    let tcp = tcp::Proxy::new(tcp::Options {
        table: Arc::clone(&shared.table),
        dialer: shared.dialer(sizing.capacity),
        admission: sizing.admission,
        direct_pod_routing: options.forwarding.direct_pod_routing,
        max_held: options.limits.held_per_route,
        timeouts: Box::new(move || {
            let http::Defaults { readiness, connect, .. } = http.defaults();
            tcp::Timeouts { readiness, connect }
        }),
    });
    Arc::new(Protocols { table: Arc::clone(&shared.table), http: Arc::clone(proxy), tcp })
}

/// Listens on whichever ports are sent to the result.
fn serve_service_ports(
    ports: &Ports,
    shared: &Shared,
    server: &Arc<Server>,
    protocols: Arc<Protocols>,
) -> watch::Sender<WantedPorts> {
    let ports = ServicePorts {
        server: Arc::clone(server),
        address: ports.address,
        protocols,
        egress: Arc::clone(&shared.egress),
        listening: shared.listening.clone(),
    };
    let (sender, wanted) = watch::channel(WantedPorts::new());
    tokio::spawn(ports.follow(wanted));
    sender
}

fn serve_peers(
    ports: &Ports,
    shared: &Shared,
    sizing: Sizing,
    server: &Server,
    protocols: Arc<Protocols>,
) -> Result<Option<(Listener, Arc<PeerAcceptor>)>> {
    let Some((port, folder)) = ports.peer.clone() else { return Ok(None) };
    let acceptor = Arc::new(PeerAcceptor::load(shared.tls.clone(), folder)?);
    let (table, egress) = (Arc::clone(&shared.table), Arc::clone(&shared.egress));
    let exports = Exports { table, published: shared.published.subscribe(), egress };
    let port = PeerPort { address: ports.address, port, acceptor: Arc::clone(&acceptor), exports };
    Ok(Some((port.open(server, sizing.capacity, protocols)?, acceptor)))
}

/// What the control thread does besides following the cluster.
fn chores(
    shared: &Shared,
    sizing: Sizing,
    peer_acceptor: Option<Arc<PeerAcceptor>>,
    imports: watch::Receiver<Vec<peer::Import>>,
) -> impl Future<Output = ()> + use<> {
    let checks = peer::check_imports(imports, shared.dialer(sizing.capacity), shared.findings.clone());
    let (tls, listening, mut findings) = (shared.tls.clone(), shared.listening.clone(), shared.findings.subscribe());
    let tell_operator = async move {
        while findings.changed().await.is_ok() {
            listening.send_modify(Listening::note_new_findings);
        }
    };
    let peer_certificates = OptionFuture::from(peer_acceptor.map(PeerAcceptor::watch));
    async move { _ = tokio::join!(tls.watch(), peer_certificates, checks, tell_operator) }
}

/// Opens the admin and metrics ports, and returns the feed that scalers read there.
fn serve_admin(ports: &Ports, shared: &Shared, admission: &'static Admission) -> Result<Feed> {
    let bind = |name, address, port| -> Result<_> {
        let listener = bind(name, address, port)?;
        shared.egress.protect(listener.local_addr()?);
        Ok(listener)
    };
    if let Some(port) = ports.metrics {
        let counts = Arc::clone(&shared.counts);
        server::serve(bind("metrics", ports.address, port)?, move |request| {
            let is_scrape = request.uri().path() == "/metrics";
            std::future::ready(if is_scrape { metrics::with_routes(&counts) } else { reply::not_found() })
        })?;
    }
    let feed = Feed::new(Arc::clone(&shared.counts), Arc::clone(&shared.table));
    let admin = Arc::new(Admin {
        probes: Probes { source: shared.health.clone(), ready: Arc::clone(&shared.ready) },
        counts: Arc::clone(&shared.counts),
        admission,
        table: Arc::clone(&shared.table),
        feed: feed.clone(),
        status: Status::new(Arc::clone(&shared.table), Arc::clone(&shared.hosts)),
        access: Access::new(ports.is_status_public, ports.status_readers.clone()),
        listening: shared.listening.subscribe(),
        findings: shared.findings.subscribe(),
    });
    let listener = bind("admin", ports.address, ports.admin)?;
    server::serve(listener, move |request| {
        Arc::clone(&admin).answer(request.uri().clone(), request.extensions().get().copied())
    })?;
    Ok(feed)
}

/// Turns ready once the first table and the first live settings are in force, and then follows the settings.
async fn go_live(
    health: &Health,
    ready: &AtomicBool,
    listening: &watch::Sender<Listening>,
    mut live: Live,
    mut data: watch::Receiver<Data>,
    proxy: &Proxy,
) -> std::convert::Infallible {
    health.synced().await;
    if data.has_changed().unwrap_or(false) {
        live.update(&data.borrow_and_update(), proxy);
    }
    ready.store(true, Relaxed);
    listening.send_modify(|listening| listening.serving = true);
    tracing::info!("ready");
    while data.changed().await.is_ok() {
        live.update(&data.borrow_and_update(), proxy);
    }
    std::future::pending().await
}

/// Serves on while load balancers notice, then drains. A further signal skips the phase under way.
async fn stop(
    server: &Server,
    links: &LinkTasks,
    admission: &Admission,
    signals: &mut Signals,
    has_left: oneshot::Receiver<()>,
    delay: Duration,
    drain_timeout: Duration,
) {
    server.wind_down();
    let leave = async {
        if tokio::time::timeout(delay + LEAVING_GRACE, has_left).await.is_err() {
            tracing::warn!("this replica may still be listed in the EndpointSlices of adopted Services");
        }
    };
    tokio::select! {
        _ = futures_util::future::join(tokio::time::sleep(delay), leave) => {}
        _ = signals.recv() => {}
    }
    tracing::info!(timeout = ?drain_timeout, "draining");
    // Requests that are still held wait for as long as they can, and the last moment is for telling them so.
    let timeout = or_never(drain_timeout);
    let last_moment = (timeout / 4).min(Duration::from_millis(500));
    let drain = async {
        server.drain().await;
        links.close().await;
    };
    tokio::select! {
        _ = tokio::time::timeout(timeout.saturating_sub(last_moment), drain) => {}
        signal = signals.recv() => tracing::warn!(signal, "the drain was cut short"),
    }
    admission.close();
    if tokio::time::timeout(last_moment, server.drain()).await.is_ok() {
        tracing::info!("drained");
    } else {
        tracing::warn!(connections = server.connections(), "the drain timeout cut open connections");
    }
}
