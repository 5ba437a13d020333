ALTER TABLE jobs ADD COLUMN approvals TEXT NOT NULL DEFAULT '[]'; -- JSON: how each call that waited was decided

-- An `address` is JSON: a service, a channel and perhaps a thread.

-- The subject that the next message at an address gets. A reset or an expiry puts another in its place.
CREATE TABLE chat_conversations (
    agent        TEXT NOT NULL,
    address      TEXT NOT NULL,
    subject      TEXT NOT NULL,
    last_used_at INTEGER NOT NULL,
    reset_at     INTEGER,
    joined_with  TEXT NOT NULL, -- the id of the agent's first message there, or empty
    PRIMARY KEY (agent, address)
) STRICT;

-- The inbox: the messages that a bot has dealt with, so that it deals with none twice.
CREATE TABLE chat_messages (
    seq         INTEGER PRIMARY KEY AUTOINCREMENT,
    bot         TEXT NOT NULL,
    channel     TEXT NOT NULL,
    id          TEXT NOT NULL,
    agent       TEXT NOT NULL,
    address     TEXT NOT NULL, -- where its answer goes
    user        TEXT NOT NULL,
    kind        TEXT NOT NULL,
    sent_at     INTEGER NOT NULL,
    received_at INTEGER NOT NULL,
    job         TEXT,          -- the first of its run, until that is pruned
    is_open     INTEGER NOT NULL, -- its answer is not in the outbox yet
    UNIQUE (bot, channel, id)
) STRICT;

CREATE INDEX chat_messages_open ON chat_messages (seq) WHERE is_open;
CREATE INDEX chat_messages_by_user ON chat_messages (bot, user, sent_at);
CREATE INDEX chat_messages_by_age ON chat_messages (received_at) WHERE job IS NULL;
CREATE INDEX chat_messages_by_job ON chat_messages (job) WHERE job IS NOT NULL;

-- The tool calls that are shown at an address, until their decision is too.
CREATE TABLE chat_approvals (
    seq     INTEGER PRIMARY KEY AUTOINCREMENT,
    id      TEXT NOT NULL,
    job     TEXT NOT NULL,
    agent   TEXT NOT NULL,
    address TEXT NOT NULL,
    call    TEXT NOT NULL, -- JSON
    UNIQUE (id, address)
) STRICT;

-- The outbox of the bots is the posts that are pending.
CREATE TABLE chat_posts (
    seq        INTEGER PRIMARY KEY AUTOINCREMENT,
    key        TEXT NOT NULL UNIQUE,
    agent      TEXT NOT NULL,
    address    TEXT NOT NULL,
    job        TEXT,
    version    INTEGER NOT NULL,
    changed_at INTEGER NOT NULL,
    is_pending INTEGER NOT NULL,
    remote_id  TEXT,          -- the service's id for the message
    tried      TEXT,          -- JSON: a try at posting it, which may have worked
    content    TEXT NOT NULL  -- JSON
) STRICT;

CREATE INDEX chat_posts_pending ON chat_posts (seq) WHERE is_pending;
CREATE INDEX chat_posts_by_remote_id ON chat_posts (remote_id) WHERE remote_id IS NOT NULL;
CREATE INDEX chat_posts_by_age ON chat_posts (changed_at) WHERE job IS NULL;
CREATE INDEX chat_posts_by_job ON chat_posts (job) WHERE job IS NOT NULL;

-- What a connection carries over to the next start.
CREATE TABLE chat_connections (
    bot         TEXT PRIMARY KEY, -- its service and its user id
    heard_until INTEGER, -- every message up to this time has been dealt with
    session     TEXT,    -- JSON: the session on Discord's gateway
    identifies  TEXT NOT NULL DEFAULT '[]' -- JSON: when its latest sessions began
) STRICT;
