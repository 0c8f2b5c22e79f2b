//! `wakegate status`.

mod text;
mod tunnel;

use std::io::Write;

use serde_json::Value;

use self::tunnel::Tunnel;
use super::kubectl::KubectlArgs;
use super::values;
use crate::app;
use crate::telemetry::log::escaped;

/// Show which apps are asleep, what woke the others, and who keeps them awake
#[derive(clap::Args)]
pub struct Args {
    /// A route or a Service to show in full [default: list all of the namespace]
    #[arg(value_parser = values::object_name)]
    name: Option<String>,
    #[command(flatten)]
    cluster: KubectlArgs,
    /// Show the apps of every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// The format
    #[arg(short, long, value_name = "FORMAT", default_value = "text", value_parser = ["text", "json"])]
    output: String,
    /// The namespace in which wakegate is installed
    #[arg(long, env = "WAKEGATE_NAMESPACE", value_name = "NAMESPACE", default_value = "wakegate")]
    #[arg(value_parser = values::namespace)]
    wakegate_namespace: String,
}

pub fn run(Args { name, cluster, all_namespaces, output, wakegate_namespace }: Args) -> app::Result {
    let (namespace, status) = app::block_on(async {
        let client = cluster.connect().await?;
        let namespace = if all_namespaces { String::new() } else { client.default_namespace().to_owned() };
        let mut tunnel = Tunnel::to_scaler(client, &wakegate_namespace).await?;
        let filter = format!("namespace={namespace}&name={}", name.as_deref().unwrap_or_default());
        Ok((namespace, all_pages(&mut tunnel, &filter).await?))
    })?;

    for check in text::list(&status["checks"]) {
        let [name, state] = ["name", "state"].map(|field| escaped(check[field].as_str().unwrap_or_default()));
        writeln!(std::io::stderr(), "warning: {name}: {state}")?;
    }
    let place = if all_namespaces { "any namespace".into() } else { format!("the namespace {namespace}") };
    let mut out = std::io::stdout().lock();
    match (name, text::list(&status["routes"])) {
        (Some(name), []) => {
            return Err(format!("there is no route or Service {name} that wakegate serves in {place}").into());
        }
        _ if output == "json" => writeln!(out, "{status:#}")?,
        (None, []) => writeln!(out, "wakegate serves no app in {place}.")?,
        (None, _) => text::write_table(&mut out, &status, all_namespaces)?,
        (Some(_), apps) => apps.iter().try_for_each(|app| text::write_app(&mut out, app))?,
    }
    Ok(())
}

/// The first page, with the apps of all pages.
async fn all_pages(tunnel: &mut Tunnel, filter: &str) -> app::Result<Value> {
    let mut status = tunnel.get(&format!("/status.json?{filter}")).await?;
    let mut apps = text::list(&status["routes"]).to_vec();
    while (apps.len() as u64) < status["matched"].as_u64().unwrap_or_default() {
        let page = tunnel.get(&format!("/status.json?{filter}&offset={}", apps.len())).await?;
        match text::list(&page["routes"]) {
            [] => break,
            more => apps.extend_from_slice(more),
        }
    }
    // An app that changed its state between two pages may be on both.
    let mut seen = std::collections::HashSet::new();
    apps.retain(|app| seen.insert(app["key"].to_string()));
    if let Some(routes) = status.get_mut("routes") {
        *routes = apps.into();
    }
    Ok(status)
}
