//! `wakegate crds`.

use std::io::Write;

use crate::api::crds;

/// Print the CustomResourceDefinitions as YAML
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Print only this one
    #[arg(value_parser = ["httpscaledobjects", "interceptorroutes", "routepolicies", "remoteservices"])]
    name: Option<String>,
}

pub fn run(args: Args) -> crate::app::Result {
    let Args { name } = args;
    let mut out = std::io::stdout().lock();
    for crd in crds::ours() {
        if name.as_ref().is_none_or(|name| crd["spec"]["names"]["plural"] == **name) {
            write!(out, "---\n{}", serde_saphyr::to_string(&crd)?)?;
        }
    }
    Ok(())
}
