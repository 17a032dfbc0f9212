-- The changes of ../sqlite/0003_trash.sql, which explains them.
ALTER TABLE log ADD COLUMN written_at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE log ADD COLUMN written_by TEXT COLLATE "C" NOT NULL DEFAULT '';
