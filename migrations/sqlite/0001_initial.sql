-- Every version of every object, in commit order. A row without a body is a removal.
-- `previous` is the revision that the row replaces, or 0 for a create.
-- `form` identifies the schema and version that the body was written under.
CREATE TABLE log (
    revision  INTEGER PRIMARY KEY,
    resource  TEXT    NOT NULL,
    namespace TEXT    NOT NULL,
    name      TEXT    NOT NULL,
    previous  INTEGER NOT NULL,
    form      INTEGER NOT NULL,
    body      TEXT
) STRICT;

-- History up to and including `compacted` has been dropped from the log.
CREATE TABLE history (compacted INTEGER NOT NULL) STRICT;
INSERT INTO history (compacted) VALUES (1);

-- The current objects. Their bodies are in the log.
-- `owners` is a digest of the owner references, or 0 if there are none.
CREATE TABLE objects (
    resource    TEXT    NOT NULL,
    namespace   TEXT    NOT NULL,
    name        TEXT    NOT NULL,
    revision    INTEGER NOT NULL,
    uid         TEXT    NOT NULL,
    terminating INTEGER NOT NULL,
    owners      INTEGER NOT NULL,
    PRIMARY KEY (resource, namespace, name)
) STRICT, WITHOUT ROWID;

CREATE TABLE counts (
    resource  TEXT    NOT NULL,
    namespace TEXT    NOT NULL,
    objects   INTEGER NOT NULL,
    PRIMARY KEY (resource, namespace)
) STRICT, WITHOUT ROWID;
CREATE INDEX counts_by_namespace ON counts (namespace);

-- Objects with a deletionTimestamp. `since` is when the deletion was asked for, in Unix seconds.
-- `finalizers` are separated by spaces.
-- `waits` is 1 for the foregroundDeletion finalizer and 2 for orphan. For those, `due` is the revision
-- of a change that the collector has yet to look at, or 0.
-- `hook_error` is why the pre-stop hook failed.
CREATE TABLE terminating (
    resource   TEXT    NOT NULL,
    namespace  TEXT    NOT NULL,
    name       TEXT    NOT NULL,
    uid        TEXT    NOT NULL,
    revision   INTEGER NOT NULL,
    since      INTEGER NOT NULL,
    grace      INTEGER NOT NULL,
    finalizers TEXT    NOT NULL,
    waits      INTEGER NOT NULL,
    due        INTEGER NOT NULL,
    hook_error TEXT    NOT NULL DEFAULT '',
    PRIMARY KEY (resource, namespace, name)
) STRICT, WITHOUT ROWID;
CREATE INDEX terminating_waiting ON terminating (uid) WHERE waits > 0;
CREATE INDEX terminating_due ON terminating (due) WHERE due > 0;
CREATE INDEX terminating_graceful ON terminating (revision) WHERE grace > 0;

-- Owner references, keyed by the dependent. `written` is the revision that wrote the reference and
-- `checked` the one at which the collector last judged it, or 0. `unresolved` is 1 if the owner's kind
-- was unknown then.
CREATE TABLE owners (
    resource    TEXT    NOT NULL,
    namespace   TEXT    NOT NULL,
    name        TEXT    NOT NULL,
    owner_uid   TEXT    NOT NULL,
    owner_group TEXT    NOT NULL,
    owner_kind  TEXT    NOT NULL,
    blocks      INTEGER NOT NULL,
    written     INTEGER NOT NULL,
    checked     INTEGER NOT NULL DEFAULT 0,
    unresolved  INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (resource, namespace, name, owner_uid)
) STRICT, WITHOUT ROWID;
CREATE INDEX owners_by_owner ON owners (owner_uid, checked);
CREATE INDEX owners_blocking ON owners (owner_uid, namespace) WHERE blocks = 1;
CREATE INDEX owners_unchecked ON owners (checked) WHERE checked = 0;
CREATE INDEX owners_unresolved ON owners (owner_group, owner_kind) WHERE unresolved = 1;

-- Owners that went, or began to wait, at `revision`: references checked before then are judged again.
-- One row stands for any number of dependents, so removing an owner costs the same whatever it owns.
CREATE TABLE changed_owners (
    uid      TEXT    NOT NULL PRIMARY KEY,
    revision INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- Every custom kind that was ever served, to tell an owner that is gone from one that is unknown.
CREATE TABLE kinds (
    api_group  TEXT    NOT NULL,
    kind       TEXT    NOT NULL,
    resource   TEXT    NOT NULL,
    namespaced INTEGER NOT NULL,
    PRIMARY KEY (api_group, kind)
) STRICT, WITHOUT ROWID;

-- Finalizers that an administrator released.
CREATE TABLE releases (
    id          INTEGER PRIMARY KEY,
    released_at INTEGER NOT NULL,
    released_by TEXT    NOT NULL,
    reason      TEXT    NOT NULL,
    finalizer   TEXT    NOT NULL,
    resource    TEXT    NOT NULL,
    namespace   TEXT    NOT NULL,
    name        TEXT    NOT NULL,
    uid         TEXT    NOT NULL
) STRICT;

CREATE TABLE settings (
    name  TEXT NOT NULL PRIMARY KEY,
    value TEXT NOT NULL
) STRICT, WITHOUT ROWID;
