//! Makes every command read flags and variables the way the add-on's Go programs do.

use std::any::TypeId;
use std::error::Error as _;
use std::ffi::OsString;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Arg, ArgAction, ArgMatches, Command};

use super::values;

/// When a variable's old name is read in place of its current one.
#[derive(Clone, Copy)]
enum OldName {
    /// Whenever it is set to anything but a zero duration.
    Wins,
    /// Only when the current name is not set.
    Loses,
}

/// Current name, old name, and which of them counts.
const OLD_NAMES: [(&str, &str, OldName); 9] = [
    ("KEDA_HTTP_READINESS_TIMEOUT", "KEDA_CONDITION_WAIT_TIMEOUT", OldName::Wins),
    ("KEDA_HTTP_RESPONSE_HEADER_TIMEOUT", "KEDA_RESPONSE_HEADER_TIMEOUT", OldName::Wins),
    ("KEDA_HTTP_TLS_SKIP_VERIFY", "KEDA_HTTP_PROXY_TLS_SKIP_VERIFY", OldName::Loses),
    ("KEDA_HTTP_TLS_MIN_VERSION", "KEDA_HTTP_PROXY_TLS_MIN_VERSION", OldName::Loses),
    ("KEDA_HTTP_TLS_MAX_VERSION", "KEDA_HTTP_PROXY_TLS_MAX_VERSION", OldName::Loses),
    ("KEDA_HTTP_TLS_CIPHER_SUITES", "KEDA_HTTP_PROXY_TLS_CIPHER_SUITES", OldName::Loses),
    ("KEDA_HTTP_TLS_CURVE_PREFERENCES", "KEDA_HTTP_PROXY_TLS_CURVE_PREFERENCES", OldName::Loses),
    ("KEDA_HTTP_OPERATOR_EXTERNAL_SCALER_SERVICE", "KEDAHTTP_OPERATOR_EXTERNAL_SCALER_SERVICE", OldName::Loses),
    ("KEDA_HTTP_OPERATOR_EXTERNAL_SCALER_PORT", "KEDAHTTP_OPERATOR_EXTERNAL_SCALER_PORT", OldName::Loses),
];

/// Parses `arguments` and the environment. A mistake is one line; help and the version print and exit.
pub fn parse(command: Command, arguments: impl Iterator<Item = OsString>) -> Result<ArgMatches, String> {
    let command = go_style(command);
    let mut arguments: Vec<_> = arguments.collect();
    let Some(subcommand) = arguments.get(1).and_then(|name| command.find_subcommand(name)).cloned() else {
        if let Some(flag) = arguments.get_mut(1).filter(|flag| *flag == "-help" || *flag == "-version") {
            *flag = with_dash(flag);
        }
        return Ok(command.get_matches_from(arguments));
    };
    let flags = normalize(&subcommand, arguments.split_off(2));
    arguments.extend(flags);

    let mut reading = command.clone().mut_subcommand(subcommand.get_name(), |sub| sub.mut_args(choose_variable));
    reading.try_get_matches_from_mut(&arguments).or_else(|error| {
        if !error.use_stderr() {
            // Help comes from the untouched command, which names every variable by its current name.
            return Ok(command.get_matches_from(&arguments));
        }
        // A bad value came from the variable that was read; a missing one goes by its current name.
        let read = reading.find_subcommand(subcommand.get_name());
        let read = read.filter(|_| error.kind() != ErrorKind::MissingRequiredArgument).unwrap_or(&subcommand);
        Err(one_line(&error, read, &arguments))
    })
}

/// Gives each subcommand Go's booleans, and lets the last of a repeated flag win.
pub fn go_style(command: Command) -> Command {
    command.mut_subcommands(|sub| sub.args_override_self(true).mut_args(go_value))
}

fn go_value(arg: Arg) -> Arg {
    // Values may be credentials, and help output gets pasted around.
    let arg = arg.hide_env_values(true);
    let holds = arg.get_value_parser().type_id();
    if holds == TypeId::of::<u16>() {
        return arg.value_parser(values::port);
    }
    if holds != TypeId::of::<bool>() {
        return arg;
    }
    let off_by_default = matches!(arg.get_action(), ArgAction::SetTrue) && arg.get_default_values().is_empty();
    let arg = if off_by_default { arg.default_value("false") } else { arg };
    arg.action(ArgAction::Set)
        .num_args(0..=1)
        .require_equals(true)
        .default_missing_value("true")
        .value_name("BOOL")
        .value_parser(values::boolean)
}

