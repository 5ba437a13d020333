//! Stand-ins for Slack and Discord on loopback, written from the services' documentation. The tests in `stand_ins`
//! check them with `slack-sdk` and `discord.py`.

mod discord;
mod ledger;
mod service;
mod slack;
mod sockets;
mod stand_in;

use std::sync::LazyLock;
use std::time::Duration;

pub use discord::{Discord, GUILD};
use serde_json::Value;
pub use slack::Slack;

/// The path of a Python that has both services' clients.
pub static CHAT_CLIENTS: LazyLock<Option<String>> = LazyLock::new(|| super::script("chat-clients", &[]));

/// A channel, or a thread and the channel that it is in.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub channel: String,
    pub thread: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Posted {
    pub id: String,
    pub place: Place,
    pub text: String,
    /// The arguments that it was posted with, and those of each edit laid over them.
    pub body: Value,
    /// The labels of the buttons that it has now.
    pub buttons: Vec<String>,
    pub edits: usize,
    pub deleted: bool,
    pub files: Vec<(String, Vec<u8>)>,
}

#[derive(Clone, Copy, Debug)]
pub enum PostFault {
    RateLimited(Duration),
    /// Not posted, and answered with 500.
    ServerError,
    /// Posted, but answered with 502.
    AnswerLost,
    /// Posted, and never answered.
    Hang,
    Forbidden,
}

/// What a test can do and see on either service.
pub trait Chat {
    /// The environment that points drover at the stand-in.
    fn variables(&self) -> Vec<(&'static str, String)>;
    /// The channels `0..4` exist and hold the bot.
    fn channel(&self, n: usize) -> Place;
    /// That user's direct messages with the bot.
    fn direct(&self, user: &str) -> Place;
    fn user(&self, n: usize) -> String;
    /// How a message mentions the bot.
    fn mention(&self) -> String;

    /// Posts as a person, and returns the message's id. The text is delivered as it is, with no escaping.
    fn say(&self, user: &str, place: &Place, text: &str) -> String;
    /// Posts as another bot.
    fn say_as_bot(&self, place: &Place, text: &str) -> String;
    /// Each file is a name, a media type and the content.
    fn upload(&self, user: &str, place: &Place, text: &str, files: &[(&str, &str, &[u8])]) -> String;
    fn open_thread(&self, place: &Place, message: &str) -> Place;
    /// Delivers the message's events once more.
    fn redeliver(&self, message: &str);
    /// Works on any button that the message has ever had, as in a stale client.
    fn click(&self, user: &str, message: &str, label: &str);

    /// All that the bot posted, oldest first, deleted messages too.
    fn posts(&self) -> Vec<Posted>;
    /// What the bot showed to one user alone: the user and the text.
    fn private_replies(&self) -> Vec<(String, String)>;
    /// The bot's current reactions.
    fn reactions(&self, message: &str) -> Vec<String>;
    /// What the real service would refuse or punish.
    fn violations(&self) -> Vec<String>;

    /// Has clients open their sockets through a TLS server at this address.
    fn send_sockets_to(&self, tls: &str);
    /// How many sockets are open and ready for events.
    fn sockets(&self) -> usize;
    /// How many sockets were ever opened.
    fn connections(&self) -> usize;
    /// Ends each connection with no close frame.
    fn drop_sockets(&self);
    /// Asks the client to reconnect, and leaves it to close the old socket.
    fn refresh(&self);
    /// Gives up on Slack's unacknowledged envelopes, or refuses to resume Discord's sessions. Open sockets stay open.
    fn forget(&self);
    /// Answers a socket's upgrade with 503.
    fn refuse_connections(&self, refuse: bool);
    /// Sets what becomes of the next calls that post a new message.
    fn fail_posts(&self, faults: Vec<PostFault>);
}
