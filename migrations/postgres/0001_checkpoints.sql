-- One row for each sink that writes to this database. It changes in the same transaction as the sink's
-- rows, so after a crash it says whether they landed. tidepoll runs this itself if the table is missing.
CREATE TABLE IF NOT EXISTS tidepoll_checkpoints (
    owner text NOT NULL PRIMARY KEY, -- a hash of the next three
    state text NOT NULL,
    job text NOT NULL,
    sink text NOT NULL,
    epoch bigint NOT NULL,
    commit_number bigint NOT NULL
);
