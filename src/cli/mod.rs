//! Arguments, environment and the small commands.

mod check;
mod crds;
mod explain;
mod give_back;
mod interceptor;
mod kubectl;
mod operator;
mod otel;
mod scaler;
mod shared;
mod status;
mod syntax;
mod tls;
mod values;
mod wake;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

use crate::app;
use crate::telemetry::log;

/// The exit status for a wrong argument or variable, as with Go's flag package.
const USAGE: u8 = 2;

/// A scale-to-zero HTTP proxy for Kubernetes, compatible with the KEDA HTTP add-on
#[derive(Parser)]
#[command(name = "wakegate", version, propagate_version = true, max_term_width = 110)]
enum Command {
    Interceptor(Box<interceptor::Args>),
    Scaler(Box<scaler::Args>),
    Operator(Box<operator::Args>),
    GiveBack(give_back::Args),
    Status(status::Args),
    Wake(wake::Args),
    Check(check::Args),
    Explain(explain::Args),
    Crds(crds::Args),
    /// Print a completion script for a shell
    Completions {
        shell: clap_complete::Shell,
    },
}

impl Command {
    fn run(self) -> app::Result<ExitCode> {
        match self {
            Self::Interceptor(args) => interceptor::run(*args)?,
            Self::Scaler(args) => scaler::run(*args)?,
            Self::Operator(args) => operator::run(*args)?,
            Self::GiveBack(args) => give_back::run(args)?,
            Self::Status(args) => status::run(args)?,
            Self::Wake(args) => wake::run(args)?,
            Self::Check(args) => return check::run(args),
            Self::Explain(args) => explain::run(args)?,
            Self::Crds(args) => crds::run(args)?,
            Self::Completions { shell } => print_completions(shell)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Runs the `wakegate` command with this process's arguments and environment.
#[must_use]
pub fn run() -> ExitCode {
    let command = syntax::parse(Command::command(), std::env::args_os())
        .and_then(|matches| Command::from_arg_matches(&matches).map_err(|error| error.to_string()));
    let command = match command {
        Ok(command) => command,
        Err(line) => {
            report(&line);
            return ExitCode::from(USAGE);
        }
    };
    let result = command.run();
    let stderr_is_open = log::flush();
    result.unwrap_or_else(|error| {
        if stderr_is_open {
            report(&error.to_string());
        }
        ExitCode::FAILURE
    })
}

fn report(problem: &str) {
    // There is nowhere left to report a closed stderr.
    let _ = writeln!(std::io::stderr(), "wakegate: {}", log::escaped(problem));
}

fn print_completions(shell: clap_complete::Shell) -> std::io::Result<()> {
    // The generator panics on a write error, such as a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut syntax::go_style(Command::command()), "wakegate", &mut script);
    std::io::stdout().write_all(&script)
}
