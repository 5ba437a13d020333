-- What was wrong with a job's credential before any call was made, as JSON. A schedule is skipped while its agent's
-- last job has failed for the problem that its next would meet.
ALTER TABLE jobs ADD COLUMN credential_problem TEXT;
