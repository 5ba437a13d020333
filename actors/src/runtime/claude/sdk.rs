//! The sdk runtime: the Agent SDK's control protocol, over the stdin and stdout of `claude`.

use async_trait::async_trait;
use uuid::Uuid;

use super::approvals::Approvals;
use super::input::Input;
use super::invocation;
use super::message::Message;
use super::pump::PumpEvent;
use super::run::{Run, Runtime};
use super::stdout::Output;
use crate::job::{Event, Failure, Progress, UserMessage};
use crate::launcher::JobEvent;
use crate::process::{Exit, Process};
use crate::runtime::chat::FileSender;
use crate::runtime::spec::Offer;
use crate::runtime::standby::Standby;
use crate::support::lines::Line;

pub(crate) struct Sdk;

/// A request that `claude` does not know. Its error shows that it is alive, and has finished starting.
const PING: &str = "ping";

/// One `claude`, from its start to its exit.
struct Connection<'a> {
    input: Input,
    approvals: Approvals,
    files: FileSender<'a>,
    standby: Option<Standby>,
    /// The job that is offered, until `claude` has answered a ping.
    offer: Option<Offer>,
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
        let mut connection = Connection {
            input: Input::new(stdin),
            approvals: Approvals::default(),
            files: FileSender::new(&context, run.launcher),
            standby,
            offer: None,
        };
        connection.input.request("initialize");
        match &run.pump.prompt {
            Some(prompt) => _ = connection.input.send(invocation::prompt_line(prompt)),
            None => run.pump.set_waiting(true),
        }

        let (mut output, mut interrupted) = (Output::new(stdout), false);
        loop {
            let Connection { input, approvals, files, standby, offer } = &mut connection;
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
                Some(response) = files.next() => input.respond(response),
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

impl Connection<'_> {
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
                Message::ControlRequest { request_id, request } if request["subtype"] == "can_use_tool" => {
                    let refusal = self.approvals.ask(&run.pump, request_id, &request)?;
                    refusal.into_iter().for_each(|response| self.input.respond(response));
                }
                Message::ControlRequest { request_id, request } => {
                    self.input.answer(&mut self.files, request_id, &request)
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
            self.input.close();
            self.standby = None;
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
        self.input.close();
        self.standby = None;
        run.pump.actor.events.report(PumpEvent::Answered);
    }
}
