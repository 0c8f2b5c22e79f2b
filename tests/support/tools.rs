//! Outside programs: finding them, installing them, and saying so when they are missing.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{env, fs, io, thread};

use tokio::process::Command;

use super::network::is_isolated;
use super::soon;

/// Programs that come from conda-forge when they are nowhere else, and their packages.
const FROM_CONDA: [(&str, &str); 5] = [
    ("etcd", "etcd"),
    ("kube-apiserver", "kubernetes-server=1.34"),
    ("kubectl", "kubernetes-client=1.34"),
    ("helm", "kubernetes-helm"),
    ("grpcurl", "grpcurl"),
];

const WARNING: &str = "!!! NOT TESTED";

/// A path inside this repository.
pub fn repository(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

/// What a finished program left behind.
#[derive(Debug)]
pub struct Output {
    /// `None` when a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Runs `command` to its end.
    pub async fn of(command: &mut Command) -> Self {
        let what = format!("the end of {}", command.as_std().get_program().display());
        let output = soon(&what, command.kill_on_drop(true).output()).await;
        let output = output.expect("start a program");
        Self {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    /// Standard output of a run that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }
}

pub struct Tool(PathBuf);

impl Tool {
    /// Looks in `KUBEBUILDER_ASSETS`, on `PATH` and in conda-forge. A missing program fails the
    /// test under CI; elsewhere it is announced, and the caller returns early.
    pub fn find(name: &str) -> Option<Self> {
        let found = locate(name).or_else(|| {
            install_from_conda(name);
            locate(name)
        });
        if found.is_none() {
            cannot_run(&format!("`{name}` is not installed (see docs/testing.md)"));
        }
        found.map(Self)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The program, without the user's proxy settings, dotfiles and kubeconfig.
    pub fn command(&self) -> Command {
        let home = Path::new(env!("CARGO_TARGET_TMPDIR")).join("home");
        fs::create_dir_all(&home).unwrap();
        let mut command = Command::new(&self.0);
        command.env_clear().env("PATH", search_path()).env("HOME", home).stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    pub async fn run(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Output {
        Output::of(self.command().args(arguments)).await
    }
}

/// Reports that the current test cannot run here.
pub(super) fn cannot_run(reason: &str) {
    let under_ci = env::var_os("CI").is_some_and(|value| !value.is_empty());
    assert!(!under_ci, "{reason}, and under CI every test must run");
    let test = thread::current();
    let test = test.name().unwrap_or("a test");
    repeat_warnings(&format!("{WARNING}: {test}: {reason}"));
}

/// Writes past the test runner, which hides what a passing test prints.
pub(super) fn repeat_warnings(output: &str) {
    for line in output.lines().filter(|line| line.starts_with(WARNING)) {
        let _ = writeln!(io::stderr(), "\n{line}\n");
    }
}

fn conda_prefix() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("tools")
}

pub(super) fn search_path() -> OsString {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::var_os("KUBEBUILDER_ASSETS")
        .map(PathBuf::from)
        .into_iter()
        .chain(env::split_paths(&path))
        .chain(["/usr/sbin".into(), "/sbin".into()])
        .chain([conda_prefix().join("bin")]);
    env::join_paths(folders).unwrap()
}

fn locate(name: &str) -> Option<PathBuf> {
    env::split_paths(&search_path()).map(|folder| folder.join(name)).find(|path| path.is_file())
}

/// Installs the whole set at once, because a test inside its namespace can download nothing.
fn install_from_conda(name: &str) {
    if is_isolated() || FROM_CONDA.iter().all(|(program, _)| *program != name) {
        return;
    }
    let Some(micromamba) = locate("micromamba") else {
        return;
    };
    let lock = fs::File::create(conda_prefix().with_extension("lock")).unwrap();
    lock.lock().unwrap();
    if locate(name).is_some() {
        return;
    }
    let _ = writeln!(io::stderr(), "installing {name} from conda-forge");
    let _ = std::process::Command::new(micromamba)
        .args(["create", "--yes", "--quiet", "--channel", "conda-forge"])
        .arg("--prefix")
        .arg(conda_prefix())
        .args(FROM_CONDA.map(|(_, package)| package))
        .status();
}
