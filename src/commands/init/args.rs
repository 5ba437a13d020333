//! The command line of `init`.

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    pub(super) command: Option<Command>,

    /// Ask nothing, and take the defaults
    #[arg(short, long, global = true)]
    pub(super) yes: bool,

    /// Overwrite files that exist
    #[arg(short, long, global = true)]
    pub(super) force: bool,

    /// The kind of agent to write. `issues` turns labelled issues into pull requests
    #[arg(long, global = true, value_parser = ["issues"])]
    pub(super) template: Option<String>,

    /// The template's repository: its address, or OWNER/NAME on github.com
    #[arg(long, global = true, requires = "template")]
    pub(super) repo: Option<String>,
}

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Write a fleet file with no agents
    Fleet {
        /// [default: the folder's name]
        #[arg(short, long)]
        name: Option<String>,
    },
    /// Write an agent's file, and add it to the fleet
    Agent(AgentArgs),
}

#[derive(Default, clap::Args)]
pub(super) struct AgentArgs {
    pub(super) name: Option<String>,

    #[arg(short, long)]
    pub(super) description: Option<String>,

    #[arg(long, value_parser = ["default", "acceptEdits", "plan", "dontAsk", "auto", "bypassPermissions"])]
    pub(super) permission_mode: Option<String>,

    #[arg(long, value_parser = ["sdk", "cli", "auto"])]
    pub(super) runtime: Option<String>,

    /// Run its jobs in a container
    #[arg(long, conflicts_with = "no_docker")]
    pub(super) docker: bool,

    /// Run its jobs on the host
    #[arg(long)]
    pub(super) no_docker: bool,

    /// Add the keys for a Slack bot, to be filled in
    #[arg(long, overrides_with = "slack")]
    pub(super) slack: bool,

    /// Add the keys for a Discord bot, to be filled in
    #[arg(long, overrides_with = "discord")]
    pub(super) discord: bool,
}
