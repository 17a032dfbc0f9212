-- The changes of ../sqlite/0002_indexes_and_trash.sql, which explains them.
ALTER TABLE log RENAME TO log_1;
ALTER INDEX log_pkey RENAME TO log_1_pkey;
CREATE TABLE log (
    revision  BIGINT PRIMARY KEY,
    resource  TEXT COLLATE "C" NOT NULL,
    namespace TEXT COLLATE "C" NOT NULL,
    name      TEXT COLLATE "C" NOT NULL,
    previous  BIGINT NOT NULL,
    form      BIGINT NOT NULL,
    size      BIGINT NOT NULL,
    key_id    BIGINT NOT NULL DEFAULT 0,
    written_at BIGINT NOT NULL DEFAULT 0,
    written_by TEXT COLLATE "C" NOT NULL DEFAULT '',
    body      BYTEA
);
CREATE INDEX log_replacements ON log (resource, revision, previous) WHERE previous > 0;
CREATE INDEX log_by_key ON log (key_id) WHERE key_id > 0;

ALTER TABLE objects
    ADD COLUMN serial BIGINT NOT NULL DEFAULT 0,
    ADD COLUMN terms TEXT COLLATE "C" NOT NULL DEFAULT '';

CREATE TABLE terms (
    entry  TEXT COLLATE "C" NOT NULL,
    serial BIGINT NOT NULL,
    name   TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (entry, serial)
);

CREATE TABLE dead_terms (
    revision BIGINT NOT NULL,
    entry    TEXT COLLATE "C" NOT NULL,
    serial   BIGINT NOT NULL,
    PRIMARY KEY (revision, entry)
);

CREATE TABLE indexed_fields (
    resource TEXT COLLATE "C" NOT NULL,
    path     TEXT COLLATE "C" NOT NULL,
    pending  BIGINT NOT NULL,
    PRIMARY KEY (resource, path)
);
INSERT INTO indexed_fields (resource, path, pending) VALUES
    ('events', 'involvedObject.name', 0),
    ('events', 'involvedObject.uid', 0),
    ('pods', 'spec.nodeName', 0),
    ('pods', 'status.phase', 0),
    ('resourceslices.resource.k8s.io', 'spec.nodeName', 0),
    ('secrets', 'type', 0);

CREATE TABLE protected (
    resource  TEXT COLLATE "C" NOT NULL,
    namespace TEXT COLLATE "C" NOT NULL,
    name      TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (resource, namespace, name)
);
CREATE INDEX protected_by_namespace ON protected (namespace);

ALTER TABLE terminating ADD COLUMN deletion BIGINT NOT NULL DEFAULT 0;
ALTER TABLE terminating ADD COLUMN asked_by TEXT COLLATE "C" NOT NULL DEFAULT '';
UPDATE terminating SET deletion = revision;
ALTER TABLE changed_owners ADD COLUMN deletion BIGINT NOT NULL DEFAULT 0;
ALTER TABLE changed_owners ADD COLUMN asked_by TEXT COLLATE "C" NOT NULL DEFAULT '';
UPDATE changed_owners SET deletion = revision;

CREATE TABLE deletions (
    id          BIGINT PRIMARY KEY,
    resource    TEXT COLLATE "C" NOT NULL,
    namespace   TEXT COLLATE "C" NOT NULL,
    name        TEXT COLLATE "C" NOT NULL,
    kind        BIGINT NOT NULL,
    token       TEXT COLLATE "C" NOT NULL,
    request     TEXT COLLATE "C" NOT NULL,
    asked_by    TEXT COLLATE "C" NOT NULL,
    asked_at    BIGINT NOT NULL,
    changed_at  BIGINT NOT NULL,
    last_change BIGINT NOT NULL,
    state       BIGINT NOT NULL,
    objects     BIGINT NOT NULL,
    kept        BIGINT NOT NULL,
    terminating BIGINT NOT NULL,
    bytes       BIGINT NOT NULL,
    incomplete  BIGINT NOT NULL
);
CREATE INDEX deletions_by_token ON deletions (token) WHERE token <> '';
CREATE INDEX deletions_busy ON deletions (state) WHERE state > 0;

CREATE TABLE trash (
    deletion    BIGINT NOT NULL,
    stage       BIGINT NOT NULL,
    replaced    BIGINT NOT NULL,
    revision    BIGINT NOT NULL,
    resource    TEXT COLLATE "C" NOT NULL,
    namespace   TEXT COLLATE "C" NOT NULL,
    name        TEXT COLLATE "C" NOT NULL,
    uid         TEXT COLLATE "C" NOT NULL,
    bytes       BIGINT NOT NULL,
    lost_owners TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (deletion, stage, replaced)
);
CREATE INDEX trash_by_change ON trash (replaced);

CREATE TABLE trash_size (bytes BIGINT NOT NULL);
INSERT INTO trash_size (bytes) VALUES (0);

-- Never used here. Both databases have the same tables, so that either can be copied to the other.
CREATE TABLE filler (zeros TEXT NOT NULL);
