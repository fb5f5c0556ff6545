//! Headless Chromium, through its WebDriver server.

use serde_json::{Value, json};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

/// The key under which the protocol gives an element.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

pub enum Screen {
    Wide,
    Phone,
}

/// Dropping it closes it.
pub struct Browser {
    server: Child,
    agent: ureq::Agent,
    session: String,
}

impl Browser {
    pub fn open(page: &Path, screen: Screen) -> Self {
        let mut command = Command::new("chromedriver");
        command
            .arg("--port=0")
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut server = command
            .spawn()
            .expect("chromedriver is missing; run make browser");
        let mut lines = BufReader::new(server.stdout.as_mut().unwrap())
            .lines()
            .map_while(Result::ok);
        let port = lines
            .find_map(|line| Some(line.split_once("successfully on port ")?.1.replace('.', "")));
        let config = ureq::Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false);
        let mut browser = Self {
            session: format!("http://127.0.0.1:{}/session", port.unwrap()),
            agent: config.build().into(),
            server,
        };

        // Its own sandbox cannot start as root, and the page must need no network.
        let flags = [
            "--headless",
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--window-size=1280,900",
            "--host-resolver-rules=MAP * ~NOTFOUND",
        ];
        let mut options = json!({ "args": flags });
        if let Screen::Phone = screen {
            options["mobileEmulation"] =
                json!({ "deviceMetrics": { "width": 390, "height": 800 } });
        }
        let wishes =
            json!({ "capabilities": { "alwaysMatch": { "goog:chromeOptions": options } } });
        let started = browser.post("", wishes);
        browser.session += &format!("/{}", started["sessionId"].as_str().unwrap());
        browser.post(
            "/url",
            json!({ "url": format!("file://{}", page.display()) }),
        );
        browser
    }

    fn post(&self, route: &str, body: Value) -> Value {
        let request = self.agent.post(format!("{}{route}", self.session));
        let mut response = request.send(body.to_string()).unwrap();
        let text = response.body_mut().read_to_string().unwrap();
        assert!(
            response.status().is_success(),
            "{route} with {body}: {text}"
        );
        serde_json::from_str::<Value>(&text).unwrap()["value"].take()
    }

    /// The value of an expression, in which `all(selector)` lists the elements that can be seen.
    pub fn value(&self, expression: &str) -> Value {
        let script = format!(
            "const all = (selector) => [...document.querySelectorAll(selector)].filter((one) => one.checkVisibility()); \
             return {expression};"
        );
        self.post("/execute/sync", json!({ "script": script, "args": [] }))
    }

    /// Of the elements that can be seen.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        serde_json::from_value(
            self.value(&format!("all({selector:?}).map((one) => one.textContent)")),
        )
        .unwrap()
    }

    /// The first that can be seen and starts with the text, scrolled into view.
    fn find(&self, selector: &str, start: &str) -> Value {
        let found =
            format!("all({selector:?}).find((one) => one.textContent.startsWith({start:?}))");
        self.value(&format!(
            "{found}.scrollIntoView({{ block: 'center', inline: 'end' }})"
        ));
        self.value(&found)
    }

    pub fn click(&self, selector: &str, start: &str) {
        let element = self.find(selector, start);
        self.post(
            &format!("/element/{}/click", element[ELEMENT].as_str().unwrap()),
            json!({}),
        );
    }

    pub fn point_at(&self, selector: &str, start: &str) {
        self.act("mouse", json!([self.move_to(selector, start)]));
    }

    pub fn tap(&self, selector: &str, start: &str) {
        let [down, up] =
            ["pointerDown", "pointerUp"].map(|kind| json!({ "type": kind, "button": 0 }));
        self.act("touch", json!([self.move_to(selector, start), down, up]));
    }

    fn move_to(&self, selector: &str, start: &str) -> Value {
        json!({ "type": "pointerMove", "origin": self.find(selector, start), "x": 0, "y": 0 })
    }

    fn act(&self, pointer: &str, actions: Value) {
        let source = json!({ "type": "pointer", "id": pointer, "parameters": { "pointerType": pointer }, "actions": actions });
        self.post("/actions", json!({ "actions": [source] }));
    }

    pub fn clipboard(&self) -> Value {
        self.post(
            "/permissions",
            json!({ "descriptor": { "name": "clipboard-read" }, "state": "granted" }),
        );
        self.value("navigator.clipboard.readText()")
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.agent.delete(&self.session).call();
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}
