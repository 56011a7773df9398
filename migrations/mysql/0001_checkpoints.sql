-- One row for each sink that writes to this database. It changes in the same transaction as the sink's
-- rows, so after a crash it says whether they landed. tidepoll runs this itself if the table is missing.
CREATE TABLE IF NOT EXISTS tidepoll_checkpoints (
    owner CHAR(32) CHARACTER SET ascii NOT NULL PRIMARY KEY, -- a hash of the next three
    state TEXT NOT NULL,
    job TEXT NOT NULL,
    sink TEXT NOT NULL,
    epoch BIGINT NOT NULL,
    commit_number BIGINT NOT NULL
) ENGINE = InnoDB CHARACTER SET utf8mb4;
