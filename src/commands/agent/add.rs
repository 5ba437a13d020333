//! `drover agent add`
//!
//! The files are copied to a draft beside their place, and the fleet is loaded with that. Only when the user has seen
//! the result does the draft take its place and enter the fleet file.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use drover_actors::{Refusal, StateDir};
use drover_config::{AgentOutline, Fleet, Loaded};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::folder::{AGENT_FILE, Listing, SOURCE_FILE, reason_to_keep};
use super::info::{Facts, joined};
use super::source::Source;
use super::trial;
use crate::commands::fleet_files::{self, WORKSPACE};
use crate::control::Lock;
use crate::location::{Location, check_utf8};
use crate::output::{self, BOLD, SUCCESS, plain, styled};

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

    /// Replace an earlier version. Its workspace stays, and its other files are moved aside
    #[arg(short, long)]
    force: bool,
}

/// Where an agent is to go.
struct Target {
    folder: PathBuf,
    /// Its file, as the fleet file names it.
    entry: String,
    has_earlier_version: bool,
}

/// The copy beside the target. Dropping it removes it, and any folders that were made only for it.
struct Draft {
    folder: PathBuf,
    new_parents: Vec<PathBuf>,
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
    let target = Target::choose(&args, name, fleet, &state)?;
    let edited = fleet_files::with_agent(&fleet.file, &target.entry)?;

    let draft = Draft::beside(&target.folder)?;
    listing.copy(&source, &draft.folder)?;
    fs::create_dir_all(draft.folder.join(WORKSPACE))?;
    let file = draft.folder.join(AGENT_FILE);
    let after = trial::load_with(&fleet.file, &edited.replace(&target.entry, &entry(&file, fleet)))
        .with_context(|| format!("{name} was not added, as the fleet would no longer load"))?;
    let agent = after
        .fleet
        .agents
        .values()
        .find(|agent| agent.file == file)
        .context("the fleet file does not lead to it")?;

    let mut facts = Facts::of(&after.fleet, agent);
    let tokens = after.fleet.private_variables.difference(&fleet.private_variables);
    facts.add("reads variables", joined(outline.variables.iter().chain(tokens)));
    facts.add("asks you to set", joined(required_variables(&source, fleet)));
    facts.add("Claude Code files", joined(listing.claude_settings().map(|file| file.display())));
    facts.add("not copied", joined(listing.skipped.iter().map(|file| file.display())));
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
            trial::confirm(&format!("Add {name} to the fleet"), "--yes", json)?;
        }
        let record = json!({"source": args.source, "installedAt": Timestamp::now()});
        fs::write(draft.folder.join(SOURCE_FILE), format!("{record:#}\n"))?;
        if agent.docker.enabled {
            fleet_files::give_to_container(&draft.folder.join(WORKSPACE))?;
        }
        // The question may have been open for a long time.
        let edited = fleet_files::with_agent(&fleet.file, &target.entry)?;
        trial::check_idle(name, &state)?;
        replaced = target
            .take(&draft.folder)
            .with_context(|| format!("cannot write {}", target.folder.display()))?;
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
        output::line(plain(&format!(
            "The earlier version is in {}; delete that when you like.",
            folder.display()
        )))?;
    }
    let next = if Lock::holder(&state).is_some() {
        "drover reload".into()
    } else {
        format!("drover trigger {name}")
    };
    output::line(format_args!("Next: {}", styled(BOLD, format_args!("drover doctor, and then {next}"))))
}

impl Target {
    fn choose(args: &Args, name: &str, fleet: &Fleet, state: &StateDir) -> Result<Self> {
        let folder = match &args.path {
            Some(path) => resolve(path).context("--path must end in the name of a folder")?,
            None => fleet.file.with_file_name("agents").join(name),
        };
        check_utf8(&folder)?;
        let (file, shown) = (folder.join(AGENT_FILE), folder.display());
        if let Some(other) = fleet.agents.get(name).filter(|other| other.file != file) {
            bail!(
                "the fleet has an agent `{name}` already, in {}; `drover agent remove {name}` removes it",
                other.file.display()
            );
        }
        // `agent remove --keep-workspace` leaves only that.
        let has_earlier_version = folder.symlink_metadata().is_ok()
            && (folder.is_symlink()
                || !fs::read_dir(&folder)
                    .is_ok_and(|found| found.flatten().all(|entry| entry.file_name() == WORKSPACE)));
        if has_earlier_version {
            if let Some(why) = reason_to_keep(&folder, name, fleet, state) {
                bail!("{shown} exists, and cannot be replaced as {why}; choose another --path");
            }
            ensure!(
                args.force || args.dry_run,
                "{shown} exists; --force replaces it, and keeps its workspace"
            );
        }
        Ok(Self { entry: entry(&file, fleet), folder, has_earlier_version })
    }

    /// Puts the draft in its place, with any workspace that was there. Returns where the earlier version has gone.
    fn take(&self, draft: &Path) -> std::io::Result<Option<PathBuf>> {
        let aside = self
            .folder
            .with_added_extension(format!("replaced-{}", Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ")));
        if !self.folder.exists() {
            return fs::rename(draft, &self.folder).map(|()| None);
        }
        fs::rename(&self.folder, &aside)?;
        fs::rename(draft, &self.folder)?;
        if aside.join(WORKSPACE).symlink_metadata().is_ok() {
            fs::remove_dir_all(self.folder.join(WORKSPACE))?;
            fs::rename(aside.join(WORKSPACE), self.folder.join(WORKSPACE))?;
        }
        if self.has_earlier_version { Ok(Some(aside)) } else { fs::remove_dir(aside).map(|()| None) }
    }
}

impl Draft {
    fn beside(target: &Path) -> Result<Self> {
        let folder = target.with_file_name(format!(".drover-adding-{}", std::process::id()));
        let new_parents =
            target.ancestors().skip(1).take_while(|parent| !parent.exists()).map(Into::into).collect();
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder).with_context(|| format!("cannot write {}", target.display()))?;
        Ok(Self { folder, new_parents })
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
        let _ = self.new_parents.iter().try_for_each(fs::remove_dir);
    }
}

/// The absolute form of a path that need not exist, as the fleet's files would have it.
fn resolve(path: &Path) -> Option<PathBuf> {
    let (path, name) = (std::path::absolute(path).ok()?, path.file_name()?);
    let parent = path.parent()?;
    Some(parent.canonicalize().ok().or_else(|| resolve(parent))?.join(name))
}

fn entry(file: &Path, fleet: &Fleet) -> String {
    file.strip_prefix(fleet.file.with_file_name("")).unwrap_or(file).to_string_lossy().into_owned()
}

/// Those that its `herdctl.json` asks for, and that are not set.
fn required_variables(source: &Path, fleet: &Fleet) -> Vec<String> {
    let file = source.join("herdctl.json");
    let text = file
        .symlink_metadata()
        .is_ok_and(|found| found.is_file())
        .then(|| fs::read_to_string(file).ok())
        .flatten();
    let manifest: Value =
        text.and_then(|text| text.trim_start_matches('\u{feff}').parse().ok()).unwrap_or_default();
    let names = manifest["requires"]["env"].as_array().into_iter().flatten().filter_map(Value::as_str);
    names.filter(|name| fleet.environment.get(name).is_none()).map(Into::into).collect()
}

fn new_warnings<'a>(before: &'a Loaded, after: &'a Loaded) -> impl Iterator<Item = &'a String> {
    let messages = |loaded: &'a Loaded| loaded.warnings.listed.iter().map(|warning| &warning.message);
    messages(after).filter(move |message| messages(before).all(|known| known != *message))
}
