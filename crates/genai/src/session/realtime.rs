//! Follows OpenAI's Realtime API. The server keeps the conversation, so each call's request is put
//! together, in the form of the Responses API, from what the client has added since the last one.

use serde_json::{Map, Value, json};

use super::audio::Recording;
use super::{MAX_OPEN_CALLS, PendingInput, SessionCallId, SessionStep, Steps};
use crate::formats::{media, realtime};
use crate::json::Json;

const SETTINGS: [&str; 4] = ["model", "instructions", "tools", "max_output_tokens"];
const AUDIO: &str = "audio/*";

#[derive(Default)]
pub(super) struct RealtimeSession {
    settings: Map<String, Value>,
    transcription_model: Option<String>,
    input: PendingInput,
    speech: Recording,
    last_response_id: Option<String>,
    open: Vec<OpenResponse>,
}

struct OpenResponse {
    call: SessionCallId,
    /// The id is not known until the server has begun the response.
    id: Option<String>,
    speech: Recording,
}

impl RealtimeSession {
    pub(super) fn new(model: Option<String>) -> Self {
        Self {
            settings: model
                .map(|model| ("model".to_owned(), model.into()))
                .into_iter()
                .collect(),
            ..Self::default()
        }
    }

    pub(super) fn on_client(&mut self, message: Json<'_>, steps: &mut Steps<'_>) {
        match message.get("type").str() {
            "session.update" => self.update(message.get("session")),
            "conversation.item.create" => self.input.push(message.get("item").to_value()),
            "input_audio_buffer.append" => self.speech.push(AUDIO, message.get("audio").str()),
            "input_audio_buffer.clear" => self.speech = Recording::default(),
            "input_audio_buffer.commit" => self.commit_speech(),
            "response.create" => self.begin(message.get("response"), steps),
            _ => {}
        }
    }

    pub(super) fn on_server(&mut self, message: Json<'_>, steps: &mut Steps<'_>) {
        let id = message.first_of(&["response_id", "response.id"]).text();
        match message.get("type").str() {
            "session.created" | "session.updated" => self.update(message.get("session")),
            "input_audio_buffer.committed" => self.commit_speech(),
            "conversation.item.input_audio_transcription.completed" => {
                self.on_transcript(message, steps)
            }
            "response.created" => {
                if self.open.iter().all(|open| open.id.is_some()) {
                    self.begin(Json::NULL, steps);
                }
                if let Some(open) = self.find(None) {
                    open.id = Some(id.unwrap_or_default().to_owned());
                    steps.push(SessionStep::Message(open.call));
                }
            }
            "response.output_audio.delta" | "response.audio.delta" => {
                if let Some(open) = self.find(id) {
                    open.speech.push(AUDIO, message.get("delta").str());
                }
            }
            "response.done" => {
                if message.at("response.conversation_id").is_present() || self.open.len() == 1 {
                    self.last_response_id = id.map(str::to_owned);
                }
                self.end(id, steps);
            }
            // An error names no response, so it can only be that of a request which has not begun one.
            "error" => self.end(None, steps),
            _ => {
                if let Some(open) = id.and_then(|id| self.find(Some(id))) {
                    steps.push(SessionStep::Message(open.call));
                }
            }
        }
    }

    pub(super) fn cancel(&mut self, call: SessionCallId) {
        self.open.retain(|open| open.call != call);
    }

    pub(super) fn model(&self) -> Option<&str> {
        self.settings.get("model")?.as_str()
    }

    fn find(&mut self, id: Option<&str>) -> Option<&mut OpenResponse> {
        self.open.iter_mut().find(|open| open.id.as_deref() == id)
    }

    fn update(&mut self, session: Json<'_>) {
        copy_settings(session, &mut self.settings);
        let model = session.first_of(&[
            "audio.input.transcription.model",
            "input_audio_transcription.model",
        ]);
        self.transcription_model = model.scalar_string().or(self.transcription_model.take());
    }

    fn commit_speech(&mut self) {
        if let Some(blob) = self.speech.take() {
            self.input.push(json!({"role": "user", "content": [blob]}));
        }
    }

    fn begin(&mut self, response: Json<'_>, steps: &mut Steps<'_>) {
        let mut request = self.settings.clone();
        copy_settings(response, &mut request);
        if response.has("input") {
            request.insert("input".into(), response.get("input").to_value());
        } else {
            request.insert("input".into(), self.input.take().into());
            request.insert(
                "previous_response_id".into(),
                self.last_response_id.clone().into(),
            );
        }
        if self.open.len() == MAX_OPEN_CALLS {
            steps.push(SessionStep::End(self.open.remove(0).call));
        }
        self.open.push(OpenResponse {
            call: steps.begin(&realtime::FORMAT, Value::from(request).to_string()),
            id: None,
            speech: Recording::default(),
        });
    }

    fn end(&mut self, id: Option<&str>, steps: &mut Steps<'_>) {
        let Some(open) = self.find(id) else {
            return;
        };
        let call = open.call;
        if let Some(blob) = open.speech.take() {
            steps.push(SessionStep::Event(call, blob.to_string()));
        }
        steps.push(SessionStep::Message(call));
        steps.push(SessionStep::End(call));
        self.cancel(call);
    }

    /// Another model transcribes the user, at a price of its own. The words go only to the call that
    /// answers them, so that its route decides whether they are kept.
    fn on_transcript(&mut self, message: Json<'_>, steps: &mut Steps<'_>) {
        let text = message.get("transcript").str();
        match self.open.last() {
            Some(open) => steps.push(SessionStep::Message(open.call)),
            None => self.input.push(json!({"role": "user", "content": text})),
        }
        let call = steps.begin(
            &media::FORMAT,
            json!({"model": self.transcription_model}).to_string(),
        );
        let transcript = json!({"usage": message.get("usage").to_value()});
        steps.push(SessionStep::Event(call, transcript.to_string()));
        steps.push(SessionStep::End(call));
    }
}

fn copy_settings(from: Json<'_>, settings: &mut Map<String, Value>) {
    for key in SETTINGS.into_iter().filter(|key| from.has(key)) {
        settings.insert(key.into(), from.get(key).to_value());
    }
}
