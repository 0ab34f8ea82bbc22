//! Defines the parts of a message, and builds them from what the providers send.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::json::Json;

/// A blob's hash only has to tell blobs apart, so half of the digest is enough.
const BLOB_HASH_BYTES: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Part {
    Text {
        content: String,
    },
    Reasoning {
        content: String,
    },
    /// This stands for the older history. Its text is empty if the provider encrypts it.
    Compaction {
        content: String,
    },
    /// The agent must run this tool.
    ToolCall {
        id: String,
        name: String,
        arguments: Value,
    },
    ToolCallResponse {
        id: String,
        response: Value,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_error: bool,
    },
    /// The provider runs this tool.
    ServerToolCall {
        id: String,
        name: String,
        arguments: Value,
    },
    /// An image, a sound or a file cannot be scanned, so only its description is kept.
    Blob {
        mime_type: String,
        size: usize,
        hash: String,
    },
    Uri {
        uri: String,
    },
    /// This part has no common form, and is kept as the provider wrote it.
    Other {
        content: Value,
    },
}

impl Part {
    pub(crate) fn from_text(text: &str) -> Self {
        Self::Text {
            content: text.to_owned(),
        }
    }

    pub(crate) fn reasoning(text: &str) -> Self {
        Self::Reasoning {
            content: text.to_owned(),
        }
    }

    pub(crate) fn tool_call(id: &str, name: &str, arguments: Value) -> Self {
        Self::ToolCall {
            id: id.to_owned(),
            name: name.to_owned(),
            arguments,
        }
    }

    pub(crate) fn tool_result(id: &str, response: Json<'_>, is_error: bool) -> Self {
        Self::ToolCallResponse {
            id: id.to_owned(),
            response: response.to_value(),
            is_error,
        }
    }

    pub(crate) fn other(json: Json<'_>) -> Self {
        let mut content = json.to_value();
        // The cache marker moves from call to call, and must not make one message look like two.
        if let Value::Object(fields) = &mut content {
            fields.shift_remove("cache_control");
        }
        Self::Other { content }
    }

    pub(crate) fn from_base64(mime_type: &str, base64: &str) -> Self {
        let decoded = STANDARD.decode(base64);
        Self::from_bytes(mime_type, decoded.as_deref().unwrap_or(base64.as_bytes()))
    }

    pub(crate) fn from_bytes(mime_type: &str, bytes: &[u8]) -> Self {
        Self::from_hasher(mime_type, blake3::Hasher::new().update(bytes))
    }

    pub(crate) fn from_hasher(mime_type: &str, hasher: &blake3::Hasher) -> Self {
        Self::Blob {
            mime_type: mime_type.to_owned(),
            size: hasher.count() as usize,
            hash: hex::encode(&hasher.finalize().as_bytes()[..BLOB_HASH_BYTES]),
        }
    }

    /// Reads a blob's description back from JSON. A hash is never redacted, so it must be one.
    pub(crate) fn described(json: Json<'_>) -> Option<Self> {
        let hash = json.get("hash").text()?;
        hex::decode_to_slice(hash, &mut [0; BLOB_HASH_BYTES]).ok()?;
        Some(Self::Blob {
            mime_type: json.get("mime_type").text()?.to_owned(),
            size: json.get("size").count()? as usize,
            hash: hash.to_owned(),
        })
    }

    /// Makes a part from a link or a `data:` URL. A link loses its query, because that is where a
    /// signed URL keeps its key.
    pub(crate) fn from_url(url: &str) -> Self {
        match url
            .strip_prefix("data:")
            .and_then(|rest| rest.split_once(','))
        {
            Some((kind, data)) => Self::from_base64(kind.trim_end_matches(";base64"), data),
            None => Self::Uri {
                uri: url.split('?').next().unwrap_or_default().to_owned(),
            },
        }
    }

    /// Returns the id that ties a tool call to its result.
    pub fn tool_call_id(&self) -> Option<&str> {
        match self {
            Self::ToolCall { id, .. }
            | Self::ServerToolCall { id, .. }
            | Self::ToolCallResponse { id, .. } => Some(id),
            // This covers the results of Anthropic's own tools, and of the MCP servers that it
            // calls.
            Self::Other { content } => content.get("tool_use_id")?.as_str(),
            _ => None,
        }
    }

    pub(crate) fn text(&self) -> Option<&str> {
        if let Self::Text { content } | Self::Reasoning { content } = self {
            Some(content)
        } else {
            None
        }
    }

    /// Estimates the memory that the part takes beyond [`Self::generated_bytes`].
    pub(crate) fn overhead_bytes(&self) -> usize {
        let own = match self {
            Self::Text { .. } | Self::Reasoning { .. } => 0,
            Self::ToolCall { id, .. } | Self::ServerToolCall { id, .. } => id.len(),
            other => serde_json::to_vec(other).map_or(0, |json| json.len()),
        };
        size_of::<Self>() + own
    }

    /// Estimates how many bytes of the model's output the part took.
    pub(crate) fn generated_bytes(&self) -> usize {
        match self {
            Self::ToolCall {
                name, arguments, ..
            }
            | Self::ServerToolCall {
                name, arguments, ..
            } => {
                name.len()
                    + arguments
                        .as_str()
                        .map_or_else(|| arguments.to_string().len(), str::len)
            }
            other => other.text().map_or(0, str::len),
        }
    }
}
