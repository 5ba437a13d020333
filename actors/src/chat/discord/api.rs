//! Calls to Discord's REST API.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use hyper::Method;
use hyper::header::{AUTHORIZATION, USER_AGENT};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use quick_cache::sync::Cache;
use reqwest::multipart::{Form, Part};
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::error::{self, HAS_THREAD, UNKNOWN_CHANNEL, UNKNOWN_MESSAGE};
use super::message::{self, Channel};
use crate::chat::api::{Api, ApiError, ApiResult, Identity, Incoming, Span, items, text, unless_done};
use crate::chat::connection::{Credentials, Token};
use crate::chat::rest::{Rest, TRANSFER_TIMEOUT};
use crate::job::{Attachment, ChatAddress, ChatText, MessageId};

/// The User-Agent that Discord asks of a bot.
pub(crate) const AGENT: &str = concat!("DiscordBot (drover, ", env!("CARGO_PKG_VERSION"), ")");
const FILE_HOSTS: [&str; 2] = ["cdn.discordapp.com", "media.discordapp.net"];

const PAGE: usize = 100;
const MAX_PAGES: usize = 10;

/// How long the bot's roles in a guild are remembered.
const ROLES_LIFETIME: Duration = Duration::from_secs(60);

pub(in crate::chat) struct Discord {
    rest: Rest,
    pub(super) token: Token,
    identity: OnceCell<Identity>,
    channels: Cache<String, Channel>,
    roles: Cache<String, (Instant, Vec<String>)>,
}

impl Discord {
    pub fn new(client: Client, Credentials { service, api, bot, .. }: &Credentials) -> Self {
        Self {
            rest: Rest::new(*service, client, api),
            token: bot.clone(),
            identity: OnceCell::new(),
            channels: Cache::new(1000),
            roles: Cache::new(100),
        }
    }

    /// Spares a call for a direct message, which is the only event of the gateway's that names no guild.
    pub(super) fn note_channel_of(&self, event: &Value) {
        if event["guild_id"].is_null() && event["member"].is_null() {
            self.channels
                .insert(text(&event["channel_id"]).into(), Channel { is_direct: true, ..Channel::default() });
        }
    }

    pub(super) async fn get(&self, path: &str) -> ApiResult<Value> {
        self.call(Method::GET, path, |request| request).await
    }

