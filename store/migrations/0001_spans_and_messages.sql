-- Every table is a ReplacingMergeTree, so a batch that is sent twice counts once. Readers see only
-- the views, which hide duplicates and expired rows before any merge has removed them.

-- Facts: one row for each span, with no text.
CREATE TABLE IF NOT EXISTS span_rows (
    cluster LowCardinality(String),
    namespace LowCardinality(String),
    workload LowCardinality(String),
    pod LowCardinality(String),
    run UInt64 CODEC(ZSTD),
    trace_id String CODEC(ZSTD),
    span_id String CODEC(ZSTD),
    parent_span_id String CODEC(ZSTD),
    name LowCardinality(String),
    start_time DateTime64(6, 'UTC') CODEC(Delta, ZSTD),
    duration_us UInt64 CODEC(T64, ZSTD),
    is_call Bool,
    operation LowCardinality(String),
    outcome LowCardinality(String),
    route LowCardinality(String),
    provider LowCardinality(String),
    request_model LowCardinality(String),
    response_model LowCardinality(String),
    response_id String CODEC(ZSTD),
    conversation_id String CODEC(ZSTD),
    input_tokens Nullable(UInt64) CODEC(ZSTD),
    output_tokens Nullable(UInt64) CODEC(ZSTD),
    cost_nanos Nullable(UInt64) CODEC(ZSTD),
    strings Map(LowCardinality(String), String) CODEC(ZSTD),
    string_lists Map(LowCardinality(String), Array(String)) CODEC(ZSTD),
    integers Map(LowCardinality(String), Int64) CODEC(ZSTD),
    floats Map(LowCardinality(String), Float64) CODEC(ZSTD),
    float_lists Map(LowCardinality(String), Array(Float64)) CODEC(ZSTD),
    booleans Map(LowCardinality(String), Bool) CODEC(ZSTD),
    received_at DateTime('UTC') DEFAULT now() CODEC(T64, ZSTD),
    expires_at DateTime('UTC') CODEC(Delta, ZSTD),
    INDEX by_trace trace_id TYPE bloom_filter(0.001) GRANULARITY 1,
    INDEX by_response response_id TYPE bloom_filter(0.001) GRANULARITY 1,
    INDEX by_arrival received_at TYPE minmax GRANULARITY 1
) ENGINE = ReplacingMergeTree
PARTITION BY toYYYYMM(start_time)
ORDER BY (toStartOfHour(start_time), cluster, namespace, trace_id, span_id)
TTL expires_at
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;

-- One row for each span of a kept turn: why, and for each content attribute its messages.
CREATE TABLE IF NOT EXISTS kept_span_rows (
    cluster LowCardinality(String),
    namespace LowCardinality(String),
    trace_id String CODEC(ZSTD),
    span_id String CODEC(ZSTD),
    revision UInt32,
    keep_reason LowCardinality(String),
    content Map(LowCardinality(String), Array(String)) CODEC(ZSTD),
    findings Map(LowCardinality(String), UInt32) CODEC(ZSTD),
    received_at DateTime('UTC') DEFAULT now() CODEC(ZSTD),
    expires_at DateTime('UTC') CODEC(ZSTD)
) ENGINE = ReplacingMergeTree(revision)
PARTITION BY toDate(expires_at)
ORDER BY (trace_id, span_id, cluster, namespace)
TTL expires_at
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, merge_with_ttl_timeout = 3600;

-- Redacted text, once for each namespace. A later reader that outlives the copy brings a new one,
-- so a day's partition can be dropped whole.
CREATE TABLE IF NOT EXISTS message_rows (
    cluster LowCardinality(String),
    namespace LowCardinality(String),
    id String CODEC(ZSTD),
    body String CODEC(ZSTD(3)),
    expires_at DateTime('UTC') CODEC(ZSTD)
) ENGINE = ReplacingMergeTree(expires_at)
PARTITION BY toDate(expires_at)
ORDER BY (cluster, namespace, id)
TTL expires_at
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, merge_with_ttl_timeout = 3600, index_granularity = 1024;

-- One row for each batch, so that a lost one shows as a gap in its run's sequence.
CREATE TABLE IF NOT EXISTS batch_rows (
    cluster LowCardinality(String),
    namespace LowCardinality(String),
    workload LowCardinality(String),
    pod LowCardinality(String),
    run UInt64,
    sequence UInt64 CODEC(Delta, ZSTD),
    closing Bool,
    received_at DateTime('UTC') DEFAULT now() CODEC(Delta, ZSTD)
) ENGINE = ReplacingMergeTree
PARTITION BY toYYYYMM(received_at)
ORDER BY (cluster, namespace, pod, run, sequence)
TTL received_at + INTERVAL 400 DAY
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;

-- Scores, labels, thumbs and hand-overs. One names its turn by trace or by response, and may come before it.
CREATE TABLE IF NOT EXISTS feedback_rows (
    id UInt64,
    given_at DateTime64(6, 'UTC') CODEC(ZSTD),
    trace_id String CODEC(ZSTD),
    response_id String CODEC(ZSTD),
    kind LowCardinality(String),
    name LowCardinality(String),
    score Nullable(Float64) CODEC(ZSTD),
    label String CODEC(ZSTD),
    expires_at DateTime('UTC') CODEC(ZSTD)
) ENGINE = ReplacingMergeTree
PARTITION BY toYYYYMM(given_at)
ORDER BY (trace_id, response_id, id)
TTL expires_at
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;

-- Why the sidecars that hold a trace, or the trace of a response, may want to keep it. `run` already knows.
CREATE TABLE IF NOT EXISTS cause_rows (
    subject String CODEC(ZSTD),
    run UInt64 CODEC(ZSTD),
    cause String CODEC(ZSTD),
    received_at DateTime('UTC') DEFAULT now() CODEC(ZSTD)
) ENGINE = ReplacingMergeTree
PARTITION BY toDate(received_at)
ORDER BY (subject, run, cause)
TTL received_at + INTERVAL 1 DAY
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, ttl_only_drop_parts = 1;

CREATE OR REPLACE VIEW feedback DEFINER = CURRENT_USER SQL SECURITY DEFINER AS
SELECT * FROM feedback_rows FINAL WHERE expires_at > now();

CREATE OR REPLACE VIEW spans DEFINER = CURRENT_USER SQL SECURITY DEFINER AS
SELECT * EXCEPT (cost_nanos, run), toDecimal128(cost_nanos, 9) / 1000000000 AS cost_usd
FROM span_rows FINAL
WHERE expires_at > now();

CREATE OR REPLACE VIEW kept_spans DEFINER = CURRENT_USER SQL SECURITY DEFINER AS
SELECT * FROM kept_span_rows FINAL WHERE expires_at > now();

-- A message can be read for exactly as long as some span that refers to it.
CREATE OR REPLACE VIEW messages DEFINER = CURRENT_USER SQL SECURITY DEFINER AS
SELECT cluster, namespace, id, body
FROM message_rows FINAL
WHERE (cluster, namespace, id) IN (
    SELECT cluster, namespace, arrayJoin(flatten(mapValues(content))) FROM kept_span_rows WHERE expires_at > now()
);

CREATE OR REPLACE VIEW sidecar_runs DEFINER = CURRENT_USER SQL SECURITY DEFINER AS
SELECT
    cluster, namespace, workload, pod, run,
    min(received_at) AS first_seen,
    max(received_at) AS last_seen,
    max(sequence) - uniqExact(sequence) AS missing_batches,
    max(closing) AS closed
FROM batch_rows
GROUP BY cluster, namespace, workload, pod, run;
