//! A world with a stand-in for one service. When the test ends, that must have had nothing to object to.

use std::ops::Deref;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::support::*;

pub struct Room {
    pub world: World,
    pub service: &'static str,
    chat: Arc<dyn Chat>,
}

impl Room {
    pub fn slack() -> Self {
        Self::with_slack().0
    }

    pub fn discord() -> Self {
        Self::with_discord().0
    }

    pub fn with_slack() -> (Self, Arc<Slack>) {
        let slack = Arc::new(Slack::start());
        (Self::new(World::new(), "slack", slack.clone()), slack)
    }

    pub fn with_discord() -> (Self, Arc<Discord>) {
        let discord = Arc::new(Discord::start());
        (Self::new(World::new(), "discord", discord.clone()), discord)
    }

    pub fn new(mut world: World, service: &'static str, chat: Arc<dyn Chat>) -> Self {
        world.variables.extend(chat.variables());
        Self { world, service, chat }
    }

    /// An agent in these channels, of which the even ones need a mention. `bot` adds to its keys under the service.
    pub fn agent_in(&mut self, name: &str, channels: &[usize], mut bot: Value, keys: &str) -> &mut Self {
        let channel = |&n: &usize| json!({"id": self.channel(n).channel, "mode": if n % 2 == 0 { "mention" } else { "auto" }});
        let channels: Vec<_> = channels.iter().map(channel).collect();
        match self.service {
            "slack" => bot["channels"] = channels.into(),
            _ => bot["guilds"] = json!([{"id": GUILD, "channels": channels}]),
        }
        self.world.agent(name, &format!("chat: {}\n{keys}", json!({self.service: bot})));
        self
    }

    /// The agent `a`, in the channels 0 and 1.
    pub fn agent(&mut self, bot: Value, keys: &str) -> &mut Self {
        self.agent_in("a", &[0, 1], bot, keys)
    }

    /// A hook that posts as the same bot.
    pub fn hook(&self, channel: usize) -> Value {
        let variable = format!("{}_BOT_TOKEN", self.service.to_uppercase());
        json!({"type": self.service, "channel_id": self.channel(channel).channel, "bot_token_env": variable})
    }

    pub fn start(&self) -> Running {
        let supervisor = self.world.start();
        self.connected();
        supervisor
    }

    #[track_caller]
    pub fn connected(&self) {
        until("the bot is connected", || {
            (self.sockets() == 1 && self.status()["state"] == "connected").then_some(())
        });
    }

    pub fn status(&self) -> Value {
        self.world.json(&["status"])["chat"][0].take()
    }

    /// The first user says this, with a mention. Returns the message's id.
    pub fn ask(&self, place: &Place, text: &str) -> String {
        self.say(&self.user(0), place, &format!("{} {text}", self.mention()))
    }

    /// A thread under a message that is not for the bot.
    pub fn thread(&self, channel: usize) -> Place {
        let channel = self.channel(channel);
        self.open_thread(&channel, &self.say(&self.user(0), &channel, "a topic"))
    }

    /// What the bot shows at a place, but for its progress.
    pub fn said(&self, place: &Place) -> Vec<String> {
        let shown = self
            .posts()
            .into_iter()
            .filter(|post| post.place == *place && !post.deleted && !is_progress(post));
        shown.map(|post| post.text).collect()
    }

    /// Waits for the bot's `count`th message at a place, and returns it.
    #[track_caller]
    pub fn answer(&self, place: &Place, count: usize) -> String {
        until("the bot has answered", || self.said(place).get(count - 1).cloned())
    }

    /// Asks, and returns the next thing that the bot says there.
    #[track_caller]
    pub fn exchange(&self, place: &Place, text: &str) -> String {
        let before = self.said(place).len();
        self.ask(place, text);
        self.answer(place, before + 1)
    }

    #[track_caller]
    pub fn post_with(&self, words: &str) -> Posted {
        until(words, || self.posts().into_iter().find(|post| post.text.contains(words)))
    }

    /// Returns once all that was said before has been dealt with, as messages are taken in order.
    #[track_caller]
    pub fn settle(&self) {
        assert_has(self.exchange(&self.thread(0), "!help"), "This is the agent");
    }

    pub fn prompts(&self) -> Vec<String> {
        self.world.jobs().iter().map(|job| text(&job["prompt"]).to_owned()).collect()
    }

    /// All that has reached the model in the latest request.
    pub fn last_request(&self) -> String {
        self.world.requests().last().unwrap().body["messages"].to_string()
    }
}

pub fn is_progress(post: &Posted) -> bool {
    let heading = post.text.lines().next().unwrap_or_default();
    heading.ends_with('…') && heading.starts_with('W')
        || heading.ends_with("tool call")
        || heading.ends_with("tool calls")
}

impl Deref for Room {
    type Target = dyn Chat;

    fn deref(&self) -> &Self::Target {
        &*self.chat
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        assert!(std::thread::panicking() || self.violations().is_empty(), "{:#?}", self.violations());
    }
}