    pub(super) async fn send(&self, method: Method, path: &str, body: &Value) -> ApiResult<Value> {
        self.call(method, path, |request| request.json(body)).await
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        add_body: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> ApiResult<Value> {
        // A limit holds for one kind of call in one channel or guild, whichever message it is about.
        let parts = path.split('?').next().unwrap_or(path).split('/').enumerate();
        let route: Vec<_> =
            parts.filter(|(place, _)| matches!(place, 0 | 1 | 2 | 4)).map(|(_, part)| part).collect();
        let request = || {
            let request = self.rest.request(method.clone(), path).header(USER_AGENT, AGENT);
            add_body(request.header(AUTHORIZATION, format!("Bot {}", self.token.value)))
        };
        let answer = self.rest.call(&format!("{method} {}", route.join("/")), request).await?;
        if answer.status.is_success() {
            Ok(answer.body)
        } else {
            Err(error::of(&answer, &self.token.variable))
        }
    }

    /// Posts a message, and first begins its thread if that does not exist yet.
    async fn create(
        &self,
        to: &ChatAddress,
        add_body: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> ApiResult<Value> {
        let path = messages(to);
        match (self.call(Method::POST, &path, &add_body).await, &to.thread) {
            (Err(error), Some(root)) if error.has_code(&[UNKNOWN_CHANNEL]) => {
                self.begin_thread(to, root).await?
            }
            (result, _) => return result,
        }
        self.call(Method::POST, &path, add_body).await
    }

    async fn begin_thread(&self, at: &ChatAddress, root: &str) -> ApiResult<()> {
        let said = match self.root_of(at).await? {
            Some(raw) => self.read(&raw).await?.map(|message| message.text),
            None => None,
        };
        let name = said.as_deref().and_then(|said| said.lines().next()).unwrap_or("Answer");
        let path = format!("channels/{}/messages/{root}/threads", at.channel);
        unless_done(
            self.send(Method::POST, &path, &json!({"name": format!("{name:.50}")})).await,
            &[HAS_THREAD],
        )
    }

    /// The message that a thread is under, which is in the channel and not in the thread.
    async fn root_of(&self, ChatAddress { channel, thread, .. }: &ChatAddress) -> ApiResult<Option<Value>> {
        let Some(root) = thread.as_ref().and_then(|root| root.parse::<u64>().ok()) else { return Ok(None) };
        let page = self
            .get(&format!("channels/{channel}/messages?limit=1&before={}", root.saturating_add(1)))
            .await?;
        Ok(items(&page).iter().find(|raw| raw["id"].as_str() == thread.as_deref()).cloned())
    }

    async fn channel(&self, id: &str) -> ApiResult<Channel> {
        if let Some(known) = self.channels.get(id) {
            return Ok(known);
        }
        let channel = Channel::read(&self.get(&format!("channels/{id}")).await?);
        self.channels.insert(id.into(), channel.clone());
        Ok(channel)
    }

    pub(super) async fn roles_in(&self, guild: &str) -> ApiResult<Vec<String>> {
        if let Some((_, roles)) = self.roles.get(guild).filter(|(since, _)| since.elapsed() < ROLES_LIFETIME)
        {
            return Ok(roles);
        }
        let member = self.get(&format!("guilds/{guild}/members/{}", self.identity().await?.id)).await?;
        let roles: Vec<_> = items(&member["roles"]).iter().map(|role| text(role).to_owned()).collect();
        self.roles.insert(guild.into(), (Instant::now(), roles.clone()));
        Ok(roles)
    }
}

#[async_trait]
impl Api for Discord {
    async fn identity(&self) -> ApiResult<&Identity> {
        let ask = async || {
            let user = self.get("users/@me").await?;
            let id = user["id"].as_str().ok_or_else(|| {
                ApiError::Transient(
                    "the answer is not Discord's; check DROVER_DISCORD_API and any proxy".into(),
                )
            })?;
            Ok(Identity { id: id.into(), name: text(&user["username"]).into() })
        };
        self.identity.get_or_try_init(ask).await
    }

    async fn read(&self, raw: &Value) -> ApiResult<Option<Incoming>> {
        let channel = match self.channel(text(&raw["channel_id"])).await {
            // The event itself tells all but whether it is from a thread.
            Err(ApiError::Refused { .. }) => {
                Channel { guild: raw["guild_id"].as_str().map(Into::into), ..Channel::default() }
            }
            other => other?,
        };
        let roles = match &channel.guild {
            Some(guild) if !items(&raw["mention_roles"]).is_empty() => self.roles_in(guild).await?,
            _ => Vec::new(),
        };
        Ok(message::read(raw, channel, &self.identity().await?.id, &roles))
    }

    async fn history(&self, address: &ChatAddress, span: Span<'_>) -> ApiResult<Vec<Value>> {
        let id_of = |raw: &Value| text(&raw["id"]).parse::<u64>().unwrap_or(0);
        let (path, mut found) = (messages(address), Vec::new());
        match span {
            Span::After(time) => {
                for _ in 0..MAX_PAGES {
                    let after = found.iter().map(id_of).max().unwrap_or(message::id_at(time));
                    let page = self.get(&format!("{path}?limit={PAGE}&after={after}")).await?;
                    found.extend_from_slice(items(&page));
                    if items(&page).len() < PAGE {
                        break;
                    }
                }
            }
            Span::Before(id, count) => {
                let page = self.get(&format!("{path}?limit={}&before={id}", count.clamp(1, PAGE))).await?;
                found.extend_from_slice(items(&page));
                // A forum has no messages of its own to be read.
                found.extend(self.root_of(address).await.ok().flatten());
            }
        }
        found.sort_by_key(id_of);
        Ok(found)
    }

    /// A history does not give the nonce, so the text has to do.
    fn recognize(&self, raw: &Value, _: &str, posted: &str) -> Option<String> {
        let is_own = self.identity.get().is_some_and(|bot| raw["author"]["id"] == bot.id);
        (is_own && text(&raw["content"]).trim() == posted.trim()).then(|| text(&raw["id"]).into())
    }

    async fn post(&self, to: &ChatAddress, marker: &str, message: &ChatText) -> ApiResult<String> {
        let mut body = message::write(message);
        (body["nonce"], body["enforce_nonce"]) = (marker.into(), true.into());
        Ok(text(&self.create(to, |request| request.json(&body)).await?["id"]).into())
    }

    async fn edit(&self, at: &ChatAddress, id: &str, _: &str, message: &ChatText) -> ApiResult<()> {
        let path = format!("{}/{id}", messages(at));
        unless_done(self.send(Method::PATCH, &path, &message::write(message)).await, &[UNKNOWN_MESSAGE])
    }

    async fn delete(&self, at: &ChatAddress, id: &str) -> ApiResult<()> {
        let path = format!("{}/{id}", messages(at));
        unless_done(self.call(Method::DELETE, &path, |request| request).await, &[UNKNOWN_MESSAGE])
    }

    async fn react(&self, MessageId { channel, id }: &MessageId, emoji: &str, is_on: bool) -> ApiResult<()> {
        let emoji = utf8_percent_encode(emoji, NON_ALPHANUMERIC);
        let path = format!("channels/{channel}/messages/{id}/reactions/{emoji}/@me");
        let method = if is_on { Method::PUT } else { Method::DELETE };
        unless_done(self.call(method, &path, without_body).await, &[UNKNOWN_MESSAGE])
    }

    async fn show_typing(&self, at: &ChatAddress) {
        let _ = self.call(Method::POST, &format!("channels/{}/typing", own_id(at)), without_body).await;
    }

    async fn upload(&self, to: &ChatAddress, name: &str, content: Vec<u8>, comment: &str) -> ApiResult<()> {
        let mut body = message::plain(comment);
        body["attachments"] = json!([{"id": 0, "filename": name}]);
        let add_form = |request: RequestBuilder| {
            let file = Part::bytes(content.clone()).file_name(name.to_owned());
            let form = Form::new()
                .percent_encode_noop()
                .text("payload_json", body.to_string())
                .part("files[0]", file);
            request.multipart(form).timeout(TRANSFER_TIMEOUT)
        };
        self.create(to, add_form).await.map(drop)
    }

    async fn download(&self, attachment: &Attachment, limit: usize) -> ApiResult<Vec<u8>> {
        let url = self.rest.trusted(&attachment.url, &FILE_HOSTS)?;
        self.rest.transfer(self.rest.client().get(url).header(USER_AGENT, AGENT), limit).await
    }
}

/// A thread is a channel of its own.
fn own_id(address: &ChatAddress) -> &str {
    address.thread.as_ref().unwrap_or(&address.channel)
}

fn messages(address: &ChatAddress) -> String {
    format!("channels/{}/messages", own_id(address))
}

/// Discord refuses a PUT or a POST that gives no length.
fn without_body(request: RequestBuilder) -> RequestBuilder {
    request.header(hyper::header::CONTENT_LENGTH, 0)
}
