//! The GatewayActor: all that a container without a network of its own can reach.
//!
//! ```text
//! claude, curl, git ──tcp──▶ relay ──unix socket──▶ broker ──▶ the model's API, with the real credential
//!        in the container           one per job  ╰─▶ proxy  ──▶ the hosts in `docker.egress`
//! ```

mod broker;
mod pass;
mod proxy;
pub(crate) mod relay;

pub(crate) use broker::{Broker, Swap};
pub(crate) use pass::{Notice, Pass, Validity};
pub(crate) use proxy::Proxy;

use std::collections::HashMap;
use std::sync::Arc;

use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::{Response, StatusCode};
use ractor::{Actor, ActorProcessingErr, ActorRef};

use crate::actor::{Handled, Panicked, Task, Watchdog};

const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

type Reply = Response<UnsyncBoxBody<Bytes, Box<dyn std::error::Error + Send + Sync>>>;

pub(crate) struct GatewayActor;

pub(crate) enum GatewayMsg {
    /// Serves the pass until it is revoked.
    Serve(Arc<Pass>),
    Served(u64, Result<(), Panicked>),
    /// Changes nothing.
    Nudge,
}

pub(crate) struct State {
    watchdog: Arc<Watchdog>,
    serving: HashMap<u64, Task>,
    passes_seen: u64,
}

impl Actor for GatewayActor {
    type Msg = GatewayMsg;
    type State = State;
    type Arguments = ();

    async fn pre_start(&self, me: ActorRef<GatewayMsg>, (): ()) -> Result<State, ActorProcessingErr> {
        let watchdog = Watchdog::new("gateway", "fleet", &me, || GatewayMsg::Nudge);
        Ok(State { watchdog, serving: HashMap::new(), passes_seen: 0 })
    }

    async fn handle(&self, me: ActorRef<GatewayMsg>, message: GatewayMsg, state: &mut State) -> Handled {
        let watchdog = state.watchdog.clone();
        let handler = async {
            match message {
                GatewayMsg::Serve(pass) => {
                    state.passes_seen += 1;
                    let number = state.passes_seen;
                    let task = Task::run(&me, pass.serve(), move |served| GatewayMsg::Served(number, served));
                    state.serving.insert(number, task);
                }
                GatewayMsg::Served(number, served) => served.map(|()| drop(state.serving.remove(&number)))?,
                GatewayMsg::Nudge => {}
            }
            Ok(())
        };
        watchdog.watch(handler).await
    }
}

fn reply(status: StatusCode, content_type: &'static str, body: String) -> Reply {
    let mut reply = Response::new(whole(body.into()));
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}

fn whole(body: Bytes) -> UnsyncBoxBody<Bytes, Box<dyn std::error::Error + Send + Sync>> {
    Full::new(body).map_err(Into::into).boxed_unsync()
}

/// Takes out the headers that are about one connection, and must not travel on to the next.
fn strip_hop_by_hop(headers: &mut HeaderMap) {
    let listed = headers.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed: Vec<_> =
        listed.flat_map(|names| names.split(',')).map(|name| name.trim().to_owned()).collect();
    for name in listed.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}
