//! Clients: one connection at a time, over hyper or as raw bytes.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Request, Response, Version};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::AbortHandle;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::{Body, full, soon};

/// Any byte stream. Boxed, so that hyper is compiled once for all of them.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for T {}

/// A request that can go over either version of HTTP.
pub struct Call {
    head: http::request::Builder,
    host: String,
    target: String,
    body: Body,
}

impl Call {
    pub fn new(method: &str, host: &str, target: &str) -> Self {
        Self {
            head: Request::builder().method(method),
            host: host.to_owned(),
            target: target.to_owned(),
            body: full(""),
        }
    }

    pub fn get(host: &str, target: &str) -> Self {
        Self::new("GET", host, target)
    }

    pub fn post(host: &str, target: &str, body: impl Into<Bytes>) -> Self {
        Self::new("POST", host, target).body(full(body))
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.head = self.head.header(name, value);
        self
    }

    pub fn body(mut self, body: Body) -> Self {
        self.body = body;
        self
    }

    /// Sends it over a new HTTP/1.1 connection. Dropping the future hangs up.
    pub async fn send(self, address: SocketAddr) -> Reply {
        Connection::http1(address).await.send(self).await
    }

    fn for_http1(self) -> Request<Body> {
        let head = self.head.uri(self.target).header("host", self.host);
        head.body(self.body).unwrap()
    }

    fn for_http2(self, scheme: &str) -> Request<Body> {
        let uri = format!("{scheme}://{}{}", self.host, self.target);
        self.head.uri(uri).body(self.body).unwrap()
    }
}

/// A GET to a listener that does not route by host.
pub async fn fetch(address: SocketAddr, target: &str) -> Reply {
    Call::get(&address.to_string(), target).send(address).await
}

/// A whole response.
#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub version: Version,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub trailers: HeaderMap,
}

impl Reply {
    pub async fn read(response: Response<Incoming>) -> hyper::Result<Self> {
        let (head, body) = response.into_parts();
        let body = soon("the end of the response", body.collect()).await?;
        Ok(Self {
            status: head.status.as_u16(),
            version: head.version,
            headers: head.headers,
            trailers: body.trailers().cloned().unwrap_or_default(),
            body: body.to_bytes(),
        })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn text(&self) -> &str {
        std::str::from_utf8(&self.body).expect("the body is text")
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

enum Sender {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>, &'static str),
}

/// One client connection. It lives on while a response from it is being read.
pub struct Connection {
    sender: Sender,
    driver: AbortHandle,
}

impl Connection {
    pub async fn http1(address: SocketAddr) -> Self {
        Self::plain(address, false).await.expect("connect")
    }

    pub async fn h2c(address: SocketAddr) -> Self {
        Self::plain(address, true).await.expect("connect")
    }

    pub async fn plain(address: SocketAddr, http2: bool) -> io::Result<Self> {
        Self::over(Box::new(connect(address).await?), http2.then_some("http")).await
    }

    /// Speaks whichever version ALPN settles on.
    pub async fn tls(address: SocketAddr, server_name: &str, config: Arc<ClientConfig>) -> io::Result<Self> {
        Self::over_tls(connect_tls(address, server_name, config).await?).await
    }

    async fn over_tls(stream: TlsStream<TcpStream>) -> io::Result<Self> {
        let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Self::over(Box::new(stream), http2.then_some("https")).await
    }

    async fn over(stream: Box<dyn Stream>, http2_scheme: Option<&'static str>) -> io::Result<Self> {
        let io = TokioIo::new(stream);
        let (sender, driver) = if let Some(scheme) = http2_scheme {
            let (sender, connection) = http2::Builder::new(TokioExecutor::new())
                .max_header_list_size(1 << 20)
                .handshake(io)
                .await
                .map_err(io::Error::other)?;
            (Sender::Http2(sender, scheme), tokio::spawn(connection))
        } else {
            let (sender, connection) =
                http1::Builder::new().max_headers(512).handshake(io).await.map_err(io::Error::other)?;
            let driver = tokio::spawn(connection.with_upgrades());
            (Sender::Http1(sender), driver)
        };
        let driver = driver.abort_handle();
        Ok(Self { sender, driver })
    }

    /// Another handle to an HTTP/2 connection, for streams side by side.
    pub fn share(&self) -> Self {
        let Sender::Http2(sender, scheme) = &self.sender else {
            panic!("only an HTTP/2 connection can be shared");
        };
        Self { sender: Sender::Http2(sender.clone(), scheme), driver: self.driver.clone() }
    }

    /// Sends a request and returns at the response's head.
    pub async fn open(&mut self, call: Call) -> hyper::Result<Response<Incoming>> {
        let exchange = async {
            match &mut self.sender {
                Sender::Http1(sender) => {
                    sender.ready().await?;
                    sender.send_request(call.for_http1()).await
                }
                Sender::Http2(sender, scheme) => {
                    sender.ready().await?;
                    sender.send_request(call.for_http2(scheme)).await
                }
            }
        };
        soon("a response", exchange).await
    }

    pub async fn try_send(&mut self, call: Call) -> hyper::Result<Reply> {
        Reply::read(self.open(call).await?).await
    }

    pub async fn send(&mut self, call: Call) -> Reply {
        self.try_send(call).await.expect("a whole response")
    }

    pub fn is_closed(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) => sender.is_closed(),
            Sender::Http2(sender, _) => sender.is_closed(),
        }
    }
}

async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = soon("a connection", TcpStream::connect(address)).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// A finished handshake, for a look at the certificate, version or ALPN.
pub async fn connect_tls(
    address: SocketAddr,
    server_name: &str,
    config: Arc<ClientConfig>,
) -> io::Result<TlsStream<TcpStream>> {
    let name = ServerName::try_from(server_name.to_owned()).unwrap();
    let handshake = TlsConnector::from(config).connect(name, connect(address).await?);
    soon("a TLS handshake", handshake).await
}

/// A client that writes exactly the bytes it is given.
pub struct RawClient {
    pub stream: TcpStream,
    unread: Vec<u8>,
}

impl RawClient {
    pub async fn connect(address: SocketAddr) -> Self {
        Self { stream: connect(address).await.expect("connect"), unread: Vec::new() }
    }

