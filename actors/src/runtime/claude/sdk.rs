//! The sdk runtime: the Agent SDK's control protocol, over the stdin and stdout of `claude`.

use std::pin::Pin;

use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use uuid::Uuid;

use super::approvals::Approvals;
use super::invocation;
use super::message::Message;
use super::pump::{Output, PumpEvent};
use super::run::{Run, Runtime};
use crate::actor::Task;
use crate::job::{Event, Failure, Progress, UserMessage};
use crate::launcher::JobEvent;
use crate::process::{Exit, Process};
use crate::runtime::spec::Offer;
use crate::runtime::standby::Standby;
use crate::support::lines::Line;

pub(crate) struct Sdk;

/// A request that `claude` does not know. Its error shows that it is alive, and has finished starting.
const PING: &str = "ping";

/// The most lines that wait to be read. A `claude` that leaves more has stopped listening, and further ones are
/// dropped.
const MAX_UNREAD_LINES: usize = 128;

/// The longest id of a request, which its answer repeats. `claude` uses UUIDs.
const MAX_REQUEST_ID_BYTES: usize = 256;

/// One `claude`, from its start to its exit.
struct Connection {
    input: Input,
    approvals: Approvals,
    standby: Option<Standby>,
    /// The job that is offered, until `claude` has answered a ping.
    offer: Option<Offer>,
}

/// The stdin of `claude`. A task writes to it, so that a long prompt and a full stdout cannot block each other.
struct Input {
    sender: Option<mpsc::Sender<String>>,
    _writer: Task,
}

#[async_trait]
impl Runtime for Sdk {
    async fn run(&self, run: &mut Run<'_>) -> Result<Exit, Failure> {
        let context = run.pump.context.clone();
        let asks = context.agent.approvals == drover_config::Approvals::Ask;
        let standby = match run.offers.take() {
            Some(offers) => {
                Some(Standby::begin(offers, &context, run.launcher, run.pump.conversation.plan).await?)
            }
            None => None,
        };
        let flags: &[_] = if asks { &["--permission-prompt-tool=stdio"] } else { &[] };
        let variables = standby.iter().map(Standby::variable).collect();
        let Process { stdin, stdout, exit } = run.spawn(flags, variables).await?;
        let mut connection =
            Connection { input: Input::new(stdin), approvals: Approvals::default(), standby, offer: None };
        connection.input.request("initialize");
        match &run.pump.prompt {
            Some(prompt) => _ = connection.input.send(invocation::prompt_line(prompt)),
            None => run.pump.set_waiting(true),
        }

        let (mut output, mut interrupted) = (Output::new(stdout), false);
        loop {
            let Connection { input, approvals, standby, offer } = &mut connection;
            tokio::select! {
                lines = output.next() => match lines {
                    Some(lines) => connection.on_lines(lines, run).await?,
                    None => return Ok(exit.await),
                },
                Some(offered) = async { Some(standby.as_mut()?.offered().await) }, if offer.is_none() => {
                    run.pump.set_waiting(false);
                    *offer = offered;
                    if offer.is_some() {
                        input.request(PING);
                    }
                    if offer.is_none() || !run.launcher.can_answer().await {
                        connection.dismiss(run);
                    }
                }
                Some(decided) = approvals.next() => {
                    approvals.conclude(&run.pump, decided)?.into_iter().for_each(|response| input.respond(response));
                }
                Some(message) = run.pump.steering.next() => connection.steer(message, run)?,
                () = run.interrupt.cancelled(), if !interrupted => {
                    interrupted = true;
                    run.pump.steering.close();
                    if standby.is_some() { connection.dismiss(run) } else { input.interrupt() }
                }
            }
        }
    }
}

