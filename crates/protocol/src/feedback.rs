//! What a user, a judge or the agent says about a turn afterwards.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use tracekeep_redact::{Redacted, Scrub, Scrubber};

use crate::recall::Cause;

/// `POST` a [`Feedback`], to the store or to a sidecar's OTLP port.
pub const PATH: &str = "/v1/feedback";
pub const MAX_REQUEST_BYTES: usize = 64 << 10;
/// Names and labels are facts, so they are too short to carry a prompt.
const MAX_WORD_CHARS: usize = 64;
const MAX_RESPONSE_ID_BYTES: usize = 256;

/// Names a turn by one of its ids, and says one thing about it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Feedback {
    pub trace_id: Option<String>,
    /// The id in a provider's reply, which an agent with no tracing of its own still knows.
    pub response_id: Option<String>,
    /// What the score or the label measures.
    pub name: Option<String>,
    pub score: Option<f64>,
    pub label: Option<String>,
    pub thumbs: Option<Thumbs>,
    #[serde(default)]
    pub hand_over: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Thumbs {
    Up,
    Down,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidFeedback {
    #[error("give either trace_id or response_id")]
    Target,
    #[error("trace_id is 32 hexadecimal digits")]
    TraceId,
    #[error("response_id has 1 to {MAX_RESPONSE_ID_BYTES} bytes")]
    ResponseId,
    #[error("give one of score, label, thumbs and hand_over; a score may have a label too")]
    Verdict,
    #[error("a score or a label needs a name, such as helpfulness")]
    Unnamed,
    #[error("a name or a label has 1 to {MAX_WORD_CHARS} characters")]
    Length,
}

/// Feedback that has passed [`Feedback::check`].
#[derive(Clone, Debug)]
pub struct Checked(Feedback);

/// Feedback as it is spooled. It is stored for as long as its turn's facts.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Record {
    /// Random, so that one which is sent twice counts once.
    #[prost(fixed64, tag = "1")]
    pub id: u64,
    /// Unix microseconds.
    #[prost(int64, tag = "2")]
    pub given_at: i64,
    /// One of the two ids is empty.
    #[prost(string, tag = "4")]
    pub trace_id: String,
    #[prost(string, tag = "5")]
    pub response_id: String,
    /// `score`, `label`, `thumbs` or `hand_over`.
    #[prost(string, tag = "6")]
    pub kind: String,
    #[prost(string, tag = "7")]
    pub name: String,
    /// Thumbs are 1 or 0.
    #[prost(double, optional, tag = "8")]
    pub score: Option<f64>,
    #[prost(string, tag = "9")]
    pub label: String,
}

impl Feedback {
    pub fn check(mut self) -> Result<Checked, InvalidFeedback> {
        self.trace_id = self.trace_id.map(|id| id.trim().replace('-', "").to_ascii_lowercase());
        let is_trace_id = |id: &String| id.len() == 32 && id.bytes().all(|digit| digit.is_ascii_hexdigit());
        let is_word = |word: &String| (1..=MAX_WORD_CHARS).contains(&word.chars().count());
        let measures = self.score.is_some() || self.label.is_some();
        let verdicts = [measures, self.thumbs.is_some(), self.hand_over].into_iter().filter(|given| *given).count();
        let rules = [
            (self.trace_id.is_some() != self.response_id.is_some(), InvalidFeedback::Target),
            (self.trace_id.iter().all(is_trace_id), InvalidFeedback::TraceId),
            (
                self.response_id.iter().all(|id| (1..=MAX_RESPONSE_ID_BYTES).contains(&id.len())),
                InvalidFeedback::ResponseId,
            ),
            (verdicts == 1, InvalidFeedback::Verdict),
            (self.name.is_some() || !measures, InvalidFeedback::Unnamed),
            (self.name.iter().chain(&self.label).all(is_word), InvalidFeedback::Length),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map_or(Ok(Checked(self)), |(_, broken)| Err(broken))
    }
}

impl Scrub for Checked {
    fn scrub(&mut self, scrubber: &mut Scrubber<'_>) {
        let Feedback { response_id, name, label, .. } = &mut self.0;
        [response_id, name, label].into_iter().for_each(|text| text.scrub(scrubber));
    }
}

impl Record {
    pub fn new(feedback: &Redacted<Checked>, given: SystemTime) -> Self {
        let Feedback { trace_id, response_id, name, score, label, thumbs, hand_over } = feedback.0.clone();
        let kind = match (thumbs, hand_over, score) {
            (Some(_), ..) => "thumbs",
            (None, true, _) => "hand_over",
            (None, false, Some(_)) => "score",
            (None, false, None) => "label",
        };
        let given = given.duration_since(UNIX_EPOCH).unwrap_or_default();
        Self {
            id: fastrand::u64(..),
            given_at: given.as_micros() as i64,
            trace_id: trace_id.unwrap_or_default(),
            response_id: response_id.unwrap_or_default(),
            kind: kind.to_owned(),
            name: name.unwrap_or_else(|| kind.to_owned()),
            score: score.or(thumbs.map(|thumbs| f64::from(thumbs == Thumbs::Up))),
            label: label.unwrap_or_default(),
        }
    }

    /// Why the pods that hold its turn may want to keep it.
    pub fn cause(&self) -> Option<Cause> {
        match (&*self.kind, self.score) {
            ("thumbs", Some(0.0)) => Some(Cause::ThumbsDown),
            ("hand_over", _) => Some(Cause::HandOver),
            ("score", Some(score)) => Some(Cause::Score { name: self.name.clone(), score }),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn each_fault_is_named() {
        let check = |json: Value| serde_json::from_value::<Feedback>(json).unwrap().check().err();
        assert_eq!(check(json!({"response_id": "r", "thumbs": "down"})), None);
        assert_eq!(check(json!({"trace_id": "0AF76519-16cd-43dd-8448-eb211c80319c", "hand_over": true})), None);
        for (json, fault) in [
            (json!({"thumbs": "up"}), InvalidFeedback::Target),
            (json!({"trace_id": "0af7", "thumbs": "up"}), InvalidFeedback::TraceId),
            (json!({"response_id": "", "thumbs": "up"}), InvalidFeedback::ResponseId),
            (json!({"response_id": "r"}), InvalidFeedback::Verdict),
            (json!({"response_id": "r", "thumbs": "up", "score": 1}), InvalidFeedback::Verdict),
            (json!({"response_id": "r", "score": 1}), InvalidFeedback::Unnamed),
            (json!({"response_id": "r", "name": "n", "label": "l".repeat(65)}), InvalidFeedback::Length),
        ] {
            assert_eq!(check(json), Some(fault));
        }
    }
}
