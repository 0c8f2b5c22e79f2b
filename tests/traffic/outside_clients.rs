//! Clients that share no code with the proxy.

use std::fs;

use crate::rig::{Rig, Wire, each_pairing};
use crate::shop::HOST;
use crate::support::{Output, Tool, noise};

fn url(rig: &Rig, path: &str) -> String {
    format!("{}://{}{path}", rig.scheme(), rig.address())
}

#[tokio::test]
async fn curl_uploads_across_a_cold_start_in_every_version() {
    let curl = Tool::new("curl");
    let folder = tempfile::tempdir().unwrap();
    let (upload, download) = (folder.path().join("up"), folder.path().join("down"));
    // Above a megabyte, curl sends `Expect: 100-continue`.
    let body = noise(2 << 20);
    fs::write(&upload, &body).unwrap();
    for (front, flag, version) in [
        (Wire::Http1, "--http1.0", "1"),
        (Wire::Http1, "--http1.1", "1.1"),
        (Wire::Http1, "--http2", "1.1"),
        (Wire::H2c, "--http2-prior-knowledge", "2"),
        (Wire::TlsHttp1, "--http1.1", "1.1"),
        (Wire::TlsHttp2, "--http2", "2"),
    ] {
        let rig = Rig::start(front, Wire::Http1).await;
        let pod = rig.pod().serve(async |request| {
            let body = http_body_util::BodyExt::collect(request).await.unwrap();
            crate::support::respond(200, body.to_bytes())
        });
        let mut command = curl.command();
        command
            .args([flag, "--silent", "--show-error", "--cacert", &rig.ca_file()])
            .args(["--connect-to", &format!("::{}", rig.address())])
            .args(["--write-out", "%{http_version} %{response_code}"])
            .args(["--data-binary", &format!("@{}", upload.display())])
            .args(["--output", download.to_str().unwrap()])
            .arg(format!("{}://{HOST}/", rig.scheme()));
        let output = rig.wake_for(1, &pod, Output::of(&mut command)).await;
        assert_eq!(output.success(), format!("{version} 200"), "{flag}");
        assert!(fs::read(&download).unwrap() == body, "{flag}");
        rig.shop.wait_idle().await;
    }
}

#[tokio::test]
async fn nghttp_sends_a_large_cookie_and_trailers() {
    let nghttp = Tool::new("nghttp");
    let upload = tempfile::NamedTempFile::new().unwrap();
    fs::write(&upload, "payload").unwrap();
    each_pairing(&Wire::HTTP2, &[Wire::H2c], async |rig| {
        let pod = rig.pod().start("a");
        let cookie = format!("big={}", "c".repeat(20_000));
        let mut command = nghttp.command();
        command
            .args(["--verbose", "--header", ":authority: shop.test"])
            .args(["--header", &format!("cookie: {cookie}")])
            .args(["--data", upload.path().to_str().unwrap()])
            .args(["--trailer", "x-sum: 42", &url(rig, "/echo")]);
        let output = rig.wake_for(1, &pod, Output::of(&mut command)).await;
        let frames = output.success();
        for expected in [") :status: 200", "payload", ") x-sum: 42"] {
            assert!(frames.contains(expected), "no {expected}");
        }
        assert_eq!(pod.last_request().header("cookie"), Some(&*cookie));
    })
    .await;
}

#[tokio::test]
async fn h2load_loses_nothing_across_a_cold_start_and_every_request_is_counted() {
    let h2load = Tool::new("h2load");
    each_pairing(&Wire::HTTP2, &Wire::PLAIN, async |rig| {
        let pod = rig.pod().start("a");
        let mut command = h2load.command();
        command
            .args(["--requests=400", "--clients=4", "--max-concurrent-streams=20"])
            .args(["--header=:authority: shop.test", &url(rig, "/")]);
        let report = rig.wake_for(80, &pod, Output::of(&mut command)).await;
        let report = report.success();
        assert!(report.contains("400 succeeded, 0 failed"), "{report}");
        assert_eq!(pod.requests().len(), 400);
        assert_eq!(rig.shop.counts().await["RequestCount"], 400);
    })
    .await;
}
