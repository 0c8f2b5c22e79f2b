//! The TLS listener with the add-on's variables.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::outside::{Outside, assert_has, assert_lacks};
use crate::stage::serves;
use crate::support::*;

/// An interceptor with the default pair `tls.crt` and `tls.key` in `folder`.
pub fn with_tls(manifests: &Manifests, folder: &Path) -> Launch {
    Wakegate::interceptor()
        .manifests(manifests)
        .env("KEDA_HTTP_PROXY_TLS_ENABLED", "true")
        .env("KEDA_HTTP_PROXY_TLS_CERT_PATH", folder.join("tls.crt"))
        .env("KEDA_HTTP_PROXY_TLS_KEY_PATH", folder.join("tls.key"))
}

/// Fills a folder as the kubelet does a Secret's volume: the files change by one swap of `..data`.
fn mount(folder: &Path, version: &str, identity: &Identity, authority: &Authority) {
    identity.write(&folder.join(version), "tls");
    fs::write(folder.join(version).join("ca.crt"), authority.pem()).unwrap();
    symlink(version, folder.join("..data_tmp")).unwrap();
    fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
    for name in ["tls.crt", "tls.key", "ca.crt"].into_iter().filter(|name| !folder.join(name).exists()) {
        symlink(Path::new("..data").join(name), folder.join(name)).unwrap();
    }
}

#[tokio::test]
async fn the_store_is_chosen_by_name_and_the_default_pair_otherwise() {
    let authority = Authority::new("ca");
    let outside = Outside::trusting(&authority);
    let folder = tempfile::tempdir().unwrap();
    let (one, two) = (folder.path().join("one"), folder.path().join("two"));
    let default = authority.issue(&["default.test", "shop.test"]);
    let (shop, wild, exact) =
        (authority.issue(&["shop.test"]), authority.issue(&["*.apps.test"]), authority.issue(&["x.apps.test"]));
    default.write(folder.path(), "tls");
    mount(&one.join("deep/er"), "..1", &shop, &authority);
    write_atomically(&two.join("wild.pem"), &wild.cert_pem);
    write_atomically(&two.join("wild-key.pem"), &wild.key_pem);
    exact.write(&two, "exact");
    Identity { key_pem: "not a key".into(), ..authority.issue(&["broken.test"]) }.write(&two, "broken");

    let pod = Pod::start("a");
    let manifests = Manifests::new(workload("shop", &[pod.address()]));
    let gate = with_tls(&manifests, folder.path())
        .env("KEDA_HTTP_PROXY_TLS_CERT_STORE_PATHS", format!("{},{}", one.display(), two.display()))
        .env("WAKEGATE_TLS_TO_BACKENDS", "false")
        .start()
        .await;

    for (name, identity) in
        [("default.test", &default), ("shop.test", &shop), ("a.apps.test", &wild), ("x.apps.test", &exact)]
    {
        assert!(serves(&gate, name, &authority, identity).await, "{name}");
    }
    let subjects: [(&[&str], &str); 3] = [
        (&["-noservername"], "default.test"),
        (&["-servername", "a.b.apps.test"], "default.test"),
        (&["-servername", "A.Apps.Test"], "*.apps.test"),
    ];
    for (options, expected) in subjects {
        let seen = outside.s_client(gate.proxy_tls(), "shop.test", options).await;
        assert_has(&seen.replace(" = ", "="), &format!("subject=CN={expected}"));
    }
    gate.wait_log(&["broken.crt", "no private key"]).await;

    for (option, version) in [("--http1.0", "1"), ("--http1.1", "1.1"), ("--http2", "2")] {
        let fetched = outside.curl(&gate, "https://shop.test/", &[option]).await;
        assert_eq!((fetched.status, fetched.body.as_str()), (200, "a"), "{option}");
        assert!(fetched.version.starts_with(version), "{fetched:?}");
        assert_eq!(pod.last_request().header("x-forwarded-proto"), Some("https"));
    }
    assert_eq!(gate.get("shop.test", "/").await.status, 200, "the plain listener runs too");
}

