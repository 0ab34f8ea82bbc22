//! A request as a format reads it. Its messages stay unparsed: an agent resends its whole history
//! with every call, and the caller has seen most of them before.

use std::borrow::Cow;
use std::fmt;

use http::{HeaderMap, Method};
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json_borrow::Value;

use crate::json::{Json, with_json};
use crate::{Attributes, Document, Slot, Unreadable, attr};

/// An HTTP request without its body.
#[derive(Clone, Debug, Default)]
pub struct RequestHead {
    pub method: Method,
    pub tls: bool,
    /// In lower case, with no port.
    pub host: String,
    pub port: u16,
    pub path: String,
    pub query: String,
    pub headers: HeaderMap,
}

impl RequestHead {
    /// The header's value, or an empty string.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    /// The path as a server understands it, so that no other spelling of it slips past a route.
    pub fn resolved_path(&self) -> Cow<'_, str> {
        if !["%", "//", "/."].iter().any(|odd| self.path.contains(odd)) {
            return Cow::Borrowed(&self.path);
        }
        let decoded = percent_encoding::percent_decode_str(&self.path).decode_utf8_lossy();
        let mut segments = Vec::new();
        for segment in decoded.split('/') {
            match segment {
                "" | "." => {}
                ".." => _ = segments.pop(),
                name => segments.push(name),
            }
        }
        Cow::Owned(format!("/{}", segments.join("/")))
    }

    pub(crate) fn posts_to(&self, path_end: &str) -> bool {
        self.method == Method::POST && self.resolved_path().trim_end_matches('/').ends_with(path_end)
    }

    /// The path segment that follows the one called `name`.
    pub(crate) fn segment_after(&self, name: &str) -> Option<String> {
        let segment = self.path.split('/').skip_while(|segment| *segment != name).nth(1)?;
        Some(percent_encoding::percent_decode_str(segment).decode_utf8_lossy().into_owned())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Chat,
    ExecuteTool,
    InvokeAgent,
}

impl Operation {
    pub fn name(self) -> &'static str {
        match self {
            Self::Chat => "chat",
            Self::ExecuteTool => "execute_tool",
            Self::InvokeAgent => "invoke_agent",
        }
    }

    /// Whether a model answers it, so that it has tokens and a cost.
    pub fn uses_model(self) -> bool {
        matches!(self, Self::Chat)
    }
}

#[derive(Debug)]
pub struct Request<'a> {
    pub operation: Operation,
    pub model: Option<String>,
    pub stream: bool,
    pub attributes: Attributes,
    pub content: Vec<Unparsed<'a>>,
}

impl<'a> Request<'a> {
    pub fn new(operation: Operation) -> Self {
        Self { operation, model: None, stream: false, attributes: Attributes::default(), content: Vec::new() }
    }

    pub(crate) fn add(&mut self, slot: Slot, json: impl IntoIterator<Item = Cow<'a, str>>, parse: Parse) {
        self.content.extend(json.into_iter().map(|json| Unparsed { slot, json, parse }));
    }

    /// Records the sampling parameters, under whichever of their usual names `settings` has.
    pub(crate) fn read_parameters(&mut self, settings: Json<'_>) {
        let max_tokens = settings.first(&["max_completion_tokens", "max_tokens"]);
        self.attributes.add_some(attr::MAX_TOKENS, max_tokens.count());
        self.attributes.add_some(attr::TEMPERATURE, settings.get("temperature").float());
        self.attributes.add_some(attr::TOP_P, settings.get("top_p").float());
        self.attributes.add_some(attr::TOP_K, settings.get("top_k").count());
        self.attributes.add_some(attr::SEED, settings.get("seed").int());
        self.attributes.add_some(attr::FREQUENCY_PENALTY, settings.get("frequency_penalty").float());
        self.attributes.add_some(attr::PRESENCE_PENALTY, settings.get("presence_penalty").float());
        self.attributes.add_some(attr::CHOICE_COUNT, settings.get("n").count().filter(|&count| count != 1));
        let effort = settings.first(&["reasoning_effort", "reasoning.effort", "output_config.effort"]);
        self.attributes.add_some(attr::REASONING_LEVEL, effort.name());
    }
}

pub(crate) type Parse = fn(Json<'_>) -> Document;

/// One document as it stood on the wire.
#[derive(Debug)]
pub struct Unparsed<'a> {
    pub slot: Slot,
    pub json: Cow<'a, str>,
    parse: Parse,
}

impl Unparsed<'_> {
    pub fn parse(&self) -> Document {
        with_json(&self.json, self.parse).unwrap_or_else(|_| Document::Json("[not valid JSON]".into()))
    }
}

/// Keeps a document as the provider spelled it.
pub(crate) fn verbatim(json: Json<'_>) -> Document {
    Document::Json(json.to_value())
}

/// A JSON object read in one pass: the history item by item and the other content whole, all
/// unparsed, and the remaining fields parsed.
pub(crate) struct Body<'a> {
    pub(crate) history: Vec<Cow<'a, str>>,
    content: Vec<(String, &'a RawValue)>,
    settings: Value<'a>,
}

impl<'a> Body<'a> {
    pub(crate) fn read(body: &'a [u8], history: &str, content: &[&str]) -> Result<Self, Unreadable> {
        let text = std::str::from_utf8(body).map_err(|_| Unreadable::Malformed)?;
        let visitor = BodyVisitor { history, content };
        serde_json::Deserializer::from_str(text).deserialize_map(visitor).map_err(|_| Unreadable::Malformed)
    }

    pub(crate) fn settings(&self) -> Json<'_> {
        Json(&self.settings)
    }

    pub(crate) fn content(&self, key: &str) -> Option<Cow<'a, str>> {
        let (_, raw) = self.content.iter().find(|(name, _)| name == key)?;
        Some(raw.get()).filter(|json| !matches!(*json, "null" | "[]")).map(Cow::Borrowed)
    }
}

struct BodyVisitor<'k> {
    history: &'k str,
    content: &'k [&'k str],
}

impl<'de> Visitor<'de> for BodyVisitor<'_> {
    type Value = Body<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Body<'de>, A::Error> {
        let (mut history, mut content, mut settings) = (Vec::new(), Vec::new(), Vec::new());
        while let Some(key) = map.next_key::<Value<'de>>()? {
            match key {
                Value::Str(key) if key == self.history => history = map.next_value_seed(History)?,
                Value::Str(key) if self.content.contains(&&*key) => content.push((key.into_owned(), map.next_value()?)),
                Value::Str(Cow::Borrowed(key)) => settings.push((key, map.next_value()?)),
                _ => _ = map.next_value::<&RawValue>()?,
            }
        }
        Ok(Body { history, content, settings: Value::Object(settings.into()) })
    }
}

/// A list of messages, or the one string that some APIs take in its place.
struct History;

impl<'de> DeserializeSeed<'de> for History {
    type Value = Vec<Cow<'de, str>>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for History {
    type Value = Vec<Cow<'de, str>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list or a string")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let next = || items.next_element::<&RawValue>().transpose();
        std::iter::from_fn(next).map(|item| item.map(|raw| Cow::Borrowed(raw.get()))).collect()
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(vec![Cow::Owned(serde_json::Value::from(text).to_string())])
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Vec::new())
    }
}
