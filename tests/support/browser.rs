//! A headless browser, driven over WebDriver: Chromium, or Firefox if `TIDEPOLL_BROWSER` is `firefox`.

use std::process::Command;

use serde_json::{Value, json};
use tidepoll_servers::{Server, cached, is_root, program, request, wait_for};

pub const ENTER: &str = "\u{E007}";
pub const TAB: &str = "\u{E004}";

pub struct Browser {
    session: String,
    is_firefox: bool,
    _driver: Server,
}

impl Browser {
    pub fn start() -> Self {
        let is_firefox = std::env::var("TIDEPOLL_BROWSER").is_ok_and(|name| name == "firefox");
        let (driver, mut wanted) = if is_firefox { firefox() } else { chromium() };
        // The tests make their own certificates.
        wanted["acceptInsecureCerts"] = true.into();
        let sessions = format!("http://127.0.0.1:{}/session", driver.port);
        let made = post(&sessions, json!({ "capabilities": { "alwaysMatch": wanted } }));
        Self { session: format!("{sessions}/{}", made["sessionId"].as_str().unwrap()), is_firefox, _driver: driver }
    }

    pub fn open(&self, url: &str) {
        self.post("url", json!({ "url": url }));
    }

    pub fn resize(&self, width: u32, height: u32) {
        self.post("window/rect", json!({ "width": width, "height": height }));
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    /// The text of each visible element that matches.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let visible = format!("[...document.querySelectorAll({selector:?})].filter((e) => e.checkVisibility())");
        serde_json::from_value(self.evaluate(&format!("{visible}.map((e) => e.innerText)"))).unwrap()
    }

    #[track_caller]
    pub fn wait_for_text(&self, selector: &str, text: &str) {
        wait_for(&format!("{text:?} in {selector}"), || self.texts(selector).into_iter().find(|it| it.contains(text)));
    }

    pub fn click(&self, selector: &str) {
        let found = self.post("element", json!({ "using": "css selector", "value": selector }));
        let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.post(&format!("element/{id}/click"), json!({}));
    }

    /// Two clicks at one point, far enough apart for the first to be answered.
    pub fn double_click(&self, selector: &str) {
        self.evaluate(&format!("document.querySelector({selector:?}).scrollIntoView({{ block: 'center' }})"));
        let found = self.post("element", json!({ "using": "css selector", "value": selector }));
        let [down, up] = ["pointerDown", "pointerUp"].map(|kind| json!({ "type": kind, "button": 0 }));
        let to = json!({ "type": "pointerMove", "origin": found, "x": 0, "y": 0 });
        let steps = json!([to, down, up, { "type": "pause", "duration": 100 }, down, up]);
        self.post("actions", json!({ "actions": [{ "type": "pointer", "id": "mouse", "actions": steps }] }));
    }

    /// Presses each key in turn, wherever the focus is.
    pub fn press(&self, keys: &str) {
        let stroke = |key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key }));
        let strokes: Vec<_> = keys.chars().flat_map(stroke).collect();
        self.post("actions", json!({ "actions": [{ "type": "key", "id": "keyboard", "actions": strokes }] }));
    }

    /// What the console has shown as errors since the last call.
    pub fn errors(&self) -> Vec<String> {
        if self.is_firefox {
            // It has no command for the log, but its own scripts can read it.
            self.post("moz/context", json!({ "context": "chrome" }));
            let errors = self.evaluate(FIREFOX_ERRORS);
            self.post("moz/context", json!({ "context": "content" }));
            return serde_json::from_value(errors).unwrap();
        }
        let entries = self.post("se/log", json!({ "type": "browser" }));
        entries.as_array().unwrap().iter().map(|entry| entry["message"].to_string()).collect()
    }

    fn post(&self, path: &str, body: Value) -> Value {
        post(&format!("{}/{path}", self.session), body)
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = request("DELETE", &self.session, &[], "");
    }
}

/// The driver, and what is asked of it.
fn chromium() -> (Server, Value) {
    let driver = Server::launch(|dir, port| {
        let mut driver = Command::new(program("chromedriver"));
        driver.arg(format!("--port={port}")).env("TMPDIR", dir);
        driver
    });
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                 --disable-component-update --disable-sync --no-proxy-server --window-size=1400,1100";
    // Chromium's sandbox does not start as root.
    let flags: Vec<_> = flags.split(' ').chain(is_root().then_some("--no-sandbox")).collect();
    (driver, json!({ "goog:chromeOptions": { "args": flags }, "goog:loggingPrefs": { "browser": "SEVERE" } }))
}

fn firefox() -> (Server, Value) {
    let programs = cached("firefox").join("bin");
    let driver = Server::launch(|dir, port| {
        let mut driver = Command::new(programs.join("geckodriver"));
        driver.args([&format!("--port={port}"), "--allow-system-access"]).env("TMPDIR", dir).env("HOME", dir);
        driver
    });
    let options = json!({
        "binary": programs.join("FirefoxApp/firefox"),
        "args": ["--headless", "--width=1400", "--height=1100"],
        // The tests' pages are at 127.0.0.1, and nothing else is to be reached.
        "prefs": { "network.dns.disabled": true, "network.proxy.type": 0 },
    });
    (driver, json!({ "moz:firefoxOptions": options }))
}

const FIREFOX_ERRORS: &str = "(() => {
    const messages = Services.console.getMessageArray();
    Services.console.reset();
    const isOfPage = (it) => it instanceof Ci.nsIScriptError && it.sourceName.startsWith('http://127.0.0.1');
    return messages.filter((it) => isOfPage(it) && it.logLevel == it.error).map((it) => it.errorMessage);
})()";

fn post(url: &str, body: Value) -> Value {
    let reply = request("POST", url, &[("content-type", "application/json")], &body.to_string()).unwrap();
    assert_eq!(reply.status, 200, "{body}: {}", reply.body);
    reply.json()["value"].take()
}
