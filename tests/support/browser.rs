//! Headless Chromium, driven over the DevTools protocol.

use std::path::Path;
use std::process::Command;

use base64::Engine;
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;

use super::{Process, Tool, eventually, soon};

/// One tab. Names under `.test` lead to loopback, and no other name resolves.
pub struct Browser {
    socket: WebSocketStream<TcpStream>,
    session: Option<String>,
    last_id: u64,
    _process: Process,
    _profile: TempDir,
}

impl Browser {
    pub async fn launch() -> Self {
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new(Tool::new("chromium").path());
        command.arg(format!("--user-data-dir={}", profile.path().display()));
        command.args([
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--no-proxy-server",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--hide-scrollbars",
            "--remote-debugging-port=0",
            "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ]);
        // Chromium's sandbox refuses to run as root.
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let process = Process::spawn("chromium", command).showing_only(10);
        let line = process.wait_log(&["DevTools listening on"]).await;
        let url: http::Uri = line.rsplit(' ').next().unwrap().parse().unwrap();
        let stream = TcpStream::connect(url.authority().unwrap().as_str()).await.unwrap();
        let (socket, _) = tokio_tungstenite::client_async(url, stream).await.unwrap();

        let mut browser = Self { socket, session: None, last_id: 0, _process: process, _profile: profile };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"})).await;
        let attach = json!({"targetId": tab["targetId"], "flatten": true});
        let attached = browser.call("Target.attachToTarget", attach).await;
        browser.session = attached["sessionId"].as_str().map(str::to_owned);
        browser.resize(1200, 800).await;
        browser
    }

    pub async fn resize(&mut self, width: u32, height: u32) {
        let size = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", size).await;
    }

    /// Returns once the response has begun; follow it with [`Self::wait_for`].
    pub async fn open(&mut self, url: &str) {
        self.call("Page.navigate", json!({"url": url})).await;
    }

    /// The value of a JavaScript expression.
    pub async fn eval(&mut self, script: &str) -> Value {
        self.try_eval(script).await.unwrap_or_else(|error| panic!("{script}: {error}"))
    }

    /// Waits until a JavaScript expression is `true`, across navigations too.
    pub async fn wait_for(&mut self, script: &str) {
        eventually(script, async || self.try_eval(script).await == Ok(Value::Bool(true))).await;
    }

    pub async fn screenshot(&mut self, path: impl AsRef<Path>) {
        let shot = self.call("Page.captureScreenshot", json!({})).await;
        let png = base64::engine::general_purpose::STANDARD.decode(shot["data"].as_str().unwrap());
        std::fs::write(path, png.unwrap()).unwrap();
    }

    /// Any DevTools method.
    pub async fn call(&mut self, method: &str, params: Value) -> Value {
        self.try_call(method, params).await.unwrap_or_else(|error| panic!("{method}: {error}"))
    }

    async fn try_eval(&mut self, script: &str) -> Result<Value, Value> {
        let params = json!({"expression": script, "returnByValue": true, "awaitPromise": true});
        let mut outcome = self.try_call("Runtime.evaluate", params).await?;
        match outcome.get("exceptionDetails") {
            Some(exception) => Err(exception.clone()),
            None => Ok(outcome["result"]["value"].take()),
        }
    }

    async fn try_call(&mut self, method: &str, params: Value) -> Result<Value, Value> {
        self.last_id += 1;
        let mut request = json!({"id": self.last_id, "method": method, "params": params});
        if let Some(session) = &self.session {
            request["sessionId"] = session.as_str().into();
        }
        self.socket.send(Message::text(request.to_string())).await.unwrap();
        loop {
            let message = soon(method, self.socket.next()).await.expect("an open browser").unwrap();
            let mut reply: Value = serde_json::from_slice(&message.into_data()).unwrap();
            if reply["id"] == self.last_id {
                return reply.get_mut("result").map(Value::take).ok_or_else(|| reply["error"].take());
            }
        }
    }
}
