//! Raw TCP pods and clients.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use socket2::SockRef;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::support::{Pod, soon};

pub fn echo() -> Pod {
    Pod::raw(async |mut stream| {
        let (mut from, mut to) = stream.split();
        let _ = tokio::io::copy(&mut from, &mut to).await;
    })
}

pub fn reset(stream: TcpStream) {
    SockRef::from(&stream).set_linger(Some(Duration::ZERO)).unwrap();
    drop(stream);
}

/// All that comes, and the error that ends it, if one does.
pub async fn read_all(stream: &mut TcpStream) -> (Vec<u8>, Option<ErrorKind>) {
    let mut bytes = Vec::new();
    let result = soon("the connection's end", stream.read_to_end(&mut bytes)).await;
    (bytes, result.err().map(|error| error.kind()))
}

pub async fn assert_is_reset(front: SocketAddr) {
    // On loopback the reset can come before the connect has returned.
    let error = match TcpStream::connect(front).await {
        Ok(mut stream) => read_all(&mut stream).await.1,
        Err(error) => Some(error.kind()),
    };
    assert_eq!(error, Some(ErrorKind::ConnectionReset));
}
