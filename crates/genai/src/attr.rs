//! Attribute names: OpenTelemetry's GenAI conventions at v0.1.0, and our own.

pub const SCHEMA_URL: &str = "https://opentelemetry.io/schemas/semconv-genai-dev/0.1.0-dev";

pub const OPERATION: &str = "gen_ai.operation.name";
pub const PROVIDER: &str = "gen_ai.provider.name";
pub const AGENT_NAME: &str = "gen_ai.agent.name";
pub const GIVEN_CONVERSATION_ID: &str = "gen_ai.conversation.id";

pub const AGENT_VERSION: &str = "gen_ai.agent.version";
pub const COMPACTED: &str = "gen_ai.conversation.compacted";
pub const PROMPT_NAME: &str = "gen_ai.prompt.name";
pub const PROMPT_VERSION: &str = "gen_ai.prompt.version";

pub const REQUEST_MODEL: &str = "gen_ai.request.model";
pub const REQUEST_STREAM: &str = "gen_ai.request.stream";
pub const MAX_TOKENS: &str = "gen_ai.request.max_tokens";
pub const TEMPERATURE: &str = "gen_ai.request.temperature";
pub const TOP_P: &str = "gen_ai.request.top_p";
pub const TOP_K: &str = "gen_ai.request.top_k";
pub const SEED: &str = "gen_ai.request.seed";
pub const FREQUENCY_PENALTY: &str = "gen_ai.request.frequency_penalty";
pub const PRESENCE_PENALTY: &str = "gen_ai.request.presence_penalty";
pub const CHOICE_COUNT: &str = "gen_ai.request.choice.count";
pub const STOP_SEQUENCES: &str = "gen_ai.request.stop_sequences";
pub const PREVIOUS_RESPONSE_ID: &str = "gen_ai.request.previous_response.id";
pub const OUTPUT_TYPE: &str = "gen_ai.output.type";
pub const DIMENSIONS: &str = "gen_ai.embeddings.dimension.count";
pub const REASONING_LEVEL: &str = "gen_ai.request.reasoning.level";

pub const RESPONSE_ID: &str = "gen_ai.response.id";
pub const RESPONSE_MODEL: &str = "gen_ai.response.model";
pub const FINISH_REASONS: &str = "gen_ai.response.finish_reasons";
pub const TIME_TO_FIRST_CHUNK: &str = "gen_ai.response.time_to_first_chunk";

pub const INPUT_TOKENS: &str = "gen_ai.usage.input_tokens";
pub const OUTPUT_TOKENS: &str = "gen_ai.usage.output_tokens";
pub const CACHE_READ_TOKENS: &str = "gen_ai.usage.cache_read.input_tokens";
pub const CACHE_WRITE_TOKENS: &str = "gen_ai.usage.cache_write.input_tokens";
pub const REASONING_TOKENS: &str = "gen_ai.usage.reasoning.output_tokens";

pub const INPUT_AUDIO_TOKENS: &str = "gen_ai.usage.audio.input_tokens";
pub const OUTPUT_AUDIO_TOKENS: &str = "gen_ai.usage.audio.output_tokens";
pub const OUTPUT_IMAGE_TOKENS: &str = "gen_ai.usage.image.output_tokens";

pub const DATA_SOURCE: &str = "gen_ai.data_source.id";
pub const RETRIEVAL_TOP_K: &str = "gen_ai.retrieval.top_k";
pub const DB_SYSTEM: &str = "db.system.name";

pub const MCP_METHOD: &str = "mcp.method.name";
pub const MCP_VERSION: &str = "mcp.protocol.version";
pub const RPC_ID: &str = "jsonrpc.request.id";
pub const RPC_STATUS: &str = "rpc.status_code";
pub const A2A_METHOD: &str = "a2a.method.name";
pub const A2A_VERSION: &str = "a2a.protocol.version";
pub const A2A_MESSAGE_ID: &str = "a2a.message.id";
pub const A2A_TASK_ID: &str = "a2a.task.id";
pub const A2A_TASK_STATE: &str = "a2a.task.state";
pub const A2A_TENANT: &str = "a2a.tenant";

pub const TOOL_NAME: &str = "gen_ai.tool.name";
pub const TOOL_CALL_ID: &str = "gen_ai.tool.call.id";

