-- From this format on, sealed text holds a checksum beside the name of each secret.

-- How strongly its recent failures suggest that the session itself is at fault.
ALTER TABLE sessions ADD COLUMN strikes INTEGER NOT NULL DEFAULT 0;

-- Usage limits that were met. A credential is named by a digest.
CREATE TABLE new_holds (
    account  TEXT NOT NULL,
    model    TEXT NOT NULL,    -- empty if the limit is on all models
    until    INTEGER NOT NULL, -- the reset that the API stated
    probe_at INTEGER NOT NULL, -- when jobs try again, at the reset or before it
    PRIMARY KEY (account, model)
) STRICT;

INSERT INTO new_holds SELECT account, '', until, min(until, unixepoch('now', '+3 hours') * 1000) FROM holds;
DROP TABLE holds;
ALTER TABLE new_holds RENAME TO holds;
