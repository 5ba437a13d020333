//! Picks the code for a service.

use std::sync::Arc;

use drover_config::{Bot, ChatService, Environment};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::api::{Api, ApiResult};
use super::connection::{Connection, Credentials};
use super::discord::{self, Discord};
use super::intake::Inlet;
use super::slack::{self, Slack};
use crate::support::http;

#[derive(Clone)]
pub(super) enum Service {
    Slack(Arc<Slack>),
    Discord(Arc<Discord>),
}

impl Service {
    pub fn new(credentials: &Credentials, environment: &Environment) -> Result<Self, String> {
        let client = http::client(environment)?;
        Ok(match credentials.service {
            ChatService::Slack => Self::Slack(Arc::new(Slack::new(client, credentials))),
            _ => Self::Discord(Arc::new(Discord::new(client, credentials))),
        })
    }

    pub fn api(&self) -> Arc<dyn Api> {
        match self {
            Self::Slack(slack) => slack.clone(),
            Self::Discord(discord) => discord.clone(),
        }
    }

    /// Keeps a socket open, until the service refuses the bot for good. Returns why.
    pub fn listen(self, inlet: Inlet) -> BoxFuture<'static, String> {
        match self {
            Self::Slack(slack) => slack::listen(slack, inlet).boxed(),
            Self::Discord(discord) => discord::listen(discord, inlet).boxed(),
        }
    }

    /// Finds what would keep the bot from connecting, and returns what else it lacks. It opens no socket.
    pub async fn check(&self, connection: &Connection) -> ApiResult<Vec<String>> {
        match self {
            Self::Slack(slack) => slack::check(slack, connection).await,
            Self::Discord(discord) => discord::check(discord, connection).await,
        }
    }
}

/// A bot's API, for a job that fetches or sends something itself.
pub(crate) fn api_of(bot: &Bot, environment: &Environment) -> Result<Arc<dyn Api>, String> {
    Ok(Service::new(&Credentials::of(bot, environment)?, environment)?.api())
}
