//! curl and openssl, aimed at an interceptor.

use std::fs::{self, File};
use std::net::SocketAddr;

use tempfile::TempDir;

use crate::support::*;

pub struct Outside {
    curl: Tool,
    openssl: Tool,
    folder: TempDir,
}

/// What curl saw. The status is 0 when it got no reply.
#[derive(Debug)]
pub struct Fetched {
    pub status: u16,
    pub version: String,
    pub location: String,
    pub body: String,
}

impl Outside {
    /// Clients that trust `authority` alone.
    pub fn trusting(authority: &Authority) -> Self {
        let outside =
            Self { curl: Tool::new("curl"), openssl: Tool::new("openssl"), folder: tempfile::tempdir().unwrap() };
        fs::write(outside.file("ca.crt"), authority.pem()).unwrap();
        outside
    }

    pub fn file(&self, name: &str) -> String {
        self.folder.path().join(name).to_str().unwrap().to_owned()
    }

    /// A file with the certificate and its key, for `--cert` and `-cert`.
    pub fn bundle(&self, name: &str, identity: &Identity) -> String {
        fs::write(self.file(name), format!("{}{}", identity.cert_pem, identity.key_pem)).unwrap();
        self.file(name)
    }

    /// Goes to the listener for the URL's scheme, whatever its host.
    pub async fn curl(&self, gate: &Wakegate, url: &str, options: &[&str]) -> Fetched {
        let address = if url.starts_with("https") { gate.proxy_tls() } else { gate.proxy() };
        let (target, trust) = (format!("::{address}"), self.file("ca.crt"));
        let format = "\n%{http_code} %{http_version} %{redirect_url}";
        let fixed = ["--silent", "--connect-to", &target, "--cacert", &trust, "--write-out", format, url];
        let output = self.curl.run(fixed.iter().chain(options)).await;
        let (body, summary) = output.stdout.rsplit_once('\n').unwrap_or_else(|| panic!("{output:?}"));
        let fields: Vec<_> = summary.splitn(3, ' ').collect();
        Fetched {
            status: fields[0].parse().unwrap(),
            version: fields[1].into(),
            location: fields[2].into(),
            body: body.into(),
        }
    }

    /// All that `openssl s_client` prints for a handshake and one GET of `host`. The options name the server, if any.
    pub async fn s_client(&self, address: SocketAddr, host: &str, options: &[&str]) -> String {
        fs::write(self.file("request"), format!("GET / HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n"))
            .unwrap();
        let mut command = self.openssl.command();
        command.args(["s_client", "-ign_eof", "-connect", &address.to_string(), "-CAfile", &self.file("ca.crt")]);
        let output = Output::of(command.args(options).stdin(File::open(self.file("request")).unwrap())).await;
        output.stdout + &output.stderr
    }

    /// A self-signed RSA pair as `openssl req -x509` makes it, which says that it is a CA.
    pub async fn self_signed(&self, name: &str) -> Identity {
        let (certificate, key) = (self.file("made.crt"), self.file("made.key"));
        let (subject, names) = (format!("/CN={name}"), format!("subjectAltName=DNS:{name}"));
        let options = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", &subject, "-addext", &names];
        self.openssl.run(options.iter().chain(&["-out", &certificate, "-keyout", &key])).await.success();
        Identity { cert_pem: fs::read_to_string(certificate).unwrap(), key_pem: fs::read_to_string(key).unwrap() }
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

#[track_caller]
pub fn assert_lacks(text: &str, part: &str) {
    assert!(!text.contains(part), "{part:?} in:\n{text}");
}
