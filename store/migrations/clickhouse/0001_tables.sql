-- Every table replaces rows with equal keys, so a batch that is sent twice counts once. A trace's
-- rows all lie on one shard. Only rows that hold nothing of a user's have a TTL: a legal hold must
-- be able to stop the others from expiring.

-- Facts: one row for each span, with no text. The columns that every sum reads have LZ4, which unpacks several times as fast.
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
    start_time DateTime64(6, 'UTC') CODEC(T64, LZ4),
    duration_us UInt64 CODEC(T64, LZ4),
    is_call Bool,
    operation LowCardinality(String),
    outcome LowCardinality(String),
    route LowCardinality(String),
    provider LowCardinality(String),
    request_model LowCardinality(String),
    response_model LowCardinality(String),
    response_id String CODEC(ZSTD),
    conversation_id String CODEC(ZSTD),
    -- The conversation of its trace's root, where a sub-agent has one of its own.
    session_id String CODEC(ZSTD),
    user_key String CODEC(ZSTD),
    is_erased Bool,
    agent LowCardinality(String),
    agent_version LowCardinality(String),
    prompt_version LowCardinality(String),
    purpose LowCardinality(String),
    tool_name LowCardinality(String),
    policy_hash LowCardinality(String),
    -- The id that the agent's own tracing gave it, if it moved into a trace of ours.
    reported_trace_id String CODEC(ZSTD),
    input_tokens Nullable(UInt64) CODEC(T64, LZ4),
    cached_tokens Nullable(UInt64) CODEC(T64, LZ4),
    output_tokens Nullable(UInt64) CODEC(T64, LZ4),
    cost_nanos Nullable(UInt64) CODEC(T64, LZ4),
    strings Map(LowCardinality(String), String) CODEC(ZSTD),
    string_lists Map(LowCardinality(String), Array(String)) CODEC(ZSTD),
    integers Map(LowCardinality(String), Int64) CODEC(ZSTD),
    floats Map(LowCardinality(String), Float64) CODEC(ZSTD),
    booleans Map(LowCardinality(String), Bool) CODEC(ZSTD),
    -- For counting and grouping turns, which by their ids takes several times as long.
    trace_hash UInt64 DEFAULT cityHash64(trace_id),
    generates Bool DEFAULT operation IN ('chat', 'generate_content', 'text_completion'),
    -- A background response is one model call, the span with its usage.
    is_llm_call Bool DEFAULT input_tokens IS NOT NULL
        OR (is_call AND (generates OR operation IN ('embeddings', 'rerank')) AND NOT booleans['tracekeep.usage.pending']),
    -- An HTTP call under a tool is part of that tool's work.
    is_tool_call Bool DEFAULT operation = 'execute_tool' AND (tool_name != '' OR parent_span_id = ''),
    -- The report reads these of every span, and a whole map costs several times as much.
    destination LowCardinality(String) DEFAULT if(mapContains(strings, 'server.address'), strings['server.address'], provider),
    is_high_risk Bool DEFAULT booleans['tracekeep.high_risk'],
    exceeded_budgets Array(String) DEFAULT string_lists['tracekeep.budget.exceeded'] CODEC(ZSTD),
    finding_types Array(String) DEFAULT arrayMap(key -> substring(key, 20), arrayFilter(key -> startsWith(key, 'tracekeep.findings.'), mapKeys(integers))) CODEC(ZSTD),
    received_at DateTime('UTC') DEFAULT now() CODEC(T64, ZSTD),
    expires_at DateTime('UTC') CODEC(T64, LZ4),
    INDEX by_trace trace_id TYPE bloom_filter(0.001) GRANULARITY 1,
    INDEX by_response response_id TYPE bloom_filter(0.001) GRANULARITY 1,
    INDEX by_session session_id TYPE bloom_filter(0.001) GRANULARITY 1,
    INDEX by_user user_key TYPE bloom_filter(0.001) GRANULARITY 1,
    INDEX by_reported_trace reported_trace_id TYPE bloom_filter(0.001) GRANULARITY 1,
    INDEX by_arrival received_at TYPE minmax GRANULARITY 1
) ENGINE = {replacing}()
PARTITION BY toDate(start_time)
ORDER BY (toStartOfHour(start_time), cluster, namespace, trace_id, span_id)
SETTINGS {settings};

