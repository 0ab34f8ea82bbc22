//! Attribute names: OpenTelemetry's GenAI conventions at v0.1.0, and our own.

pub const SCHEMA_URL: &str = "https://opentelemetry.io/schemas/semconv-genai-dev/0.1.0-dev";

pub const OPERATION: &str = "gen_ai.operation.name";
pub const PROVIDER: &str = "gen_ai.provider.name";
pub const AGENT_NAME: &str = "gen_ai.agent.name";
pub const GIVEN_CONVERSATION_ID: &str = "gen_ai.conversation.id";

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

pub const TOOL_NAME: &str = "gen_ai.tool.name";
pub const TOOL_CALL_ID: &str = "gen_ai.tool.call.id";

pub const HTTP_METHOD: &str = "http.request.method";
pub const HTTP_STATUS: &str = "http.response.status_code";
pub const SERVER_ADDRESS: &str = "server.address";
pub const SERVER_PORT: &str = "server.port";
pub const ERROR_TYPE: &str = "error.type";

pub const OUTCOME: &str = "tracekeep.outcome";
pub const TOOL_CALLS: &str = "tracekeep.tool.calls";
pub const USAGE_ESTIMATED: &str = "tracekeep.usage.estimated";
pub const COST_USD: &str = "tracekeep.cost.usd";
pub const UNREADABLE: &str = "tracekeep.unreadable";
pub const KEEP_REASON: &str = "tracekeep.keep.reason";
pub const ROUTE: &str = "tracekeep.route";
pub const POLICY_HASH: &str = "tracekeep.policy.hash";
pub const CONVERSATION_ID: &str = "tracekeep.conversation.id";
pub const TURN_INDEX: &str = "tracekeep.turn.index";
pub const TURN_CALLS: &str = "tracekeep.turn.calls";
pub const TURN_INPUT_TOKENS: &str = "tracekeep.turn.input_tokens";
pub const TURN_OUTPUT_TOKENS: &str = "tracekeep.turn.output_tokens";
pub const TURN_COST_USD: &str = "tracekeep.turn.cost.usd";
pub const LINK: &str = "tracekeep.link";
