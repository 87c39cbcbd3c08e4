CREATE TABLE runs (
    id      TEXT PRIMARY KEY,
    lane    TEXT NOT NULL,
    started TEXT NOT NULL,
    state   TEXT NOT NULL,  -- running, finished, interrupted or error
    record  TEXT NOT NULL   -- JSON: lanes, digests, gate, proofs, checks, verdict
);

CREATE TABLE samples (
    run     TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    probe   TEXT NOT NULL,
    trial   INTEGER NOT NULL,
    side    TEXT NOT NULL,
    taken   REAL NOT NULL,  -- Unix time
    reading TEXT NOT NULL,  -- JSON
    PRIMARY KEY (run, probe, trial, side)
);

CREATE TABLE logs (
    run  TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    name TEXT NOT NULL,     -- side and boot, as in candidate-1
    gzip BLOB NOT NULL,
    PRIMARY KEY (run, name)
);
