//! OpenTelemetry settings: the add-on's switches and the standard variables.
//!
//! A platform may set the standard ones on every pod, so they are checked only for a signal that is on.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use percent_encoding::percent_decode_str;

use super::values;
use crate::app;
use crate::telemetry::otel::{Collector, CollectorOptions, Options, Protocol, Signal, Traces};

#[derive(clap::Args)]
#[command(next_help_heading = "OpenTelemetry")]
pub struct OtelArgs {
    /// Export traces
    #[arg(long = "otel-exporter-otlp-traces-enabled", env = "OTEL_EXPORTER_OTLP_TRACES_ENABLED")]
    traces_enabled: bool,
    /// console, http/protobuf or grpc [default: the general protocol, else console]
    #[arg(long = "otel-exporter-otlp-traces-protocol", env = "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")]
    #[arg(value_name = "PROTOCOL")]
    traces_protocol: Option<String>,
    /// Push metrics over OTLP
    #[arg(long = "otel-exporter-otlp-metrics-enabled", env = "OTEL_EXPORTER_OTLP_METRICS_ENABLED")]
    otlp_metrics_enabled: bool,
    /// http/protobuf or grpc [default: http/protobuf]
    #[arg(long = "otel-exporter-otlp-protocol", env = "OTEL_EXPORTER_OTLP_PROTOCOL")]
    protocol: Option<String>,
    /// The collector's base URL [default: localhost, port 4318 or 4317 for grpc]
    #[arg(long = "otel-exporter-otlp-endpoint", env = "OTEL_EXPORTER_OTLP_ENDPOINT", value_name = "URL")]
    endpoint: Option<String>,
    /// Milliseconds between pushes of metrics
    #[arg(long = "otel-metric-export-interval", env = "OTEL_METRIC_EXPORT_INTERVAL")]
    #[arg(value_name = "MS", default_value = "60000")]
    interval: String,
}

/// A value, and the variable to blame for it.
struct Setting {
    name: String,
    value: String,
}

impl Setting {
    fn given(name: &str, value: Option<&String>) -> Option<Self> {
        Some(Self { name: name.into(), value: value?.trim().into() })
    }

    fn variable(name: &str) -> Option<Self> {
        Self::given(name, std::env::var(name).ok().filter(|value| !value.is_empty()).as_ref())
    }

    /// The exporter's variable for `signal` alone.
    fn specific(signal: Signal, suffix: &str) -> Option<Self> {
        Self::variable(&format!("OTEL_EXPORTER_OTLP_{}_{suffix}", signal.name().to_uppercase()))
    }

    /// The exporter's variable for `signal`, else the one for all signals.
    fn of(signal: Signal, suffix: &str) -> Option<Self> {
        Self::specific(signal, suffix).or_else(|| Self::variable(&format!("OTEL_EXPORTER_OTLP_{suffix}")))
    }

    /// The error leaves the value out: headers and URLs hold credentials.
    fn parse<T>(&self, parser: impl Fn(&str) -> Result<T, String>) -> Result<T, String> {
        parser(&self.value).map_err(|expected| format!("invalid value for {}: {expected}", self.name))
    }
}

impl OtelArgs {
    /// What to export, for the role that the add-on calls `service_name`.
    pub fn options(&self, service_name: &'static str) -> app::Result<Options> {
        let mut options = Options { service_name, traces: None, metrics: None, metrics_interval: Duration::ZERO };
        let says = |name, word| Setting::variable(name).is_some_and(|set| set.value.eq_ignore_ascii_case(word));
        if says("OTEL_SDK_DISABLED", "true") {
            return Ok(options);
        }
        let general = || Setting::given("OTEL_EXPORTER_OTLP_PROTOCOL", self.protocol.as_ref());

        let traces_by_otlp = says("OTEL_TRACES_EXPORTER", "otlp");
        if says("OTEL_TRACES_EXPORTER", "console") {
            options.traces = Some(Traces::Console);
        } else if self.traces_enabled || traces_by_otlp {
            let protocol =
                Setting::given("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", self.traces_protocol.as_ref()).or_else(general);
            let console = protocol.as_ref().map_or(!traces_by_otlp, |set| set.value.eq_ignore_ascii_case("console"));
            options.traces = Some(if console {
                Traces::Console
            } else {
                Traces::Collector(Box::new(self.collector(Signal::Traces, protocol)?))
            });
        }

        if self.otlp_metrics_enabled || says("OTEL_METRICS_EXPORTER", "otlp") {
            let protocol = Setting::specific(Signal::Metrics, "PROTOCOL").or_else(general);
            options.metrics = Some(self.collector(Signal::Metrics, protocol)?);
            let interval = Setting { name: "OTEL_METRIC_EXPORT_INTERVAL".into(), value: self.interval.clone() };
            options.metrics_interval = interval.parse(milliseconds)?;
        }
        Ok(options)
    }

