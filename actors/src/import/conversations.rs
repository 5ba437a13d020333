//! Takes over the conversations that herdctl's chat connectors have stored.

use std::collections::BTreeMap;
use std::fs;

use drover_config::{Agent, ChatService, parse_yaml};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use uuid::Uuid;

use crate::job::{ChatAddress, Session, SessionScope, Subject};
use crate::store::{Conversation, QueryResult, StateDir, Tables};

#[derive(Deserialize)]
struct ConversationsFile {
    channels: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    session_id: Uuid,
    last_message_at: Timestamp,
}

/// Imports those of one bot, unless that has been done. They are taken to have run in `scope`, which herdctl does not
/// record.
pub(crate) fn import_conversations(
    tables: &Tables,
    state: &StateDir,
    agent: &Agent,
    service: ChatService,
    scope: &SessionScope,
) -> QueryResult<()> {
    let name = format!("{service}-sessions/{}.yaml", agent.name);
    let Ok(text) = fs::read_to_string(state.path().join(&name)) else { return Ok(()) };
    if !tables.begin_import(&name)? {
        return Ok(());
    }
    let mut entries = match parse_yaml::<ConversationsFile>(&text) {
        Ok(file) => {
            let read = |(channel, entry)| Some((channel, serde_json::from_value::<Entry>(entry).ok()?));
            file.channels.into_iter().filter_map(read).collect()
        }
        Err(why) => {
            tracing::warn!(agent = %agent.name, "herdctl's {name} is damaged, so its conversations begin anew: {why:.200}");
            Vec::new()
        }
    };
    // herdctl could give two channels one session. It goes to the one that has used it last.
    entries.sort_by_key(|(_, entry)| std::cmp::Reverse(entry.last_message_at));
    for (channel, Entry { session_id: id, last_message_at: last_used_at }) in entries {
        let address = ChatAddress::of_channel(service, &channel);
        let subject = Subject::of_chat(&address);
        let session =
            Session { id, scope: scope.clone(), subject: Some(subject.clone()), last_used_at, strikes: 0 };
        if tables.conversation(&agent.name, &address)?.is_some() || !tables.import_chat_session(&session)? {
            continue;
        }
        tables.save_conversation(&Conversation {
            agent: agent.name.clone(),
            address,
            subject,
            last_used_at,
            reset_at: None,
            joined_with: String::new(),
        })?;
        if let Err(error) = super::transcript::copy_for_container(state, &agent.name, id) {
            tracing::warn!(agent = %agent.name, "the transcript of herdctl's session {id} cannot be copied: {error}");
        }
    }
    Ok(())
}
