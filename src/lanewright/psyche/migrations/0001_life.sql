-- Each value is JSON.
CREATE TABLE facts (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
) STRICT;

-- Whole epochs and dreams, in order. A seeded past ends at epoch 0.
CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    life TEXT NOT NULL,
    epoch INTEGER NOT NULL,
    record TEXT NOT NULL
) STRICT;
CREATE INDEX events_of_a_life ON events (life, kind, epoch);

-- `epoch` is null until the stimulus has been used.
CREATE TABLE stimuli (
    id INTEGER PRIMARY KEY,
    life TEXT NOT NULL,
    preset TEXT,
    text TEXT NOT NULL,
    epoch INTEGER
) STRICT;
