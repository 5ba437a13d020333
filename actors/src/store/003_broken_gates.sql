-- Whether the last scheduled run was skipped because its gate could give no answer. Earlier formats said so
-- only in the note.
ALTER TABLE cursors ADD COLUMN gate_is_broken INTEGER NOT NULL DEFAULT 0;
UPDATE cursors SET gate_is_broken = 1 WHERE note GLOB 'the gate is broken*';
