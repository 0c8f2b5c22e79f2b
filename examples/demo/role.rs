//! The `wakegate` binary as a child process.

use std::{
    env,
    error::Error,
    net::SocketAddr,
    path::Path,
    process::{Child, Command, Stdio},
};

use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt as _, BufReader, Lines},
    process::ChildStderr,
};

use crate::{Result, say};

/// A child that is gone by the time this has been dropped.
pub struct Owned(pub Child);

impl Drop for Owned {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Role {
    name: &'static str,
    log: Lines<BufReader<ChildStderr>>,
    _process: Owned,
}

impl Role {
    pub fn start(name: &'static str, manifests: &Path, flags: &[&str]) -> Result<Self> {
        // Cargo puts examples in a folder beside the binary.
        let binary = env::current_exe()?.with_file_name("../wakegate");
        let child = Command::new(&binary)
            .env_clear()
            .env("WAKEGATE_MANIFESTS", manifests)
            .args([name, "--bind-address=127.0.0.1", "--metrics-port=0"])
            .args(["--zap-encoder=json", "--zap-log-level=info"])
            .args(flags)
            .stdin(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|error| format!("{}: {error}; `make demo` builds it", binary.display()))?;
        let mut process = Owned(child);
        let stderr = process.0.stderr.take().ok_or("no pipe for the log")?;
        Ok(Self { name, log: BufReader::new(ChildStderr::from_std(stderr)?).lines(), _process: process })
    }

    /// Waits for the addresses of these listeners.
    pub async fn listeners<const N: usize>(&mut self, names: [&str; N]) -> Result<[SocketAddr; N]> {
        let mut found = [None; N];
        loop {
            if let Ok(all) = found.into_iter().flatten().collect::<Vec<_>>().try_into() {
                return Ok(all);
            }
            let line = self.next_line().await?;
            if let Some(index) = names.iter().position(|name| line["listener"] == *name) {
                found[index] = line["address"].as_str().map(str::parse).transpose()?;
            }
        }
    }

    /// Reads the log until the process ends, which it should not.
    pub async fn ended(&mut self) -> Box<dyn Error> {
        loop {
            if let Err(error) = self.next_line().await {
                return error;
            }
        }
    }

    /// Shows anything that is not routine.
    async fn next_line(&mut self) -> Result<Value> {
        let text = self.log.next_line().await?;
        let text = text.ok_or_else(|| format!("the {} has ended", self.name))?;
        let line: Value = serde_json::from_str(&text).unwrap_or_default();
        if line["level"] != "info" {
            say(self.name, text);
        }
        Ok(line)
    }
}