-- A search's hits. One that reached a later prompt comes again, with a longer life.
CREATE TABLE IF NOT EXISTS candidate_rows (
    cluster LowCardinality(String),
    namespace LowCardinality(String),
    trace_id String CODEC(ZSTD),
    span_id String CODEC(ZSTD),
    rank UInt32 CODEC(ZSTD),
    document_id String CODEC(ZSTD),
    score Nullable(Float64) CODEC(ZSTD),
    is_used UInt8,
    found_at DateTime64(6, 'UTC') CODEC(ZSTD),
    expires_at DateTime('UTC') CODEC(ZSTD)
) ENGINE = {replacing}(is_used)
PARTITION BY toYYYYMM(found_at)
ORDER BY (trace_id, span_id, cluster, namespace, rank)
SETTINGS {settings};

-- Scores, labels, thumbs and hand-overs, under the cluster and namespace of their turn.
CREATE TABLE IF NOT EXISTS feedback_rows (
    cluster LowCardinality(String),
    namespace LowCardinality(String),
    trace_id String CODEC(ZSTD),
    span_id String CODEC(ZSTD),
    id UInt64,
    given_at DateTime64(6, 'UTC') CODEC(ZSTD),
    kind LowCardinality(String),
    name LowCardinality(String),
    score Nullable(Float64) CODEC(ZSTD),
    label String CODEC(ZSTD),
    code_version LowCardinality(String),
    dataset_version LowCardinality(String),
    judge_version LowCardinality(String),
    -- Of the turn or the step that it is about.
    start_time DateTime64(6, 'UTC') CODEC(ZSTD),
    expires_at DateTime('UTC') CODEC(ZSTD)
) ENGINE = {replacing}()
PARTITION BY toYYYYMM(given_at)
ORDER BY (trace_id, id)
SETTINGS {settings};

-- The redacted free text of feedback.
CREATE TABLE IF NOT EXISTS comment_rows (
    cluster LowCardinality(String),
    namespace LowCardinality(String),
    trace_id String CODEC(ZSTD),
    id UInt64,
    body String CODEC(ZSTD(3)),
    expires_at DateTime('UTC') CODEC(ZSTD)
) ENGINE = {replacing}()
PARTITION BY toYYYYMM(expires_at)
ORDER BY (trace_id, id)
SETTINGS {settings};

-- One row for each span of a kept turn: why, and for each content attribute its messages.
CREATE TABLE IF NOT EXISTS kept_span_rows (
    cluster LowCardinality(String),
    namespace LowCardinality(String),
    trace_id String CODEC(ZSTD),
    span_id String CODEC(ZSTD),
    user_key String CODEC(ZSTD),
    conversation_id String CODEC(ZSTD),
    start_time DateTime64(6, 'UTC') CODEC(ZSTD),
    revision UInt32,
    keep_reason LowCardinality(String),
    content Map(LowCardinality(String), Array(String)) CODEC(ZSTD),
    findings Map(LowCardinality(String), UInt32) CODEC(ZSTD),
    expires_at DateTime('UTC') CODEC(ZSTD),
    -- Calls that open alike list mostly the same messages. Side by side, those lists compress to nearly nothing.
    opening UInt32 DEFAULT xxHash32(arrayStringConcat(arraySlice(content['gen_ai.input.messages'], 1, 2))) CODEC(Delta, ZSTD),
    INDEX by_trace trace_id TYPE bloom_filter(0.001) GRANULARITY 1
) ENGINE = {replacing}(revision)
PARTITION BY toDate(expires_at)
ORDER BY (opening, trace_id, span_id, cluster, namespace)
SETTINGS {settings}, index_granularity = 1024;

-- Redacted text, once for each namespace. A later reader that outlives the copy brings a new one.
-- Of a large message, `body` is a preview and `object` names the whole.
CREATE TABLE IF NOT EXISTS message_rows (
    cluster LowCardinality(String),
    namespace LowCardinality(String),
    id String CODEC(ZSTD),
    body String CODEC(ZSTD(3)),
    bytes UInt32 CODEC(ZSTD),
    object String CODEC(ZSTD),
    expires_at DateTime('UTC') CODEC(ZSTD)
) ENGINE = {replacing}()
PARTITION BY toDate(expires_at)
ORDER BY (id, cluster, namespace, expires_at, object)
SETTINGS {settings}, index_granularity = 1024;

-- The raw tier's objects. A row is written before its object, so that no object is ever unknown.
CREATE TABLE IF NOT EXISTS sealed_rows (
    cluster LowCardinality(String),
    namespace LowCardinality(String),
    trace_id String CODEC(ZSTD),
    span_id String CODEC(ZSTD),
    user_key String CODEC(ZSTD),
    conversation_id String CODEC(ZSTD),
    start_time DateTime64(6, 'UTC') CODEC(ZSTD),
    key_version UInt32,
    bytes UInt32 CODEC(ZSTD),
    object String CODEC(ZSTD),
    expires_at DateTime('UTC') CODEC(ZSTD)
) ENGINE = {replacing}(expires_at)
PARTITION BY toYYYYMM(start_time)
ORDER BY (trace_id, span_id, cluster, namespace)
SETTINGS {settings};

