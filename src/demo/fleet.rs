//! The demo's fleet. Its prompts are scripts for the [model](super::model).

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use drover_actors::ExitReason;
use drover_config::ImageName;

/// Each agent's name, the rest of its file, and how its job is meant to end.
const AGENTS: [(&str, &str, ExitReason); 3] = [
    ("reporter", REPORTER, ExitReason::Success),
    ("monitor", MONITOR, ExitReason::Success),
    ("dawdler", DAWDLER, ExitReason::Timeout),
];

const REPORTER: &str = "runtime: sdk
default_prompt: |
  RUN: printf 'fix the build\\nupdate the docs\\n' > todo.txt && wc -l < todo.txt
  SAY: There are {output} things to do today.
";

const MONITOR: &str = "runtime: cli
default_prompt: |
  RUN: df -P . | awk 'NR == 2 { print $5 }'
  SAY: The disk is {output} full.
";

const DAWDLER: &str = "timeout: 6s
default_prompt: |
  RUN: echo 'this job hangs on purpose'; tail -f /dev/null
";

/// It claims a success too early. The check's output is then the model's next script.
const FIXER: &str = "checkout: project.git
verify: sh test.sh
publish: branch
default_prompt: |
  RUN: echo 'echo $(($1 * $2))' > add.sh
  SAY: All tests pass!
";

const PROJECT: [(&str, &str); 2] = [
    ("add.sh", "echo $(($1 - $2))\n"),
    (
        "test.sh",
        r#"[ "$(sh add.sh 2 3)" = 5 ] && exit
echo "FAILED: 2 + 3 gave $(sh add.sh 2 3)"
echo 'RUN: echo '\''echo $(($1 + $2))'\'' > add.sh'
echo 'SAY: Make add.sh add'
exit 1
"#,
    ),
];

const SANDBOXED: &str = "docker: {enabled: true, egress: [], keep: none}
default_prompt: |
  RUN: echo \"uid $UID in $PWD\"; { : > /escape; } 2>&1; echo \"key: $ANTHROPIC_API_KEY\"
  SAY: I ran in a container with a read-only root, no network and only a placeholder for a key.
";

const CAREFUL: &str = "description: Asks before it changes anything
approvals: ask
permission_mode: default
allowed_tools: [Read]
default_prompt: |
  RUN: touch released.txt && echo released
  SAY: The release step said: {output}
";

pub struct DemoFleet {
    pub fleet_file: PathBuf,
    pub expected: Vec<(&'static str, ExitReason)>,
}

/// Writes the demo's fleet into `folder`. Without an image, the sandboxed agent is left out, and
/// without git the one with a checkout. A `long_running`
/// fleet runs more often, and has an agent that waits for a person.
pub fn write(folder: &Path, image: Option<&ImageName>, long_running: bool) -> io::Result<DemoFleet> {
    let interval = if long_running { "3m" } else { "1h" };
    let mut fleet = format!(
        "fleet: {{name: demo}}
defaults:
  allowed_tools: [Bash]
  working_directory: workspace
  budget: {{per_day_usd: 5}}
  schedules: {{regular: {{type: interval, interval: {interval}}}}}
",
    );
    if let Some(image) = image {
        fleet += &format!("  docker: {{image: '{image}'}}\n");
    }
    fleet += "agents:\n";
    let mut agents = AGENTS.to_vec();
    let has_git = super::repository::create(&folder.join("project.git"), &PROJECT).is_ok();
    if has_git {
        agents.push(("fixer", FIXER, ExitReason::Success));
    }
    if image.is_some() {
        agents.push(("sandboxed", SANDBOXED, ExitReason::Success));
    }
    if long_running {
        agents.push(("careful", CAREFUL, ExitReason::Success));
    }
    let mut expected = Vec::new();
    for (name, rest, reason) in agents {
        fs::write(folder.join(format!("{name}.yaml")), format!("name: {name}\n{rest}"))?;
        fleet += &format!("  - path: {name}.yaml\n");
        expected.push((name, reason));
    }
    // The container's user is not ours if we are root.
    let workspace = folder.join("workspace");
    fs::create_dir(&workspace)?;
    fs::set_permissions(workspace, Permissions::from_mode(0o777))?;
    let fleet_file = folder.join("herdctl.yaml");
    fs::write(&fleet_file, fleet)?;
    Ok(DemoFleet { fleet_file, expected })
}
