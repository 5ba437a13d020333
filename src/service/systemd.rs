//! A systemd unit: the system's if root installs it, and otherwise the user's own.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use drover_config::Environment;

use super::definition::Definition;
use super::manager::{Manager, run};
use crate::{output, user};

pub(super) enum Systemd {
    System,
    User { folder: PathBuf },
}

impl Systemd {
    pub fn of_user() -> Result<Self> {
        if user::is_root() {
            return Ok(Self::System);
        }
        let environment = Environment::of_process();
        let config = environment.get("XDG_CONFIG_HOME").map(PathBuf::from);
        let config =
            config.or(environment.home().map(|home| home.join(".config"))).context("HOME is not set")?;
        Ok(Self::User { folder: config.join("systemd/user") })
    }

    fn systemctl(&self, arguments: &[&str]) -> Result<()> {
        let scope = if let Self::System = self { "--system" } else { "--user" };
        run("systemctl", &[&[scope], arguments].concat()).map(drop)
    }
}

impl Manager for Systemd {
    fn folder(&self) -> PathBuf {
        match self {
            Self::System => "/etc/systemd/system".into(),
            Self::User { folder } => folder.clone(),
        }
    }

    fn extension(&self) -> &'static str {
        "service"
    }

    fn render(&self, _: &str, definition: &Definition) -> String {
        let Definition { name, mark, folder, drover, user, variables, .. } = definition;
        let (order, target) = match self {
            Self::System => {
                ("Wants=network-online.target\nAfter=network-online.target docker.service\n", "multi-user")
            }
            // Rootless Docker's, if there is one.
            Self::User { .. } => ("After=docker.service\n", "default"),
        };
        let user = user.as_ref().map(|name| format!("User={name}\n")).unwrap_or_default();
        let variables: String = variables
            .iter()
            .map(|(name, value)| format!("Environment={}\n", quoted(&format!("{name}={value}"))))
            .collect();
        let folder = folder.replace('%', "%%");
        let (start, reload) = (command(&definition.start()), command(drover) + " reload");
        let kill_after = definition.kill_after().map_or("infinity".into(), |seconds| seconds.to_string());
        format!(
            "# {mark}
# Credentials go in the fleet's .env, which a reload reads again.

[Unit]
Description=drover, the supervisor of the fleet {name}
{order}
[Service]
Type=notify
{user}WorkingDirectory={folder}
{variables}ExecStart={start}
# Unlike a signal, this fails if the new config is not valid.
ExecReload={reload}
Restart=on-failure
RestartSec=5
# The first start after an upgrade may convert a long history.
TimeoutStartSec=15min
# Only drover gets the SIGTERM, so that running jobs can finish.
KillMode=mixed
TimeoutStopSec={kill_after}
# A job that runs out of memory must not take the fleet with it.
OOMPolicy=continue

[Install]
WantedBy={target}.target
"
        )
    }

    fn start(&self, name: &str, _: &Path) -> Result<()> {
        self.systemctl(&["daemon-reload"])?;
        self.systemctl(&["enable", "--now", name]).with_context(|| {
            format!("the service did not start, and `{}` says why", self.log_command(name))
        })?;
        if let Self::User { .. } = self
            && run("loginctl", &["--no-ask-password", "enable-linger"]).is_err()
        {
            output::note(
                "warning: it runs only while you are logged in; `sudo loginctl enable-linger $USER` changes that",
            );
        }
        Ok(())
    }

    fn stop(&self, name: &str) -> Result<()> {
        self.systemctl(&["disable", "--now", name])
    }

    fn is_running(&self, name: &str) -> bool {
        self.systemctl(&["is-active", name]).is_ok()
    }

    fn forget(&self) {
        let _ = self.systemctl(&["daemon-reload"]);
    }

    fn log_command(&self, name: &str) -> String {
        match self {
            Self::System => format!("sudo journalctl -e -u {name}"),
            Self::User { .. } => format!("journalctl --user -e -u {name}"),
        }
    }

    fn restart_command(&self, name: &str) -> String {
        match self {
            Self::System => format!("sudo systemctl restart {name}"),
            Self::User { .. } => format!("systemctl --user restart {name}"),
        }
    }
}

/// A command line. systemd expands variables in its arguments, and not in the program's path.
fn command(words: &[String]) -> String {
    let word =
        |(at, word): (usize, &String)| quoted(&if at == 0 { word.clone() } else { word.replace('$', "$$") });
    words.iter().enumerate().map(word).collect::<Vec<_>>().join(" ")
}

fn quoted(word: &str) -> String {
    let escaped = word.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%");
    if word.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.:=".contains(c)) {
        escaped
    } else {
        format!("\"{escaped}\"")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_setting_is_escaped_by_its_own_rules() {
        let unit = Systemd::System.render("drover-a", &Definition::awkward());
        for line in [
            r#"WorkingDirectory=/srv/a "b" \ 5%% $HOME <&>/"#,
            r#"Environment="PATH=/srv/a \"b\" \\ 5%% $HOME <&>/bin""#,
            r#"ExecStart=/usr/bin/drover --config "/srv/a \"b\" \\ 5%% $$HOME <&>/herdctl.yaml" start --stop-timeout=1h"#,
            "TimeoutStopSec=3660",
            "User=ops",
        ] {
            assert!(unit.lines().any(|known| known == line), "{line} is not in\n{unit}");
        }
    }
}
