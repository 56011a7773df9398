//! Headless Chromium, driven over WebDriver.

use std::process::Command;

use serde_json::{Value, json};

use super::servers::{Server, is_root, program, request, wait_for};

pub const ENTER: &str = "\u{E007}";
pub const TAB: &str = "\u{E004}";

pub struct Browser {
    session: String,
    _driver: Server,
}

impl Browser {
    pub fn start() -> Self {
        let driver = Server::launch(|dir, port| {
            let mut driver = Command::new(program("chromedriver"));
            driver.arg(format!("--port={port}")).env("TMPDIR", dir);
            driver
        });
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --no-proxy-server --window-size=1400,1100";
        // Chromium's sandbox does not start as root.
        let flags: Vec<_> = flags.split(' ').chain(is_root().then_some("--no-sandbox")).collect();
        let wanted = json!({ "goog:chromeOptions": { "args": flags }, "goog:loggingPrefs": { "browser": "SEVERE" } });
        let sessions = format!("http://127.0.0.1:{}/session", driver.port);
        let made = post(&sessions, json!({ "capabilities": { "alwaysMatch": wanted } }));
        Self { session: format!("{sessions}/{}", made["sessionId"].as_str().unwrap()), _driver: driver }
    }

    pub fn open(&self, url: &str) {
        self.post("url", json!({ "url": url }));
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

    /// Presses each key in turn, wherever the focus is.
    pub fn press(&self, keys: &str) {
        let stroke = |key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key }));
        let strokes: Vec<_> = keys.chars().flat_map(stroke).collect();
        self.post("actions", json!({ "actions": [{ "type": "key", "id": "keyboard", "actions": strokes }] }));
    }

    /// What the console has shown as errors since the last call.
    pub fn errors(&self) -> Vec<String> {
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

fn post(url: &str, body: Value) -> Value {
    let reply = request("POST", url, &[("content-type", "application/json")], &body.to_string()).unwrap();
    assert_eq!(reply.status, 200, "{body}: {}", reply.body);
    reply.json()["value"].take()
}
