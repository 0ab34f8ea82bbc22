//! The text of a call, in the structure of the GenAI conventions.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;
use serde_json::{Value, json};
use tracekeep_redact::{Scrub, Scrubber};

/// Where a document belongs on its span.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Slot {
    System,
    Tools,
    Input,
    Output,
    Url,
    Arguments,
    Result,
    Error,
}

impl Slot {
    pub fn attribute(self) -> &'static str {
        match self {
            Self::System => "gen_ai.system_instructions",
            Self::Tools => "gen_ai.tool.definitions",
            Self::Input => "gen_ai.input.messages",
            Self::Output => "gen_ai.output.messages",
            Self::Url => "url.full",
            Self::Arguments => "gen_ai.tool.call.arguments",
            Self::Result => "gen_ai.tool.call.result",
            Self::Error => "tracekeep.error.message",
        }
    }

    /// Whether the attribute is a list of documents, rather than one.
    pub fn is_list(self) -> bool {
        matches!(self, Self::Input | Self::Output)
    }
}

/// The unit in which text is redacted, sent and stored, each only once.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
pub enum Document {
    Message(Message),
    Parts(Vec<Part>),
    Json(Value),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Message {
    pub role: Role,
    pub parts: Vec<Part>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    System,
    User,
    Assistant,
    Tool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Part {
    Text {
        content: String,
    },
    Reasoning {
        content: String,
    },
    /// A tool that the agent must run.
    ToolCall {
        id: String,
        name: String,
        arguments: Value,
    },
    ToolCallResponse {
        id: String,
        response: Value,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        is_error: bool,
    },
    /// A tool that the provider runs.
    ServerToolCall {
        id: String,
        name: String,
        arguments: Value,
    },
    /// An image, sound or file. It cannot be scanned, so only its description is kept.
    Blob {
        mime_type: String,
        size: usize,
        hash: String,
    },
    Uri {
        uri: String,
    },
    /// A part that has no common form, as the provider spelled it.
    Other {
        content: Value,
    },
}

impl Role {
    pub(crate) fn named(name: &str) -> Self {
        match name {
            "system" | "developer" => Self::System,
            "assistant" | "model" => Self::Assistant,
            "tool" | "function" => Self::Tool,
            _ => Self::User,
        }
    }
}

impl Message {
    /// Puts the parts in one form, however the wire spelled them.
    pub(crate) fn new(role: Role, parts: impl IntoIterator<Item = Part>) -> Self {
        let mut parts: Vec<_> = parts.into_iter().filter(|part| part.text() != Some("")).collect();
        for part in &mut parts {
            if let Part::ToolCall { arguments, .. } | Part::ServerToolCall { arguments, .. } = part {
                match arguments.as_str().map(str::trim) {
                    Some("") => *arguments = json!({}),
                    Some(text) => _ = serde_json::from_str(text).map(|parsed| *arguments = parsed),
                    None => {}
                }
            }
        }
        Self { role, parts }
    }
}

impl From<Message> for Document {
    fn from(message: Message) -> Self {
        Self::Message(message)
    }
}

impl Document {
    pub fn message(&self) -> Option<&Message> {
        if let Self::Message(message) = self { Some(message) } else { None }
    }
}

impl Part {
    pub(crate) fn plain(text: &str) -> Self {
        Self::Text { content: text.to_owned() }
    }

    pub(crate) fn reasoning(text: &str) -> Self {
        Self::Reasoning { content: text.to_owned() }
    }

    pub(crate) fn blob(mime_type: &str, base64: &str) -> Self {
        Self::bytes(mime_type, STANDARD.decode(base64).as_deref().unwrap_or(base64.as_bytes()))
    }

    pub(crate) fn bytes(mime_type: &str, bytes: &[u8]) -> Self {
        let hash = hex::encode(&blake3::hash(bytes).as_bytes()[..16]);
        Self::Blob { mime_type: mime_type.to_owned(), size: bytes.len(), hash }
    }

    /// A link or a `data:` URL. A link loses its query, which is where signed URLs keep their key.
    pub(crate) fn link(url: &str) -> Self {
        match url.strip_prefix("data:").and_then(|rest| rest.split_once(',')) {
            Some((kind, data)) => Self::blob(kind.trim_end_matches(";base64"), data),
            None => Self::Uri { uri: url.split('?').next().unwrap_or_default().to_owned() },
        }
    }

    /// The id that ties a tool call to its result.
    pub fn tool_call_id(&self) -> Option<&str> {
        match self {
            Self::ToolCall { id, .. } | Self::ServerToolCall { id, .. } | Self::ToolCallResponse { id, .. } => Some(id),
            _ => None,
        }
    }

    fn text(&self) -> Option<&str> {
        if let Self::Text { content } | Self::Reasoning { content } = self { Some(content) } else { None }
    }

    /// Roughly how many bytes of the model's output this part took.
    pub(crate) fn generated_bytes(&self) -> usize {
        match self {
            Self::ToolCall { name, arguments, .. } | Self::ServerToolCall { name, arguments, .. } => {
                name.len() + arguments.as_str().map_or_else(|| arguments.to_string().len(), str::len)
            }
            other => other.text().map_or(0, str::len),
        }
    }
}

/// Shorter runs of these characters are ids and hashes, which stay.
const MIN_BASE64_BYTES: usize = 256;

/// Replaces encoded data at any depth by its description: what it hides cannot be scanned.
fn describe_blobs(value: &mut Value) {
    let is_base64 = |text: &str| {
        text.len() >= MIN_BASE64_BYTES
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=-_".contains(&byte))
    };
    match value {
        Value::String(text) if text.starts_with("data:") && text.contains(";base64,") => {
            *value = json!(Part::link(text))
        }
        Value::String(text) if is_base64(text) => *value = json!(Part::blob("application/octet-stream", text)),
        Value::Array(items) => items.iter_mut().for_each(describe_blobs),
        Value::Object(fields) => fields.values_mut().for_each(describe_blobs),
        _ => {}
    }
}

fn scrub_json(value: &mut Value, scrubber: &mut Scrubber<'_>) {
    describe_blobs(value);
    value.scrub(scrubber);
}

impl Scrub for Document {
    fn scrub(&mut self, scrubber: &mut Scrubber<'_>) {
        match self {
            Self::Message(Message { role: _, parts }) | Self::Parts(parts) => parts.scrub(scrubber),
            Self::Json(value) => scrub_json(value, scrubber),
        }
    }
}

// No pattern here uses `..`, so a new field does not compile until someone decides how to scan it.
impl Scrub for Part {
    fn scrub(&mut self, scrubber: &mut Scrubber<'_>) {
        match self {
            Self::Text { content } | Self::Reasoning { content } => content.scrub(scrubber),
            Self::ToolCall { id, name, arguments } | Self::ServerToolCall { id, name, arguments } => {
                id.scrub(scrubber);
                name.scrub(scrubber);
                scrub_json(arguments, scrubber);
            }
            Self::ToolCallResponse { id, response, is_error: _ } => {
                id.scrub(scrubber);
                scrub_json(response, scrubber);
            }
            Self::Blob { mime_type, size: _, hash: _ } => mime_type.scrub(scrubber),
            Self::Uri { uri } => uri.scrub(scrubber),
            Self::Other { content } => scrub_json(content, scrubber),
        }
    }
}
