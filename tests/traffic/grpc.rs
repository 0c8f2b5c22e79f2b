//! gRPC between a tonic client and a tonic server.

use futures_util::{StreamExt, TryStreamExt, stream};
use http::uri::PathAndQuery;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::json;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::client::Grpc;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;

use crate::rig::{Rig, Wire, each_pairing};
use crate::shop::HOST;
use crate::support::{Body, Object, route, soon};

type Codec = ProstCodec<String, String>;

/// On the wire every shape is a stream each way, so one handler serves all four.
async fn serve(request: http::Request<Incoming>) -> http::Response<Body> {
    assert_eq!(request.headers()["te"], "trailers");
    let method = request.uri().path().to_owned();
    let service = tower::service_fn(move |request: Request<Streaming<String>>| {
        let (method, input) = (method.clone(), request.into_inner());
        async move {
            let output = match method.as_str() {
                "/test/Echo" => input.boxed(),
                "/test/Join" => stream::once(input.try_collect::<String>()).boxed(),
                "/test/Fail" => {
                    let failure = Err(Status::data_loss("after the last message"));
                    input.chain(stream::iter([failure])).boxed()
                }
                _ => return Err(Status::not_found("before any message")),
            };
            Ok(Response::new(output))
        }
    });
    let mut server = tonic::server::Grpc::new(Codec::default());
    let response = server.streaming(service, request).await;
    response.map(|body| body.map_err(std::io::Error::other).boxed_unsync())
}

struct Client(Grpc<Channel>);

impl Client {
    async fn connect(rig: &Rig, host: &str) -> Self {
        let scheme = rig.scheme();
        let mut endpoint = Endpoint::from_shared(format!("{scheme}://{}", rig.address()))
            .unwrap()
            .origin(format!("{scheme}://{host}").parse().unwrap());
        if rig.front.is_tls() {
            let authority = Certificate::from_pem(rig.authority.pem());
            let tls = ClientTlsConfig::new().ca_certificate(authority);
            endpoint = endpoint.tls_config(tls.domain_name(host)).unwrap();
        }
        Self(Grpc::new(endpoint.connect().await.unwrap()))
    }

    async fn ready(&self) -> Grpc<Channel> {
        let mut grpc = self.0.clone();
        grpc.ready().await.unwrap();
        grpc
    }

    async fn unary(&self, method: &'static str) -> Result<String, Status> {
        let (request, path) = (Request::new("hi".to_owned()), path(method));
        let mut grpc = self.ready().await;
        let response = soon(method, grpc.unary(request, path, Codec::default())).await;
        response.map(Response::into_inner)
    }

    async fn client_streaming(&self) {
        let request = Request::new(stream::iter(["a", "b", "c"].map(str::to_owned)));
        let mut grpc = self.ready().await;
        let call = grpc.client_streaming(request, path("/test/Join"), Codec::default());
        assert_eq!(call.await.unwrap().into_inner(), "abc");
    }

    async fn server_streaming(&self) {
        let request = Request::new("hi".to_owned());
        let mut grpc = self.ready().await;
        let call = grpc.server_streaming(request, path("/test/Fail"), Codec::default());
        let mut replies = call.await.unwrap().into_inner();
        assert_eq!(replies.message().await.unwrap().unwrap(), "hi");
        let status = replies.message().await.unwrap_err();
        assert_eq!(status.code(), Code::DataLoss);
        assert_eq!(status.message(), "after the last message");
    }

    /// An open stream each way, on which one message has made the round trip.
    async fn converse(&self) -> (mpsc::Sender<String>, Streaming<String>) {
        let (sender, receiver) = mpsc::channel(1);
        let request = Request::new(ReceiverStream::new(receiver));
        let mut grpc = self.ready().await;
        let call = grpc.streaming(request, path("/test/Echo"), Codec::default());
        let mut replies = call.await.unwrap().into_inner();
        sender.send("ping".to_owned()).await.unwrap();
        assert_eq!(replies.message().await.unwrap().unwrap(), "ping");
        (sender, replies)
    }
}

fn path(method: &'static str) -> PathAndQuery {
    PathAndQuery::from_static(method)
}

#[tokio::test]
async fn all_four_call_shapes_work_across_a_cold_start() {
    each_pairing(&Wire::HTTP2, &Wire::HTTP2, async |rig| {
        let pod = rig.pod().serve(serve);
        let client = Client::connect(rig, HOST).await;
        let calls = async {
            tokio::join!(
                client.unary("/test/Echo"),
                client.client_streaming(),
                client.server_streaming(),
                client.converse(),
            )
        };
        let (unary, (), (), (sender, mut replies)) = soon("four calls", rig.wake_for(4, &pod, calls)).await;
        assert_eq!(unary.unwrap(), "hi");
        rig.shop.wait_in_flight("shop", 1).await;
        drop(sender);
        assert_eq!(replies.message().await.unwrap(), None);

        let trailers_only = client.unary("/test/Unknown").await.unwrap_err();
        assert_eq!(trailers_only.code(), Code::NotFound);
        assert_eq!(trailers_only.message(), "before any message");
        rig.shop.wait_recorded("200", 5).await;
    })
    .await;
}

#[tokio::test]
async fn the_proxys_own_failures_reach_a_caller_as_grpc_statuses() {
    let rig = Rig::start(Wire::H2c, Wire::H2c).await;
    let impatient = route("shop").spec(json!({"timeouts": {"readiness": "50ms"}}));
    rig.shop.apply([impatient]).await;
    for (host, codes) in
        [(HOST, [Code::DeadlineExceeded, Code::Unavailable]), ("unknown.test", [Code::Unimplemented, Code::NotFound])]
    {
        let client = Client::connect(&rig, host).await;
        let status = client.unary("/test/Echo").await.unwrap_err();
        assert!(codes.contains(&status.code()), "{status:?}");
        // tonic keeps the headers only when the status was in them, not made up from the code.
        assert!(status.metadata().contains_key("proxy-status"), "{status:?}");
    }
    rig.shop.wait_idle().await;
}

#[tokio::test]
async fn a_stream_fails_when_its_pod_dies_and_the_channel_lives_on() {
    let rig = Rig::start(Wire::H2c, Wire::H2c).await;
    let pod = rig.pod().serve(serve);
    let client = Client::connect(&rig, HOST).await;
    let (_sender, mut replies) = rig.wake_for(1, &pod, client.converse()).await;
    pod.kill().await;
    assert!(soon("the failure", replies.message()).await.is_err());
    rig.shop.wait_idle().await;

    let pod = rig.pod().serve(serve);
    rig.shop.scale(&[pod.address()]).await;
    assert_eq!(client.unary("/test/Echo").await.unwrap(), "hi");
}
