//! Calls to Slack's Web API.

use async_trait::async_trait;
use hyper::Method;
use hyper::header::CONTENT_TYPE;
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::{error, message};
use crate::chat::api::{Api, ApiError, ApiResult, Identity, Incoming, Span, items, text, unless_done};
use crate::chat::connection::{Credentials, Token};
use crate::chat::rest::{Answer, Rest};
use crate::job::{Attachment, ChatAddress, ChatText, MessageId};

const FILE_HOSTS: [&str; 1] = ["files.slack.com"];

/// The most of a history that is read, in pages of 200.
const MAX_PAGES: usize = 5;

pub(in crate::chat) struct Slack {
    pub(super) rest: Rest,
    bot: Token,
    app: Option<Token>,
    identity: OnceCell<Identity>,
}

impl Slack {
    pub fn new(client: Client, Credentials { service, api, bot, app }: &Credentials) -> Self {
        Self {
            rest: Rest::new(*service, client, api),
            bot: bot.clone(),
            app: app.clone(),
            identity: OnceCell::new(),
        }
    }

    /// An address that serves for one socket.
    pub(super) async fn socket_address(&self) -> ApiResult<String> {
        let token = self.app.as_ref().unwrap_or(&self.bot);
        let request = || {
            self.rest
                .request(Method::POST, "apps.connections.open")
                .bearer_auth(&token.value)
                .form(&json!({}))
        };
        match self.rest.call("apps.connections.open", request).await?.body {
            answer if answer["ok"] == true => Ok(text(&answer["url"]).into()),
            answer => Err(error::of(&answer, token, true)),
        }
    }

    /// The bot's scopes. `None` if Slack does not say.
    pub(super) async fn scopes(&self) -> ApiResult<Option<Vec<String>>> {
        Ok(self
            .call("auth.test", "", |request| request.form(&json!({})))
            .await?
            .header("x-oauth-scopes")
            .map(|list| list.split(',').map(|scope| scope.trim().to_owned()).collect()))
    }

    /// Shows a text to one person only.
    pub(super) async fn whisper(&self, at: &ChatAddress, user: &str, text: &str) -> ApiResult<Value> {
        self.write(
            "chat.postEphemeral",
            in_thread(json!({"channel": at.channel, "user": user, "text": text}), at),
        )
        .await
    }

    async fn write(&self, method: &str, body: Value) -> ApiResult<Value> {
        // Only posts are limited for each channel.
        let bucket = if method == "chat.postMessage" { text(&body["channel"]) } else { "" };
        let add = |request: RequestBuilder| {
            request.header(CONTENT_TYPE, "application/json; charset=utf-8").body(body.to_string())
        };
        Ok(self.call(method, bucket, add).await?.body)
    }

    /// For the methods that take no JSON.
    async fn form(&self, method: &str, fields: &Value) -> ApiResult<Value> {
        Ok(self.call(method, "", |request| request.form(fields)).await?.body)
    }

    async fn call(
        &self,
        method: &str,
        bucket: &str,
        add_body: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> ApiResult<Answer> {
        let request = || add_body(self.rest.request(Method::POST, method).bearer_auth(&self.bot.value));
        let answer = self.rest.call(&format!("{method} {bucket}"), request).await?;
        if answer.body["ok"] == true { Ok(answer) } else { Err(error::of(&answer.body, &self.bot, false)) }
    }
}

#[async_trait]
impl Api for Slack {
    async fn identity(&self) -> ApiResult<&Identity> {
        let ask = async || {
            let answer = self.form("auth.test", &json!({})).await?;
            Ok(Identity { id: text(&answer["user_id"]).into(), name: text(&answer["user"]).into() })
        };
        self.identity.get_or_try_init(ask).await
    }

    async fn read(&self, raw: &Value) -> ApiResult<Option<Incoming>> {
        Ok(message::read(raw, &self.identity().await?.id))
    }

