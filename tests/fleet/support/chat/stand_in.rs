//! A test's handle on a running service.

use std::sync::{Arc, Mutex, MutexGuard};

use axum::Router;
use axum::extract::{DefaultBodyLimit, Request};
use axum::serve::ListenerExt;
use tokio_util::task::AbortOnDropHandle;

use super::super::RUNTIME;
use super::ledger::File;
use super::service::{Service, handle};
use super::{Chat, Place, PostFault, Posted};

pub struct StandIn<S: Service> {
    state: Arc<Mutex<S>>,
    _task: AbortOnDropHandle<std::io::Result<()>>,
}

impl<S: Service> StandIn<S> {
    pub fn start() -> Self {
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let state = Arc::new(Mutex::new(S::new(listener.local_addr().unwrap().to_string())));
        let shared = state.clone();
        let router = Router::new()
            .fallback(move |request: Request| handle(shared.clone(), request))
            .layer(DefaultBodyLimit::disable());
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let task = RUNTIME.spawn(axum::serve(listener, router).into_future());
        Self { state, _task: AbortOnDropHandle::new(task) }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, S> {
        self.state.lock().unwrap()
    }
}

impl<S: Service> Drop for StandIn<S> {
    fn drop(&mut self) {
        if let Ok(mut service) = self.state.lock() {
            service.sockets().open.clear();
        }
    }
}

impl<S: Service> Chat for StandIn<S> {
    fn send_sockets_to(&self, tls: &str) {
        self.state().sockets().tls = Some(tls.into());
    }

    fn variables(&self) -> Vec<(&'static str, String)> {
        self.state().variables()
    }

    fn channel(&self, n: usize) -> Place {
        Place { channel: S::channel(n), thread: None }
    }

    fn direct(&self, user: &str) -> Place {
        Place { channel: self.state().direct(user), thread: None }
    }

    fn user(&self, n: usize) -> String {
        S::user(n)
    }

    fn mention(&self) -> String {
        format!("<@{}>", S::BOT)
    }

    fn say(&self, user: &str, place: &Place, text: &str) -> String {
        self.upload(user, place, text, &[])
    }

    fn say_as_bot(&self, place: &Place, text: &str) -> String {
        self.say(S::OTHER_BOT, place, text)
    }

    fn upload(&self, user: &str, place: &Place, text: &str, files: &[(&str, &str, &[u8])]) -> String {
        let file = |&(name, media_type, content): &(&str, &str, &[u8])| File {
            name: name.into(),
            media_type: media_type.into(),
            content: content.into(),
        };
        self.state().say(user, place, text, &files.iter().map(file).collect::<Vec<_>>())
    }

    fn open_thread(&self, place: &Place, message: &str) -> Place {
        self.state().open_thread(place, message);
        Place { channel: place.channel.clone(), thread: Some(message.into()) }
    }

    fn redeliver(&self, message: &str) {
        self.state().redeliver(message);
    }

    fn click(&self, user: &str, message: &str, label: &str) {
        let button = self.state().ledger().message(message).buttons.get(label).cloned();
        let button = button.unwrap_or_else(|| panic!("the message {message} never had a button {label:?}"));
        self.state().click(user, message, button);
    }

    fn posts(&self) -> Vec<Posted> {
        let mut service = self.state();
        service
            .ledger()
            .messages
            .iter()
            .filter(|message| message.ours)
            .map(|ours| ours.posted.clone())
            .collect()
    }

    fn private_replies(&self) -> Vec<(String, String)> {
        self.state().ledger().private_replies.clone()
    }

    fn reactions(&self, message: &str) -> Vec<String> {
        self.state().ledger().message(message).reactions.clone()
    }

    fn violations(&self) -> Vec<String> {
        self.state().ledger().violations.clone()
    }

    fn sockets(&self) -> usize {
        self.state().sockets().open.values().filter(|socket| socket.ready).count()
    }

    fn connections(&self) -> usize {
        self.state().sockets().ever_opened
    }

    fn drop_sockets(&self) {
        let mut service = self.state();
        for socket in std::mem::take(&mut service.sockets().open).into_keys() {
            service.on_close(socket, None);
        }
    }

    fn refresh(&self) {
        self.state().refresh();
    }

    fn forget(&self) {
        self.state().forget();
    }

    fn refuse_connections(&self, refuse: bool) {
        self.state().sockets().refused = refuse;
    }

    fn fail_posts(&self, faults: Vec<PostFault>) {
        self.state().ledger().faults = faults.into();
    }
}
