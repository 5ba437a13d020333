//! A stand-in for a Swarm manager, whose services are tasks of this process. Each dials in and speaks the real
//! protocol, as a worker would whose `claude` calls the model through the broker until it is released.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{Method, Request as HttpRequest, Uri};
use axum::{Json, Router};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use drover_worker::wire::{Reply, Request, dial, listen, receive, send};
use drover_worker::{Change, Cleanup, Counters, Limits, Output, Reader, Ready, Spawn, Stream, Writer};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::runtime::Runtime;
use tokio::sync::{Mutex as AsyncMutex, mpsc};
use tokio_util::sync::CancellationToken;

pub const CALL_EVERY: Duration = Duration::from_secs(10);
const CALL_BYTES: usize = 100_000;
const OUTPUT_BYTES: usize = 2_000;

#[derive(Default)]
pub struct Simulation {
    pub running: AtomicUsize,
    pub calls: AtomicUsize,
    /// Has every `claude` answer.
    pub release: CancellationToken,
    secrets: Mutex<HashMap<String, String>>,
}

/// One simulated container.
struct Worker {
    simulation: Arc<Simulation>,
    /// The supervisor's requests for a connection to the gateway.
    accepts: (mpsc::UnboundedSender<Stream>, AsyncMutex<mpsc::UnboundedReceiver<Stream>>),
}

impl Simulation {
    pub fn start(socket: &Path) -> Arc<Self> {
        let (simulation, runtime) = (Arc::<Self>::default(), Box::leak(Box::new(Runtime::new().unwrap())));
        let _entered = runtime.enter();
        let (listener, routes) =
            (tokio::net::UnixListener::bind(socket).unwrap(), Router::new().fallback(manager));
        tokio::spawn(axum::serve(listener, routes.with_state(simulation.clone())).into_future());
        simulation
    }
}

async fn manager(
    State(simulation): State<Arc<Simulation>>,
    method: Method,
    uri: Uri,
    body: Bytes,
) -> Json<Value> {
    let (body, path) = (serde_json::from_slice::<Value>(&body).unwrap_or_default(), uri.path());
    let mut secrets = simulation.secrets.lock().unwrap();
    Json(match method {
        Method::POST if path.ends_with("/secrets/create") => {
            secrets.insert(body["Name"].to_string(), body["Data"].as_str().unwrap().into());
            json!({"Id": body["Name"]})
        }
        Method::POST => {
            let last = body["TaskTemplate"]["ContainerSpec"]["Secrets"].as_array().unwrap().last().unwrap();
            let ticket = BASE64_STANDARD.decode(&secrets[&last["SecretName"].to_string()]).unwrap();
            tokio::spawn(Worker::run(simulation.clone(), ticket));
            json!({"ID": body["Name"]})
        }
        _ if path.ends_with("/version") => json!({"ApiVersion": "1.41", "Arch": "amd64"}),
        _ => json!([]),
    })
}

impl Worker {
    async fn run(simulation: Arc<Simulation>, ticket: Vec<u8>) {
        let ((stream, link), (sender, accepts)) = (dial(&ticket).unwrap(), mpsc::unbounded_channel());
        let worker = Arc::new(Self { simulation, accepts: (sender, accepts.into()) });
        let _ = tokio::join!(
            link,
            listen(stream, |reader, writer| drop(tokio::spawn(worker.clone().answer(reader, writer))))
        );
    }

    async fn answer(self: Arc<Self>, mut reader: Reader, mut writer: Writer) -> io::Result<()> {
        let done = Reply::Ok(());
        match receive(&mut reader, u32::MAX).await? {
            Request::Prepare(_) => {
                let limits = Limits { memory: Some(1), pids: Some(1), can_swap: false };
                send(&mut writer, &Reply::Ok(Ready { port: Some(1), outer_uid: None, limits })).await
            }
            Request::Spawn(spawn) => {
                send(&mut writer, &done).await?;
                match &spawn.command[2] {
                    script if script.contains("exec claude") => self.claude(&spawn, &mut writer).await?,
                    script if script.contains("--version") => {
                        print(&mut writer, "2.1.358 (Claude Code)").await?
                    }
                    script if script.contains("DROVER_NODE") => print(&mut writer, "1 simulated").await?,
                    _ => {}
                }
                send(&mut writer, &Output::Exit(0)).await
            }
            Request::Accept => self.accepts.0.send(tokio::io::join(reader, writer)).map_err(io::Error::other),
            Request::Put(_) => {
                send(&mut writer, &done).await?;
                while receive::<Option<Change>>(&mut reader, u32::MAX).await?.is_some() {}
                send(&mut writer, &done).await
            }
            Request::Follow => {
                send(&mut writer, &done).await?;
                loop {
                    reader.read_u8().await?;
                    send(&mut writer, &Reply::<Option<Change>>::Ok(None)).await?;
                }
            }
            Request::EndJob => {
                let cleanup =
                    Cleanup { leftovers: Vec::new(), is_complete: true, counters: Counters::default() };
                send(&mut writer, &Reply::Ok(cleanup)).await
            }
            Request::Write(_) | Request::Signal(_) | Request::Resize { .. } => send(&mut writer, &done).await,
        }
    }

    async fn claude(&self, spawn: &Spawn, stdout: &mut Writer) -> io::Result<()> {
        let session = spawn.command.iter().find_map(|argument| argument.strip_prefix("--session-id="));
        let (_, key) = spawn.variables.iter().find(|(name, _)| name == "ANTHROPIC_API_KEY").unwrap();
        print(
            stdout,
            json!({"type": "system", "subtype": "init", "session_id": session, "model": "simulated"}),
        )
        .await?;
        let mut connection = self.accepts.1.lock().await.recv().await.unwrap();
        send(&mut connection, &Reply::Ok(())).await?;
        let (mut api, traffic) =
            hyper::client::conn::http1::handshake(TokioIo::new(connection)).await.unwrap();
        tokio::spawn(traffic);

        let Simulation { running, calls, release, .. } = &*self.simulation;
        running.fetch_add(1, Ordering::Relaxed);
        let mut pause = CALL_EVERY.mul_f32(fastrand::f32());
        while release.run_until_cancelled(tokio::time::sleep(pause)).await.is_some() {
            let messages = json!([{"role": "user", "content": "x".repeat(CALL_BYTES)}]);
            let body =
                json!({"model": "claude-sonnet-4-5", "stream": true, "messages": messages}).to_string();
            let call = HttpRequest::post("/v1/messages")
                .header("x-api-key", key)
                .header("content-type", "application/json");
            let reply = api.send_request(call.body(Body::from(body)).unwrap()).await.unwrap();
            assert!(reply.status().is_success(), "{reply:?}");
            axum::body::to_bytes(Body::new(reply.into_body()), usize::MAX).await.unwrap();
            calls.fetch_add(1, Ordering::Relaxed);
            let content = json!([{"type": "text", "text": "y".repeat(OUTPUT_BYTES)}]);
            print(stdout, json!({"type": "assistant", "message": {"content": content}})).await?;
            pause = CALL_EVERY;
        }
        print(stdout, json!({"type": "result", "subtype": "success", "is_error": false, "result": "done"}))
            .await
    }
}

async fn print(stdout: &mut Writer, line: impl std::fmt::Display) -> io::Result<()> {
    let line = format!("{line}\n");
    send(stdout, &Output::Stdout(line.into())).await
}
