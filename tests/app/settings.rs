//! Flags and variables.

use std::process::Command;

use serde_json::Value;

use crate::support::{Launch, Manifests, Pod, Wakegate, fetch, repository, workload};

/// The `starting` line of an interceptor, which holds the settings in force.
async fn in_force(launch: Launch) -> Value {
    let manifests = Manifests::new([]);
    let gate = launch.manifests(&manifests).start().await;
    serde_json::from_str(&gate.wait_log(&["\"starting\""]).await).unwrap()
}

/// The one line with which start-up stops.
async fn refusal(launch: Launch) -> String {
    let output = launch.manifests(&Manifests::new([])).run().await;
    assert_eq!(output.code, Some(2), "{}", output.stderr);
    assert_eq!(output.stderr.lines().count(), 1, "{}", output.stderr);
    output.stderr
}

#[tokio::test]
async fn flags_follow_go_syntax_and_beat_variables() {
    let launch = Wakegate::interceptor()
        .env("KEDA_HTTP_REQUEST_TIMEOUT", "9s")
        .env("KEDA_HTTP_CONNECT_TIMEOUT", "not read")
        .args(["-request-timeout", "1m30s", "-connect-timeout=.25s", "--workers", "1", "--workers=3"])
        .args(["-log-requests", "--direct-pod-routing=F", "--zap-log-level=INFO", "-zap-devel=0"]);
    let settings = in_force(launch).await;
    assert_eq!(settings["request_timeout"], "90s");
    assert_eq!(settings["connect_timeout"], "250ms");
    assert_eq!(settings["workers"], 3);
    assert_eq!(settings["log_requests"], true);
    assert_eq!(settings["direct_pod_routing"], false);
}

#[tokio::test]
async fn an_empty_value_means_the_default() {
    let help = Wakegate::command(["interceptor", "--help"]).run().await.success();
    let mut launch = Wakegate::interceptor().args(["--connect-timeout=", "--kubeconfig", ""]);
    // Not those that keep the test on free loopback ports.
    for name in variables(&help).filter(|name| !name.ends_with("_PORT") && *name != "WAKEGATE_BIND_ADDRESS") {
        launch = launch.env(name, "");
    }
    let settings = in_force(launch).await;
    assert_eq!(settings["connect_timeout"], "500ms");
    assert_eq!(settings["response_header_timeout"], "300s");
    assert_eq!(settings["log_requests"], false);
}

#[tokio::test]
async fn old_timeout_names_win_unless_zero_or_overruled_by_a_flag() {
    let both = |old| {
        Wakegate::interceptor()
            .env("KEDA_HTTP_READINESS_TIMEOUT", "7s")
            .env("KEDA_CONDITION_WAIT_TIMEOUT", old)
            .env("KEDA_HTTP_RESPONSE_HEADER_TIMEOUT", "7s")
            .env("KEDA_RESPONSE_HEADER_TIMEOUT", old)
            .env("KEDA_HTTP_FORCE_HTTP2", "ignored")
    };
    for (old, expected) in [("20s", "20s"), ("0s", "7s"), ("", "7s")] {
        let settings = in_force(both(old)).await;
        assert_eq!(settings["readiness_timeout"], expected, "{old}");
        assert_eq!(settings["response_header_timeout"], expected, "{old}");
    }
    assert_eq!(in_force(both("20s").arg("--readiness-timeout=3s")).await["readiness_timeout"], "3s");
}

#[tokio::test]
async fn new_tls_names_win_and_old_ones_are_still_read() {
    for setting in ["SKIP_VERIFY", "MIN_VERSION", "MAX_VERSION", "CIPHER_SUITES", "CURVE_PREFERENCES"] {
        let old = format!("KEDA_HTTP_PROXY_TLS_{setting}");
        let line = refusal(Wakegate::interceptor().env(&old, "bad")).await;
        assert!(line.contains(&old), "{line}");
    }
    let launch = Wakegate::interceptor().env("KEDA_HTTP_PROXY_TLS_MIN_VERSION", "bad");
    in_force(launch.env("KEDA_HTTP_TLS_MIN_VERSION", "1.3")).await;
}

#[tokio::test]
async fn a_bad_value_stops_start_up_with_the_setting_and_what_it_accepts() {
    for (name, value, accepts) in [
        ("KEDA_HTTP_PROXY_PORT", "65536", "a port from 0 to 65535"),
        ("KEDA_HTTP_REQUEST_TIMEOUT", "30", "such as 500ms"),
        ("KEDA_HTTP_DRAIN_TIMEOUT", "-5s", "such as 500ms"),
        ("KEDA_CONDITION_WAIT_TIMEOUT", "soon\nlater", "such as 500ms"),
        ("KEDA_HTTP_LOG_REQUESTS", "yes", "true or false"),
        ("KEDA_HTTP_WATCH_NAMESPACE", "a b", "lower-case letters"),
        ("KEDA_HTTP_TLS_MIN_VERSION", "1.1", "1.2 or 1.3"),
        ("WAKEGATE_WORKERS", "0", "above 0"),
        ("WAKEGATE_MEMORY_LIMIT", "64MB", "such as 64Mi"),
        ("WAKEGATE_BIND_ADDRESS", "127.0.0.1:80", "without a port"),
        ("WAKEGATE_TRUSTED_PROXIES", "everyone", "address ranges"),
        ("WAKEGATE_SETTINGS_CONFIG_MAP", "keda/settings", "without a namespace"),
    ] {
        let line = refusal(Wakegate::interceptor().env(name, value)).await;
        assert!(line.contains(name) && line.contains(accepts), "{line}");
    }
    for (flag, says) in [
        ("--admin-port=http", "\"http\" for --admin-port: expected a port"),
        ("-zap-encoder=xml", "for --zap-encoder: expected one of console, json"),
        ("--zap-log-level=0", "for --zap-log-level: expected debug, info"),
        ("-proxy-prot=1", "did you mean --proxy-port?"),
        ("stray", "unexpected argument \"stray\""),
    ] {
        let line = refusal(Wakegate::interceptor().arg(flag)).await;
        assert!(line.contains(says), "{line}");
    }
}

