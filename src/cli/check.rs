//! `wakegate check`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use super::shared::HostArgs;
use crate::app;
use crate::model::{Class, Kind, Problem};
use crate::source::{Options, Origin, Snapshot};
use crate::telemetry::log::escaped;

/// Check manifests without a cluster, and exit with 1 if they have mistakes
#[derive(clap::Args)]
pub struct Args {
    /// YAML or JSON files, or folders of them; - is standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Also check the Ingresses of this class, and the Secrets that are named [default: none]
    #[arg(long, env = "WAKEGATE_INGRESS_CLASS", value_name = "NAME")]
    ingress_class: Option<String>,
    #[command(flatten)]
    hosts: HostArgs,
}

pub fn run(Args { mut paths, ingress_class, hosts }: Args) -> app::Result<ExitCode> {
    for path in paths.iter_mut().filter(|path| path.as_os_str() == "-") {
        *path = "/dev/stdin".into();
    }
    let mut hosts = hosts.options();
    hosts.claims.get_or_insert_with(|| HostArgs::record_in("wakegate"));
    let origin = Origin::Manifests(PathBuf::new());
    let options = Options {
        origin,
        namespaces: Vec::new(),
        ignored_namespaces: Vec::new(),
        ingress_class,
        hosts,
        service_ports: None,
        remote_services: false,
    };
    let snapshot = Snapshot::of_files(&paths, &options);

    let mut findings: Vec<_> = snapshot.mistakes.iter().map(|mistake| (true, mistake.to_string())).collect();
    let ids = snapshot.ids();
    for &id @ (kind, key) in &ids {
        let file = snapshot.files.get(id).cloned().unwrap_or_default();
        for problem in snapshot.diagnose(id).problems {
            findings.push((is_error(&problem), format!("{}: {kind} {key}: {}", file.display(), problem.message)));
        }
    }
    if ids.is_empty() && findings.is_empty() {
        // A wrong path in a pipeline must not pass as a clean check.
        findings.push((true, "no routes or policies found; Ingresses are read only with --ingress-class".into()));
    }

    let mut out = std::io::stdout().lock();
    for (is_error, text) in &findings {
        writeln!(out, "{}: {}", if *is_error { "error" } else { "warning" }, escaped(text))?;
    }
    let errors = findings.iter().filter(|(is_error, _)| *is_error).count();
    let policies = ids.iter().filter(|(kind, _)| *kind == Kind::RoutePolicy).count();
    let imports = ids.iter().filter(|(kind, _)| *kind == Kind::RemoteService).count();
    let imported = (imports > 0).then(|| format!(", {}", counted(imports, "RemoteService", "RemoteServices")));
    writeln!(
        out,
        "checked {}{} and {}: {}, {}",
        counted(ids.len() - policies - imports, "route", "routes"),
        imported.unwrap_or_default(),
        counted(policies, "policy", "policies"),
        counted(errors, "error", "errors"),
        counted(findings.len() - errors, "warning", "warnings"),
    )?;
    Ok(if errors == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Secrets, pods and ScaledObjects may well be kept elsewhere, and a closed route's cause is reported on its policy.
fn is_error(problem: &Problem) -> bool {
    const WARNINGS: [&str; 9] = [
        "NothingSelected",
        "SecretNotFound",
        "NoScaledObject",
        "NoRules",
        "Closed",
        "AnnotationIgnored",
        "GuardedByName",
        "HostsExcluded",
        "PeersOnly",
    ];
    problem.class != Class::Unknown && !WARNINGS.contains(&problem.reason)
}

fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
