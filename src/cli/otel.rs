//! OpenTelemetry settings: the add-on's switches and the standard variables.
//!
//! A platform may set the standard ones on every pod, for programs that support more of them than wakegate does.
//! So a setting that cannot be honoured is logged, and never stops the process.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use percent_encoding::percent_decode_str;

use super::values;
use crate::telemetry::otel::{Collector, CollectorOptions, Options, Protocol, TlsOptions, Traces};

const DEFAULT_INTERVAL: Duration = Duration::from_mins(1);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// The ones that the SDK has. It reads the variable itself.
const SAMPLERS: [&str; 6] = [
    "always_on",
    "always_off",
    "traceidratio",
    "parentbased_always_on",
    "parentbased_always_off",
    "parentbased_traceidratio",
];

#[derive(clap::Args)]
#[command(next_help_heading = "OpenTelemetry")]
pub struct OtelArgs {
    /// Export traces
    #[arg(long = "otel-exporter-otlp-traces-enabled", env = "OTEL_EXPORTER_OTLP_TRACES_ENABLED")]
    #[arg(value_name = "BOOL", default_value = "false", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    traces_enabled: String,
    /// console, http/protobuf or grpc [default: the general protocol, else console]
    #[arg(long = "otel-exporter-otlp-traces-protocol", env = "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")]
    #[arg(value_name = "PROTOCOL")]
    traces_protocol: Option<String>,
    /// Push metrics over OTLP
    #[arg(long = "otel-exporter-otlp-metrics-enabled", env = "OTEL_EXPORTER_OTLP_METRICS_ENABLED")]
    #[arg(value_name = "BOOL", default_value = "false", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    otlp_metrics_enabled: String,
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
    fn specific(signal: &str, suffix: &str) -> Option<Self> {
        Self::variable(&format!("OTEL_EXPORTER_OTLP_{}_{suffix}", signal.to_uppercase()))
    }

    /// The exporter's variable for `signal`, else the one for all signals.
    fn of(signal: &str, suffix: &str) -> Option<Self> {
        Self::specific(signal, suffix).or_else(|| Self::variable(&format!("OTEL_EXPORTER_OTLP_{suffix}")))
    }

    /// The error leaves the value out: headers and URLs hold credentials.
    fn parse<T>(&self, parser: impl Fn(&str) -> Result<T, String>) -> Result<T, String> {
        parser(&self.value).map_err(|expected| format!("invalid value for {}: {expected}", self.name))
    }
}

/// Parses a setting that has a default. A bad value is logged, and counts as not set.
fn optional<T>(setting: Option<Setting>, parser: impl Fn(&str) -> Result<T, String>) -> Option<T> {
    setting?.parse(parser).inspect_err(|error| tracing::warn!(error, "ignoring a telemetry setting")).ok()
}

