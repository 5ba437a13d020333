//! A launchd agent. It runs while its user is logged in, and so can read the login in the keychain.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use drover_config::Environment;

use super::definition::Definition;
use super::manager::{Manager, run};
use crate::user;

/// What stands for no limit on a stop.
const WEEK_SECONDS: u64 = 7 * 24 * 3600;

pub(super) struct Launchd {
    home: PathBuf,
    domain: String,
}

impl Launchd {
    pub fn of_user() -> Result<Self> {
        ensure!(!user::is_root(), "a launchd agent belongs to a user; run this without sudo");
        let home = Environment::of_process().home().context("HOME is not set")?.to_owned();
        Ok(Self { home, domain: format!("gui/{}", rustix::process::geteuid().as_raw()) })
    }

    fn target(&self, name: &str) -> String {
        format!("{}/{name}", self.domain)
    }

    /// `None` unless the agent is loaded.
    fn describe(&self, name: &str) -> Option<String> {
        run("launchctl", &["print", &self.target(name)]).ok()
    }
}

impl Manager for Launchd {
    fn folder(&self) -> PathBuf {
        self.home.join("Library/LaunchAgents")
    }

    fn extension(&self) -> &'static str {
        "plist"
    }

    fn render(&self, name: &str, definition: &Definition) -> String {
        let Definition { mark, folder, variables, .. } = definition;
        let arguments: String =
            definition.start().iter().map(|word| format!("    {}\n", string(word))).collect();
        let variables: String = variables
            .iter()
            .map(|(name, value)| format!("    <key>{name}</key>{}\n", string(value)))
            .collect();
        let log = string(&self.home.join(format!("Library/Logs/{name}.log")).to_string_lossy());
        let (folder, kill_after) = (string(folder), definition.kill_after().unwrap_or(WEEK_SECONDS));
        format!(
            r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<!-- {mark} -->
<plist version="1.0">
<dict>
  <key>Label</key><string>{name}</string>
  <key>ProgramArguments</key>
  <array>
{arguments}  </array>
  <key>WorkingDirectory</key>{folder}
  <key>EnvironmentVariables</key>
  <dict>
{variables}  </dict>
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
  <key>ExitTimeOut</key><integer>{kill_after}</integer>
  <key>StandardErrorPath</key>{log}
</dict>
</plist>
"#
        )
    }

    /// launchd reads the file only as it loads it, so an agent that has stopped is unloaded first.
    fn start(&self, name: &str, file: &Path) -> Result<()> {
        if !self.is_running(name) {
            self.stop(name)?;
            run("launchctl", &["bootstrap", &self.domain, &file.to_string_lossy()])?;
        }
        Ok(())
    }

    /// `bootout` may return while the process is still there.
    fn stop(&self, name: &str) -> Result<()> {
        if self.describe(name).is_some() {
            run("launchctl", &["bootout", &self.target(name)])?;
        }
        while self.describe(name).is_some() {
            std::thread::sleep(Duration::from_millis(200));
        }
        Ok(())
    }

    fn is_running(&self, name: &str) -> bool {
        self.describe(name)
            .is_some_and(|said| said.lines().any(|line| line.trim_start().starts_with("pid = ")))
    }

    fn log_command(&self, name: &str) -> String {
        format!("tail -f ~/Library/Logs/{name}.log")
    }

    fn restart_command(&self, _: &str) -> String {
        "drover stop --wait && drover service install".into()
    }
}

fn string(text: &str) -> String {
    format!("<string>{}</string>", text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn pythons_reader_finds_each_value_as_it_was() {
        let definition = Definition::awkward();
        let plist =
            Launchd { home: "/Users/a".into(), domain: "gui/501".into() }.render("drover-a", &definition);
        let script = "import json, plistlib, sys; print(json.dumps(plistlib.loads(sys.argv[1].encode())))";
        let output = Command::new("python3").args(["-c", script, &plist]).output().unwrap();
        let read: Value = serde_json::from_slice(&output.stdout).unwrap();
        let expected = json!({
            "Label": "drover-a",
            "ProgramArguments": definition.start(),
            "WorkingDirectory": definition.folder,
            "EnvironmentVariables": definition.variables,
            "RunAtLoad": true,
            "KeepAlive": {"SuccessfulExit": false},
            "ExitTimeOut": 3660,
            "StandardErrorPath": "/Users/a/Library/Logs/drover-a.log",
        });
        assert_eq!(read, expected);
    }
}
