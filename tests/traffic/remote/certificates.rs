//! Certificates that are wrong, that expire and that are replaced.

use std::io::ErrorKind;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::pair::{Pair, assert_echoes, exporter};
use crate::sockets::{echo, read_all};
use crate::support::{
    Authority, EAST, Manifests, Object, WEST, eventually, export, peer_secret, write_atomically, write_peer_files,
};

fn yesterday() -> Timestamp {
    Timestamp::now() - SignedDuration::from_hours(24)
}

#[tokio::test]
async fn each_wrong_certificate_is_named() {
    let pair = Pair::start(&[]).await;
    let (ours, theirs) = (&pair.authority, Authority::new("strangers"));
    for (identity, trusted, reason, part) in [
        (ours.issue(&["south.test"]), ours, "NotExported", "that it exports to south.test"),
        (ours.issue_until(&[EAST], yesterday()), ours, "CertificateExpired", "the Secret's tls.crt expired at "),
        (theirs.issue(&[EAST]), ours, "CertificateRefused", "does not trust the authority of the Secret's tls.crt"),
        (ours.issue(&[EAST]), &theirs, "UntrustedPeer", "no authority in the Secret's ca.crt"),
        (ours.issue(&["192.0.2.1"]), ours, "NotExported", "has no DNS name or URI"),
    ] {
        pair.east_objects.apply([peer_secret(&identity, trusted)]);
        let message = pair.until_failure("shop", reason).await;
        assert!(message.contains(part), "{message}");
    }
    pair.east_objects.apply([peer_secret(&ours.issue(&[EAST]), ours)]);
    pair.until_open().await;

    let expired = tempfile::tempdir().unwrap();
    write_peer_files(expired.path(), &ours.issue_until(&[WEST], yesterday()), ours);
    let west = exporter(&pair.west_objects, &expired).start().await;
    pair.wire.cut();
    pair.wire.lead_to(west.address("peer"));
    assert_eq!(pair.until_failure("shop", "UntrustedPeer").await, "the peer's certificate has expired");
    assert_eq!(pair.west.queue().await["default/service:shop"]["RequestCount"], 0);
}

#[tokio::test]
async fn both_sides_rotate_to_a_new_authority_with_no_restart() {
    let pod = echo();
    let pair = Pair::launch(&[pod.address()], |launch| launch.arg("--log-requests")).await;
    let (new, folder, mut old_session) = (Authority::new("next"), pair.certificates.path(), pair.session().await);

    write_atomically(&folder.join("ca.crt"), pair.authority.pem() + &new.pem());
    pair.west.wait_log(&["files were reloaded"]).await;
    // A URI is an identity too.
    let name = "spiffe://peers.test/East";
    pair.west_objects.apply([export("shop", EAST).spec(json!({"export": {"to": [EAST, name]}}))]);
    pair.east_objects.apply([peer_secret(&new.issue(&[name]), &pair.authority)]);
    eventually("a tunnel under the new name", async || {
        pair.session().await;
        !pair.west.logs_with(&["tunnel", name]).is_empty()
    })
    .await;
    let mut new_session = pair.session().await;
    assert_echoes(&mut old_session).await;

    write_atomically(&folder.join("ca.crt"), new.pem());
    assert_eq!(read_all(&mut old_session.stream).await.1, Some(ErrorKind::ConnectionReset));
    assert_echoes(&mut new_session).await;

    new.issue(&[WEST]).write(folder, "tls");
    pair.until_failure("shop", "UntrustedPeer").await;
    pair.east_objects.apply([peer_secret(&new.issue(&[name]), &new)]);
    pair.until_open().await;
    pair.session().await;
    assert_echoes(&mut new_session).await;
}

#[tokio::test]
async fn broken_files_stop_a_start_and_do_not_stop_a_running_port() {
    let pod = echo();
    let pair = Pair::start(&[pod.address()]).await;
    write_atomically(&pair.certificates.path().join("tls.key"), "");
    pair.west.wait_log(&["keeps its last good certificate", "no private key"]).await;
    let before = pair.handshakes().await;
    pair.session().await;
    assert_eq!(pair.handshakes().await, before + 1);

    let output = exporter(&Manifests::new([]), &pair.certificates).run().await;
    assert!(
        output.code == Some(1) && output.stderr.contains("tls.crt with tls.key: no private key"),
        "{}",
        output.stderr
    );
}
