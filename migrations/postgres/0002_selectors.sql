-- The changes of ../sqlite/0002_selectors.sql, which explains them.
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
