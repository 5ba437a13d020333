//! Delivers one hook, with retries.

use std::time::Duration;

use drover_config::{Fleet, HookAction};

use super::error::{DeliveryError, Retry};
use super::{chat, http, payload};
use crate::actor::Reporter;
use crate::job::HookStatus;
use crate::policy::backoff::doubled;
use crate::process::Script;
use crate::store::{Delivery, Store};

const ATTEMPTS: u32 = 5;

const FIRST_BACKOFF: Duration = Duration::from_secs(1);

const LONGEST_WAIT: Duration = Duration::from_secs(15 * 60);

const DETAIL_CHARS: usize = 500;

/// One try at a hook. It is still `Pending` if there will be another.
#[derive(Clone)]
pub(crate) struct Attempt {
    pub id: i64,
    pub status: HookStatus,
    pub detail: String,
}

pub(super) async fn deliver(fleet: &Fleet, store: &Store, delivery: &Delivery, parent: &Reporter<Attempt>) {
    for attempt in 1.. {
        let backoff = doubled(FIRST_BACKOFF, attempt - 1);
        let (status, detail, pause) = match try_once(fleet, store, delivery).await {
            Ok(answer) => (HookStatus::Delivered, answer, None),
            Err(DeliveryError { why, retry }) => match retry {
                Retry::After(pause) if pause > LONGEST_WAIT => {
                    (HookStatus::Failed, format!("{why}; it asked for a wait of {} s", pause.as_secs()), None)
                }
                Retry::After(pause) if attempt < ATTEMPTS => {
                    (HookStatus::Pending, why, Some(pause.max(backoff)))
                }
                Retry::Soon if attempt < ATTEMPTS => (HookStatus::Pending, why, Some(backoff)),
                _ => (HookStatus::Failed, why, None),
            },
        };
        let detail = format!("{:.DETAIL_CHARS$}", fleet.secrets.redact(detail.trim()));
        parent.report(Attempt { id: delivery.id, status, detail });
        let Some(pause) = pause else { return };
        tokio::time::sleep(pause).await;
    }
}

async fn try_once(fleet: &Fleet, store: &Store, delivery: &Delivery) -> Result<String, DeliveryError> {
    let (Delivery { target, job, .. }, id) = (delivery, delivery.id);
    let action = action(fleet, delivery)?;
    let payload = store.transact(move |tables| tables.hook_payload(id)).await;
    let payload = payload.map_err(|error| DeliveryError { why: error.to_string(), retry: Retry::Soon })?;
    match action {
        HookAction::Shell { command, timeout } => {
            // It is the user's own command, so it gets the secrets that agents do not.
            let mut shell = Script::new(fleet, &target.directory, &command);
            shell.add_env(fleet.environment.iter().filter(|(name, _)| fleet.is_private(name)));
            Ok(shell.run(payload, timeout.0).await.map_err(|why| format!("it {why}"))?)
        }
        HookAction::Webhook { url, method, headers, timeout } => {
            let key = ("Idempotency-Key".to_owned(), format!("{job}-{id}"));
            let call = http::Call {
                method,
                url,
                headers: [key].into_iter().chain(headers).collect(),
                timeout: timeout.0,
            };
            call.send(fleet, payload).await.map(|reply| reply.status.to_string())
        }
        HookAction::Slack { channel_id, bot_token_env } => {
            chat::slack(fleet, &channel_id, &bot_token_env, &payload::without_metadata(&payload)).await
        }
        HookAction::Discord { channel_id, bot_token_env } => {
            chat::discord(fleet, &channel_id, &bot_token_env, &payload::without_metadata(&payload)).await
        }
    }
}

fn action(fleet: &Fleet, Delivery { target, agent, .. }: &Delivery) -> Result<HookAction, String> {
    let text = fleet
        .secrets
        .unseal(&target.action)
        .map_err(|name| format!("the secret {name} has changed, or is no longer set"))?;
    let action = serde_json::from_str(&text).map_err(|error| error.to_string())?;
    // Format 1 named some secrets by their place in a list, which may now be another hook's.
    let is_configured = || {
        let lists = fleet.agents.get(agent).map(|agent| &agent.hooks).into_iter();
        let mut hooks =
            lists.flat_map(|hooks| [&hooks.after_run, &hooks.on_error, &hooks.on_approval]).flatten();
        hooks.any(|hook| hook.action == action)
    };
    if target.action.is_checked() || is_configured() {
        Ok(action)
    } else {
        Err("it has changed or was removed since an earlier drover queued it, so its secrets are unknown"
            .into())
    }
}
