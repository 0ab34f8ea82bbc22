-- The same statements run on SQLite and on PostgreSQL. Times are Unix seconds, and switches are 0 or 1.

-- One budget's count for one window, and for one user, model or workload if it is split.
-- `spent`, `firm`, `working` and `reserve` are the sums over its leases, forgotten ones included.
CREATE TABLE accounts (
    id TEXT PRIMARY KEY,
    cluster TEXT NOT NULL,
    namespace TEXT NOT NULL,
    policy TEXT NOT NULL,
    budget TEXT NOT NULL,
    unit TEXT NOT NULL,
    window_kind TEXT NOT NULL,
    starts BIGINT NOT NULL,
    ends BIGINT NOT NULL,
    split TEXT NOT NULL,
    amount BIGINT NOT NULL,
    -- The highest limit at which a call did not fit, so that raising the limit clears it.
    exceeded_amount BIGINT NOT NULL DEFAULT -1,
    spent BIGINT NOT NULL DEFAULT 0,
    firm BIGINT NOT NULL DEFAULT 0,
    working BIGINT NOT NULL DEFAULT 0,
    reserve BIGINT NOT NULL DEFAULT 0,
    holders BIGINT NOT NULL DEFAULT 0,
    pressed_until BIGINT NOT NULL DEFAULT 0,
    nudged_until BIGINT NOT NULL DEFAULT 0,
    -- In microseconds.
    reported_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX accounts_by_end ON accounts (ends, starts, reported_at);
CREATE INDEX accounts_by_nudge ON accounts (nudged_until);
CREATE INDEX accounts_by_expiry ON accounts (expires_at);

-- One run of one sidecar. `witness` names the unbroken stretch of a replica's service that last heard from it.
CREATE TABLE holders (
    id TEXT PRIMARY KEY,
    sequence BIGINT NOT NULL,
    witness BIGINT NOT NULL,
    lapses_at BIGINT NOT NULL
);

CREATE TABLE leases (
    account TEXT NOT NULL REFERENCES accounts ON DELETE CASCADE,
    holder TEXT NOT NULL,
    line BIGINT NOT NULL,
    starts BIGINT NOT NULL,
    spent BIGINT NOT NULL,
    firm BIGINT NOT NULL,
    working BIGINT NOT NULL,
    reserve BIGINT NOT NULL,
    PRIMARY KEY (holder, line, starts)
);
CREATE INDEX leases_by_account ON leases (account, holder);

-- The master key's fingerprint, the lock on maintenance, and the like.
CREATE TABLE settings (
    name TEXT PRIMARY KEY,
    number BIGINT NOT NULL,
    text TEXT NOT NULL
);
INSERT INTO settings VALUES ('master', 0, ''), ('maintenance', 0, ''), ('swept', 0, ''), ('erasures', 0, ''), ('audit', 0, '');

-- Records that are read whole, as JSON: tokens (by the hash of their secret), reveals, holds, erasures, keys and policies.
CREATE TABLE records (
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    name TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (kind, id),
    UNIQUE (kind, name)
);

-- Every namespace that has been given a key or has sent a batch.
CREATE TABLE senders (
    cluster TEXT NOT NULL,
    namespace TEXT NOT NULL,
    PRIMARY KEY (cluster, namespace)
);

-- Feedback that has overtaken the facts of its turn.
CREATE TABLE unplaced_feedback (
    id BIGINT PRIMARY KEY,
    subject TEXT NOT NULL,
    namespace TEXT NOT NULL,
    body TEXT NOT NULL,
    comment TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX unplaced_feedback_by_subject ON unplaced_feedback (subject);
CREATE INDEX unplaced_feedback_by_expiry ON unplaced_feedback (expires_at);

CREATE TABLE audit_log (
    sequence BIGINT PRIMARY KEY,
    at BIGINT NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    detail TEXT NOT NULL,
    hash TEXT NOT NULL
);
CREATE INDEX audit_log_by_action ON audit_log (action, at);