#[tokio::test]
async fn certificates_swapped_by_symlink_serve_new_handshakes() {
    let authority = Authority::new("ca");
    let (default, store) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let first = authority.issue(&["shop.test"]);
    mount(default.path(), "..1", &first, &authority);
    let pod = Pod::start("a");
    let manifests = Manifests::new(workload("shop", &[pod.address()]));
    let gate = with_tls(&manifests, default.path())
        .env("KEDA_HTTP_PROXY_TLS_CERT_STORE_PATHS", store.path())
        .env("WAKEGATE_TLS_TO_BACKENDS", "false")
        .start()
        .await;
    let mut old = Connection::tls(gate.proxy_tls(), "shop.test", authority.client_config(&["h2"], None)).await.unwrap();

    let (second, added) = (authority.issue(&["shop.test"]), authority.issue(&["new.test"]));
    mount(default.path(), "..2", &second, &authority);
    mount(store.path(), "..1", &added, &authority);
    eventually("the renewed default", async || serves(&gate, "shop.test", &authority, &second).await).await;
    eventually("the added certificate", async || serves(&gate, "new.test", &authority, &added).await).await;
    assert_eq!(old.send(Call::get("shop.test", "/")).await.status, 200);

    let mismatched = Identity { key_pem: first.key_pem, ..authority.issue(&["shop.test"]) };
    mount(default.path(), "..3", &mismatched, &authority);
    gate.wait_log(&["tls.crt", "does not belong"]).await;
    assert!(serves(&gate, "shop.test", &authority, &second).await);
}

#[tokio::test]
async fn versions_suites_and_curves_take_the_old_and_the_new_names() {
    let authority = Authority::new("ca");
    let outside = Outside::trusting(&authority);
    let (folder, manifests) = (tempfile::tempdir().unwrap(), Manifests::new([]));
    authority.issue(&["shop.test"]).write(folder.path(), "tls");

    for prefix in ["KEDA_HTTP_PROXY_TLS", "KEDA_HTTP_TLS"] {
        let suites = "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA, TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256";
        let narrow = with_tls(&manifests, folder.path())
            .env(&format!("{prefix}_MAX_VERSION"), "1.2")
            .env(&format!("{prefix}_CIPHER_SUITES"), suites)
            .env(&format!("{prefix}_CURVE_PREFERENCES"), "X25519MLKEM768,CurveP384")
            .start()
            .await;
        let seen = outside.s_client(narrow.proxy_tls(), "none.test", &[]).await;
        for part in ["New, TLSv1.2, Cipher is ECDHE-ECDSA-CHACHA20-POLY1305", "secp384r1", "HTTP/1.1 404"] {
            assert_has(&seen, part);
        }
        for options in [&["-tls1_3"][..], &["-cipher", "AESGCM"], &["-curves", "X25519:P-256"]] {
            assert_lacks(&outside.s_client(narrow.proxy_tls(), "none.test", options).await, "HTTP/1.1");
        }
        narrow.wait_log(&["X25519MLKEM768", "not supported"]).await;

        let modern = with_tls(&manifests, folder.path()).env(&format!("{prefix}_MIN_VERSION"), "1.3").start().await;
        assert_has(&outside.s_client(modern.proxy_tls(), "none.test", &[]).await, "HTTP/1.1 404");
        assert_has(&outside.s_client(modern.proxy_tls(), "none.test", &["-tls1_2"]).await, "alert protocol version");
    }
}

#[tokio::test]
async fn sessions_resume_in_both_versions() {
    let authority = Authority::new("ca");
    let outside = Outside::trusting(&authority);
    let (folder, manifests) = (tempfile::tempdir().unwrap(), Manifests::new([]));
    authority.issue(&["shop.test"]).write(folder.path(), "tls");
    let gate = with_tls(&manifests, folder.path()).start().await;
    for version in ["-tls1_2", "-tls1_3"] {
        let session = outside.file(version);
        for (option, expected) in [("-sess_out", "New, "), ("-sess_in", "Reused, ")] {
            let options = [version, "-servername", "shop.test", option, &session];
            assert_has(&outside.s_client(gate.proxy_tls(), "shop.test", &options).await, expected);
        }
    }
}

#[tokio::test]
async fn a_bad_setting_stops_start_up_and_names_its_cause() {
    let (folder, manifests) = (tempfile::tempdir().unwrap(), Manifests::new([]));
    Authority::new("ca").issue(&["shop.test"]).write(folder.path(), "tls");
    let missing = folder.path().join("missing");
    let missing = missing.to_str().unwrap();
    for (name, value, expected) in [
        ("KEDA_HTTP_PROXY_TLS_KEY_PATH", missing, missing),
        ("KEDA_HTTP_PROXY_TLS_CERT_STORE_PATHS", missing, missing),
        ("KEDA_HTTP_TLS_CA_DIRS", missing, missing),
        ("KEDA_HTTP_TLS_MIN_VERSION", "1.1", "1.2 or 1.3"),
        ("KEDA_HTTP_TLS_CIPHER_SUITES", "TLS_RSA_WITH_RC4_128_SHA", "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"),
        ("KEDA_HTTP_TLS_CURVE_PREFERENCES", "P-521", "P-521"),
    ] {
        let output = with_tls(&manifests, folder.path()).env(name, value).run().await;
        assert_ne!(output.code, Some(0), "{name}");
        assert_has(&(output.stdout + &output.stderr), expected);
    }
}