    fn collector(&self, signal: Signal, protocol: Option<Setting>) -> app::Result<Collector> {
        let protocol = protocol.map_or(Ok(Protocol::HttpProtobuf), |set| set.parse(parse_protocol))?;
        let setting = |suffix| Setting::of(signal, suffix);
        let path = |suffix| setting(suffix).map(|set| set.value.into());
        let identity = match (path("CLIENT_CERTIFICATE"), path("CLIENT_KEY")) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => return Err("set both OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY".into()),
        };
        let options = CollectorOptions {
            signal,
            protocol,
            endpoint: self.endpoint(signal, protocol)?,
            headers: setting("HEADERS").map_or(Ok(HeaderMap::new()), |set| set.parse(headers))?,
            timeout: setting("TIMEOUT").map_or(Ok(Duration::from_secs(10)), |set| set.parse(milliseconds))?,
            ca_file: path("CERTIFICATE"),
            identity,
            crypto: crate::net::tls::provider().into(),
        };
        Collector::new(options).map_err(|error| format!("cannot set up OTLP {}: {error}", signal.name()).into())
    }

    /// A signal's own URL is used as it is; the general one gets the signal's path.
    fn endpoint(&self, signal: Signal, protocol: Protocol) -> Result<Uri, String> {
        let insecure = Setting::of(signal, "INSECURE").map_or(Ok(false), |set| set.parse(values::boolean))?;
        if let Some(own) = Setting::specific(signal, "ENDPOINT") {
            return own.parse(|text| url(text, insecure));
        }
        let default = match protocol {
            Protocol::HttpProtobuf => "http://localhost:4318",
            Protocol::Grpc => "http://localhost:4317",
        };
        let base = Setting {
            name: "OTEL_EXPORTER_OTLP_ENDPOINT".into(),
            value: self.endpoint.as_deref().unwrap_or(default).trim().into(),
        };
        base.parse(|text| url(&format!("{}/v1/{}", text.trim_end_matches('/'), signal.name()), insecure))
    }
}

fn parse_protocol(text: &str) -> Result<Protocol, String> {
    match text.to_ascii_lowercase().as_str() {
        "http/protobuf" | "http" => Ok(Protocol::HttpProtobuf),
        "grpc" => Ok(Protocol::Grpc),
        _ => Err("expected http/protobuf or grpc, or for traces console".into()),
    }
}

fn milliseconds(text: &str) -> Result<Duration, String> {
    let count = values::positive_count(text).map_err(|_| "expected a number of milliseconds above 0")?;
    Ok(Duration::from_millis(count as u64))
}

fn url(text: &str, insecure: bool) -> Result<Uri, String> {
    let scheme = match (text.contains("://"), insecure) {
        (true, _) => "",
        (false, true) => "http://",
        (false, false) => "https://",
    };
    format!("{scheme}{text}")
        .parse::<Uri>()
        .ok()
        .filter(|url| matches!(url.scheme_str(), Some("http" | "https")))
        .filter(|url| url.authority().is_some_and(|authority| !authority.as_str().contains('@')))
        .ok_or_else(|| "expected an http or https URL without a user, such as http://collector:4318".into())
}

fn headers(text: &str) -> Result<HeaderMap, String> {
    let header = |pair: &str| {
        let (name, value) = pair.split_once('=')?;
        let value: Vec<u8> = percent_decode_str(value.trim()).collect();
        Some((HeaderName::try_from(name.trim()).ok()?, HeaderValue::try_from(value).ok()?))
    };
    let pairs =
        values::list(text, |pair| header(pair).ok_or_else(|| "expected comma-separated name=value pairs".into()))?;
    Ok(pairs.into_iter().collect())
}