impl Connection {
    async fn on_lines(&mut self, lines: Vec<Line>, run: &mut Run<'_>) -> Result<(), Failure> {
        let mut control = Vec::new();
        run.pump.take(lines, |message| match message {
            Message::Assistant(_) | Message::User(_) => message.into_entries(),
            _ => {
                control.push(message);
                Vec::new()
            }
        })?;
        for message in control {
            match message {
                Message::ControlRequest { request_id, .. } if request_id.len() > MAX_REQUEST_ID_BYTES => {}
                Message::ControlRequest { request_id, request } if request["subtype"] == "can_use_tool" => {
                    let refusal = self.approvals.ask(&run.pump, request_id, &request)?;
                    refusal.into_iter().for_each(|response| self.input.respond(response));
                }
                // drover registers no callbacks, but a request that went unanswered would hang the job.
                Message::ControlRequest { request_id, .. } => {
                    self.input.respond(
                        json!({"subtype": "error", "request_id": request_id, "error": "nobody is here"}),
                    );
                }
                Message::ControlCancelRequest { request_id } => self.approvals.withdraw(&request_id),
                Message::ControlResponse { response } if response["request_id"] == PING => {
                    self.take_job(run).await?
                }
                _ => {}
            }
        }
        if run.pump.has_result() {
            if run.pump.steering.has_unread() {
                self.input.interrupt();
            }
            run.pump.steering.close();
            // The end of its input tells `claude` that no further prompt is coming.
            (self.input.sender, self.standby) = (None, None);
        } else if run.pump.evidence.began && run.pump.prompt.is_some() {
            run.pump.steering.open(&run.pump.context.job);
        }
        Ok(())
    }

    fn steer(
        &mut self,
        UserMessage { text, accepted }: UserMessage,
        run: &mut Run<'_>,
    ) -> Result<(), Failure> {
        let id = Uuid::new_v4().to_string();
        if self.input.send(invocation::message_line(&id, &text)) {
            run.pump.steering.add_unread(id);
            run.pump.context.job.record(Progress::Message(run.pump.log.secrets.seal(&text)));
            run.pump.record(vec![Event::system("message", text)])?;
            let _ = accepted.send(());
        }
        Ok(())
    }

    async fn take_job(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let Some((standby, offer)) = self.standby.take().zip(self.offer.take()) else { return Ok(()) };
        if !standby.accept(&offer.job, &run.pump.context, run.launcher).await? {
            self.dismiss(run);
            return Ok(());
        }
        run.pump.log.join(&offer.log);
        run.pump.record(vec![Event::notice("claude was started ahead (standby)")])?;
        run.pump.context.job.send(JobEvent::Accepted);
        self.input.send(invocation::prompt_line(&offer.prompt));
        run.pump.prompt = Some(offer.prompt);
        Ok(())
    }

    fn dismiss(&mut self, run: &Run) {
        (self.input.sender, self.standby) = (None, None);
        run.pump.actor.events.report(PumpEvent::Answered);
    }
}

impl Input {
    fn new(mut stdin: Pin<Box<dyn AsyncWrite + Send>>) -> Self {
        let (sender, mut lines) = mpsc::channel::<String>(MAX_UNREAD_LINES);
        let _writer = Task::spawn(async move {
            while let Some(line) = lines.recv().await {
                if stdin.write_all(line.as_bytes()).await.and(stdin.flush().await).is_err() {
                    return;
                }
            }
            let _ = stdin.shutdown().await;
        });
        Self { sender: Some(sender), _writer }
    }

    /// False if the line is dropped.
    fn send(&self, line: String) -> bool {
        self.sender.as_ref().is_some_and(|sender| sender.try_send(line).is_ok())
    }

    fn request(&self, subtype: &str) {
        self.send_request(json!({"subtype": subtype}));
    }

    /// Ends the turn, and keeps unread messages from starting another.
    fn interrupt(&self) {
        self.send_request(json!({"subtype": "interrupt", "cancel_queued": true}));
    }

    fn send_request(&self, request: Value) {
        let line = json!({"type": "control_request", "request_id": request["subtype"], "request": request});
        self.send(format!("{line}\n"));
    }

    fn respond(&self, response: Value) {
        self.send(format!("{}\n", json!({"type": "control_response", "response": response})));
    }
}
