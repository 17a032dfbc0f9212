-- The log gets a new table, because its bodies are no longer text: `src/store/body.rs` has their layout.
-- `size` is the length of the JSON. In the transaction that runs this script, crdlite moves the rows of
-- `log_1` over, indexes the current objects among them, and drops it.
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
