-- The log gets a new table, because its bodies are no longer text: `src/store/body.rs` has their layout.
-- `size` is the length of the JSON. In the transaction that runs this script, crdlite moves the rows of
-- `log_1` over, indexes the current objects among them, and drops it.
-- `written_at` is in Unix milliseconds, and `written_by` is `user:NAME`, `controller:NAME` or `server`. Versions
-- from the first format have 0 and ''.
ALTER TABLE log RENAME TO log_1;
CREATE TABLE log (
    revision  INTEGER PRIMARY KEY,
    resource  TEXT    NOT NULL,
    namespace TEXT    NOT NULL,
    name      TEXT    NOT NULL,
    previous  INTEGER NOT NULL,
    form      INTEGER NOT NULL,
    size      INTEGER NOT NULL,
    key_id    INTEGER NOT NULL DEFAULT 0,
    written_at INTEGER NOT NULL DEFAULT 0,
    written_by TEXT NOT NULL DEFAULT '',
    body      BLOB
) STRICT;

-- What one type's changes replaced, for a page at a past revision. A create adds nothing to it.
CREATE INDEX log_replacements ON log (resource, revision, previous) WHERE previous > 0;

-- `key_id` is the key that a body is encrypted with, or 0: see `src/store/encryption/mod.rs`.
CREATE INDEX log_by_key ON log (key_id) WHERE key_id > 0;

-- `terms` are the digests of an object's labels and indexed fields: see `src/store/index/terms.rs`.
-- `serial` is the revision at which the object got its first term, or 0.
ALTER TABLE objects ADD COLUMN serial INTEGER NOT NULL DEFAULT 0;
ALTER TABLE objects ADD COLUMN terms TEXT NOT NULL DEFAULT '';

-- The objects that have each term. An `entry` is a term followed by a namespace. Its rows are in the order of
-- `serial` and not of `name`, so the creates of one commit share a page.
CREATE TABLE terms (
    entry  TEXT    NOT NULL,
    serial INTEGER NOT NULL,
    name   TEXT    NOT NULL,
    PRIMARY KEY (entry, serial)
) STRICT, WITHOUT ROWID;

-- The rows of `terms` whose object was removed at `revision`. They lie far apart, so compaction deletes
-- them, and a large deletion does not wait for that.
CREATE TABLE dead_terms (
    revision INTEGER NOT NULL,
    entry    TEXT    NOT NULL,
    serial   INTEGER NOT NULL,
    PRIMARY KEY (revision, entry)
) STRICT, WITHOUT ROWID;

-- The fields for which every write stores a term. `pending` is 0 once the objects that were there before
-- have theirs too. Until then it is a random number, which tells one attempt from another.
CREATE TABLE indexed_fields (
    resource TEXT    NOT NULL,
    path     TEXT    NOT NULL,
    pending  INTEGER NOT NULL,
    PRIMARY KEY (resource, path)
) STRICT, WITHOUT ROWID;
INSERT INTO indexed_fields (resource, path, pending) VALUES
    ('events', 'involvedObject.name', 0),
    ('events', 'involvedObject.uid', 0),
    ('pods', 'spec.nodeName', 0),
    ('pods', 'status.phase', 0),
    ('resourceslices.resource.k8s.io', 'spec.nodeName', 0),
    ('secrets', 'type', 0);

-- The objects annotated `lifecycle.crdlite/protect: always` that are not terminating.
CREATE TABLE protected (
    resource  TEXT NOT NULL,
    namespace TEXT NOT NULL,
    name      TEXT NOT NULL,
    PRIMARY KEY (resource, namespace, name)
) STRICT, WITHOUT ROWID;
CREATE INDEX protected_by_namespace ON protected (namespace);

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
