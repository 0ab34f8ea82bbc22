//! Tests Gemini.

use serde_json::{Value, json};

use crate::exchange::{TestExchange, assert_has};

const URL: &str =
    "generativelanguage.googleapis.com/v1beta/models/gemini-2.5-flash:streamGenerateContent";

fn request() -> Value {
    json!({
        "contents": {"parts": [{"text": "hi"}]},
        "system_instruction": {"parts": {"text": "Be brief."}},
        "generation_config": {"max_output_tokens": 900},
    })
}

fn chunks() -> [Value; 3] {
    let parts = |parts: Value| json!([{"content": {"role": "model", "parts": parts}}]);
    let call = |city: &str| json!({"functionCall": {"name": "weather", "args": {"city": city}}});
    let mut last = parts(json!([call("a}\"{"), call("b")]));
    last[0]["finishReason"] = json!("STOP");
    [
        json!({
            "candidates": parts(json!([{"text": "Hm", "thought": true}, {"text": "Look"}])),
            "usageMetadata": {"promptTokenCount": 18},
        }),
        json!({"candidates": parts(json!([{"text": "ing"}]))}),
        json!({
            "candidates": last,
            "usageMetadata": {
                "promptTokenCount": 20,
                "candidatesTokenCount": 30,
                "thoughtsTokenCount": 500,
            },
        }),
    ]
}

pub(crate) fn stream() -> TestExchange {
    TestExchange::streamed(&format!("{URL}?alt=sse"), request(), &chunks())
}

pub(crate) fn list_stream() -> TestExchange {
    TestExchange {
        body: format!("{:#}", json!(chunks())).into(),
        ..TestExchange::new(URL, request(), &Value::Null)
    }
}

#[test]
fn thoughts_are_output_and_both_framings_read_the_same() {
    let span = stream().span();
    let expected = json!({
        "name": "generate_content gemini-2.5-flash",
        "gen_ai.request.max_tokens": 900,
        "tracekeep.outcome": "tool_call",
        "gen_ai.usage.input_tokens": 20,
        "gen_ai.usage.output_tokens": 530,
        "gen_ai.usage.reasoning.output_tokens": 500,
        "tracekeep.tool.calls": ["weather", "weather"],
        "gen_ai.system_instructions": [{"type": "text", "content": "Be brief."}],
    });
    assert_has(&span, &expected);
    assert_eq!(
        span["gen_ai.output.messages"][0]["parts"][1],
        json!({"type": "text", "content": "Looking"})
    );
    assert_eq!(list_stream().span(), span);
}

#[test]
fn numbered_reasons_blocked_prompts_and_errors_in_a_stream_set_the_outcome() {
    let span = |chunk: Value| TestExchange::new(URL, request(), &json!([chunk])).span();
    assert_has(
        &span(json!({"candidates": [{"finishReason": 2}]})),
        &json!({"tracekeep.outcome": "truncated", "gen_ai.response.finish_reasons": ["MAX_TOKENS"]}),
    );
    assert_eq!(
        span(json!({"promptFeedback": {"blockReason": "OTHER"}}))["tracekeep.outcome"],
        "refused"
    );
    assert_eq!(
        span(json!({"error": {"code": 503, "status": "UNAVAILABLE"}}))["error.type"],
        "UNAVAILABLE"
    );
}

#[test]
fn calls_whose_arguments_are_streamed_each_get_their_own() {
    let piece =
        |call: Value| json!({"candidates": [{"content": {"parts": [{"functionCall": call}]}}]});
    let value =
        |path: &str, text: &str| json!({"partialArgs": [{"jsonPath": path, "stringValue": text}]});
    let mut events = Vec::new();
    for ending in ["ma", "sbon"] {
        events.push(piece(json!({"name": "weather", "willContinue": true})));
        events.push(piece(value("$.city", "Li")));
        events.push(piece(value("$.city", ending)));
        events.push(piece(
            json!({"partialArgs": [{"jsonPath": "$.days[0]['n']", "numberValue": 2}]}),
        ));
        events.push(piece(json!({})));
    }
    let span = TestExchange::streamed(&format!("{URL}?alt=sse"), request(), &events).span();
    let parts = &span["gen_ai.output.messages"][0]["parts"];
    assert_eq!(
        parts[0]["arguments"],
        json!({"city": "Lima", "days": [{"n": 2}]})
    );
    assert_eq!(
        parts[1]["arguments"],
        json!({"city": "Lisbon", "days": [{"n": 2}]})
    );
}
