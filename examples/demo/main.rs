//! Scale to zero and back on one machine, with no cluster: `make demo`.
//!
//! It runs the real interceptor and scaler on a copy of `config/demo`, and plays the two parts
//! that a cluster would: KEDA, and the controller that writes EndpointSlices.

mod cluster;
mod keda;
mod role;
mod sample_app;

use std::{
    error::Error,
    fmt::Display,
    io::Write as _,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    process::ExitCode,
    sync::LazyLock,
    time::Instant,
};

use clap::Parser;
use tokio::{
    io::{AsyncReadExt as _, AsyncWriteExt as _},
    net::TcpStream,
    signal::unix::{SignalKind, signal},
};

use cluster::Cluster;
use keda::Keda;
use role::Role;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const ADMIN_SERVICE: &str = "wakegate-admin";

/// Runs wakegate on loopback beside a stand-in for KEDA.
#[derive(Parser)]
struct Args {
    /// The proxy's port. If it is taken, a free one is used
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// Be the sample app
    #[arg(long, hide = true)]
    sample_app: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let args = Args::parse();
    let result = if args.sample_app { sample_app::serve().await } else { until_interrupted(demo(args.port)).await };
    if let Err(error) = result {
        eprintln!("demo: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

/// Dropping `work` ends the processes that it started and removes its folder.
async fn until_interrupted(work: impl Future<Output = Result>) -> Result {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    tokio::select! {
        // Ctrl-C reaches the children too, and their end is then no failure.
        biased;
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
        _ = hangup.recv() => Ok(()),
        result = work => result,
    }
}

async fn demo(port: u16) -> Result {
    let cluster = Cluster::copy_of(concat!(env!("CARGO_MANIFEST_DIR"), "/config/demo"))?;
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_or(0, |_| port);

    let flags = [&format!("--proxy-port={port}"), "--admin-port=0"];
    let mut interceptor = Role::start("interceptor", cluster.path(), &flags)?;
    let [proxy, admin] = interceptor.listeners(["proxy", "admin"]).await?;
    cluster.set_pod(ADMIN_SERVICE, Some(admin))?;

    let flags = [
        "--scaler-port=0",
        "--scaler-target-admin-namespace=default",
        &format!("--scaler-target-admin-service={ADMIN_SERVICE}"),
        "--activity-memory=2s",
    ];
    let mut scaler = Role::start("scaler", cluster.path(), &flags)?;
    let [grpc] = scaler.listeners(["grpc"]).await?;
    let mut keda = Keda::connect(grpc, &cluster).await?;

    print(format_args!(
        "wakegate is running, and the app \"hello\" is at zero. Ctrl-C stops everything.\n\n    \
         curl -i http://{proxy}/\n\nThe status page is at http://{admin}/status\n"
    ));
    let scaling = async {
        tokio::try_join!(first_request(proxy), keda.one_wake())?;
        print(format_args!("\nYour turn: curl -i http://{proxy}/\n"));
        loop {
            keda.one_wake().await?;
        }
    };
    tokio::select! {
        result = scaling => result,
        error = interceptor.ended() => Err(error),
        error = scaler.ended() => Err(error),
    }
}

async fn first_request(proxy: SocketAddr) -> Result {
    say("client", "GET /");
    let started = Instant::now();
    let mut socket = TcpStream::connect(proxy).await?;
    let request = format!("GET / HTTP/1.1\r\nHost: {proxy}\r\nConnection: close\r\n\r\n");
    socket.write_all(request.as_bytes()).await?;
    let mut reply = String::new();
    socket.read_to_string(&mut reply).await?;
    let status = reply.lines().next().ok_or("the proxy sent no reply")?;
    let body = reply.lines().last().unwrap_or_default();
    let waited = started.elapsed();
    say("client", format_args!("{status} after {waited:.1?}: {body}"));
    Ok(())
}

/// One line of the story.
fn say(who: &str, what: impl Display) {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    let seconds = START.elapsed().as_secs_f64();
    print(format_args!("{seconds:8.3}s  {who:<12} {what}"));
}

/// Unlike `println!`, this survives a reader that has gone.
fn print(line: impl Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}
