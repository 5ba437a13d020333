//! What a fleet's service runs, and with which variables. Its file can be read by everyone, so it holds no secret.

use std::collections::BTreeMap;
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use drover_actors::{Refusal, StateDir};
use drover_config::{Credential, Environment, Fleet, Period, Timeout};
use url::Url;
use uzers::os::unix::UserExt;

use crate::doctor::missing_claude;
use crate::location::Location;
use crate::{digest, user};

/// The variables that a service takes over from the shell. They say where things are. One with a password is left out.
const INHERITED: [&str; 14] = [
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "CLAUDE_CONFIG_DIR",
    "DOCKER_CONFIG",
    "DOCKER_CONTEXT",
    "DOCKER_HOST",
    "DROVER_CLAUDE",
    "DROVER_LINUX_CLAUDE",
    "LANG",
    "NODE_EXTRA_CA_CERTS",
    "NO_PROXY",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "TZ",
    "no_proxy",
];

/// How the variables of the cloud providers begin.
const OF_PROVIDERS: [&str; 3] = ["AWS_", "AZURE_", "GOOGLE_"];

const SHORTEST_STOP: Duration = Duration::from_secs(30);

/// How long drover may take to cancel its jobs and exit, before its manager kills it.
const EXIT_ALLOWANCE: Duration = Duration::from_secs(60);

#[derive(Default, clap::Args)]
pub struct Options {
    /// How long a stop or a restart waits for running jobs; `none` for no limit [default: the agents' longest `timeout`]
    #[arg(long, value_name = "DURATION")]
    stop_timeout: Option<Timeout>,

    /// As root: the user to run it as [default: the owner of the fleet file]
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
}

pub(super) struct Definition {
    /// The fleet's name, in lower-case letters, digits and `-`.
    pub name: String,
    pub mark: String,
    pub folder: String,
    /// The program, with the flags that name the fleet.
    pub drover: Vec<String>,
    pub stop_timeout: Timeout,
    /// Set if root installs it for someone else.
    pub user: Option<String>,
    pub variables: BTreeMap<&'static str, String>,
}

/// The words by which a state directory's service is found again, whatever its fleet is called by then.
pub(super) fn mark(state: &StateDir) -> String {
    format!("Written by `drover service install`, for the state directory {}.", digest::of_path(state.path()))
}

impl Definition {
    /// Also returns the reasons why the service would not work as the fleet does in this shell.
    pub(super) fn of(location: &Location, options: Options) -> Result<(Self, Vec<String>)> {
        let (file, state, shell) = (location.fleet_file()?, location.state()?, Environment::of_process());
        ensure!(
            options.user.is_none() || user::is_root(),
            "only root can give --user; use sudo, or leave it out"
        );
        let user = options.user.or_else(|| user::other_owner(&file).filter(|_| user::is_root()));
        let home = match &user {
            Some(name) => uzers::get_user_by_name(name)
                .map(|user| user.home_dir().to_owned())
                .with_context(|| format!("there is no user {name}; name one with --user"))?,
            None => shell.home().context("HOME is not set")?.to_owned(),
        };
        let variables = variables(&shell, &home)?;
        let fleet = drover_config::load(&file, &variables.iter().collect()).map_err(Refusal::from);
        let fleet =
            fleet.context("a service has none of this shell's variables, but only those in .env")?.fleet;

        let mut problems = Vec::from_iter(missing_claude(&fleet, false));
        problems.extend(differences(&shell, &fleet, location.load().ok().map(|loaded| loaded.fleet)));
        let runs_as = user.as_deref().unwrap_or("root");
        if let Some(owner) = user::owner(state.path()).filter(|owner| user::is_root() && owner != runs_as) {
            let state = state.path().display();
            problems.push(format!("{state} belongs to {owner}, and it would run as {runs_as}; give `--user {owner}`, or use `chown -R`"));
        }

        let mut drover = vec![text(&program(&shell)?)?, "--config".into(), text(&file)?];
        if location.state.is_some() {
            drover.extend(["--state".into(), text(state.path())?]);
        }
        let definition = Self {
            name: name(&fleet),
            mark: mark(&state),
            folder: text(&file.with_file_name(""))?,
            drover,
            stop_timeout: options.stop_timeout.unwrap_or_else(|| longest_job(&fleet)),
            user,
            variables,
        };
        Ok((definition, problems))
    }

    pub(super) fn start(&self) -> Vec<String> {
        [&self.drover[..], &["start".into(), format!("--stop-timeout={}", self.stop_timeout)]].concat()
    }

    /// The seconds after which its manager is to kill a drover that has been told to stop.
    pub(super) fn kill_after(&self) -> Option<u64> {
        self.stop_timeout.0.map(|period| (period.0 + EXIT_ALLOWANCE).as_secs())
    }
}