#[tokio::test]
async fn a_missing_setting_is_named_by_its_variable() {
    let line = refusal(Wakegate::scaler().env("KEDA_HTTP_SCALER_TARGET_ADMIN_SERVICE", "")).await;
    for ending in ["NAMESPACE", "SERVICE"] {
        assert!(line.contains(&format!("KEDA_HTTP_SCALER_TARGET_ADMIN_{ending}")), "{line}");
    }
}

#[tokio::test]
async fn a_port_in_use_is_named() {
    let taken = Pod::start("a");
    let (port, manifests) = (taken.address().port().to_string(), Manifests::new([]));
    let output = Wakegate::interceptor().manifests(&manifests).env("KEDA_HTTP_ADMIN_PORT", &port).run().await;
    assert_eq!(output.code, Some(1));
    assert!(output.stderr.contains(&format!("cannot open the admin listener on port {port}")), "{}", output.stderr);
}

#[test]
fn by_default_listeners_take_both_families_on_the_add_ons_ports() {
    crate::support::isolated(async {
        let manifests = Manifests::new(workload("shop", &[]));
        let _gate = Wakegate::command(["interceptor"]).manifests(&manifests).start().await;
        let has_ipv6 = std::net::TcpListener::bind("[::1]:0").is_ok();
        for ip in ["127.0.0.1"].into_iter().chain(has_ipv6.then_some("[::1]")) {
            for (port, path, status) in [(9090, "/queue", 200), (2223, "/metrics", 200), (8080, "/", 404)] {
                assert_eq!(fetch(format!("{ip}:{port}").parse().unwrap(), path).await.status, status);
            }
        }
    });
}

#[tokio::test]
async fn the_open_file_limit_is_raised_and_sizes_the_limits() {
    let manifests = Manifests::new([]);
    let mut command = Command::new("/bin/sh");
    command.env_clear().env("WAKEGATE_MANIFESTS", manifests.path());
    command.args(["-c", "ulimit -Sn 100 && ulimit -Hn 900 && exec \"$@\"", "sh", env!("CARGO_BIN_EXE_wakegate")]);
    command.args(["interceptor", "--bind-address=127.0.0.1", "--proxy-port=0", "--admin-port=0", "--metrics-port=0"]);
    let line = crate::support::Process::spawn("wakegate", command).wait_log(&["starting"]).await;
    assert!(line.contains("open_files=900") && line.contains("max_held_requests=444"), "{line}");

    assert_eq!(in_force(Wakegate::interceptor().arg("--max-held-requests=7")).await["max_held_requests"], 7);
}

fn variables(help: &str) -> impl Iterator<Item = &str> {
    help.split("[env:").skip(1).map(|rest| rest.split(']').next().unwrap().trim())
}

#[tokio::test]
async fn help_gives_every_setting_a_default_and_the_manual_has_every_variable() {
    let launch = Wakegate::command(["interceptor", "-help"]).env("OTEL_EXPORTER_OTLP_ENDPOINT", "hunter2");
    let help = launch.env("KEDA_CONDITION_WAIT_TIMEOUT", "1s").run().await.success();
    assert!(!help.contains("hunter2"));
    let settings: Vec<_> = help.split("\n      --").skip(1).collect();
    assert!(settings.len() > 50, "{help}");
    for setting in settings {
        assert!(setting.contains("[default:"), "--{setting}");
    }
    assert!(variables(&help).any(|name| name == "KEDA_HTTP_READINESS_TIMEOUT"));

    let manual = ["configuration", "observability"]
        .map(|page| std::fs::read_to_string(repository(&format!("docs/{page}.md"))).unwrap())
        .concat();
    for name in variables(&help) {
        assert!(manual.contains(&format!("`{name}`")), "{name} is not in the manual");
    }
}

#[tokio::test]
async fn the_version_and_completions_print() {
    for arguments in [&["--version"][..], &["-version"], &["interceptor", "--version"]] {
        let version = Wakegate::command(arguments).run().await.success();
        assert!(version.trim().ends_with(env!("CARGO_PKG_VERSION")), "{version}");
    }
    for shell in ["zsh", "fish"] {
        assert!(Wakegate::command(["completions", shell]).run().await.success().contains("proxy-port"));
    }
    let script = Wakegate::command(["completions", "bash"]).run().await.success();
    let complete = "COMP_WORDS=(wakegate interceptor --manif) COMP_CWORD=2; \
                    _wakegate wakegate --manif interceptor; echo ${COMPREPLY[@]}";
    let folder = Manifests::new([]);
    let file = folder.write("complete.bash", format!("{script}\n{complete}"));
    let output = Command::new("bash").arg(file).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "--manifests\n");
}
