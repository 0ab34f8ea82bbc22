//! Splits a request's JSON without parsing the messages in it.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json_borrow::Value;

use super::{Parse, Request, parameters, verbatim};
use crate::json::Json;
use crate::{Operation, Slot, Unreadable};

/// A JSON object read in one pass: the history item by item and the other content whole, all
/// unparsed, and the remaining fields parsed.
pub(crate) struct Body<'a> {
    pub(crate) history: Vec<Cow<'a, str>>,
    content: Vec<(String, &'a RawValue)>,
    settings: Value<'a>,
}

impl<'a> Body<'a> {
    pub(crate) fn read(body: &'a [u8], history: &[&str], content: &[&str]) -> Result<Self, Unreadable> {
        let text = std::str::from_utf8(body).map_err(|_| Unreadable::Malformed)?;
        let visitor = BodyVisitor { history, content };
        serde_json::Deserializer::from_str(text).deserialize_map(visitor).map_err(|_| Unreadable::Malformed)
    }

    /// A request with what most APIs spell alike: the model, the stream switch and the parameters.
    pub(crate) fn request(&self, operation: Operation) -> Request<'a> {
        let (mut request, settings) = (Request::new(operation), self.settings());
        request.asked.model = settings.get("model").name();
        request.asked.stream = settings.get("stream").is_true();
        parameters::read(settings, &mut request);
        request
    }

    /// Gives the request its history, and the other fields as the parameters to replay it with.
    pub(crate) fn complete(self, mut request: Request<'a>, message: Parse) -> Result<Request<'a>, Unreadable> {
        request.add(Slot::Input, self.history, message);
        request.add(Slot::Parameters, parameters::for_replay(&self.settings).map(Cow::Owned), verbatim);
        request.fields = self.settings;
        Ok(request)
    }

    pub(crate) fn settings(&self) -> Json<'_> {
        Json(&self.settings)
    }

    /// The first of `keys` that has a value.
    pub(crate) fn content(&self, keys: &[&str]) -> Option<Cow<'a, str>> {
        let mut given = self.content.iter().filter(|(name, _)| keys.contains(&&**name)).map(|(_, raw)| raw.get());
        given.find(|json| !matches!(*json, "null" | "[]" | "\"\"")).map(Cow::Borrowed)
    }
}

struct BodyVisitor<'k> {
    history: &'k [&'k str],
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
                Value::Str(key) if self.history.contains(&&*key) => history = map.next_value_seed(History)?,
                Value::Str(key) if self.content.contains(&&*key) => content.push((key.into_owned(), map.next_value()?)),
                Value::Str(Cow::Borrowed(key)) => settings.push((key, map.next_value()?)),
                _ => _ = map.next_value::<&RawValue>()?,
            }
        }
        Ok(Body { history, content, settings: Value::Object(settings.into()) })
    }
}

/// A list of messages, or the lone one that some APIs take in its place.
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
        // A prompt given as token ids is no list of messages.
        let messages = std::iter::from_fn(next)
            .filter(|item| !item.as_ref().is_ok_and(|raw| raw.get().starts_with(char::is_numeric)));
        messages.map(|item| item.map(|raw| Cow::Borrowed(raw.get()))).collect()
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(vec![Cow::Owned(serde_json::Value::from(text).to_string())])
    }

    fn visit_map<A: MapAccess<'de>>(self, lone: A) -> Result<Self::Value, A::Error> {
        Ok(vec![Cow::Owned(serde_json::Value::deserialize(MapAccessDeserializer::new(lone))?.to_string())])
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Vec::new())
    }
}