/// The PATH is the shell's, so that jobs find the same `claude` and the same tools.
fn variables(shell: &Environment, home: &Path) -> Result<BTreeMap<&'static str, String>> {
    let is_of_another_user =
        |folder: &Path| shell.home().is_some_and(|own| own != home && folder.starts_with(own));
    let of_shell = std::env::split_paths(shell.get("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin"));
    let mut folders = Vec::new();
    for folder in of_shell
        .filter(|folder| folder.is_absolute() && !is_of_another_user(folder))
        .chain([home.join(".local/bin")])
    {
        if !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    let path = std::env::join_paths(folders)?;
    let mut variables = BTreeMap::from([("HOME", text(home)?), ("PATH", text(path.as_ref())?)]);
    for (name, value) in INHERITED.into_iter().filter_map(|name| Some((name, shell.get(name)?))) {
        if Url::parse(value).is_ok_and(|address| address.password().is_some()) {
            continue;
        }
        let is_path = name.ends_with("CLAUDE") && value.contains('/');
        variables.insert(name, text(&if is_path { path::absolute(value)? } else { value.into() })?);
    }
    Ok(variables)
}

/// How the fleet of the `service` differs from the same one in this shell. Without its key, an agent might charge a
/// subscription instead.
fn differences(shell: &Environment, service: &Fleet, in_shell: Option<Fleet>) -> Option<String> {
    let uses_provider =
        service.environment.iter().any(|(name, _)| name.as_encoded_bytes().starts_with(b"CLAUDE_CODE_USE_"));
    let matters = |name: &str| {
        name.starts_with("ANTHROPIC_")
            || ["http_proxy", "https_proxy", "all_proxy"].iter().any(|proxy| name.eq_ignore_ascii_case(proxy))
            || INHERITED.contains(&name)
            || Credential::variables().any(|known| known == name)
            || uses_provider && OF_PROVIDERS.iter().any(|start| name.starts_with(start))
            || service.private_variables.contains(name)
    };
    let names = shell.iter().filter_map(|(name, _)| name.to_str()).filter(|name| matters(name));
    let lost: Vec<_> =
        names.filter(|name| shell.get(name).is_some() && service.environment.get(name).is_none()).collect();
    let dotenv = service.dotenv();
    let dotenv = dotenv.display();
    if !lost.is_empty() {
        return Some(format!(
            "the service would lack {}, which only this shell has; put each in {dotenv}, or unset it",
            lost.join(", ")
        ));
    }
    let in_shell = in_shell.filter(|fleet| fleet.environment.home() == service.environment.home())?;
    (in_shell.agents != service.agents || in_shell.settings != service.settings).then(|| {
        format!(
            "the config reads differently without this shell's variables; put each `${{VARIABLE}}` that it uses in {dotenv}"
        )
    })
}

/// This program. A link to it on the PATH is preferred, since an upgrade may move what that leads to.
fn program(shell: &Environment) -> Result<PathBuf> {
    let real = std::env::current_exe()?.canonicalize()?;
    let mut links =
        shell.get("PATH").into_iter().flat_map(std::env::split_paths).map(|folder| folder.join("drover"));
    Ok(links
        .find(|link| link.is_absolute() && link.canonicalize().is_ok_and(|target| target == real))
        .unwrap_or(real))
}

fn name(fleet: &Fleet) -> String {
    let folder = fleet.file.parent().and_then(Path::file_name).and_then(|name| name.to_str());
    let name = fleet.settings.name.as_deref().or(folder).unwrap_or_default().to_ascii_lowercase();
    let words: Vec<_> =
        name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    if words.is_empty() { "fleet".into() } else { format!("{:.40}", words.join("-")) }
}

fn longest_job(fleet: &Fleet) -> Timeout {
    let longest =
        fleet.agents.values().try_fold(SHORTEST_STOP, |longest, agent| Some(longest.max(agent.timeout.0?.0)));
    Timeout(longest.map(Period))
}

/// Neither kind of file can hold every character.
fn text(path: &Path) -> Result<String> {
    let text = path.to_str().filter(|text| !text.contains(char::is_control));
    text.map(Into::into)
        .ok_or_else(|| anyhow!("{path:?} cannot be written in the file of a service; rename it"))
}

#[cfg(test)]
impl Definition {
    /// One whose folder has every character that needs escaping.
    pub(super) fn awkward() -> Self {
        let folder = r#"/srv/a "b" \ 5% $HOME <&>/"#;
        Self {
            name: "a".into(),
            mark: "A mark.".into(),
            folder: folder.into(),
            drover: vec!["/usr/bin/drover".into(), "--config".into(), format!("{folder}herdctl.yaml")],
            stop_timeout: "1h".parse().unwrap(),
            user: Some("ops".into()),
            variables: [("PATH", format!("{folder}bin"))].into(),
        }
    }
}
