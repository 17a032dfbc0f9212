-- When each version was written, in Unix milliseconds, and on whose behalf: `user:NAME`, `controller:NAME` or
-- `server`. Versions from before this format have 0 and ''.
ALTER TABLE log ADD COLUMN written_at INTEGER NOT NULL DEFAULT 0;
ALTER TABLE log ADD COLUMN written_by TEXT NOT NULL DEFAULT '';
