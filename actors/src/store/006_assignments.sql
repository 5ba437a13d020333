-- The issues that agents have taken. A row outlasts its jobs, so that no labelling is taken twice.
CREATE TABLE assignments (
    repo      TEXT NOT NULL,
    number    INTEGER NOT NULL,
    agent     TEXT NOT NULL,
    version   INTEGER NOT NULL,
    labelling TEXT NOT NULL,
    is_open   INTEGER NOT NULL, -- its issue or its pull request is still looked at
    subject   TEXT NOT NULL,
    job       TEXT,             -- one whose end it has not noted yet
    record    TEXT NOT NULL,    -- JSON: the whole assignment
    PRIMARY KEY (repo, number, agent),
    UNIQUE (repo, number, labelling)
) STRICT;

CREATE INDEX assignments_open ON assignments (agent, subject) WHERE is_open;
