//! Outside programs: finding them, and running them.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{env, fs};

use tokio::process::Command;

use super::soon;

/// What `make test` installs.
const LISTED: &str = include_str!("../../.ci/tools.txt");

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
    /// The program `name`. The test fails if it is missing, or if `make test` would not install it.
    #[track_caller]
    pub fn new(name: &str) -> Self {
        let is_listed = LISTED.lines().any(|line| line.split_whitespace().next() == Some(name));
        assert!(is_listed, "add `{name}` to .ci/tools.txt");
        let found = env::split_paths(&search_path()).map(|folder| folder.join(name)).find(|path| path.is_file());
        Self(found.unwrap_or_else(|| panic!("`{name}` is not installed: run `.ci/install test`")))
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

/// What `.ci/install` has installed comes before `PATH`, which may hold another version.
pub(super) fn search_path() -> OsString {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::var_os("KUBEBUILDER_ASSETS")
        .map(PathBuf::from)
        .into_iter()
        .chain([Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("tools/conda/bin")])
        .chain(env::split_paths(&path))
        .chain(["/usr/sbin".into(), "/sbin".into()]);
    env::join_paths(folders).unwrap()
}
