//! Decodes DashScope's requests and replies, which wrap messages like those of Chat Completions.

use std::borrow::Cow;

use tracekeep_model::Operation;

use crate::formats::StreamEvent;
use crate::formats::openai_chat::decode::{parse_message, parts};
use crate::json::Json;
use crate::reply::ONLY_CHOICE;
use crate::request::{SplitBody, parse_prompt, parse_verbatim};
use crate::usage::update_count;
use crate::{ContentSlot, Part, Reply, Request, RequestHead, UnreadableReason};

pub(super) fn read_request<'a>(
    head: &RequestHead,
    body: &'a [u8],
) -> Result<Request<'a>, UnreadableReason> {
    let body = SplitBody::read(body, &[], &["input", "parameters"])?;
    let mut request = body.start_request(Operation::Chat);
    request.meta.stream =
        head.header("x-dashscope-sse") == "enable" || head.header("accept") == "text/event-stream";
    if let Some(Cow::Borrowed(parameters)) = body.content(&["parameters"]) {
        let parameters = SplitBody::read(parameters.as_bytes(), &[], &["tools"])?;
        request.attributes = parameters.start_request(Operation::Chat).attributes;
        request.add_content(
            ContentSlot::Tools,
            parameters.content(&["tools"]),
            parse_verbatim,
        );
    }
    if let Some(Cow::Borrowed(input)) = body.content(&["input"]) {
        let input = SplitBody::read(input.as_bytes(), &["messages"], &["prompt"])?;
        let prompt = input.content(&["prompt"]);
        request.add_content(ContentSlot::Input, input.history, parse_message);
        request.add_content(ContentSlot::Input, prompt, parse_prompt);
    }
    body.finish_request(request, parse_message)
}

pub(super) fn read_event(StreamEvent { name, data, .. }: StreamEvent<'_>, reply: &mut Reply) {
    if name == "error" || data.get("code").text().is_some() {
        reply.set_error(data);
    }
    reply.set_id_and_model(data.get("request_id"), Json::NULL);
    let output = data.get("output");
    if let Some(text) = output.get("text").text() {
        reply.add_or_replace_text(ONLY_CHOICE, Part::from_text(text));
    }
    read_finish_reason(output, ONLY_CHOICE, reply);
    for (choice, number) in output.get("choices").items().zip(0..) {
        for (index, part) in parts(choice.get("message")) {
            if part.text().is_some() {
                reply.add_or_replace_text(number, part);
            } else {
                reply.add_part(number, index, part);
            }
        }
        read_finish_reason(choice, number, reply);
    }

    let json = data.get("usage");
    let usage = &mut reply.usage;
    update_count(&mut usage.input, json.get("input_tokens"));
    update_count(&mut usage.output, json.get("output_tokens"));
    update_count(
        &mut usage.cache_read,
        json.at("prompt_tokens_details.cached_tokens"),
    );
    update_count(
        &mut usage.reasoning,
        json.at("output_tokens_details.reasoning_tokens"),
    );
}

fn read_finish_reason(json: Json<'_>, choice: u64, reply: &mut Reply) {
    let reason = json.get("finish_reason");
    // Until the last event, the reason is the string "null".
    if reason.str() != "null" {
        reply.set_finish_reason(choice, reason);
    }
}
