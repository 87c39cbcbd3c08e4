CREATE TABLE revisions (
    lane   TEXT NOT NULL,
    number INTEGER NOT NULL,
    parent INTEGER,          -- what it replaced, and so where a rollback goes
    record TEXT NOT NULL,    -- JSON: settings, command, digests and evidence, with secrets masked
    PRIMARY KEY (lane, number)
);

CREATE TABLE history (
    id       INTEGER PRIMARY KEY,
    lane     TEXT NOT NULL,
    at       TEXT NOT NULL,
    action   TEXT NOT NULL,  -- declare, edit, replace, promote, rollback, emit, crash, drain, start or stop
    outcome  TEXT NOT NULL,  -- began, done, failed or interrupted
    revision INTEGER,        -- what production is to run after this entry
    record   TEXT NOT NULL   -- JSON: run, reason, changes, cause
);
CREATE INDEX history_by_lane ON history (lane, id);

CREATE TRIGGER history_is_not_changed BEFORE UPDATE ON history BEGIN SELECT RAISE(ABORT, 'append only'); END;
CREATE TRIGGER history_is_not_deleted BEFORE DELETE ON history BEGIN SELECT RAISE(ABORT, 'append only'); END;
CREATE TRIGGER revisions_are_not_changed BEFORE UPDATE ON revisions BEGIN SELECT RAISE(ABORT, 'append only'); END;
CREATE TRIGGER revisions_are_not_deleted BEFORE DELETE ON revisions BEGIN SELECT RAISE(ABORT, 'append only'); END;

CREATE TABLE lane_files (
    lane     TEXT PRIMARY KEY,
    file     TEXT NOT NULL,
    revision INTEGER NOT NULL  -- the last one written to it; behind the history while a rewrite is owed
);

CREATE TABLE residency (
    settings TEXT PRIMARY KEY,  -- a digest of the settings and the device
    record   TEXT NOT NULL      -- JSON: bytes on each part of the device, the pool, and when
);

CREATE TABLE parked (
    run    TEXT PRIMARY KEY,
    record TEXT NOT NULL  -- JSON: reason, triggers, gains, the digests last tried, and the retries
);
