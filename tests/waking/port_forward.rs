//! A stand-in for the kubelet's port-forward endpoint, so that the real API server can carry a port-forward.

use std::net::{IpAddr, SocketAddr};

use futures_util::{SinkExt, StreamExt};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::{Request, Response};
use tokio_util::task::AbortOnDropHandle;

use crate::support::{Authority, Cluster, Object, pod_address};

/// Makes a Pod that has the chart's labels, and whose ports are those at the address of `metrics`.
pub async fn scaler_pod(cluster: &Cluster, metrics: SocketAddr) -> AbortOnDropHandle<()> {
    let kubelet = pod_address();
    let listener = TcpListener::bind(kubelet).await.unwrap();
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "forwarder"}});
    let labels = json!({"app.kubernetes.io/name": "wakegate", "app.kubernetes.io/component": "scaler"});
    let container = json!({"name": "a", "image": "a", "ports": [{"name": "metrics", "containerPort": metrics.port()}]});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "scaler", "labels": labels}})
        .spec(json!({"nodeName": "forwarder", "containers": [container]}))
        .in_namespace("wakegate");
    cluster.apply([node, pod]).await;
    let reachable = json!({
        "addresses": [{"type": "InternalIP", "address": kubelet.ip()}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet.port()}},
    });
    for (path, status) in
        [("nodes/forwarder", reachable), ("namespaces/wakegate/pods/scaler", json!({"phase": "Running"}))]
    {
        let body = ("application/merge-patch+json", &json!({"status": status}));
        assert_eq!(cluster.request("PATCH", &format!("/api/v1/{path}/status"), Some(body)).await.status, 200);
    }
    let tls = TlsAcceptor::from(Authority::new("kubelet").issue(&["kubelet"]).server_config(&[], None));
    AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            let (stream, _) = listener.accept().await.unwrap();
            tokio::spawn(forward(tls.clone(), stream, metrics.ip()));
        }
    }))
}

/// Each message begins with its channel: 0 for data, and 1 for errors. A channel's first message names the port.
async fn forward(tls: TlsAcceptor, stream: TcpStream, pod: IpAddr) {
    let mut port = 0_u16;
    let accept = |request: &Request, mut response: Response| {
        port = request.uri().to_string().strip_prefix("/portForward/wakegate/scaler?port=").unwrap().parse().unwrap();
        response.headers_mut().insert("sec-websocket-protocol", "v4.channel.k8s.io".parse().unwrap());
        Ok(response)
    };
    let mut socket = tokio_tungstenite::accept_hdr_async(tls.accept(stream).await.unwrap(), accept).await.unwrap();
    let message = |channel: u8, data: &[u8]| Message::binary([&[channel], data].concat());
    for channel in [0, 1] {
        socket.send(message(channel, &port.to_le_bytes())).await.unwrap();
    }
    let (mut pod, mut buffer) = (TcpStream::connect((pod, port)).await.unwrap(), vec![0; 4096]);
    loop {
        tokio::select! {
            received = socket.next() => match received {
                Some(Ok(Message::Binary(data))) => pod.write_all(&data[1..]).await.unwrap(),
                _ => return,
            },
            read = pod.read(&mut buffer) => match read {
                Ok(length @ 1..) if socket.send(message(0, &buffer[..length])).await.is_ok() => {}
                _ => return,
            },
        }
    }
}