-- What has been loaded into the dimensions, a field to a row. Only users belong to a namespace.
CREATE TABLE IF NOT EXISTS dimension_rows (
    cluster LowCardinality(String),
    namespace LowCardinality(String),
    dimension LowCardinality(String),
    key String CODEC(ZSTD),
    field LowCardinality(String),
    value String CODEC(ZSTD),
    loaded_at DateTime64(6, 'UTC') CODEC(ZSTD)
) ENGINE = {replacing}(loaded_at)
ORDER BY (dimension, key, cluster, namespace, field)
SETTINGS {settings};

-- What legal holds cover, on every shard: trace ids, and CLUSTER/NAMESPACE.
CREATE TABLE IF NOT EXISTS hold_keys (
    key String CODEC(ZSTD),
    hold LowCardinality(String)
) ENGINE = {replacing}()
ORDER BY (key, hold)
SETTINGS {settings};

-- Why the sidecars that hold a trace may want to keep it. `run` already knows.
CREATE TABLE IF NOT EXISTS cause_rows (
    trace_id String CODEC(ZSTD),
    run UInt64 CODEC(ZSTD),
    cause String CODEC(ZSTD),
    received_at DateTime('UTC') DEFAULT now() CODEC(ZSTD)
) ENGINE = {replacing}()
PARTITION BY toDate(received_at)
ORDER BY (trace_id, run, cause)
TTL received_at + INTERVAL 1 DAY
SETTINGS {settings}, ttl_only_drop_parts = 1;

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
) ENGINE = {replacing}()
PARTITION BY toYYYYMM(received_at)
ORDER BY (cluster, namespace, pod, run, sequence)
TTL received_at + INTERVAL 400 DAY
SETTINGS {settings}, ttl_only_drop_parts = 1;

-- That a span's text was kept, and what was found in it. It outlasts the text, and names nobody.
CREATE TABLE IF NOT EXISTS capture_rows (
    cluster LowCardinality(String),
    namespace LowCardinality(String),
    trace_id String CODEC(ZSTD),
    span_id String CODEC(ZSTD),
    keep_reason LowCardinality(String),
    has_text Bool,
    findings Map(LowCardinality(String), UInt32) CODEC(ZSTD),
    start_time DateTime64(6, 'UTC') CODEC(ZSTD),
    INDEX by_trace trace_id TYPE bloom_filter(0.001) GRANULARITY 1
) ENGINE = {replacing}()
PARTITION BY toYYYYMM(start_time)
ORDER BY (toStartOfHour(start_time), trace_id, span_id, cluster, namespace)
TTL toDateTime(start_time) + INTERVAL 400 DAY
SETTINGS {settings}, ttl_only_drop_parts = 1;

-- What a sidecar saw in a few seconds: drops, tunnels, bypasses and the like.
CREATE TABLE IF NOT EXISTS observation_rows (
    cluster LowCardinality(String),
    namespace LowCardinality(String),
    workload LowCardinality(String),
    run UInt64 CODEC(ZSTD),
    at DateTime64(6, 'UTC') CODEC(Delta, ZSTD),
    kind LowCardinality(String),
    subject LowCardinality(String),
    reason LowCardinality(String),
    count UInt64 CODEC(T64, ZSTD)
) ENGINE = {replacing}()
PARTITION BY toYYYYMM(at)
ORDER BY (cluster, namespace, workload, kind, subject, reason, at, run)
TTL toDateTime(at) + INTERVAL 400 DAY
SETTINGS {settings}, ttl_only_drop_parts = 1;

-- How each workload stood, from when until when. With no namespace: when an operator was watching.
CREATE TABLE IF NOT EXISTS coverage_rows (
    cluster LowCardinality(String),
    namespace LowCardinality(String),
    workload String CODEC(ZSTD),
    state LowCardinality(String),
    cause String CODEC(ZSTD),
    capture LowCardinality(String),
    pods UInt32,
    since DateTime('UTC') CODEC(ZSTD),
    until DateTime('UTC') CODEC(ZSTD)
) ENGINE = {replacing}(until)
ORDER BY (cluster, namespace, workload, state, since)
TTL until + INTERVAL 400 DAY
SETTINGS {settings};

-- The effective policy behind each hash, as JSON.
CREATE TABLE IF NOT EXISTS rule_rows (
    cluster LowCardinality(String),
    namespace LowCardinality(String),
    hash String,
    rules String CODEC(ZSTD(3))
) ENGINE = {replacing}()
ORDER BY (hash, cluster, namespace)
SETTINGS {settings};
