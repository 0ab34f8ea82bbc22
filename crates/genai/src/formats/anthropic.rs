//! Anthropic Messages.

use super::{Event, Format, confirmed_by};
use crate::json::Json;
use crate::reply::set;
use crate::request::{Body, verbatim};
use crate::usage::update;
use crate::{Document, Message, Operation, Part, Reply, Request, RequestHead, Role, Slot, Unreadable};

pub(super) const FORMAT: Format = Format {
    name: "anthropic.messages",
    maker: "anthropic",
    operation: Operation::Chat,
    recognises,
    read_request,
    read_event,
};

fn recognises(head: &RequestHead, body: &[u8]) -> bool {
    head.posts_to("/v1/messages")
        && (head.headers.contains_key("anthropic-version") || confirmed_by(&["model", "messages"], head, body))
}

fn read_request<'a>(_: &RequestHead, body: &'a [u8]) -> Result<Request<'a>, Unreadable> {
    let body = Body::read(body, "messages", &["system", "tools"])?;
    let settings = body.settings();
    let mut request = Request::new(Operation::Chat);
    request.model = settings.get("model").name();
    request.stream = settings.get("stream").is_true();
    request.read_parameters(settings);
    request.add(Slot::System, body.content("system"), |system| Document::Parts(system.items().map(part).collect()));
    request.add(Slot::Tools, body.content("tools"), verbatim);
    request.add(Slot::Input, body.history, |message| {
        Message::new(Role::named(message.get("role").str()), message.get("content").items().map(part)).into()
    });
    Ok(request)
}

fn part(block: Json<'_>) -> Part {
    let text = |key: &str| block.get(key).str().to_owned();
    let source = block.get("source");
    match (block.get("type").str(), source.get("type").str()) {
        _ if block.is_string() => Part::plain(block.str()),
        ("text" | "text_delta", _) => Part::Text { content: text("text") },
        ("thinking" | "thinking_delta", _) => Part::Reasoning { content: text("thinking") },
        ("compaction" | "compaction_delta", _) => Part::Text { content: text("content") },
        ("tool_use", _) => {
            Part::ToolCall { id: text("id"), name: text("name"), arguments: block.get("input").to_value() }
        }
        ("server_tool_use" | "mcp_tool_use", _) => {
            Part::ServerToolCall { id: text("id"), name: text("name"), arguments: block.get("input").to_value() }
        }
        ("tool_result", _) => Part::ToolCallResponse {
            id: text("tool_use_id"),
            response: block.get("content").to_value(),
            is_error: block.get("is_error").is_true(),
        },
        (_, "base64") => Part::blob(source.get("media_type").str(), source.get("data").str()),
        (_, "url") => Part::link(source.get("url").str()),
        _ => {
            let mut content = block.to_value();
            // The mark moves from call to call, and must not make one message look like two.
            content.as_object_mut().map(|fields| fields.shift_remove("cache_control"));
            Part::Other { content }
        }
    }
}

fn read_event(Event { data, .. }: Event<'_>, reply: &mut Reply) {
    let index = data.get("index").count().unwrap_or(0);
    match data.get("type").str() {
        "message_start" => read_message(data.get("message"), reply),
        "content_block_start" => reply.add(0, index, part(data.get("content_block"))),
        "content_block_delta" => match data.at("delta.type").str() {
            "input_json_delta" => reply.add_arguments(0, index, data.at("delta.partial_json").str()),
            "text_delta" | "thinking_delta" | "compaction_delta" => reply.add(0, index, part(data.get("delta"))),
            _ => {}
        },
        "message_delta" => {
            reply.finish(0, data.at("delta.stop_reason"));
            read_usage(data.get("usage"), reply);
        }
        "message_stop" => reply.ended = true,
        "error" => reply.fail(data),
        _ => read_message(data, reply),
    }
}

fn read_message(message: Json<'_>, reply: &mut Reply) {
    reply.identify(message.get("id"), message.get("model"));
    for (block, index) in message.get("content").items().zip(0..) {
        reply.add(0, index, part(block));
    }
    reply.finish(0, message.get("stop_reason"));
    read_usage(message.get("usage"), reply);
}

fn read_usage(json: Json<'_>, reply: &mut Reply) {
    set(&mut reply.service_tier, json.get("service_tier"));
    let usage = &mut reply.usage;
    usage.update_input_beside_cache(
        json.get("input_tokens"),
        json.get("cache_read_input_tokens"),
        json.get("cache_creation_input_tokens"),
    );
    update(&mut usage.output, json.get("output_tokens"));
    update(&mut usage.cache_write_1h, json.at("cache_creation.ephemeral_1h_input_tokens"));
    update(&mut usage.reasoning, json.at("output_tokens_details.thinking_tokens"));
    update(&mut usage.web_searches, json.at("server_tool_use.web_search_requests"));
}
