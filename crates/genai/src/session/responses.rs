//! Follows the Responses API over a WebSocket. The server answers the requests of each stream in order.

use serde_json::json;

use super::{MAX_OPEN_CALLS, SessionCallId, SessionStep, Steps};
use crate::formats::openai_responses::OVER_WEBSOCKET;
use crate::json::Json;

#[derive(Default)]
pub(super) struct ResponsesSession {
    /// The calls that have not ended, each with its `stream_id`, the oldest first.
    open: Vec<(SessionCallId, String)>,
}

impl ResponsesSession {
    pub(super) fn on_client(&mut self, message: Json<'_>, payload: &[u8], steps: &mut Steps<'_>) {
        if message.get("type").str() == "response.create" {
            self.begin(message, payload.to_vec(), steps);
        }
    }

    pub(super) fn on_server(&mut self, message: Json<'_>, steps: &mut Steps<'_>) {
        let kind = message.get("type").str();
        let stream = message.get("stream_id").str();
        let call = match self.open.iter().find(|(_, open)| open == stream) {
            Some((call, _)) => *call,
            // The server goes on by itself after the client has steered a response.
            None if kind == "response.created" => {
                let response = message.get("response");
                let request = json!({
                    "model": response.get("model").text(),
                    "previous_response_id": response.get("previous_response_id").text(),
                });
                self.begin(message, request.to_string().into(), steps)
            }
            None => return,
        };
        steps.push(SessionStep::Message(call));
        if matches!(
            kind,
            "response.completed" | "response.failed" | "response.incomplete" | "error"
        ) {
            self.cancel(call);
            steps.push(SessionStep::End(call));
        }
    }

    pub(super) fn cancel(&mut self, call: SessionCallId) {
        self.open.retain(|(open, _)| *open != call);
    }

    fn begin(
        &mut self,
        message: Json<'_>,
        request: Vec<u8>,
        steps: &mut Steps<'_>,
    ) -> SessionCallId {
        if self.open.len() == MAX_OPEN_CALLS {
            steps.push(SessionStep::End(self.open.remove(0).0));
        }
        let call = steps.begin(&OVER_WEBSOCKET, request);
        self.open
            .push((call, message.get("stream_id").str().to_owned()));
        call
    }
}
