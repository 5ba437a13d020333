//! Headless Chromium, spoken to in its DevTools protocol over a pipe. It can resolve no name.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};

use super::{World, skip, until};

pub struct Browser {
    process: Child,
    replies: BufReader<ChildStdout>,
    session: Option<String>,
    /// Script errors, and whatever the content security policy refused.
    pub complaints: Vec<Value>,
}

impl Browser {
    pub fn open(world: &World) -> Option<Self> {
        if Command::new("sh").args(["-c", "command -v chromium"]).output().unwrap().stdout.is_empty() {
            skip("it needs Debian's chromium");
            return None;
        }
        let script = "exec chromium --headless --no-sandbox --disable-gpu --remote-debugging-pipe --disable-background-networking \
                      --no-proxy-server --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' 3<&0 4>&1 >/dev/null 2>&1";
        let mut command = Command::new("sh");
        command
            .args(["-c", script])
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("HOME", world.path("home"))
            .env("TMPDIR", world.path("home"));
        let mut process =
            command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Self { process, replies, session: None, complaints: Vec::new() };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        let attached = browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}));
        browser.session = attached["sessionId"].as_str().map(Into::into);
        for method in ["Runtime.enable", "Log.enable"] {
            browser.call(method, json!({}));
        }
        Some(browser)
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        let mut request = json!({"id": 1, "method": method, "params": params});
        self.session.iter().for_each(|session| request["sessionId"] = session.as_str().into());
        write!(self.process.stdin.as_ref().unwrap(), "{request}\0").unwrap();
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes).unwrap();
            let mut message: Value =
                serde_json::from_slice(bytes.strip_suffix(&[0]).expect("chromium has exited")).unwrap();
            if message["id"] == 1 {
                return message["result"].take();
            }
            if message["method"] == "Runtime.exceptionThrown"
                || message["params"]["entry"]["source"] == "security"
            {
                self.complaints.push(message);
            }
        }
    }

    pub fn visit(&mut self, url: &str) -> &mut Self {
        self.go_to(url).shows("Live")
    }

    pub fn go_to(&mut self, url: &str) -> &mut Self {
        self.call("Page.navigate", json!({"url": url}));
        self
    }

    /// Types into an empty field.
    #[track_caller]
    pub fn fill(&mut self, name: &str, text: &str) -> &mut Self {
        self.holds(&format!(
            "(field = document.querySelector('input[name={name}]'), field?.focus(), field === document.activeElement && !field.value)"
        ));
        self.call("Input.insertText", json!({"text": text}));
        self
    }

    pub fn value(&mut self, script: &str) -> Value {
        self.call("Runtime.evaluate", json!({"expression": script, "returnByValue": true}))["result"]["value"]
            .take()
    }

    #[track_caller]
    pub fn holds(&mut self, condition: &str) -> &mut Self {
        until(condition, || (self.value(condition) == true).then_some(()));
        self
    }

    /// Waits for text that can be seen.
    #[track_caller]
    pub fn shows(&mut self, text: &str) -> &mut Self {
        self.holds(&format!("document.body.innerText.includes({})", json!(text)))
    }

    /// Works a control by the keyboard.
    #[track_caller]
    pub fn press(&mut self, label: &str) -> &mut Self {
        let control = format!(
            "[...document.querySelectorAll('a, button, summary')].find((one) => one.innerText === {})",
            json!(label)
        );
        self.holds(&format!("(control = {control}, control?.focus(), control === document.activeElement && document.readyState === 'complete')"));
        for kind in ["keyDown", "keyUp"] {
            self.call(
                "Input.dispatchKeyEvent",
                json!({"type": kind, "key": "Enter", "text": "\r", "windowsVirtualKeyCode": 13}),
            );
        }
        self
    }

    #[track_caller]
    pub fn write(&mut self, text: &str) -> &mut Self {
        self.shows("Live").holds(
            "(document.querySelector('textarea')?.focus(), document.activeElement.tagName === 'TEXTAREA')",
        );
        self.call("Input.insertText", json!({"text": text}));
        self
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.process), Signal::KILL);
        let _ = self.process.wait();
    }
}
