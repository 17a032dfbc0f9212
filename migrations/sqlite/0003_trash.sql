-- When each version was written, in Unix milliseconds, and on whose behalf: `user:NAME`, `controller:NAME` or
-- `server`. Versions from before this format have 0 and ''.
ALTER TABLE log ADD COLUMN written_at INTEGER NOT NULL DEFAULT 0;
ALTER TABLE log ADD COLUMN written_by TEXT NOT NULL DEFAULT '';

-- The deletion that marked an object or took an owner, and who asked for it. These outlast the deletion's
-- entry in the trash.
ALTER TABLE terminating ADD COLUMN deletion INTEGER NOT NULL DEFAULT 0;
ALTER TABLE terminating ADD COLUMN asked_by TEXT NOT NULL DEFAULT '';
UPDATE terminating SET deletion = revision;
ALTER TABLE changed_owners ADD COLUMN deletion INTEGER NOT NULL DEFAULT 0;
ALTER TABLE changed_owners ADD COLUMN asked_by TEXT NOT NULL DEFAULT '';
UPDATE changed_owners SET deletion = revision;

-- The entries of the trash. `TrashEntry` in src/store/trash/mod.rs explains the columns.
CREATE TABLE deletions (
    id          INTEGER PRIMARY KEY,
    resource    TEXT    NOT NULL,
    namespace   TEXT    NOT NULL,
    name        TEXT    NOT NULL,
    kind        INTEGER NOT NULL,
    token       TEXT    NOT NULL,
    request     TEXT    NOT NULL,
    asked_by    TEXT    NOT NULL,
    asked_at    INTEGER NOT NULL,
    changed_at  INTEGER NOT NULL,
    last_change INTEGER NOT NULL,
    state       INTEGER NOT NULL,
    objects     INTEGER NOT NULL,
    kept        INTEGER NOT NULL,
    terminating INTEGER NOT NULL,
    bytes       INTEGER NOT NULL,
    incomplete  INTEGER NOT NULL
) STRICT;
CREATE INDEX deletions_by_token ON deletions (token) WHERE token <> '';
CREATE INDEX deletions_busy ON deletions (state) WHERE state > 0;

-- What each entry holds. The version itself stays in the log, at `revision`, for as long as it has a row here.
-- `replaced` is the change that marked, removed or rewrote it. `lost_owners` is a JSON list of uids, or ''.
CREATE TABLE trash (
    deletion    INTEGER NOT NULL,
    stage       INTEGER NOT NULL,
    replaced    INTEGER NOT NULL,
    revision    INTEGER NOT NULL,
    resource    TEXT    NOT NULL,
    namespace   TEXT    NOT NULL,
    name        TEXT    NOT NULL,
    uid         TEXT    NOT NULL,
    bytes       INTEGER NOT NULL,
    lost_owners TEXT    NOT NULL,
    PRIMARY KEY (deletion, stage, replaced)
) STRICT, WITHOUT ROWID;
CREATE INDEX trash_by_change ON trash (replaced);

-- The sum of `trash.bytes`.
CREATE TABLE trash_size (bytes INTEGER NOT NULL) STRICT;
INSERT INTO trash_size (bytes) VALUES (0);

-- Empty but during a purge, which overwrites the free pages of a large file with its rows.
CREATE TABLE filler (zeros TEXT NOT NULL) STRICT;
