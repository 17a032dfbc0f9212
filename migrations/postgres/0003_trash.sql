-- The changes of ../sqlite/0003_trash.sql, which explains them.
ALTER TABLE log ADD COLUMN written_at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE log ADD COLUMN written_by TEXT COLLATE "C" NOT NULL DEFAULT '';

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
