//! `drover agent add`
//!
//! The files are copied to a draft beside their place, and the fleet is loaded with that. Only when the user has seen
//! the result are the files moved in, and the agent added to the fleet file.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use drover_actors::Refusal;
use drover_config::{Agent, AgentOutline, Fleet, Loaded};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::folder::{Listing, SOURCE_FILE, digest, read_json, workspaces};
use super::info::{Facts, joined};
use super::source::Source;
use super::target::{Draft, Target, entry};
use super::trial;
use crate::commands::fleet_files::{self, AGENT_FILE, WORKSPACE};
use crate::control::Lock;
use crate::location::Location;
use crate::output::{self, BOLD, SUCCESS, plain, styled};
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// OWNER/REPO[@REF] on GitHub, a repository's address, or a path that starts with ./, ../ or /
    source: Source,

    /// The folder to copy it to [default: agents/NAME beside the fleet file]
    #[arg(long)]
    path: Option<PathBuf>,

    /// Only show what it may do
    #[arg(short = 'n', long)]
    dry_run: bool,

    /// Do not ask
    #[arg(short, long)]
    yes: bool,

    /// Replace an earlier version. The files that came with it are moved aside, and all others stay
    #[arg(short, long)]
    force: bool,
}

pub async fn run(args: Args, location: &Location, json: bool) -> Result<()> {
    let (before, state, scratch) = (location.load()?, location.state()?, tempfile::tempdir()?);
    let fleet = &before.fleet;
    let source = args.source.fetch(scratch.path()).await?;
    let listing = Listing::of(&source)?;
    ensure!(
        listing.files.contains(&AGENT_FILE.into()),
        "it has no file {AGENT_FILE} at its top, so it is not an agent"
    );
    let outline = AgentOutline::read(&source.join(AGENT_FILE)).map_err(Refusal::from)?;
    let name = &outline.name;
    let target = Target::choose(args.path.as_deref(), name, fleet, &state)?;
    ensure!(
        args.force || args.dry_run || !target.has_earlier_version,
        "{} exists; --force replaces it, and deletes no file",
        target.folder.display()
    );

    let draft = Draft::beside(&target.folder)?;
    listing.copy(&source, &draft.folder)?;
    fs::create_dir_all(draft.folder.join(WORKSPACE))?;
    let after = load_with_draft(fleet, &target, &draft, &source)
        .with_context(|| format!("{name} was not added, as the fleet would no longer load"))?;
    let agent = after.fleet.agents.values().find(|agent| agent.file.starts_with(&draft.folder));
    let agent = agent.context("the fleet file does not lead to it")?;

    let versions = fleet.agents.get(name.as_str()).into_iter().chain([agent]);
    let workspaces: Vec<_> = versions.flat_map(|version| workspaces(version)).collect();

    let mut facts = Facts::of(&after.fleet, agent);
    let tokens = after.fleet.private_variables.difference(&fleet.private_variables).cloned();
    let variables: BTreeSet<_> =
        outline.variables.iter().cloned().chain(tokens).chain(expanded_by_claude(agent)).collect();
    facts.add("reads variables", joined(variables));
    facts.add("asks you to set", joined(required_variables(&source, fleet)));
    facts.add("Claude Code files", joined(listing.claude_settings().map(|file| file.display())));
    facts.add("not copied", joined(listing.skipped.iter().map(|file| file.display())));
    let outdated = listing.files.iter().filter(|file| target.keeps_other(file, &draft, &workspaces));
    facts.add("not updated", joined(outdated.map(|file| file.display())));
    new_warnings(&before, &after).for_each(|warning| facts.add("warning", Some(warning)));
    for fact in &mut facts.0 {
        fact.value = fact.value.replace(&*draft.folder.to_string_lossy(), &target.folder.to_string_lossy());
    }
    if !json {
        facts.print(name)?;
        output::line("")?;
    }

    let mut replaced = None;
    if !args.dry_run {
        if !args.yes {
            let question = if target.has_earlier_version {
                format!("Replace {name}")
            } else {
                format!("Add {name} to the fleet")
            };
            terminal::confirm(&question, "--yes", json).await?;
        }
        // The question may have been open for a long time.
        let edited = fleet_files::with_agent(&fleet.file, &target.entry)?;
        trial::check_idle(name, &state)?;
        complete(&draft, agent, &args.source, &listing)?;
        replaced = target.take(&draft, &workspaces)?;
        fleet_files::write(&fleet.file, &edited)?;
    }
    if json {
        let (path, dry_run) = (&target.folder, args.dry_run);
        return output::json(
            &json!({"success": true, "dryRun": dry_run, "name": name, "path": path, "facts": facts, "replaced": replaced}),
        );
    }
    if args.dry_run {
        return output::line("Nothing was changed.");
    }
    output::line(format_args!(
        "{} {name}, in {}",
        styled(SUCCESS, "added"),
        plain(&target.folder.to_string_lossy())
    ))?;
    if let Some(folder) = replaced {
        output::line(plain(&format!("The files that it has replaced are in {}.", folder.display())))?;
    }
    let next = if Lock::holder(&state).is_some() {
        "drover reload".into()
    } else {
        format!("drover trigger {name}")
    };
    output::line(format_args!("Next: {}", styled(BOLD, format_args!("drover doctor, and then {next}"))))
}