    async fn history(&self, address: &ChatAddress, span: Span<'_>) -> ApiResult<Vec<Value>> {
        let mut fields = json!({"channel": address.channel, "limit": 200});
        let (bound, value) = match span {
            Span::After(time) => ("oldest", time.as_second().to_string()),
            Span::Before(id, _) => ("latest", id.to_owned()),
        };
        fields[bound] = value.as_str().into();
        address.thread.iter().for_each(|root| fields["ts"] = root.as_str().into());
        let method = if address.thread.is_some() { "conversations.replies" } else { "conversations.history" };
        let mut messages = Vec::new();
        for _ in 0..MAX_PAGES {
            let page = self.form(method, &fields).await?;
            messages.extend(items(&page["messages"]).iter().filter(|message| message.is_object()).cloned());
            match text(&page["response_metadata"]["next_cursor"]) {
                "" => break,
                cursor => fields["cursor"] = cursor.into(),
            }
        }
        // A thread's root comes with every page, whatever the bounds. All ids have the same length.
        messages.retain(|message| {
            (text(&message["ts"]) > value.as_str()) == (bound == "oldest") && message["ts"] != value
        });
        messages.sort_by(|one, other| text(&one["ts"]).cmp(text(&other["ts"])));
        messages.dedup_by(|one, other| one["ts"] == other["ts"]);
        messages.iter_mut().for_each(|message| message["channel"] = address.channel.as_str().into());
        if let Span::Before(_, count) = span {
            let root = usize::from(address.thread.is_some()).min(messages.len());
            messages.drain(root..messages.len().saturating_sub(count).max(root));
        }
        Ok(messages)
    }

    fn recognize(&self, raw: &Value, marker: &str, _: &str) -> Option<String> {
        (raw["blocks"][0]["block_id"] == marker).then(|| text(&raw["ts"]).into())
    }

    async fn post(&self, to: &ChatAddress, marker: &str, message: &ChatText) -> ApiResult<String> {
        let mut body = in_thread(message::write(&to.channel, marker, message), to);
        // A preview would fetch an address of the agent's choosing.
        (body["unfurl_links"], body["unfurl_media"]) = (false.into(), false.into());
        Ok(text(&self.write("chat.postMessage", body).await?["ts"]).into())
    }

    async fn edit(&self, at: &ChatAddress, id: &str, marker: &str, message: &ChatText) -> ApiResult<()> {
        let mut body = message::write(&at.channel, marker, message);
        body["ts"] = id.into();
        unless_done(self.write("chat.update", body).await, &["message_not_found"])
    }

    async fn delete(&self, at: &ChatAddress, id: &str) -> ApiResult<()> {
        unless_done(
            self.write("chat.delete", json!({"channel": at.channel, "ts": id})).await,
            &["message_not_found"],
        )
    }

    async fn react(&self, MessageId { channel, id }: &MessageId, emoji: &str, is_on: bool) -> ApiResult<()> {
        let method = if is_on { "reactions.add" } else { "reactions.remove" };
        let result = self.write(method, json!({"channel": channel, "timestamp": id, "name": emoji})).await;
        unless_done(result, &["already_reacted", "no_reaction", "message_not_found"])
    }

    async fn upload(&self, to: &ChatAddress, name: &str, content: Vec<u8>, comment: &str) -> ApiResult<()> {
        let slot = self
            .form("files.getUploadURLExternal", &json!({"filename": name, "length": content.len()}))
            .await?;
        let url = self.rest.trusted(text(&slot["upload_url"]), &FILE_HOSTS)?;
        self.rest.transfer(self.rest.client().post(url).body(content), 1 << 20).await?;
        let files = json!([{"id": slot["file_id"], "title": name}]);
        let mut body = in_thread(json!({"files": files, "channel_id": to.channel}), to);
        if !comment.is_empty() {
            body["initial_comment"] = comment.into();
        }
        self.write("files.completeUploadExternal", body).await.map(drop)
    }

    async fn download(&self, attachment: &Attachment, limit: usize) -> ApiResult<Vec<u8>> {
        // Without the scope, Slack sends its sign-in page and no error.
        if self.scopes().await?.is_some_and(|scopes| scopes.iter().all(|scope| scope != "files:read")) {
            return Err(ApiError::refused(error::missing_scope("files:read")));
        }
        let url = self.rest.trusted(&attachment.url, &FILE_HOSTS)?;
        self.rest.transfer(self.rest.client().get(url).bearer_auth(&self.bot.value), limit).await
    }
}

fn in_thread(mut body: Value, address: &ChatAddress) -> Value {
    address.thread.iter().for_each(|root| body["thread_ts"] = root.as_str().into());
    body
}
