//! The GatewayActor: all that a container without a network of its own can reach.
//!
//! ```text
//! claude, curl, git ──tcp──▶ relay ──unix socket──▶ broker ──▶ the model's API, with the real credential
//!        in the container           one per job  ╰─▶ proxy  ──▶ the hosts in `docker.egress`
//! ```

mod actor;
mod broker;
mod notice;
mod pass;
mod proxy;
pub(crate) mod relay;
mod reply;

pub(crate) use actor::{GatewayActor, GatewayMsg};
pub(crate) use broker::{Broker, CredentialInjector};
pub(crate) use notice::Notice;
pub(crate) use pass::{Pass, PassGuard};
pub(crate) use proxy::Proxy;
