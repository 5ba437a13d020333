//! `drover init`

mod args;
mod repository;
mod templates;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use dialoguer::{Confirm, Input};
use drover_config::{AgentName, Cron, FileKind, json_schema};
use serde_json::json;

pub use self::args::Args;
use self::args::{AgentArgs, Command};
use self::templates::{AGENT_SCHEMA, FLEET_SCHEMA, NewAgent};
use super::fleet_files::{self, AGENT_FILE, AGENTS, WORKSPACE};
use crate::location::{Location, check_utf8};
use crate::output::{self, BOLD, SUCCESS, styled};
use crate::terminal;

const FIRST_AGENT: &str = "scout";
const FIRST_PROMPT: &str = "Say in two sentences what is in your working directory.";
const ISSUES_AGENT: &str = "fixer";
const ISSUES_PROMPT: &str = "Make the smallest change that resolves the issue, with a test.";

struct Init {
    asks: bool,
    force: bool,
    /// Set if the agent is to work on this repository's issues.
    issues_of: Option<String>,
    written: Vec<PathBuf>,
}

/// Runs `init`. With no subcommand it makes a fleet unless there is one, and then an agent.
pub fn run(
    Args { command, yes, force, template, repo }: Args,
    location: &Location,
    json: bool,
) -> Result<()> {
    let asks = !yes && !json && terminal::is_interactive();
    let mut init = Init { asks, force, issues_of: None, written: Vec::new() };
    if template.is_some() {
        ensure!(
            !matches!(command, Some(Command::Fleet { .. })),
            "a template is for an agent; leave out `fleet`"
        );
        init.issues_of = Some(init.repository(repo)?);
    }
    let here = match &location.config {
        Some(path) if path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml") => {
            path.clone()
        }
        folder => folder.clone().unwrap_or_default().join("herdctl.yaml"),
    };
    let yml = here.with_extension("yml");
    let here = if yml.exists() && !here.exists() { yml } else { here };
    check_utf8(&std::path::absolute(&here)?)?;
    let next = match command {
        Some(Command::Fleet { name }) => init.fleet(&here, name).map(|()| "drover init agent".to_owned())?,
        Some(Command::Agent(args)) => init.agent(&location.fleet_file()?, args)?,
        None if !force && let Ok(fleet) = location.fleet_file() => {
            init.agent(&fleet, AgentArgs::default())?
        }
        None => {
            init.fleet(&here, None)?;
            init.agent(
                &here,
                AgentArgs { name: (!asks).then(|| init.default_name().into()), ..AgentArgs::default() },
            )?
        }
    };
    if json {
        return output::json(&json!({"success": true, "files": init.written}));
    }
    let folder = std::env::current_dir().unwrap_or_default();
    for path in &init.written {
        let shown = output::plain(&path.strip_prefix(&folder).unwrap_or(path).to_string_lossy());
        output::line(format_args!("{} {shown}", styled(SUCCESS, "wrote")))?;
    }
    output::line(format_args!("\nNext: {}", styled(BOLD, next)))?;
    if template.is_none() {
        output::line("To turn labelled issues into pull requests: drover init agent NAME --template issues")?;
    }
    Ok(())
}

impl Init {
    fn fleet(&mut self, file: &Path, name: Option<String>) -> Result<()> {
        self.check_free(file)?;
        let folder = std::path::absolute(file)?
            .parent()
            .and_then(Path::file_name)
            .map(|name| name.to_string_lossy().into_owned());
        let name = match name {
            Some(name) => name,
            None => self.ask("The fleet's name", folder.as_deref().unwrap_or("fleet"), |_| Ok(()))?,
        };
        self.write(file, &templates::fleet(&name))?;
        self.write(&file.with_file_name(FLEET_SCHEMA), &format!("{:#}\n", json_schema(Some(FileKind::Fleet))))
    }

