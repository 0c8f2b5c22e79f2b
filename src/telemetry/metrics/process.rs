//! The metrics that belong to the whole process.

use std::fs;

use prometheus::core::Collector;
use prometheus::proto::{Histogram, MetricType};
use rustix::process::{Resource, getrlimit};

use super::{Kind, Sink, Value};

/// The unit of times in `/proc`, which Linux fixes whatever the kernel's own tick is.
const TICKS_PER_SECOND: f64 = 100.0;

/// Adds a metric to the default registry, for the life of the process.
pub fn register<C: Collector + Clone + 'static>(collector: prometheus::Result<C>) -> C {
    let collector = collector.expect("metric names and labels are constants");
    prometheus::register(Box::new(collector.clone())).expect("each name is registered once");
    collector
}

/// Writes the default registry, the build's version, and the standard `process_*` families.
pub fn write_process_wide(sink: &mut dyn Sink) {
    for family in prometheus::gather() {
        let kind = match family.get_field_type() {
            MetricType::COUNTER => Kind::Counter,
            MetricType::HISTOGRAM => Kind::Histogram,
            _ => Kind::Gauge,
        };
        sink.family(family.name(), kind, family.help());
        for metric in family.get_metric() {
            let labels: Vec<_> = metric.get_label().iter().map(|label| (label.name(), label.value())).collect();
            match kind {
                Kind::Counter => sink.series(&labels, Value::Number(metric.get_counter().get_value())),
                Kind::Gauge => sink.series(&labels, Value::Number(metric.get_gauge().get_value())),
                Kind::Histogram => write_histogram(sink, &labels, metric.get_histogram()),
            }
        }
    }
    sink.family("wakegate_build_info", Kind::Gauge, "The running version.");
    sink.series(&[("version", env!("CARGO_PKG_VERSION"))], Value::Number(1.0));
    write_process(sink);
}

fn write_histogram(sink: &mut dyn Sink, labels: &[(&str, &str)], histogram: &Histogram) {
    let (bounds, mut counts): (Vec<_>, Vec<_>) =
        histogram.get_bucket().iter().map(|bucket| (bucket.upper_bound(), bucket.cumulative_count())).unzip();
    counts.push(histogram.get_sample_count());
    for index in (1..counts.len()).rev() {
        counts[index] = counts[index].saturating_sub(counts[index - 1]);
    }
    sink.series(labels, Value::Histogram { bounds: &bounds, counts: &counts, sum: histogram.get_sample_sum() });
}

/// Writes what `/proc` tells; a family that it lacks is left out.
fn write_process(sink: &mut dyn Sink) {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let (stat, status) = (read("/proc/self/stat"), read("/proc/self/status"));
    // Numbered as in proc(5). The second field is the command's name, which may hold anything.
    let field =
        |number: usize| -> Option<f64> { stat.rsplit_once(')')?.1.split_whitespace().nth(number - 3)?.parse().ok() };
    let cpu = field(14).zip(field(15)).map(|(user, system)| (user + system) / TICKS_PER_SECOND);
    let started =
        number_after(&read("/proc/stat"), "btime ").zip(field(22)).map(|(boot, ticks)| boot + ticks / TICKS_PER_SECOND);
    let resident = number_after(&status, "VmRSS:").map(|kibibytes| kibibytes * 1024.0);
    let max_files = getrlimit(Resource::Nofile).current.map(|limit| limit as f64);

    for (name, help, value) in [
        ("cpu_seconds_total", "User and system CPU time spent.", cpu),
        ("resident_memory_bytes", "Resident memory.", resident),
        ("virtual_memory_bytes", "Virtual memory.", field(23)),
        ("start_time_seconds", "When the process started, in Unix time.", started),
        ("threads", "Threads of the process.", field(20)),
        ("open_fds", "Open file descriptors.", open_files()),
        ("max_fds", "The limit on open file descriptors.", max_files),
    ] {
        let Some(value) = value else { continue };
        let kind = if name.ends_with("_total") { Kind::Counter } else { Kind::Gauge };
        sink.family(&format!("process_{name}"), kind, help);
        sink.series(&[], Value::Number(value));
    }
}

fn number_after(text: &str, label: &str) -> Option<f64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(label))?;
    rest.split_whitespace().next()?.parse().ok()
}

fn open_files() -> Option<f64> {
    // Since Linux 6.2 the folder's size is the count, which spares a walk over every socket.
    match fs::metadata("/proc/self/fd").ok()?.len() {
        0 => Some(fs::read_dir("/proc/self/fd").ok()?.count() as f64),
        count => Some(count as f64),
    }
}
