//! Admin ports that say what a test tells them to.

use std::{net::SocketAddr, sync::Arc};

use bytes::Bytes;
use http::Response;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::mpsc;

use crate::support::{BodySender, Pod, body_channel, respond, soon};

/// Has only `/queue`, like the add-on's interceptor.
pub struct GoInterceptor {
    pod: Pod,
    reply: Arc<Mutex<(u16, Bytes)>>,
}

impl GoInterceptor {
    pub fn start(queue: &Value) -> Self {
        let reply = Arc::new(Mutex::new((200, Bytes::from(queue.to_string()))));
        let shared = reply.clone();
        let pod = Pod::serve(move |request| {
            let (status, body) = match request.uri().path() {
                "/queue" => shared.lock().clone(),
                _ => (404, "404 page not found\n".into()),
            };
            async move { respond(status, body) }
        });
        Self { pod, reply }
    }

    pub fn address(&self) -> SocketAddr {
        self.pod.address()
    }

    pub fn set(&self, queue: &Value) {
        self.set_raw(200, queue.to_string());
    }

    pub fn set_raw(&self, status: u16, body: impl Into<Bytes>) {
        *self.reply.lock() = (status, body.into());
    }

    /// Returns once the scaler has dealt with the present reply.
    pub async fn polled(&self) {
        self.pod.wait_requests(self.pod.requests().len() + 3).await;
    }
}

/// Hands each `/queue/stream` to the test, and has one request in flight in `/queue`.
pub struct ScriptedInterceptor {
    pub pod: Pod,
    streams: mpsc::UnboundedReceiver<BodySender>,
}

impl ScriptedInterceptor {
    pub fn start() -> Self {
        let (sender, streams) = mpsc::unbounded_channel();
        let pod = Pod::serve(move |request| {
            let response = if request.uri().path() == "/queue/stream" {
                let (lines, body) = body_channel();
                let _ = sender.send(lines);
                let head = Response::builder().header("content-type", "application/x-ndjson");
                head.body(body).unwrap()
            } else {
                respond(200, r#"{"default/shop": {"Concurrency": 1, "RequestCount": 1}}"#)
            };
            async move { response }
        });
        Self { pod, streams }
    }

    pub async fn accept(&mut self) -> BodySender {
        soon("the scaler's stream", self.streams.recv()).await.unwrap()
    }
}