pub const HTTP_METHOD: &str = "http.request.method";
pub const HTTP_STATUS: &str = "http.response.status_code";
pub const RESPONSE_TYPE: &str = "http.response.header.content-type";
pub const REQUEST_BYTES: &str = "http.request.body.size";
pub const URL_SCHEME: &str = "url.scheme";
pub const URL_PATH: &str = "url.path";
pub const RESEND_COUNT: &str = "http.request.resend_count";
pub const SERVER_ADDRESS: &str = "server.address";
pub const SERVER_PORT: &str = "server.port";
pub const ERROR_TYPE: &str = "error.type";

pub const OUTCOME: &str = "tracekeep.outcome";
pub const TOOL_CALLS: &str = "tracekeep.tool.calls";
pub const USAGE_ESTIMATED: &str = "tracekeep.usage.estimated";
pub const COST_USD: &str = "tracekeep.cost.usd";
pub const USAGE_BACKGROUND: &str = "tracekeep.usage.background";
pub const USAGE_PENDING: &str = "tracekeep.usage.pending";
pub const COST_SOURCE: &str = "tracekeep.cost.source";
pub const RATE_INPUT: &str = "tracekeep.rate.input";
pub const RATE_OUTPUT: &str = "tracekeep.rate.output";
pub const RATE_CACHE_READ: &str = "tracekeep.rate.cache_read";
pub const RATE_CACHE_WRITE: &str = "tracekeep.rate.cache_write";
pub const RATE_CACHE_WRITE_1H: &str = "tracekeep.rate.cache_write_1h";
pub const SERVICE_TIER: &str = "tracekeep.service_tier";
pub const REASONING_BUDGET: &str = "tracekeep.request.reasoning_budget";
pub const FALLBACK: &str = "tracekeep.fallback";
pub const RETRY: &str = "tracekeep.retry";
pub const OUTPUT_PARSED: &str = "tracekeep.output.parsed";
pub const ARGUMENTS_PARSED: &str = "tracekeep.tool.arguments_parsed";
pub const INPUT_HASH: &str = "tracekeep.input.hash";
pub const INPUT_BYTES: &str = "tracekeep.input.bytes";
pub const OUTPUT_HASH: &str = "tracekeep.output.hash";
pub const OUTPUT_BYTES: &str = "tracekeep.output.bytes";
pub const CONTEXT_MESSAGES: &str = "tracekeep.context.messages";
pub const CONTEXT_TOKENS: &str = "tracekeep.context.tokens";
pub const CONTEXT_CUT: &str = "tracekeep.context.cut";
pub const CONVERSATION_TOKENS: &str = "tracekeep.conversation.tokens";
pub const USER: &str = "tracekeep.user";
pub const CHANNEL: &str = "tracekeep.channel";
pub const PURPOSE: &str = "tracekeep.purpose";
pub const BUSINESS_ID: &str = "tracekeep.business_id";
pub const CANDIDATE_IDS: &str = "tracekeep.retrieval.ids";
pub const CANDIDATE_SCORES: &str = "tracekeep.retrieval.scores";
pub const MCP_RESULT_TYPE: &str = "tracekeep.mcp.result_type";
pub const REPORTED_TRACE_ID: &str = "tracekeep.reported.trace_id";
pub const REPORTED_SCOPE: &str = "tracekeep.reported.by";
pub const REPORTED_CALL: &str = "tracekeep.reported.call";
pub const REPEATS: &str = "tracekeep.repeats";
pub const UNREADABLE: &str = "tracekeep.unreadable";
pub const BUDGETS_EXCEEDED: &str = "tracekeep.budget.exceeded";
pub const KEEP_REASON: &str = "tracekeep.keep.reason";
/// Followed by a detector's or a rule's name.
pub const FINDINGS: &str = "tracekeep.findings.";
pub const ROUTE: &str = "tracekeep.route";
pub const HIGH_RISK: &str = "tracekeep.high_risk";
pub const POLICY_HASH: &str = "tracekeep.policy.hash";
pub const CONVERSATION_ID: &str = "tracekeep.conversation.id";
pub const TURN_INDEX: &str = "tracekeep.turn.index";
pub const TOOL_REPEATS: &str = "tracekeep.turn.tool_repeats";
pub const TURN_CALLS: &str = "tracekeep.turn.calls";
pub const TURN_INPUT_TOKENS: &str = "tracekeep.turn.input_tokens";
pub const TURN_OUTPUT_TOKENS: &str = "tracekeep.turn.output_tokens";
pub const TURN_COST_USD: &str = "tracekeep.turn.cost.usd";
pub const LINK: &str = "tracekeep.link";
