//! Follows Gemini Live. The server keeps the conversation, so each call's request is put together, in
//! the form of `generateContent`, from what the client has added since the last one.

use serde_json::{Map, Value, json};

use super::audio::Recording;
use super::{PendingInput, SessionCallId, SessionStep, Steps};
use crate::formats::gemini_live::{FORMAT, PREVIOUS_CALL, THIS_CALL};
use crate::json::Json;

#[derive(Default)]
pub(super) struct LiveSession {
    id: u64,
    setup: Map<String, Value>,
    input: PendingInput,
    speech: Recording,
    /// What the server has heard the user say, before it begins to answer.
    transcript: String,
    open: Option<SessionCallId>,
    previous: Option<SessionCallId>,
    answer: Recording,
}

impl LiveSession {
    pub(super) fn new(id: u64) -> Self {
        Self {
            id,
            ..Self::default()
        }
    }

    pub(super) fn on_client(&mut self, message: Json<'_>, steps: &mut Steps<'_>) {
        if let Value::Object(setup) = message.get("setup").to_value() {
            self.setup = setup;
        }

        let content = message.first_of(&["clientContent", "client_content"]);
        for turn in content.get("turns").items() {
            self.input.push(turn.to_value());
        }

        let realtime = message.first_of(&["realtimeInput", "realtime_input"]);
        for chunk in realtime
            .first_of(&["audio", "video", "mediaChunks", "media_chunks"])
            .items()
        {
            self.speech.push(
                chunk.first_of(&["mimeType", "mime_type"]).str(),
                chunk.get("data").str(),
            );
        }
        if let Some(text) = realtime.get("text").text() {
            self.add_user_parts(vec![json!({"text": text})]);
        }

        let results = message.first_of(&["toolResponse", "tool_response"]);
        let responses = results
            .first_of(&["functionResponses", "function_responses"])
            .items();
        self.add_user_parts(
            responses
                .map(|response| json!({"functionResponse": response.to_value()}))
                .collect(),
        );

        let asks_for_answer = content
            .first_of(&["turnComplete", "turn_complete"])
            .is_true()
            || realtime
                .first_of(&["text", "activityEnd", "activity_end"])
                .is_present()
            || results.is_present();
        // The server may answer several messages at once, so only it can say that a second call begins.
        if asks_for_answer && self.open.is_none() {
            self.begin(steps);
        }
    }

    pub(super) fn on_server(&mut self, message: Json<'_>, steps: &mut Steps<'_>) {
        let content = message.get("serverContent");
        let is_output = content.has("modelTurn")
            || content.has("outputTranscription")
            || message.has("toolCall");
        let call = match self.open {
            Some(call) => call,
            None if is_output || message.at("usageMetadata.totalTokenCount").count() > Some(0) => {
                self.begin(steps)
            }
            None => {
                if self.transcript.len() < super::MAX_PENDING_BYTES {
                    self.transcript += content.at("inputTranscription.text").str();
                }
                return;
            }
        };
        for part in content.at("modelTurn.parts").items() {
            let data = part.get("inlineData");
            if data.is_present() {
                self.answer
                    .push(data.get("mimeType").str(), data.get("data").str());
            }
        }

        let has_ended = content.get("turnComplete").is_true() || message.has("toolCall");
        if has_ended {
            let summary = json!({THIS_CALL: self.name_of(call), "speech": self.answer.take()});
            steps.push(SessionStep::Event(call, summary.to_string()));
        }
        steps.push(SessionStep::Message(call));
        if has_ended {
            steps.push(SessionStep::End(call));
            self.previous = self.open.take();
        }
    }

    fn add_user_parts(&mut self, parts: Vec<Value>) {
        if !parts.is_empty() {
            self.input
                .push(json!({"role": "user", "parts": Value::from(parts)}));
        }
    }

    fn begin(&mut self, steps: &mut Steps<'_>) -> SessionCallId {
        // A microphone that stays open while a tool runs does not make its result a new question.
        let has_results = self
            .input
            .items
            .iter()
            .any(|item| item["parts"][0]["functionResponse"].is_object());
        let transcript = std::mem::take(&mut self.transcript);
        let mut parts =
            Vec::from_iter((!transcript.is_empty()).then(|| json!({"text": transcript})));
        if !has_results {
            parts.extend(self.speech.take());
        }
        self.add_user_parts(parts);

        let mut request = self.setup.clone();
        request.insert("contents".into(), self.input.take().into());
        request.insert(
            PREVIOUS_CALL.into(),
            self.previous.map(|call| self.name_of(call)).into(),
        );
        *self
            .open
            .insert(steps.begin(&FORMAT, Value::from(request).to_string()))
    }

    /// The protocol has no ids, so calls are linked by names that only the sidecar sees.
    fn name_of(&self, call: SessionCallId) -> String {
        format!("{:016x}-{call}", self.id)
    }
}