/// Points `arg` at the variable that counts: its own, an old name, or none if that is empty.
fn choose_variable(arg: Arg) -> Arg {
    let Some(current) = arg.get_env() else {
        return arg;
    };
    let value = |name: &std::ffi::OsStr| std::env::var_os(name).filter(|value| !value.is_empty());
    let current_is_set = value(current).is_some();
    let old = OLD_NAMES.iter().find(|(name, old, rule)| {
        *name == current
            && value(old.as_ref()).is_some_and(|value| match rule {
                OldName::Wins => !values::duration(&value.to_string_lossy()).is_ok_and(|wait| wait.is_zero()),
                OldName::Loses => !current_is_set,
            })
    });
    match old {
        Some((_, old, _)) => arg.env(old),
        None if current_is_set => arg,
        None => arg.env(None),
    }
}

/// Rewrites `-flag` and `--flag value` as `--flag=value`, and leaves out flags with an empty value.
fn normalize(command: &Command, arguments: Vec<OsString>) -> Vec<OsString> {
    let mut normal = Vec::new();
    let mut arguments = arguments.into_iter();
    while let Some(argument) = arguments.next() {
        if argument == "--" {
            normal.push(argument);
            break;
        }
        let text = argument.to_string_lossy().into_owned();
        let name = text.split('=').next().unwrap_or_default().trim_start_matches('-');
        let known = command.get_arguments().find(|arg| arg.get_long() == Some(name));
        // An unknown word gets its second dash too, so that the error names all of it.
        let is_long = text.starts_with('-') && (known.is_some() || !starts_with_short(command, name));
        if !is_long {
            normal.push(argument);
            continue;
        }
        let mut flag = if text.starts_with("--") { argument } else { with_dash(&argument) };
        let wants_next = known.is_some_and(|arg| arg.get_action().takes_values() && !arg.is_require_equals_set());
        let mut is_empty = text.split_once('=').is_some_and(|(_, value)| value.is_empty());
        if wants_next
            && !text.contains('=')
            && let Some(value) = arguments.next()
        {
            is_empty = value.is_empty();
            flag.push("=");
            flag.push(value);
        }
        if !(is_empty && known.is_some()) {
            normal.push(flag);
        }
    }
    normal.extend(arguments);
    normal
}

fn starts_with_short(command: &Command, name: &str) -> bool {
    name.len() <= 1 || command.get_arguments().filter_map(Arg::get_short).any(|short| name.starts_with(short))
}

fn with_dash(flag: &OsString) -> OsString {
    let mut longer = OsString::from("-");
    longer.push(flag);
    longer
}

/// Names the setting as the user gave it, and says what it accepts.
fn one_line(error: &clap::Error, command: &Command, arguments: &[OsString]) -> String {
    let context = |kind| error.get(kind).map(ContextValue::to_string).unwrap_or_default();
    let subject = context(ContextKind::InvalidArg);
    let setting = setting_name(&subject, command, arguments);
    let value = context(ContextKind::InvalidValue);
    let choices = context(ContextKind::ValidValue);
    let help = format!("see `wakegate {} --help`", command.get_name());
    match (error.kind(), error.source()) {
        (ErrorKind::ValueValidation, Some(reason)) => {
            format!("invalid value {value:?} for {setting}: {reason}")
        }
        (ErrorKind::InvalidValue, _) if !choices.is_empty() => {
            format!("invalid value {value:?} for {setting}: expected one of {choices}")
        }
        (ErrorKind::InvalidValue, _) => format!("{setting} needs a value; {help}"),
        (ErrorKind::MissingRequiredArgument, _) => {
            let missing: Vec<_> = subject.split(", ").map(|usage| setting_name(usage, command, arguments)).collect();
            format!("missing {}; {help}", missing.join(", "))
        }
        (ErrorKind::UnknownArgument, _) => match context(ContextKind::SuggestedArg) {
            similar if similar.is_empty() => format!("unexpected argument {subject:?}; {help}"),
            similar => format!("unexpected argument {subject:?}; did you mean {similar}?"),
        },
        _ => {
            let text = error.to_string();
            let first = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
            format!("{}; {help}", first.split_whitespace().collect::<Vec<_>>().join(" "))
        }
    }
}

/// The flag in `usage`, after its variable unless the flag itself was given.
fn setting_name(usage: &str, command: &Command, arguments: &[OsString]) -> String {
    let flag = usage.split([' ', '[', '=']).next().unwrap_or_default();
    let given_as_flag = arguments.iter().any(|given| given.to_string_lossy().split('=').next() == Some(flag));
    let variable = command
        .get_arguments()
        .find(|arg| arg.get_long().is_some_and(|long| flag.strip_prefix("--") == Some(long)))
        .and_then(Arg::get_env);
    match variable {
        Some(variable) if !given_as_flag => format!("{} ({flag})", variable.display()),
        _ => flag.to_owned(),
    }
}
