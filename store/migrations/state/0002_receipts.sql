-- A call that an agent's sidecar has counted, and that a gateway has not yet passed on.
CREATE TABLE receipts (
    id TEXT PRIMARY KEY,
    cluster TEXT NOT NULL,
    gateway_namespace TEXT NOT NULL,
    gateway_workload TEXT NOT NULL,
    question_hash BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX receipts_by_question ON receipts (question_hash, expires_at);
CREATE INDEX receipts_by_expiry ON receipts (expires_at);
