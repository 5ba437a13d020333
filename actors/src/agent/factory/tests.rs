use drover_config::Environment;
use ractor::Actor;
use tokio::sync::mpsc::UnboundedReceiver;

use super::*;
use crate::job::{Failure, Progress, SessionPlan};
use crate::launcher::fake::{FakeLauncher, job_context};
use crate::launcher::{JobEvent, backends};
use crate::runtime::{Prompt, PromptSource, RunSpec, RuntimeActor};
use crate::testing::TestFleet;

const DOCKER: &str = "docker: {enabled: true}";
const FALLBACK: &str = "docker: {enabled: true, fallback: host}";

/// What the factory has made for one job.
struct Made {
    assignment: Assignment,
    request: Option<LeaseRequest>,
    events: UnboundedReceiver<JobEvent>,
    _fleet: TestFleet,
}

/// `agent` is the fleet's defaults for agents, as one line of YAML.
async fn make(agent: &str, no_sandbox: bool) -> Made {
    let mut test = TestFleet::new(&format!("defaults: {{{agent}}}"), &[("a", "")]);
    // The host launcher only has to find a program, which need not say its version.
    Arc::make_mut(&mut test.fleet).environment = Environment::from_iter([
        ("HOME", test.folder.path().join("home")),
        ("DROVER_CLAUDE", std::env::current_exe().unwrap()),
    ]);
    let (context, events) = job_context(&test, "a").await;
    let prompt = PromptSource::Given(Prompt { text: "do it".into(), verbatim: false });
    let run = RunSpec::new(SessionPlan::Fresh, prompt);
    let backend = backends::for_agent(&context.agent, no_sandbox);
    let (assignment, request) = assignment(JobSpec { context, backend, run });
    Made { assignment, request, events, _fleet: test }
}

impl Made {
    fn refuse_container(mut self, error: StartError) -> Self {
        assert!(self.request.take().unwrap().reply.send(Err(error)).is_ok());
        self
    }

    /// Where the job would run, and the warnings on its record.
    async fn prepare(mut self) -> (Result<Place, Failure>, Vec<String>) {
        let place = self.assignment.launcher.await.map(|launcher| launcher.backend().place());
        let mut warnings = Vec::new();
        while let Ok(event) = self.events.try_recv() {
            if let JobEvent::Progress(Progress::Warning(warning)) = event {
                warnings.push(warning);
            }
        }
        (place, warnings)
    }
}

fn failure() -> Failure {
    ExitReason::Sandbox.because("it broke")
}

#[tokio::test(start_paused = true)]
async fn the_runtime_and_the_place_are_picked_independently() {
    for runtime in ["sdk", "cli"] {
        for docker in [false, true] {
            let mut made = make(&format!("runtime: {runtime}, docker: {{enabled: {docker}}}"), false).await;
            assert_eq!(made.request.is_some(), docker);

            let (launcher, mut probe) = FakeLauncher::create(made.assignment.context.clone());
            made.assignment.launcher = async { Ok(launcher) }.boxed();
            Actor::spawn(None, RuntimeActor, made.assignment).await.unwrap();
            assert_eq!(probe.next_process().await.has_flag("-p"), runtime == "cli");
        }
    }
}

#[tokio::test]
async fn a_host_agent_gets_the_host_launcher_and_no_warning() {
    assert_eq!(make("", false).await.prepare().await, (Ok(Place::Host), vec![]));
}

#[tokio::test]
async fn switching_the_sandbox_off_runs_on_the_host_with_a_warning() {
    let made = make(DOCKER, true).await;
    assert!(made.request.is_none());
    let warning = "running WITHOUT A SANDBOX, as --no-sandbox or DROVER_NO_SANDBOX asks";
    assert_eq!(made.prepare().await, (Ok(Place::Host), vec![warning.into()]));
}

#[tokio::test]
async fn without_an_engine_a_job_fails() {
    let made = make(DOCKER, false).await.refuse_container(StartError::NoEngine(failure()));
    assert_eq!(made.prepare().await, (Err(failure()), vec![]));
}

#[tokio::test]
async fn without_an_engine_the_fallback_runs_on_the_host_with_a_warning() {
    let made = make(FALLBACK, false).await.refuse_container(StartError::NoEngine(failure()));
    let warning = "running WITHOUT A SANDBOX, as `docker.fallback` allows: it broke";
    assert_eq!(made.prepare().await, (Ok(Place::Host), vec![warning.into()]));
}

#[tokio::test]
async fn the_fallback_does_not_cover_a_container_that_fails_to_start() {
    let made = make(FALLBACK, false).await.refuse_container(StartError::Failed(failure()));
    assert_eq!(made.prepare().await, (Err(failure()), vec![]));
}

#[tokio::test]
async fn the_fallback_does_not_cover_a_crash_of_the_containers_actor() {
    let mut made = make(FALLBACK, false).await;
    made.request = None;
    let crash = ExitReason::Sandbox.because("the container's actor crashed while starting it");
    assert_eq!(made.prepare().await, (Err(crash), vec![]));
}

#[tokio::test]
async fn a_job_whose_containers_actor_is_gone_leaves_its_outcome_to_the_supervisor() {
    let Made { assignment, request, mut events, _fleet } = make(DOCKER, false).await;
    drop(request);
    Actor::spawn(None, RuntimeActor, assignment).await.unwrap();
    assert!(matches!(events.recv().await, Some(JobEvent::Ended(None))));
}
