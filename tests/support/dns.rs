//! A name server for an isolated test.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::SeqCst};

use tokio::net::UdpSocket;
use tokio::process::Command;
use tokio_util::task::AbortOnDropHandle;

use super::Output;
use super::network::is_isolated;

/// It gives every name the same IPv4 address.
pub struct NameServer {
    code: Arc<AtomicU8>,
    queries: Arc<AtomicUsize>,
    _task: AbortOnDropHandle<()>,
}

impl NameServer {
    pub const SERVER_FAILURE: u8 = 2;
    pub const NO_SUCH_NAME: u8 = 3;

    /// Becomes the resolver of the test's own mount and network namespaces.
    pub async fn start(address: IpAddr) -> Self {
        assert!(is_isolated(), "a name server needs an isolated test");
        let IpAddr::V4(address) = address else { panic!("only IPv4 is served") };
        let settings = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&settings, "nameserver 127.0.0.1\n").unwrap();
        Output::of(Command::new("mount").arg("--bind").arg(settings.path()).arg("/etc/resolv.conf")).await.success();

        let socket = UdpSocket::bind("127.0.0.1:53").await.unwrap();
        let (code, queries) = (Arc::<AtomicU8>::default(), Arc::<AtomicUsize>::default());
        let (answer_code, seen) = (Arc::clone(&code), Arc::clone(&queries));
        let task = tokio::spawn(async move {
            let mut query = [0; 512];
            while let Ok((length, client)) = socket.recv_from(&mut query).await {
                let (mut answer, code) = (query[..length].to_vec(), answer_code.load(SeqCst));
                // The answer is the query with the flags of a response, and one record if it asks for type A.
                answer[2..4].copy_from_slice(&[0x81, 0x80 | code]);
                if code == 0 && answer.ends_with(&[0, 1, 0, 1]) {
                    answer[7] = 1;
                    answer.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4].into_iter().chain(address.octets()));
                }
                socket.send_to(&answer, client).await.unwrap();
                seen.fetch_add(1, SeqCst);
            }
        });
        Self { code, queries, _task: AbortOnDropHandle::new(task) }
    }

    pub fn answer_with(&self, code: u8) {
        self.code.store(code, SeqCst);
    }

    pub fn queries(&self) -> usize {
        self.queries.load(SeqCst)
    }
}
