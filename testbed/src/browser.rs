//! A real Chromium, or with `TESTBED_BROWSER=firefox` a real Firefox, driven over WebDriver.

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

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Chromium,
    Firefox,
}

pub struct Browser {
    kind: Kind,
    driver: Process,
    session: String,
    client: reqwest::Client,
    _home: TempDir,
}

impl Kind {
    fn chosen() -> Self {
        match std::env::var("TESTBED_BROWSER").unwrap_or_default().as_str() {
            "" | "chromium" => Self::Chromium,
            "firefox" => Self::Firefox,
            other => panic!("TESTBED_BROWSER is chromium or firefox, and not {other}"),
        }
    }

    /// The driver, its arguments, and what it prints before its port. Port 0 has it choose, on loopback.
    fn driver(self) -> (&'static str, &'static [&'static str], &'static str) {
        match self {
            Self::Chromium => ("chromedriver", &["--port=0"], "successfully on port "),
            // The window's size, its colour scheme and the console's errors are reached through Firefox's own scripts.
            Self::Firefox => ("geckodriver", &["--port=0", "--allow-system-access"], "Listening on 127.0.0.1:"),
        }
    }

    /// No name resolves, so nothing that the browser does by itself can leave this machine.
    fn capabilities(self) -> Value {
        if self == Self::Firefox {
            // The fonts are unpacked beside Firefox, where its pages' processes would not look for them.
            let fonts = tool("firefox").canonicalize().unwrap().with_file_name("usr/share/fonts/");
            let prefs = json!({
                "network.dns.disabled": true,
                "network.proxy.type": 0,
                "security.sandbox.content.read_path_whitelist": fonts,
                "ui.useOverlayScrollbars": 1,
            });
            let args = ["-headless", "--width=1280", "--height=1000"];
            return json!({ "moz:firefoxOptions": { "binary": tool("firefox"), "args": args, "prefs": prefs } });
        }
        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-dev-shm-usage",
            "--disable-component-update",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
            "--window-size=1280,900",
        ];
        args.extend(geteuid().is_root().then_some("--no-sandbox"));
        let options = json!({ "binary": tool("chromium"), "args": args });
        json!({ "goog:chromeOptions": options, "goog:loggingPrefs": { "browser": "ALL" } })
    }
}

impl Browser {
    pub async fn start() -> Self {
        let (kind, home) = (Kind::chosen(), tempfile::tempdir().unwrap());
        let (program, args, before_port) = kind.driver();
        let mut command = isolated(tool(program));
        // The driver has a process group of its own, so that the browser ends with the driver.
        command.args(args).env("HOME", home.path()).env("TMPDIR", home.path()).process_group(0);
        let driver = Process::spawn(&mut command);
        let port = async || Some(driver.log().split_once(before_port)?.1.split_once(['.', '\n'])?.0.to_owned());
        let session = format!("http://127.0.0.1:{}/session", until("the driver listens", port).await);
        let mut browser =
            Self { kind, driver, session, client: http_client().timeout(PATIENCE).build().unwrap(), _home: home };
        let created = browser.post("", json!({ "capabilities": { "alwaysMatch": kind.capabilities() } })).await;
        browser.session += &format!("/{}", text(&created["sessionId"]));
        browser
    }

    /// The value of an expression in Firefox's own window, around the page.
    async fn value_in_firefox(&self, expression: &str) -> Value {
        self.post("/moz/context", json!({ "context": "chrome" })).await;
        let value = self.value(expression).await;
        self.post("/moz/context", json!({ "context": "content" })).await;
        value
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
        let scheme = if is_dark { "dark" } else { "light" };
        if self.kind == Kind::Firefox {
            // Firefox's window cannot be as narrow as a phone, but the page inside the window can.
            let size =
                format!("min-width: {width}px; max-width: {width}px; min-height: {height}px; max-height: {height}px");
            let page = "gBrowser.selectedBrowser";
            self.value_in_firefox(&format!(
                "({page}.style.cssText = '{size}', {page}.browsingContext.prefersColorSchemeOverride = '{scheme}')"
            ))
            .await;
            return eventually("the page has its width", async || self.value("innerWidth").await == width).await;
        }
        let scheme = json!([{ "name": "prefers-color-scheme", "value": scheme }]);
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
        if self.kind == Kind::Firefox {
            let is_error =
                "it instanceof Ci.nsIScriptError && it.flags === it.errorFlag && it.sourceName.startsWith('http')";
            let errors = format!("Services.console.getMessageArray().filter(it => {is_error}).map(it => it.message)");
            return self
                .value_in_firefox(&format!("[{errors}, Services.console.reset()][0]"))
                .await
                .as_array()
                .unwrap()
                .clone();
        }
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