/// Loads the fleet with the draft in the target's place. A mistake is reported in the `source`, where it can be fixed.
fn load_with_draft(fleet: &Fleet, target: &Target, draft: &Draft, source: &Path) -> Result<Loaded> {
    let text = fleet_files::with_agent(&fleet.file, &target.entry)?;
    let drafted = entry(&draft.folder.join(AGENT_FILE), fleet);
    // Only a whole path counts, and not the end of another agent's.
    let starts = [" ", "\"", "'", " ./", "\"./", "'./"];
    let text = starts.iter().fold(text, |text, start| {
        text.replace(&format!("{start}{}", target.entry), &format!("{start}{drafted}"))
    });
    trial::load_with(&fleet.file, &text).map_err(|mut error| {
        let problems = error.downcast_mut::<Refusal>().and_then(|refusal| refusal.problems.as_mut());
        for problem in problems.into_iter().flat_map(|problems| &mut problems.listed) {
            if let Ok(file) = problem.file.strip_prefix(&draft.folder) {
                problem.file = source.join(file);
            }
        }
        error
    })
}

/// Gives the draft its workspace, and the record of its source.
fn complete(draft: &Draft, agent: &Agent, source: &Source, listing: &Listing) -> Result<()> {
    let files: Vec<_> = listing.files.iter().filter_map(|file| file.to_str()).collect();
    let digests: BTreeMap<_, _> = files.iter().map(|file| (file, digest(&draft.folder.join(file)))).collect();
    let record =
        json!({"source": source, "installedAt": Timestamp::now(), "files": files, "digests": digests});
    fs::write(draft.folder.join(SOURCE_FILE), format!("{record:#}\n"))?;
    for workspace in workspaces(agent).iter().map(|path| draft.folder.join(path)) {
        fs::create_dir_all(&workspace)?;
        if agent.docker.enabled {
            fleet_files::give_to_container(&workspace)?;
        }
    }
    Ok(())
}

/// `claude` fills in any `${NAME}` that is left in an MCP server's settings.
fn expanded_by_claude(agent: &Agent) -> Vec<String> {
    let settings = json!(agent.claude.mcp_servers).to_string();
    let name = |rest: &str| rest.chars().take_while(|c| c.is_ascii_alphanumeric() || *c == '_').collect();
    settings.split("${").skip(1).map(name).collect()
}

/// Those that its `herdctl.json` asks for, and that are not set.
fn required_variables(source: &Path, fleet: &Fleet) -> Vec<String> {
    let manifest = read_json(&source.join("herdctl.json"));
    let names = manifest["requires"]["env"].as_array().into_iter().flatten().filter_map(Value::as_str);
    names.filter(|name| fleet.environment.get(name).is_none()).map(Into::into).collect()
}

fn new_warnings<'a>(before: &'a Loaded, after: &'a Loaded) -> impl Iterator<Item = &'a String> {
    let messages = |loaded: &'a Loaded| loaded.warnings.listed.iter().map(|warning| &warning.message);
    messages(after).filter(move |message| messages(before).all(|known| known != *message))
}