    /// Writes an agent's file and adds it to the fleet. Returns what the user should do next.
    fn agent(&mut self, fleet_file: &Path, args: AgentArgs) -> Result<String> {
        let name = match args.name {
            Some(name) => name,
            None if self.asks => self.ask("The agent's name", self.default_name(), AgentName::check)?,
            None => bail!("to add an agent to {}, name it: `drover init agent NAME`", fleet_file.display()),
        };
        AgentName::check(&name).map_err(|why| anyhow!(why))?;
        let entry = format!("{AGENTS}/{name}/{AGENT_FILE}");
        let file = fleet_file.with_file_name("").join(&entry);
        self.check_free(&file)?;
        let loaded =
            drover_config::load(&std::path::absolute(fleet_file)?, &drover_config::Environment::of_process());
        if let Ok(loaded) = loaded
            && let Some(other) = loaded.fleet.agents.get(name.as_str())
        {
            ensure!(
                other.file.ends_with(&entry),
                "the fleet already has an agent `{name}`, in {}; choose another name",
                other.file.display()
            );
        }
        let fleet = fleet_files::with_agent(fleet_file, &entry)?;

        let is_cron = |text: &str| {
            if text == "never" || Cron::new(text).is_some() {
                Ok(())
            } else {
                Err("write five fields, such as 0 9 * * 1-5".into())
            }
        };
        let (prompt, cron) = match self.issues_of {
            Some(_) => (ISSUES_PROMPT.into(), "never".into()),
            None => (
                self.ask("What should it do", FIRST_PROMPT, |_| Ok(()))?,
                self.ask("When, as a cron expression", "never", is_cron)?,
            ),
        };
        let agent = NewAgent {
            prompt,
            cron: Some(cron).filter(|cron| cron != "never"),
            docker: match (args.docker, args.no_docker) {
                (false, false) if self.asks => {
                    Some(Confirm::new().with_prompt("Run it in Docker").default(true).interact()?)
                }
                (false, false) => None,
                (docker, _) => Some(docker),
            },
            description: args.description,
            permission_mode: args.permission_mode,
            runtime: args.runtime,
            name,
        };
        let chat = templates::chat(args.slack, args.discord);
        let text = self
            .issues_of
            .as_ref()
            .map_or_else(|| templates::agent(&agent), |repo| templates::issues_agent(&agent, repo));
        self.write(&file, &(text + &chat))?;
        self.write(
            &fleet_file.with_file_name(AGENT_SCHEMA),
            &format!("{:#}\n", json_schema(Some(FileKind::Agent))),
        )?;
        self.write(fleet_file, &fleet)?;
        if self.issues_of.is_some() {
            return Ok(format!(
                "set the token that {entry} names, run drover doctor and drover start, and give an issue the label `ready`"
            ));
        }
        let workspace = file.with_file_name(WORKSPACE);
        if fs::create_dir(&workspace).is_ok() && agent.docker == Some(true) {
            fleet_files::give_to_container(&workspace)?;
        }
        Ok(format!("drover doctor, and then drover trigger {}", agent.name))
    }

    fn default_name(&self) -> &'static str {
        if self.issues_of.is_some() { ISSUES_AGENT } else { FIRST_AGENT }
    }

    fn repository(&self, given: Option<String>) -> Result<String> {
        let typed = match given {
            Some(typed) => typed,
            None if self.asks => Input::new()
                .with_prompt("The repository, as its address or as OWNER/NAME on github.com")
                .validate_with(|text: &String| repository::address(text).map(drop))
                .interact_text()?,
            None => bail!("the template needs a repository; add `--repo OWNER/NAME`, or its address"),
        };
        repository::address(&typed).map_err(|why| anyhow!(why))
    }

    fn ask(
        &self,
        question: &str,
        default: &str,
        check: impl Fn(&str) -> Result<(), String>,
    ) -> Result<String> {
        if !self.asks {
            return Ok(default.to_owned());
        }
        let input = Input::new().with_prompt(question).default(default.to_owned());
        Ok(input.validate_with(|text: &String| check(text.trim())).interact_text()?.trim().to_owned())
    }

    fn check_free(&self, file: &Path) -> Result<()> {
        ensure!(self.force || !file.exists(), "{} exists; --force overwrites it", file.display());
        Ok(())
    }

    fn write(&mut self, file: &Path, content: &str) -> Result<()> {
        fleet_files::write(file, content)?;
        if self.written.iter().all(|known| known != file) {
            self.written.push(file.to_owned());
        }
        Ok(())
    }
}
