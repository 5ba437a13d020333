ALTER TABLE jobs ADD COLUMN node TEXT; -- The name of the cluster's node that it has run on
