//! The workload: a small web server in a process of its own, which is slow to start.

use std::{
    convert::Infallible,
    env,
    net::{Ipv4Addr, SocketAddr},
    process::{self, Command, Stdio},
    time::Duration,
};

use http::Response;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncBufReadExt as _, BufReader},
    net::TcpListener,
    process::ChildStdout,
};

use crate::{Result, role::Owned};

/// Long enough for the hold to be seen.
const START_UP: Duration = Duration::from_secs(2);

/// Starts the app, and waits until it listens.
pub async fn start() -> Result<(Owned, SocketAddr)> {
    let mut command = Command::new(env::current_exe()?);
    let mut process = Owned(command.arg("--sample-app").stdout(Stdio::piped()).spawn()?);
    let stdout = process.0.stdout.take().ok_or("no pipe from the app")?;
    let mut lines = BufReader::new(ChildStdout::from_std(stdout)?).lines();
    let address = lines.next_line().await?.ok_or("the app did not start")?;
    Ok((process, address.parse()?))
}

pub async fn serve() -> Result {
    tokio::time::sleep(START_UP).await;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    println!("{}", listener.local_addr()?);
    loop {
        let (socket, _) = listener.accept().await?;
        let hello =
            service_fn(async |_| Ok::<_, Infallible>(Response::new(format!("Hello from process {}\n", process::id()))));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), hello));
    }
}
