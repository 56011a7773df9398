-- One row for each sink that writes to this database. It changes in the same transaction as the sink's
-- rows, so after a crash it says whether they landed. tidepoll runs this itself if the table is missing.
CREATE TABLE IF NOT EXISTS tidepoll_checkpoints (
    owner TEXT NOT NULL PRIMARY KEY, -- a hash of the next three
    state TEXT NOT NULL,
    job TEXT NOT NULL,
    sink TEXT NOT NULL,
    epoch INTEGER NOT NULL,
    commit_number INTEGER NOT NULL
);
