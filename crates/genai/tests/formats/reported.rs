//! Checks that spans come out the same whichever instrumentation reports them.

use serde_json::{Value, json};
use tracekeep_genai::{ContentSlot, NormalizedSpan};
use tracekeep_model::{Operation, Outcome};
use tracekeep_redact::Redactor;

fn reported(attributes: &Value, events: Vec<Value>) -> NormalizedSpan {
    let mut reported = NormalizedSpan::new(attributes.as_object().unwrap().clone(), events);
    reported.promote_attributes(|_| false, &Redactor::default());
    reported
}

fn content(reported: &NormalizedSpan, wanted: ContentSlot) -> Value {
    json!(
        reported
            .content
            .iter()
            .filter(|(slot, _)| *slot == wanted)
            .map(|(_, document)| document)
            .collect::<Vec<_>>()
    )
}

#[test]
fn every_dialect_comes_out_the_same() {
    let input = json!([{"role": "user", "parts": [{"type": "text", "content": "hi"}]}]);
    let output = json!([{"role": "assistant", "parts": [{"type": "text", "content": "Hello"}]}]);
    let events = vec![
        json!({"name": "gen_ai.user.message", "attributes": {"content": "hi"}}),
        json!({"name": "gen_ai.choice", "attributes": {"message": r#"{"content":"Hello"}"#}}),
    ];
    let dialects = [
        json!({
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "mistral_ai",
            "gen_ai.request.model": "m",
            "gen_ai.usage.input_tokens": 10,
            "gen_ai.usage.output_tokens": 2,
            "gen_ai.usage.cache_read.input_tokens": 4,
            "gen_ai.input.messages": input.to_string(),
            "gen_ai.output.messages": output,
        }),
        json!({
            "gen_ai.system": "mistral_ai",
            "gen_ai.request.model": "m",
            "gen_ai.usage.prompt_tokens": 10,
            "gen_ai.usage.completion_tokens": 2,
            "gen_ai.usage.cache_read_input_tokens": 4,
        }),
        json!({
            "openinference.span.kind": "LLM",
            "llm.provider": "mistralai",
            "llm.model_name": "m",
            "llm.token_count.prompt": 10,
            "llm.token_count.completion": 2,
            "llm.token_count.prompt_details.cache_read": 4,
            "llm.input_messages.0.message.role": "user",
            "llm.input_messages.0.message.content": "hi",
            "llm.output_messages.0.message.contents.0.message_content.type": "text",
            "llm.output_messages.0.message.contents.0.message_content.text": "Hello",
        }),
        json!({
            "llm.request.type": "chat",
            "gen_ai.system": "MistralAI",
            "gen_ai.request.model": "m",
            "gen_ai.usage.prompt_tokens": 10,
            "gen_ai.usage.completion_tokens": 2,
            "gen_ai.usage.cache_read_input_tokens": 4,
            "gen_ai.prompt.0.role": "user",
            "gen_ai.prompt.0.content": "hi",
            "gen_ai.completion.0.content": "Hello",
        }),
        json!({
            "ai.operationId": "ai.generateText.doGenerate",
            "ai.model.provider": "mistral.chat",
            "ai.model.id": "m",
            "ai.usage.promptTokens": 10,
            "ai.usage.completionTokens": 2,
            "ai.usage.cachedInputTokens": 4,
            "ai.prompt.messages": r#"[{"role":"user","content":[{"type":"text","text":"hi"}]}]"#,
            "ai.response.text": "Hello",
        }),
        json!({
            "langfuse.observation.type": "generation",
            "gen_ai.system": "mistral",
            "langfuse.observation.model.name": "m",
            "langfuse.observation.usage_details": r#"{"input":6,"output":2,"cache_read_input_tokens":4}"#,
            "langfuse.observation.input": r#"[{"role":"user","content":"hi"}]"#,
            "langfuse.observation.output": "Hello",
        }),
    ];
    for (number, attributes) in dialects.iter().enumerate() {
        let span = reported(
            attributes,
            if number == 1 {
                events.clone()
            } else {
                Vec::new()
            },
        );
        let usage = span.usage.clone().unwrap();
        assert_eq!(span.operation, Operation::Chat, "{number}");
        assert_eq!(span.provider.as_deref(), Some("mistral_ai"), "{number}");
        assert_eq!(span.request_model.as_deref(), Some("m"), "{number}");
        assert_eq!(usage.input, Some(10), "{number}");
        assert_eq!(usage.output, Some(2), "{number}");
        assert_eq!(usage.cache_read, Some(4), "{number}");
        assert_eq!(content(&span, ContentSlot::Input), input, "{number}");
        assert_eq!(content(&span, ContentSlot::Output), output, "{number}");
        assert_eq!(span.content.len(), 2, "{number}");
    }
}

#[test]
fn flattened_messages_keep_their_order_past_ten() {
    let attributes: Value = (0..12)
        .map(|number| {
            (
                format!("gen_ai.prompt.{number}.content"),
                json!(number.to_string()),
            )
        })
        .rev()
        .collect();
    let messages = content(&reported(&attributes, Vec::new()), ContentSlot::Input);
    for number in 0..12 {
        let text = messages[number]["parts"][0]["content"].as_str().unwrap();
        assert_eq!(text.parse(), Ok(number));
    }
}

#[test]
fn a_tool_span_keeps_its_name_and_arguments() {
    let tool = reported(
        &json!({
            "ai.operationId": "ai.toolCall",
            "ai.toolCall.name": "pay",
            "ai.toolCall.args": "{\"sum\":5}",
        }),
        Vec::new(),
    );
    assert_eq!(tool.operation, Operation::ExecuteTool);
    assert_eq!(tool.tool.as_deref(), Some("pay"));
    assert_eq!(content(&tool, ContentSlot::Arguments), json!([{"sum": 5}]));
}

#[test]
fn an_outer_span_keeps_its_outcome_but_not_its_usage() {
    let outer = reported(
        &json!({
            "ai.operationId": "ai.generateText",
            "ai.model.id": "m",
            "ai.usage.promptTokens": 10,
            "ai.response.finishReason": "length",
        }),
        Vec::new(),
    );
    assert_eq!(outer.operation, Operation::InvokeAgent);
    assert_eq!(outer.usage, None);
    assert_eq!(outer.abnormal_outcome, Some(Outcome::Truncated));
}

#[test]
fn a_number_under_a_secret_key_is_not_a_fact() {
    let span = reported(
        &json!({
            "db.password": 123_456,
            "db.rows": 7,
            "time_to_first_token": 312,
            "cost_per_token": 0.5,
        }),
        Vec::new(),
    );
    assert_eq!(
        Vec::from_iter(span.attributes.custom.iter().map(|(key, _)| key)),
        ["db.rows", "time_to_first_token", "cost_per_token"]
    );
    assert_eq!(
        content(&span, ContentSlot::Attributes),
        json!([{"db.password": 123_456}])
    );
}

#[test]
fn beyond_a_thousand_facts_the_agents_own_attributes_are_text() {
    let numbers = Value::from_iter((0..1200).map(|index| (format!("app.count{index}"), index)));
    assert_eq!(
        content(&reported(&numbers, Vec::new()), ContentSlot::Attributes)[0]
            .as_object()
            .unwrap()
            .len(),
        200
    );
}
