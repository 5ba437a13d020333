-- A run is a first job and all that has followed from it. A step is a stage and an item, and has one job for each attempt.
ALTER TABLE jobs ADD COLUMN first_job TEXT; -- null on the first job itself
ALTER TABLE jobs ADD COLUMN run_id TEXT AS (coalesce(first_job, id));
ALTER TABLE jobs ADD COLUMN parent_id TEXT;
ALTER TABLE jobs ADD COLUMN stage INTEGER NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN item INTEGER;
ALTER TABLE jobs ADD COLUMN attempt INTEGER NOT NULL DEFAULT 1;
ALTER TABLE jobs ADD COLUMN transient INTEGER NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN idempotency_key TEXT; -- its digest
ALTER TABLE jobs ADD COLUMN output TEXT;          -- JSON

CREATE INDEX jobs_by_step ON jobs (run_id, stage, item, attempt);
CREATE INDEX jobs_unfinished ON jobs (run_id) WHERE status IN ('pending', 'running');
CREATE INDEX jobs_scheduled ON jobs (agent, schedule, seq) WHERE due_at IS NOT NULL AND imported = 0;
CREATE UNIQUE INDEX jobs_by_key ON jobs (agent, idempotency_key) WHERE idempotency_key IS NOT NULL;

-- A run that has no row has no stages, and is not cancelled.
CREATE TABLE runs (
    id        TEXT PRIMARY KEY,
    cancelled INTEGER NOT NULL DEFAULT 0,
    stages    TEXT NOT NULL DEFAULT '[]' -- JSON: those after the first job, with secrets named instead of written out
) STRICT;

-- What people have sent to running jobs, so that a retry can be told.
CREATE TABLE messages (
    job  TEXT NOT NULL,
    text TEXT NOT NULL -- JSON: text, with secrets named instead of written out
) STRICT;

CREATE INDEX messages_by_job ON messages (job);
