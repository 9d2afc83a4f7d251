//! A real Chromium, driven over WebDriver.

use std::{os::unix::process::CommandExt, path::Path};

use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::Method;
use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{PATIENCE, Process, SECRET, eventually, http_client, process::isolated, text, tool, until};

/// The key under which WebDriver names an element.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";

pub struct Browser {
    driver: Process,
    session: String,
    client: reqwest::Client,
    _home: TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let home = tempfile::tempdir().unwrap();
        let mut command = isolated(tool("chromedriver"));
        // It has a process group of its own, so that the browser ends with it. Port 0 has it choose, on loopback.
        command.arg("--port=0").env("HOME", home.path()).env("TMPDIR", home.path()).process_group(0);
        let driver = Process::spawn(&mut command);
        let port = async || Some(driver.log().split_once("successfully on port ")?.1.split_once('.')?.0.to_owned());
        let session = format!("http://127.0.0.1:{}/session", until("chromedriver listens", port).await);
        let mut browser =
            Self { driver, session, client: http_client().timeout(PATIENCE).build().unwrap(), _home: home };
        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-dev-shm-usage",
            "--disable-component-update",
            "--no-proxy-server",
            // No name resolves, so nothing that the browser does by itself can leave this machine.
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
            "--window-size=1280,900",
        ];
        args.extend(geteuid().is_root().then_some("--no-sandbox"));
        let options = json!({ "binary": tool("chromium"), "args": args });
        let wanted = json!({ "goog:chromeOptions": options, "goog:loggingPrefs": { "browser": "ALL" } });
        let created = browser.post("", json!({ "capabilities": { "alwaysMatch": wanted } })).await;
        browser.session += &format!("/{}", text(&created["sessionId"]));
        browser
    }

    async fn call(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value, Value> {
        let request = self.client.request(method, format!("{}{path}", self.session));
        let response = request.body(body.map(|body| body.to_string()).unwrap_or_default()).send().await.unwrap();
        let is_success = response.status().is_success();
        let value = serde_json::from_slice::<Value>(&response.bytes().await.unwrap()).unwrap()["value"].take();
        if is_success { Ok(value) } else { Err(value["message"].clone()) }
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        self.call(Method::POST, path, Some(body)).await.unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub async fn open(&self, url: &str) {
        self.post("/url", json!({ "url": url })).await;
    }

    pub async fn back(&self) {
        self.post("/back", json!({})).await;
    }

    /// The value of a JavaScript expression.
    pub async fn value(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] })).await
    }

    /// What a user can read in all the elements that match.
    pub async fn text(&self, selector: &str) -> String {
        let script = "return [...document.querySelectorAll(arguments[0])].filter(it => !it.hidden).map(it => it.innerText).join('\\n')";
        let read =
            self.call(Method::POST, "/execute/sync", Some(json!({ "script": script, "args": [selector] }))).await;
        let read = text(&read.unwrap_or_default()).split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(!read.contains(SECRET), "{read}");
        read
    }

    pub async fn until_says(&self, selector: &str, words: &str) {
        let mut last = None;
        let says = async || {
            let now = self.text(selector).await;
            if last.replace(now.clone()).as_ref() != Some(&now) {
                eprintln!("{selector}: {now:.1500}");
            }
            now.contains(words)
        };
        eventually(&format!("{selector} says {words}"), says).await;
    }

    async fn element(&self, selector: &str) -> String {
        let query = json!({ "using": "css selector", "value": selector });
        let found = until(&format!("there is a {selector}"), async || {
            self.call(Method::POST, "/element", Some(query.clone())).await.ok()
        })
        .await;
        text(&found[ELEMENT]).into()
    }

    pub async fn click(&self, selector: &str) {
        let element = self.element(selector).await;
        // A bar that sticks to the window's edge must not be in the way.
        self.value(&format!("document.querySelector({}).scrollIntoView({{ block: 'center' }})", json!(selector))).await;
        self.post(&format!("/element/{element}/click"), json!({})).await;
    }

    pub async fn fill(&self, selector: &str, words: &str) {
        self.post(&format!("/element/{}/value", self.element(selector).await), json!({ "text": words })).await;
    }

    /// Types wherever the focus is.
    pub async fn press(&self, keys: &str) {
        let strokes =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key })));
        self.post(
            "/actions",
            json!({ "actions": [{ "type": "key", "id": "keyboard", "actions": strokes.collect::<Vec<_>>() }] }),
        )
        .await;
    }

    pub async fn emulate(&self, width: u32, height: u32, is_dark: bool) {
        let scheme = json!([{ "name": "prefers-color-scheme", "value": if is_dark { "dark" } else { "light" } }]);
        for (command, parameters) in [
            (
                "Emulation.setDeviceMetricsOverride",
                json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false }),
            ),
            ("Emulation.setEmulatedMedia", json!({ "features": scheme })),
        ] {
            self.post("/goog/cdp/execute", json!({ "cmd": command, "params": parameters })).await;
        }
    }

    pub async fn screenshot(&self, path: &Path) {
        let encoded = self.call(Method::GET, "/screenshot", None).await.unwrap();
        std::fs::write(path, STANDARD.decode(text(&encoded)).unwrap()).unwrap();
    }

    /// The scripts' errors and the security policy's refusals since the last call.
    pub async fn errors(&self) -> Vec<Value> {
        let entries = self.post("/se/log", json!({ "type": "browser" })).await;
        let is_error = |entry: &&Value| entry["level"] == "SEVERE" && entry["source"] != "network";
        entries.as_array().unwrap().iter().filter(is_error).cloned().collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_raw(self.driver.id() as i32).unwrap(), Signal::KILL);
    }
}