/// The `supported` words in the comma-separated variable `name`. Any other word is logged.
fn choices(name: &str, supported: &[&'static str]) -> Vec<&'static str> {
    let value = std::env::var(name).unwrap_or_default();
    let choice = |word: &str| {
        let found = supported.iter().copied().find(|known| known.eq_ignore_ascii_case(word));
        found.ok_or_else(|| format!("{word:?} is not one of {}", supported.join(", ")))
    };
    let words = value.split(',').map(str::trim).filter(|word| !word.is_empty());
    words.filter_map(|word| optional(Setting::given(name, Some(&word.into())), choice)).collect()
}

impl OtelArgs {
    /// What to export, for the role that the add-on calls `service_name`.
    pub fn options(&self, service_name: &'static str) -> Options {
        let mut options = Options { service_name, traces: None, metrics: None, metrics_interval: DEFAULT_INTERVAL };
        if optional(Setting::variable("OTEL_SDK_DISABLED"), values::boolean) == Some(true) {
            return options;
        }
        let is_on = |name, value| optional(Setting::given(name, Some(value)), values::boolean) == Some(true);
        let general = || Setting::given("OTEL_EXPORTER_OTLP_PROTOCOL", self.protocol.as_ref());

        let exporters = choices("OTEL_TRACES_EXPORTER", &["otlp", "console", "none"]);
        let by_otlp = exporters.contains(&"otlp");
        if by_otlp
            || is_on("OTEL_EXPORTER_OTLP_TRACES_ENABLED", &self.traces_enabled) && !exporters.contains(&"console")
        {
            let protocol =
                Setting::given("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", self.traces_protocol.as_ref()).or_else(general);
            options.traces = if protocol.as_ref().map_or(!by_otlp, |set| set.value.eq_ignore_ascii_case("console")) {
                Some(Traces::Console)
            } else {
                self.collector("traces", protocol).map(|collector| Traces::Collector(Box::new(collector)))
            };
        } else if exporters.contains(&"console") {
            options.traces = Some(Traces::Console);
        }
        if options.traces.is_some() {
            choices("OTEL_PROPAGATORS", &["tracecontext", "baggage"]);
            choices("OTEL_TRACES_SAMPLER", &SAMPLERS);
        }

        let by_otlp = choices("OTEL_METRICS_EXPORTER", &["otlp", "prometheus", "none"]).contains(&"otlp");
        if by_otlp || is_on("OTEL_EXPORTER_OTLP_METRICS_ENABLED", &self.otlp_metrics_enabled) {
            options.metrics = self.collector("metrics", Setting::specific("metrics", "PROTOCOL").or_else(general));
            let interval = Setting::given("OTEL_METRIC_EXPORT_INTERVAL", Some(&self.interval));
            options.metrics_interval = optional(interval, milliseconds).unwrap_or(DEFAULT_INTERVAL);
            choices("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", &["cumulative"]);
        }
        options
    }

    /// A mistake in the address or the credentials turns the signal off, so that nothing goes to the wrong place.
    fn collector(&self, signal: &'static str, protocol: Option<Setting>) -> Option<Collector> {
        let collector = self.collector_options(signal, protocol).map_err(Into::into).and_then(Collector::new);
        collector.inspect_err(|error| tracing::error!(signal, %error, "OTLP export is off")).ok()
    }

    fn collector_options(&self, signal: &'static str, protocol: Option<Setting>) -> Result<CollectorOptions, String> {
        let protocol = optional(protocol, parse_protocol).unwrap_or(Protocol::HttpProtobuf);
        let setting = |suffix| Setting::of(signal, suffix);
        let path = |suffix| setting(suffix).map(|set| set.value.into());
        let identity = match (path("CLIENT_CERTIFICATE"), path("CLIENT_KEY")) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => return Err("set both OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY".into()),
        };
        Ok(CollectorOptions {
            signal,
            protocol,
            endpoint: self.endpoint(signal, protocol)?,
            headers: setting("HEADERS").map_or(Ok(HeaderMap::new()), |set| set.parse(headers))?,
            gzip: optional(setting("COMPRESSION"), is_gzip).unwrap_or(false),
            timeout: optional(setting("TIMEOUT"), milliseconds).unwrap_or(DEFAULT_TIMEOUT),
            tls: TlsOptions { ca_file: path("CERTIFICATE"), identity, crypto: crate::net::tls::provider().into() },
        })
    }

    /// A signal's own URL is used as it is; the general one gets the signal's path.
    fn endpoint(&self, signal: &str, protocol: Protocol) -> Result<Uri, String> {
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
        base.parse(|text| url(&format!("{}/v1/{}", text.trim_end_matches('/'), signal), insecure))
    }
}

fn parse_protocol(text: &str) -> Result<Protocol, String> {
    match text.to_ascii_lowercase().as_str() {
        "http/protobuf" | "http" => Ok(Protocol::HttpProtobuf),
        "grpc" => Ok(Protocol::Grpc),
        _ => Err("expected http/protobuf or grpc, or for traces console".into()),
    }
}

fn is_gzip(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "gzip" => Ok(true),
        "none" => Ok(false),
        _ => Err("expected gzip or none".into()),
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
