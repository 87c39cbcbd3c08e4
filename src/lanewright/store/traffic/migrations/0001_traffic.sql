CREATE TABLE requests (
    id           INTEGER PRIMARY KEY,
    lane         TEXT NOT NULL,
    arrived      REAL NOT NULL,     -- Unix time
    expires      REAL NOT NULL,
    route        TEXT NOT NULL,
    has_tools    INTEGER NOT NULL,
    size         INTEGER NOT NULL,  -- of the whole body, in bytes
    added        INTEGER NOT NULL,  -- the bytes that storing it took
    conversation INTEGER NOT NULL,  -- random, so that it is also the conversation's place in a sample
    ending       BLOB               -- a digest of its messages, by which the next turn finds it
);
CREATE INDEX requests_by_ending ON requests (ending) WHERE ending IS NOT NULL;

-- Apart from the requests, so that counting those reads little.
CREATE TABLE bodies (
    id     INTEGER PRIMARY KEY REFERENCES requests (id) ON DELETE CASCADE,
    fields BLOB NOT NULL  -- MessagePack: each field's name, its last whole block, and the rest of its JSON
);

CREATE TABLE blocks (
    id     INTEGER PRIMARY KEY,
    parent INTEGER,               -- the block before it
    digest BLOB NOT NULL UNIQUE,  -- of it and all the blocks before it
    uses   INTEGER NOT NULL,      -- the blocks that follow it, and the fields whose last whole block it is
    zlib   BLOB NOT NULL
);
