-- From this format on, a line of a job's log may name the call that started its subagent.

-- SQLite writes a whole row for each change of it, and a job's row changes with every turn.
CREATE TABLE prompts (
    job  INTEGER PRIMARY KEY, -- its `seq`
    text TEXT NOT NULL        -- JSON: text, with secrets named instead of written out
) STRICT;

INSERT INTO prompts SELECT seq, prompt FROM jobs;

-- What a list shows of the prompt, as plain text.
ALTER TABLE jobs RENAME COLUMN prompt TO prompt_start;
UPDATE jobs SET prompt_start = (
    SELECT substr(group_concat(coalesce(value ->> 'text', '[redacted]'), '' ORDER BY key), 1, 300) FROM json_each(prompt_start)
);

-- The schema keeps to what an older `sqlite3` can parse, or that could open no table at all.
-- `visible` is drover's own function. An output is indexed by its keys and values, as its summary has JSON's escapes.
CREATE VIEW job_texts AS
SELECT seq,
       visible((SELECT group_concat(value ->> 'text', ' ') FROM json_each(text))) AS prompt,
       visible(coalesce((SELECT group_concat(iif(typeof(key) = 'text', key, '') || ' ' || coalesce(atom, ''), ' ')
                         FROM json_tree(output)), summary)) AS answer,
       visible(error) AS error
FROM jobs JOIN prompts ON job = seq;

-- An index of words. It holds no copy of the texts, and its `rowid` is the job's `seq`.
CREATE VIRTUAL TABLE words USING fts5(
    prompt, answer, error, content = '', contentless_delete = 1, tokenize = 'unicode61 remove_diacritics 2'
);

INSERT INTO words (rowid, prompt, answer, error) SELECT * FROM job_texts;

CREATE TRIGGER index_prompt AFTER INSERT ON prompts BEGIN
    INSERT INTO words (rowid, prompt, answer, error) SELECT * FROM job_texts WHERE seq = new.job;
END;

CREATE TRIGGER index_outcome AFTER UPDATE OF summary, error ON jobs BEGIN
    DELETE FROM words WHERE rowid = new.seq;
    INSERT INTO words (rowid, prompt, answer, error) SELECT * FROM job_texts WHERE seq = new.seq;
END;

CREATE TRIGGER forget_texts AFTER DELETE ON jobs BEGIN
    DELETE FROM words WHERE rowid = old.seq;
    DELETE FROM prompts WHERE job = old.seq;
    UPDATE pull_requests SET job = NULL WHERE url = old.pull_request_url AND job = old.id;
END;

CREATE INDEX jobs_failed ON jobs (finished_at) WHERE status = 'failed';
CREATE INDEX jobs_completed ON jobs (agent, schedule, seq) WHERE status = 'completed' AND schedule IS NOT NULL;
CREATE INDEX jobs_warned ON jobs (finished_at)
    WHERE status = 'completed' AND (warnings != '[]' OR permission_denials != '[]' OR blocked_hosts != '[]');
CREATE INDEX hooks_failed ON hooks (job) WHERE status = 'failed';
CREATE INDEX cursors_broken ON cursors (agent) WHERE gate_is_broken;

-- The pull requests that drover has not yet seen merged or closed. A row outlasts its jobs.
CREATE TABLE pull_requests (
    url        TEXT PRIMARY KEY,
    agent      TEXT NOT NULL,
    job        TEXT, -- the latest that has worked on it, unless that is pruned
    branch     TEXT NOT NULL,
    title      TEXT NOT NULL,
    opened_at  INTEGER NOT NULL,
    checked_at INTEGER NOT NULL DEFAULT 0 -- when its forge was last asked
) STRICT;

INSERT OR REPLACE INTO pull_requests (url, agent, job, branch, title, opened_at)
SELECT pull_request_url, agent, id, changes ->> 'branch', 'Changes by ' || agent, coalesce(finished_at, created_at)
FROM jobs WHERE pull_request_url IS NOT NULL AND changes ->> 'branch' IS NOT NULL ORDER BY seq;