    /// Connects and writes `request`.
    pub async fn send(address: SocketAddr, request: impl AsRef<[u8]>) -> Self {
        let mut client = Self::connect(address).await;
        client.write(request).await;
        client
    }

    /// A server may answer and close before it has read everything, so errors show on reading.
    pub async fn write(&mut self, bytes: impl AsRef<[u8]>) {
        let _ = soon("a write", self.stream.write_all(bytes.as_ref())).await;
    }

    /// Everything up to and including `marker`.
    pub async fn read_until(&mut self, marker: &str) -> String {
        loop {
            let mut windows = self.unread.windows(marker.len());
            if let Some(at) = windows.position(|window| window == marker.as_bytes()) {
                return self.take(at + marker.len());
            }
            let open = self.fill().await;
            let seen = String::from_utf8_lossy(&self.unread);
            assert!(open, "closed before {marker:?}, after {seen:?}");
        }
    }

    pub async fn read_bytes(&mut self, length: usize) -> Vec<u8> {
        while self.unread.len() < length {
            assert!(self.fill().await, "closed after {:?}", self.unread);
        }
        self.unread.drain(..length).collect()
    }

    /// A reset would fail the client's writes, and discard what the kernel had yet to send to it.
    pub async fn assert_ends_without_a_reset(mut self) {
        self.read_to_end().await;
        let more_than_the_kernel_buffers = vec![0; 8 << 20];
        soon("the late bytes", self.stream.write_all(&more_than_the_kernel_buffers)).await.unwrap();
    }

    pub async fn read_head(&mut self) -> String {
        self.read_until("\r\n\r\n").await
    }

    /// Reads a response's head and returns its status.
    pub async fn read_status(&mut self) -> u16 {
        let head = self.read_head().await;
        let status = head.split(' ').nth(1).and_then(|code| code.parse().ok());
        status.unwrap_or_else(|| panic!("no status in {head:?}"))
    }

    /// Everything until the server closes or resets the connection.
    pub async fn read_to_end(&mut self) -> String {
        while self.fill().await {}
        self.take(self.unread.len())
    }

    async fn fill(&mut self) -> bool {
        self.unread.reserve(4096);
        let read = self.stream.read_buf(&mut self.unread);
        matches!(soon("bytes or a close", read).await, Ok(1..))
    }

    fn take(&mut self, length: usize) -> String {
        let bytes: Vec<u8> = self.unread.drain(..length).collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}
