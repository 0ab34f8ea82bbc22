//! Lists what each fact is called by OpenTelemetry (current and older), OpenInference, OpenLLMetry,
//! the Vercel AI SDK and Langfuse.

use serde_json::Value as Json;
use tracekeep_model::{Attributes, Operation, Value, attr};

use super::{JsonAttributes, small_scalar, take, take_text};

pub(super) const PROVIDER: &[&str] = &[
    attr::PROVIDER,
    "llm.provider",
    "gen_ai.system",
    "llm.system",
    "ai.model.provider",
];
pub(super) const REQUEST_MODEL: &[&str] = &[
    attr::REQUEST_MODEL,
    "llm.model_name",
    "embedding.model_name",
    "ai.model.id",
    "langfuse.observation.model.name",
];
pub(super) const RESPONSE_MODEL: &[&str] = &[attr::RESPONSE_MODEL, "ai.response.model"];
pub(super) const RESPONSE_ID: &[&str] = &[attr::RESPONSE_ID, "ai.response.id"];
pub(super) const TOOL: &[&str] = &[attr::TOOL_NAME, "tool.name", "ai.toolCall.name"];
pub(super) const TOOL_CALL_ID: &[&str] = &[attr::TOOL_CALL_ID, "tool.id", "ai.toolCall.id"];
pub(super) const USER: &[&str] = &[
    "user.id",
    "enduser.id",
    "langfuse.user.id",
    "traceloop.association.properties.user_id",
    "llm.user",
];
pub(super) const PURPOSE: &[&str] = &[
    attr::PURPOSE,
    "purpose",
    "traceloop.association.properties.purpose",
];
pub(super) const CONVERSATION: &[&str] = &[
    attr::GIVEN_CONVERSATION_ID,
    "session.id",
    "langfuse.session.id",
    "traceloop.association.properties.session_id",
    "traceloop.association.properties.chat_id",
];

const OPERATION: &[&str] = &[
    attr::OPERATION,
    "openinference.span.kind",
    "llm.request.type",
    "traceloop.span.kind",
    "ai.operationId",
    "langfuse.observation.type",
];
const FINISH_REASONS: &[&str] = &[
    attr::FINISH_REASONS,
    "llm.finish_reason",
    "gen_ai.response.finish_reason",
    "gen_ai.response.stop_reason",
    "llm.response.finish_reason",
    "llm.response.stop_reason",
    "ai.response.finishReason",
    "gen_ai.completion.0.finish_reason",
];

/// Each list starts with the name under which the fact is stored.
const TEXT_FACTS: [&[&str]; 10] = [
    &[
        attr::AGENT_NAME,
        "gen_ai.workflow.name",
        "agent.name",
        "traceloop.workflow.name",
        "ai.telemetry.functionId",
    ],
    &[attr::AGENT_VERSION],
    &[
        attr::PROMPT_NAME,
        "traceloop.prompt.key",
        "langfuse.observation.prompt.name",
    ],
    &[
        attr::PROMPT_VERSION,
        "llm.prompt_template.version",
        "traceloop.prompt.version",
        "langfuse.observation.prompt.version",
    ],
    &[
        attr::REASONING_LEVEL,
        "gen_ai.request.reasoning_effort",
        "llm.request.reasoning_effort",
    ],
    &[attr::OUTPUT_TYPE, "gen_ai.openai.request.response_format"],
    &[attr::DATA_SOURCE],
    &[attr::MCP_METHOD],
    &[attr::RPC_STATUS, "rpc.response.status_code"],
    &[attr::SERVER_ADDRESS],
];
const NUMBER_FACTS: [&[&str]; 4] = [
    &[
        attr::MAX_TOKENS,
        "ai.settings.maxOutputTokens",
        "ai.settings.maxTokens",
    ],
    &[attr::TEMPERATURE, "ai.settings.temperature"],
    &[attr::SEED, "gen_ai.openai.request.seed"],
    &[
        attr::TIME_TO_FIRST_CHUNK,
        "gen_ai.client.operation.time_to_first_chunk",
    ],
];

pub(super) fn take_operation(fields: &mut JsonAttributes) -> Option<Operation> {
    let kind = take_text(fields, OPERATION)?.to_ascii_lowercase();
    Operation::named(&kind).or(Some(match &*kind {
        "llm" | "generation" => Operation::Chat,
        "completion" => Operation::TextCompletion,
        "embedding" => Operation::Embeddings,
        "reranker" => Operation::Rerank,
        "retriever" => Operation::Retrieval,
        "tool" | "ai.toolcall" => Operation::ExecuteTool,
        "agent" | "invoke_workflow" | "workflow" => Operation::InvokeAgent,
        // Vercel's outer spans, such as `ai.generateText`, hold a loop of the inner ones.
        inner if inner.ends_with(".dogenerate") || inner.ends_with(".dostream") => Operation::Chat,
        inner if inner.ends_with(".doembed") => Operation::Embeddings,
        outer if outer.starts_with("ai.generate") || outer.starts_with("ai.stream") => {
            Operation::InvokeAgent
        }
        _ => Operation::Other,
    }))
}

pub(super) fn normalize_provider(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    // Vercel adds the API: `openai.chat`.
    let name = [
        ".chat",
        ".responses",
        ".messages",
        ".embedding",
        ".completion",
    ]
    .iter()
    .find_map(|api| name.strip_suffix(api))
    .unwrap_or(&name);
    match name {
        "mistral" | "mistralai" => "mistral_ai",
        "xai" => "x_ai",
        "azure" | "az.ai.openai" => "azure.ai.openai",
        "az.ai.inference" => "azure.ai.inference",
        "aws" | "bedrock" | "amazon-bedrock" => "aws.bedrock",
        "google" | "gemini" | "google.generative-ai" => "gcp.gemini",
        "vertex_ai" | "vertexai" | "google.vertex" => "gcp.vertex_ai",
        other => other,
    }
    .to_owned()
}

pub(super) fn take_finish_reasons(fields: &mut JsonAttributes) -> Vec<String> {
    match take(fields, FINISH_REASONS) {
        Some(Json::Array(reasons)) => reasons
            .iter()
            .filter_map(Json::as_str)
            .map(str::to_owned)
            .collect(),
        Some(Json::String(reason)) => vec![reason],
        _ => Vec::new(),
    }
}

pub(super) fn take_other_facts(fields: &mut JsonAttributes, attributes: &mut Attributes) {
    for names in TEXT_FACTS {
        if let Some(text) = take_text(fields, names) {
            attributes.insert(names[0], Value::Text(text.into()));
        }
    }
    // Vercel gives this time in milliseconds, and its value wins over that of any other name.
    let milliseconds = take(fields, &["ai.response.msToFirstChunk"]).and_then(|wait| wait.as_f64());
    for names in NUMBER_FACTS {
        let number = take(fields, names).as_ref().and_then(small_scalar);
        let number = match milliseconds {
            Some(wait) if names[0] == attr::TIME_TO_FIRST_CHUNK => Some(Value::Float(wait / 1e3)),
            _ => number,
        };
        if let Some(number) = number {
            attributes.insert(names[0], number);
        }
    }
    // Only a span that the sidecar made of an exchange has this attribute.
    if let Some(method) = take(fields, &[attr::HTTP_METHOD]) {
        fields.insert("http.method".into(), method);
    }
}
