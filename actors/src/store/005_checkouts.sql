-- From this format on, the folder `changes` holds each job's diff and bundle, and the record of a checked change.

ALTER TABLE jobs ADD COLUMN subject TEXT;
ALTER TABLE jobs ADD COLUMN changes TEXT;      -- JSON
ALTER TABLE jobs ADD COLUMN verification TEXT; -- JSON
ALTER TABLE jobs ADD COLUMN pull_request_url TEXT;
CREATE INDEX jobs_by_subject ON jobs (agent, subject, seq) WHERE subject IS NOT NULL;

ALTER TABLE sessions ADD COLUMN subject TEXT;
CREATE INDEX sessions_by_subject ON sessions (agent, subject, last_used_at);
